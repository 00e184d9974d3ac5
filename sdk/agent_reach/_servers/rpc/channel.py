"""Fetches the root certificate that a token names, and sets up channels to the control plane."""

from __future__ import annotations

import re
import socket
import ssl
from collections.abc import Iterable

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.rpc.token import Token, fingerprint
from agent_reach.errors import Forbidden, Unavailable

# Replicas are known by the mesh's root, not by where they run, so all of them carry this name.
CONTROL_DNS_NAME = "control.reach"

# Measuring the bandwidth costs a ping and its answer for each small message, and most messages are small.
NO_BANDWIDTH_PROBES = (("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1 << 20))

CHANNEL_OPTIONS = (
    *NO_BANDWIDTH_PROBES,
    ("grpc.ssl_target_name_override", CONTROL_DNS_NAME),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),  # HTTP_PROXY may well point at a sidecar
    ("grpc.use_local_subchannel_pool", 1),  # a new channel must not inherit an old one's backoff
    # A name may stand for several replicas, and every client would take the first.
    ("grpc.service_config", '{"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": true}}]}'),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.http2.max_pings_without_data", 0),
)


def dns_name_under(root_fingerprint: str) -> str:
    """The TLS server name for which a replica presents its certificate from that root."""
    return f"{root_fingerprint[:32]}.{CONTROL_DNS_NAME}"


def fingerprints_in(pem: str) -> list[str]:
    certificates = re.findall("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", pem, re.DOTALL)
    return [fingerprint(ssl.PEM_cert_to_DER_cert(each)) for each in certificates]


def fetch_root(control: Address, token: Token, *, timeout: float = 3) -> bytes:
    """The certificates of the roots that the token's mesh trusts, in PEM. Blocks."""
    if roots := fetch_roots(control, [token.root_fingerprint], timeout=timeout):
        return roots
    raise Forbidden(
        f"The token belongs to another mesh than the one at {control}, or to a root that it has dropped. "
        "Use a token that it issued."
    )


def fetch_roots(control: Address, known: Iterable[str], *, timeout: float = 3) -> bytes | None:
    """The roots that `control` presents, if one with a `known` fingerprint vouches for them. Blocks.

    Nothing is sent on the first connection, so it need not be verified: only a certificate with a known
    fingerprint is taken from it. During a rotation there is a second root. That is trusted only from
    a handshake that is verified against the first, since a handshake signs the whole chain.
    """
    for wanted in known:
        chain = _presented_chain(control, wanted, None, timeout)
        if root := next((each for each in chain if fingerprints_in(each) == [wanted]), None):
            roots = _presented_chain(control, wanted, root, timeout) if len(chain) > 1 else [root]
            return "".join(roots).encode()
    return None


def _presented_chain(control: Address, root_fingerprint: str, root: str | None, timeout: float) -> list[str]:
    """The certificates that follow the replica's own."""
    context, name = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), dns_name_under(root_fingerprint)
    if root:
        context.load_verify_locations(cadata=root)
    else:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    try:
        with (
            socket.create_connection(control, timeout) as plain,
            context.wrap_socket(plain, server_hostname=name) as secure,
        ):
            # The public spelling of this call needs Python 3.13.
            return [link.public_bytes() for link in secure._sslobj.get_unverified_chain()[1:]]  # type: ignore[attr-defined]
    except OSError as error:
        raise Unavailable(
            f"No control plane answers at {control} ({error.strerror or error}). "
            "Check the address, or start one with `reachctl up` or `reach-control`."
        ) from None
