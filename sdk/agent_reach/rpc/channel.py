"""Finds the root that a token vouches for, and sets up channels to the control plane."""

from __future__ import annotations

import socket
import ssl

from agent_reach.daemon.address import Address
from agent_reach.errors import Forbidden, Unavailable
from agent_reach.rpc.token import Token, fingerprint

# Replicas are known by the mesh's root, not by where they run, so all of them carry this name.
CONTROL_DNS_NAME = "control.reach"

CHANNEL_OPTIONS = (
    ("grpc.ssl_target_name_override", CONTROL_DNS_NAME),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),  # HTTP_PROXY may well point at a sidecar
    ("grpc.use_local_subchannel_pool", 1),  # a new channel must not inherit an old one's backoff
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.http2.max_pings_without_data", 0),
)


def fetch_root(control: Address, token: Token, *, timeout: float = 3) -> bytes:
    """The root certificate, in PEM, out of the chain that `control` presents. Blocks.

    Nothing is sent on this connection, so it need not be verified: only a certificate with the
    token's fingerprint is taken from it, and the channel that follows is verified against that.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    try:
        with socket.create_connection(control, timeout) as plain, context.wrap_socket(plain) as secure:
            # The public spelling of this call needs Python 3.13.
            chain: list[str] = [link.public_bytes() for link in secure._sslobj.get_unverified_chain()]  # type: ignore[attr-defined]
    except OSError as error:
        raise Unavailable(
            f"No control plane answers at {control} ({error.strerror or error}). "
            "Check the address, or start one with `reachctl up` or `reach-control`."
        ) from None
    for certificate in chain:
        if fingerprint(ssl.PEM_cert_to_DER_cert(certificate)) == token.root_fingerprint:
            return certificate.encode()
    raise Forbidden(
        f"The token belongs to another mesh than the one at {control}. Use a token that it issued."
    )
