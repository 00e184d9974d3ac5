"""reach-sidecar's command line."""

from __future__ import annotations

import functools
import ipaddress
from pathlib import Path

from agent_reach._servers.daemon.address import Address, web_url
from agent_reach._servers.daemon.program import Program
from agent_reach.errors import InvalidRequest
from agent_reach.model.duration import Duration
from agent_reach.sidecar.telemetry.outputs import add_output_flags

LOOPBACK = "127.0.0.1"


def sidecar_program() -> Program:
    program = Program("reach-sidecar", "Connects the agents on this host to an Agent-Reach mesh.")
    flag = program.flag
    flag(
        "--control", "HOST:PORT[,…]", "the control plane's replicas", parse=Address.parse_list, required=True
    )
    flag("--token-file", "FILE", "holds the token to join with", parse=Path, required=True)
    flag("--root-file", "FILE", "the root's certificate, if the token is a ServiceAccount's", parse=Path)
    flag("--data", "DIR", "keeps this sidecar's key, routes and agents", parse=Path, required=True)
    flag("--port", "PORT", "the local API's port; 0 takes a free one", parse=_port, default="8899")
    flag(
        "--host",
        "HOST",
        "the local API's address; whoever reaches it acts as this sidecar, with no credential",
        parse=_host,
        default=LOOPBACK,
    )
    flag("--http", "HOST:PORT", "serves only /healthz, /readyz and /metrics", parse=Address.parse)
    flag("--probes", "HOST:PORT", "serves only /healthz and /readyz", parse=Address.parse)
    flag("--console-url", "URL", "the console, to which /dashboard redirects", parse=web_url)
    flag("--hold", "HOST:PORT", "answers once a drain has ended, for an app's preStop", parse=Address.parse)
    flag(
        "--grpc-port",
        "PORT",
        "serves the local API over gRPC too, on loopback; 0 takes a free one",
        parse=functools.partial(_port, flag="--grpc-port"),
    )
    flag(
        "--peer",
        "HOST:PORT",
        "where other sidecars reach this one",
        parse=Address.parse,
        default="127.0.0.1:0",
    )
    flag(
        "--advertise",
        "HOST:PORT",
        "what other sidecars dial, if NAT or a proxy stands before --peer",
        parse=_dialable,
    )
    flag("--agent", "FILE", "an agent document to register; may be repeated", parse=Path, repeated=True)
    flag(
        "--allow-endpoint", "HOST", "another host, *.pattern or network that agents may be on", repeated=True
    )
    flag("--config", "FILE", "credentials for agents' endpoints, and MCP commands", parse=Path)
    flag("--bypass", "FILE", "agents to call directly, with or without the mesh", parse=Path, repeated=True)
    flag(
        "--drain",
        "DURATION",
        "how long running calls get after SIGTERM or reach-sidecar-drain",
        parse=Duration.parse,
        default="120s",
    )
    add_output_flags(program)
    return program


def _dialable(text: str) -> Address:
    address = Address.parse(text)
    if address.is_wildcard or not address.port:
        raise InvalidRequest(f"--advertise needs a host and a port that others can dial, got {text!r}.")
    return address


def _host(text: str) -> str:
    try:
        return text if text == "localhost" else str(ipaddress.ip_address(text))
    except ValueError:
        raise InvalidRequest(f"--host must be an IP address, such as 0.0.0.0, got {text!r}.") from None


def _port(text: str, flag: str = "--port") -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise InvalidRequest(f"{flag} must be a number from 0 to 65535, got {text!r}.")
    return int(text)
