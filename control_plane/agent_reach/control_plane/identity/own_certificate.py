"""The control plane's own certificate. It is renewed at the first handshake after half its life."""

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

from agent_reach.control_plane.identity.authority import LIFETIME, Authority, key_pem, new_key
from agent_reach.rpc.channel import CONTROL_DNS_NAME

_SPIFFE_ID = "spiffe://agent-reach/control"


class _Issued(NamedTuple):
    server: grpc.ServerCertificateConfiguration
    client: ssl.SSLContext
    renew_at: float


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

    def _current(self) -> _Issued:
        with self._lock:
            if self._clock() >= self._issued.renew_at:
                self._issued = self._issue()
            return self._issued

    def _issue(self) -> _Issued:
        now, key, root = self._clock(), new_key(), self._authority.root_pem
        leaf = self._authority.issue(
            key.public_key(), CONTROL_DNS_NAME, _SPIFFE_ID, datetime.fromtimestamp(now, UTC)
        )
        # The root is in the chain because a newcomer has only its fingerprint.
        chain = leaf.public_bytes(Encoding.PEM) + root
        client = ssl.create_default_context(cadata=root.decode())
        client.verify_flags |= ssl.VERIFY_X509_STRICT
        with tempfile.NamedTemporaryFile(buffering=0) as file:  # `ssl` reads keys only from files
            file.write(key_pem(key) + chain)
            client.load_cert_chain(file.name)
        server = grpc.ssl_server_certificate_configuration([(key_pem(key), chain)], root)
        return _Issued(server, client, now + LIFETIME.total_seconds() / 2)
