"""The control plane's own certificate. It is renewed at the first handshake after half its life.

There is one from each trusted root. A client that knows only one root asks for that one by name.
"""

from __future__ import annotations

import ssl
import tempfile
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

import grpc
from cryptography.hazmat.primitives.serialization import Encoding

from agent_reach._servers.rpc.channel import CONTROL_DNS_NAME, dns_name_under
from agent_reach.control_plane.identity.authority import Authority
from agent_reach.control_plane.identity.certificates import key_pem, new_key

SPIFFE_ID = "spiffe://agent-reach/control"


class _Issued(NamedTuple):
    server: grpc.ServerCertificateConfiguration
    client: ssl.SSLContext
    channel: grpc.ChannelCredentials
    renew_at: float
    roots_tag: str


class OwnCertificate:
    def __init__(self, authority: Authority, clock: Callable[[], float] = time.time) -> None:
        self._authority, self._clock = authority, clock
        self._lock = threading.Lock()  # gRPC asks from its own threads
        self._issued = self._issue()

    def server_credentials(self, *, mutual: bool) -> grpc.ServerCredentials:
        served = self._current()

        def renewed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal served
            before, served = served, self._current()
            return None if served is before else served.server

        return grpc.dynamic_ssl_server_credentials(served.server, renewed, mutual)  # type: ignore[arg-type]

    def client_context(self) -> ssl.SSLContext:
        return self._current().client

    def channel_credentials(self) -> grpc.ChannelCredentials:
        return self._current().channel

    def _current(self) -> _Issued:
        with self._lock:
            if self._clock() >= self._issued.renew_at or self._issued.roots_tag != self._authority.roots.tag:
                self._issued = self._issue()
            return self._issued

    def _issue(self) -> _Issued:
        now, key, roots = self._clock(), new_key(), self._authority.roots
        chains = []
        for root in roots.trusted:
            names = [*([CONTROL_DNS_NAME] if root is roots.signer else []), dns_name_under(root.fingerprint)]
            leaf = self._authority.issue(
                root, key.public_key(), names, SPIFFE_ID, datetime.fromtimestamp(now, UTC)
            )
            # The roots are in the chain because a joining sidecar has only a fingerprint.
            chains.append(leaf.public_bytes(Encoding.PEM) + roots.certificates_pem)
        client = ssl.create_default_context(cadata=roots.certificates_pem.decode())
        client.verify_flags |= ssl.VERIFY_X509_STRICT
        with tempfile.NamedTemporaryFile(buffering=0) as file:  # `ssl` reads keys only from files
            file.write(key_pem(key) + chains[0])
            client.load_cert_chain(file.name)
        server = grpc.ssl_server_certificate_configuration(
            [(key_pem(key), chain) for chain in chains], roots.certificates_pem
        )
        channel = grpc.ssl_channel_credentials(roots.certificates_pem, key_pem(key), chains[0])
        return _Issued(server, client, channel, now + self._authority.lifetime.total_seconds() / 2, roots.tag)
