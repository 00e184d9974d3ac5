"""The sidecar's key and certificate, on disk and in its TLS settings."""

from __future__ import annotations

import asyncio
import hashlib
import os
import ssl
import sys
import time
from pathlib import Path

import grpc

from agent_reach._servers.daemon.data_folder import write_private
from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach._servers.rpc.channel import fingerprints_in
from agent_reach._servers.rpc.token import Token
from agent_reach.errors import Unavailable
from agent_reach.sidecar.base.state_file import State, load_state, save_state
from agent_reach.sidecar.control.service_account import ServiceAccountToken
from agent_reach.sidecar.link.peer_auth import PeerAuth
from agent_reach.sidecar.link.wire import ALPN
from agent_reach.v1.identity_pb2 import Certificate


class _Issued(State):
    spiffe_id: str
    certificate: str
    roots: str
    issued_at: float
    expires_at: float
    token_digest: str


class Credentials:
    def __init__(self, folder: Path, token: Token | ServiceAccountToken) -> None:
        self.token = token
        # A context cannot forget a root. So each certificate gets new ones, and this one switches to them.
        self.server_tls = _context(ssl.PROTOCOL_TLS_SERVER)
        self.server_tls.sni_callback = self._use_current_context
        self._current_server_tls, self.client_tls = self.server_tls, _context(ssl.PROTOCOL_TLS_CLIENT)
        self.peer_auth = PeerAuth(folder / "revoked.json")
        self._key_file, self._certificate_file = folder / "key.pem", folder / "certificate.pem"
        self._issued_file = folder / "identity.json"
        holder = token.reveal() if isinstance(token, Token) else token.holder
        self._token_digest = hashlib.sha256(holder.encode()).hexdigest()
        self._issued: _Issued | None = None

        issued = load_state(self._issued_file, _Issued)
        # Another token may mean another scope or another mesh, so it joins afresh.
        if issued and issued.token_digest == self._token_digest and self._key_file.exists():
            self._use(issued)

    @property
    def identity(self) -> SidecarIdentity | None:
        return SidecarIdentity.from_spiffe_id(self._issued.spiffe_id) if self._issued else None

    @property
    def roots(self) -> bytes | None:
        """None unless there is a certificate that is still valid."""
        return self._issued.roots.encode() if self._issued and time.time() < self._issued.expires_at else None

    @property
    def root_fingerprints(self) -> list[str]:
        """Of the roots that came with the last certificate, even if that has expired."""
        return fingerprints_in(self._issued.roots) if self._issued else []

    @property
    def renew_at(self) -> float:
        """After a third of the certificate's life, so that the rest outlasts a long outage."""
        assert self._issued
        return self._issued.issued_at + (self._issued.expires_at - self._issued.issued_at) / 3

    def derive_secret(self, purpose: bytes) -> bytes:
        """A secret that stays the same for as long as the sidecar's id does."""
        key = self._key_file.read_bytes() if self._issued else os.urandom(32)
        return hashlib.sha256(purpose + key).digest()

    def for_grpc(self, roots: bytes) -> grpc.ChannelCredentials:
        assert self._issued
        return grpc.ssl_channel_credentials(
            roots, self._key_file.read_bytes(), self._issued.certificate.encode()
        )

    async def signing_request(self) -> bytes:
        command = sys.executable, "-P", "-m", "agent_reach.sidecar.control.keygen", str(self._key_file)
        keygen = await asyncio.create_subprocess_exec(
            *command, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.PIPE
        )
        request, stderr = await keygen.communicate()
        if keygen.returncode:
            reason = stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise Unavailable(f"Cannot use {self._key_file} ({reason}). Delete it to get a new identity.")
        return request

    def accept(self, issued: Certificate) -> None:
        state = _Issued(
            issued.spiffe_id,
            issued.certificate.decode(),
            issued.roots.decode(),
            time.time(),
            issued.expires_at,
            self._token_digest,
        )
        save_state(self._issued_file, state)
        self._use(state)
        self.peer_auth.set_initial(issued.revoked)

    def _use(self, issued: _Issued) -> None:
        write_private(self._certificate_file, issued.certificate.encode())  # ssl reads it only from a file
        server, client = _context(ssl.PROTOCOL_TLS_SERVER), _context(ssl.PROTOCOL_TLS_CLIENT)
        for context in (server, client):
            context.load_cert_chain(self._certificate_file, self._key_file)
            context.load_verify_locations(cadata=issued.roots)
        dropped_a_root = not set(self.root_fingerprints) <= set(fingerprints_in(issued.roots))
        self._issued, self._current_server_tls, self.client_tls = issued, server, client
        self.peer_auth.renewed(issued.expires_at, dropped_a_root=dropped_a_root)

    def _use_current_context(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self._current_server_tls


def _context(side: ssl._SSLMethod) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols([ALPN])
    if side == ssl.PROTOCOL_TLS_SERVER:
        context.num_tickets = 0  # a resumed session would skip the certificate check
    return context
