"""A pod's sidecar configuration, read from its labels, annotations and ports."""

from __future__ import annotations

import io
import json
from pathlib import Path
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit

from msgspec import Struct, field

from agent_reach._servers.daemon.address import is_loopback
from agent_reach.errors import InvalidRequest
from agent_reach.model.agent import Agent
from agent_reach.model.codec import Reader
from agent_reach.model.names import near_names, suggestion
from agent_reach.sidecar.hosting.agent_file import read_agents

SIDECAR = "reach-sidecar"
INJECT = "agent-reach/inject"
AGENT = "agent-reach/agent"
AGENT_CONFIG_MAP = "agent-reach/agent-config-map"
CONFIG_SECRET = "agent-reach/config-secret"
ALLOW_ENDPOINT = "agent-reach/allow-endpoint"
APP_PORTS = "agent-reach/app-ports"
ROOT = "agent-reach/root"
_ANNOTATIONS = (AGENT, AGENT_CONFIG_MAP, CONFIG_SECRET, ALLOW_ENDPOINT, APP_PORTS, ROOT)

Json = dict[str, Any]


class Ports(NamedTuple):
    local: int = 8899
    peer: int = 8898
    http: int = 8897
    hold: int = 8896


class _Named(Struct):
    name: str


class _Port(Struct, rename="camel"):
    container_port: int


class _Handler(Struct):
    port: int | str = ""


class _Probe(Struct, rename="camel"):
    http_get: _Handler | None = None
    tcp_socket: _Handler | None = None
    grpc: _Handler | None = None


class _Container(Struct, rename="camel"):
    name: str
    env: list[_Named] | None = None
    ports: list[_Port] | None = None
    lifecycle: Json | None = None
    startup_probe: _Probe | None = None
    readiness_probe: _Probe | None = None
    liveness_probe: _Probe | None = None

    def used_ports(self) -> set[int | str]:
        probes = filter(None, (self.startup_probe, self.readiness_probe, self.liveness_probe))
        handlers = (handler for p in probes for handler in (p.http_get, p.tcp_socket, p.grpc) if handler)
        return {handler.port for handler in handlers} | {port.container_port for port in self.ports or ()}


class _Spec(Struct, rename="camel"):
    containers: list[_Container]
    init_containers: list[_Container] | None = None
    volumes: list[_Named] | None = None
    host_network: bool | None = None
    termination_grace_period_seconds: int | None = None


class _Metadata(Struct):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Pod(Struct):
    """The fields that injection reads, so that a malformed one is named."""

    spec: _Spec
    metadata: _Metadata = field(default_factory=_Metadata)


_POD = Reader(_Pod, "pod")


class PodConfig(NamedTuple):
    annotations: dict[str, str]
    ports: Ports
    grace_seconds: int


def read_pod_config(given: Json) -> PodConfig | None:
    """None for a pod that gets no sidecar. Raises for one whose sidecar could not work."""
    pod = _POD.from_json(json.dumps(given).encode())
    labels, annotations, spec = pod.metadata.labels or {}, pod.metadata.annotations or {}, pod.spec
    if labels.get(INJECT) != "true" or labels.get("app.kubernetes.io/name") == "agent-reach":
        return None
    if spec.host_network:
        raise InvalidRequest(
            "With `hostNetwork`, any program on the node could call as this pod. "
            f"Remove that, or the label {INJECT}."
        )
    for name in annotations:
        if name.startswith("agent-reach/") and name not in _ANNOTATIONS:
            hint = (
                f" {INJECT} is a label." if name == INJECT else suggestion(near_names(name, _ANNOTATIONS)[:1])
            )
            raise InvalidRequest(f"The annotation {name} is not known.{hint}")
    apps = (one for one in spec.containers + (spec.init_containers or []) if one.name != SIDECAR)
    taken = {port for one in apps for port in one.used_ports()}
    taken |= {urlsplit(agent.endpoint).port or 0 for agent in _agents(annotations)}
    taken |= _listed_ports(annotations.get(APP_PORTS, ""))
    grace = spec.termination_grace_period_seconds
    return PodConfig(
        annotations,
        Ports(*(_free_port(usual, taken) for usual in Ports())),
        30 if grace is None else grace,
    )


def port_choices(usual: int) -> tuple[int, ...]:
    """A port and its fallbacks. None is shared, so a NetworkPolicy can open just one by number."""
    return usual, usual + 10_000, usual + 20_000


def _free_port(usual: int, taken: set[int | str]) -> int:
    choices = port_choices(usual)
    for port in choices:
        if port not in taken:
            return port
    raise InvalidRequest(f"The sidecar needs one of the ports {choices}, and the pod uses all. Free one.")


class _AgentAnnotation(NamedTuple):
    """Presents the annotation as a file, so that it is read exactly as the sidecar will read it."""

    text: str
    suffix: str = ".yaml"

    def open(self, mode: str) -> io.BytesIO:
        return io.BytesIO(self.text.encode())

    def __str__(self) -> str:
        return f"The annotation {AGENT}"


def _agents(annotations: dict[str, str]) -> list[Agent]:
    if AGENT not in annotations:
        return []
    if AGENT_CONFIG_MAP in annotations:
        raise InvalidRequest(f"The pod has both {AGENT} and {AGENT_CONFIG_MAP}. Keep one.")
    agents = read_agents(cast(Path, _AgentAnnotation(annotations[AGENT])))
    if ALLOW_ENDPOINT not in annotations and CONFIG_SECRET not in annotations:
        for agent in agents:
            if not is_loopback(host := urlsplit(agent.endpoint).hostname or ""):
                raise InvalidRequest(
                    f"The annotation {AGENT}: `endpoint` names `{host}`, which is not this pod. "
                    f"Use 127.0.0.1, or list the host in the annotation {ALLOW_ENDPOINT}."
                )
    return agents


def _listed_ports(text: str) -> set[int]:
    try:
        return {int(port) for port in text.split(",") if port.strip()}
    except ValueError:
        raise InvalidRequest(
            f'The annotation {APP_PORTS} takes numbers, such as "8899,8898", got {text!r:.60}.'
        ) from None
