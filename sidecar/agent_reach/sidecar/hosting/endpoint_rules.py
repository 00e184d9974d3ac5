"""Which endpoints a registration may name: this host, and what the operator allows."""

from __future__ import annotations

import fnmatch
import ipaddress
import socket
from urllib.parse import urlsplit

from agent_reach._servers.daemon.address import is_loopback
from agent_reach.errors import Forbidden, InvalidRequest


class EndpointRules:
    def __init__(self, allowed: list[str], own_port: int) -> None:
        """`allowed` holds host names, patterns such as `*.svc`, addresses and networks."""
        self._own_port = own_port
        self._patterns: list[str] = []
        self._networks: list[ipaddress.IPv4Network | ipaddress.IPv6Network] = []
        for rule in allowed:
            try:
                self._networks.append(ipaddress.ip_network(rule, strict=False))
            except ValueError:
                self._patterns.append(rule.lower())

    def check(self, endpoint: str) -> None:
        """Names are not resolved here, as DNS could answer otherwise when the call is made."""
        url = urlsplit(endpoint)
        host = url.hostname or ""
        if _is_this_host(host):
            if url.port == self._own_port:
                raise InvalidRequest(
                    "`endpoint` is the sidecar's own address. Give the agent's.", field="endpoint"
                )
        elif not self._allows(host):
            raise Forbidden(
                f"`{host}` is not this sidecar's host. Run a sidecar beside the agent, "
                f"or start this one with --allow-endpoint {host}."
            )

    def _allows(self, host: str) -> bool:
        try:
            return (
                any(ipaddress.ip_address(host) in network for network in self._networks)
                or "*" in self._patterns
            )
        except ValueError:
            return any(fnmatch.fnmatchcase(host, pattern) for pattern in self._patterns)


def _is_this_host(host: str) -> bool:
    if is_loopback(host) or host == socket.gethostname().lower():
        return True
    try:
        family = socket.AF_INET6 if ipaddress.ip_address(host).version == 6 else socket.AF_INET
        with socket.socket(family) as probe:
            probe.bind((host, 0))  # works only for one of this host's own addresses
    except (ValueError, OSError):
        return False
    return True
