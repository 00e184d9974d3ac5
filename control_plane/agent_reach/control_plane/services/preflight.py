"""Checks the address that a sidecar advertises, before any peer is sent there.

Only the host that the stream comes from is ever dialled, so a sidecar cannot aim the control plane
at someone else.
"""

from __future__ import annotations

import asyncio
import ipaddress
import re
import ssl
from urllib.parse import unquote

from agent_reach._servers.daemon.address import Address, is_loopback
from agent_reach._servers.model.identity import sidecar_dns_name
from agent_reach.errors import InvalidRequest, Unreachable
from agent_reach.v1.registry_pb2 import Hello

_TIMEOUT = 5
_HOST = re.compile(r"[\w.:%-]{0,253}", re.ASCII)


def source_host(peer: str) -> str:
    """The host in gRPC's name for a peer, such as `ipv4:10.0.0.7:4312`."""
    return _canonical(Address.parse(unquote(peer).partition(":")[2]).host)


def advertised_address(hello: Hello, source: str) -> Address:
    if not 0 < hello.peer_port < 65536 or not _HOST.fullmatch(hello.peer_host):
        raise InvalidRequest("The stream must open with a Hello that gives the sidecar's host and port.")
    address = Address(_canonical(hello.peer_host), hello.peer_port)
    if not address.host or address.is_wildcard:
        return Address(source, address.port)
    if is_loopback(address.host) and not is_loopback(source):
        raise Unreachable(
            f"This sidecar connects from {source} but advertises {address}, which other hosts cannot reach. "
            f"Start it with --peer {Address(source, address.port)} or --peer 0.0.0.0:{address.port}."
        )
    return address


async def preflight(sidecar_id: str, address: Address, source: str, tls: ssl.SSLContext) -> None:
    if address.host != source:
        return
    try:
        async with asyncio.timeout(_TIMEOUT):
            transport, _ = await asyncio.get_running_loop().create_connection(
                asyncio.Protocol, *address, ssl=tls, server_hostname=sidecar_dns_name(sidecar_id)
            )
    except OSError as error:
        reason = "another program answers there" if isinstance(error, ssl.SSLError) else error.strerror
        raise Unreachable(
            f"The control plane cannot reach this sidecar at {address} ({reason or 'no answer'}). "
            "Check --peer, and that no firewall or network policy blocks that port."
        ) from None
    transport.close()


def _canonical(host: str) -> str:
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host.lower()
    return str(getattr(ip, "ipv4_mapped", None) or ip)
