"""The mesh's certificate authority. It signs with the root file, and reloads that when it changes."""

from __future__ import annotations

import asyncio
import fcntl
import logging
import os
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from agent_reach._servers.daemon.data_folder import write_private
from agent_reach._servers.model.identity import SidecarIdentity, sidecar_dns_name
from agent_reach.control_plane.identity.certificates import draft
from agent_reach.control_plane.identity.roots import Root, Roots
from agent_reach.errors import Unavailable

ROOT_FILE = "root.pem"  # the key and the certificate together, so that neither is seen without the other
LIFETIME = timedelta(days=7)
MAX_LIFETIME = timedelta(days=30)  # so that it is known when a revocation may be forgotten
_REREAD_SECONDS = 0.5

log = logging.getLogger(__name__)


class Authority:
    def __init__(self, file: Path, lifetime: timedelta = LIFETIME) -> None:
        self.file, self.lifetime = file, lifetime
        self.listeners: list[Callable[[], None]] = []
        self.roots = self._read()

    @classmethod
    def open(cls, folder: Path, lifetime: timedelta = LIFETIME) -> Authority:
        """Reads the root in `folder`. The first of the replicas that start there makes it."""
        path = folder / ROOT_FILE
        lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                write_private(path, Root.new().to_pem())
        except OSError as error:
            raise Unavailable(f"Cannot write {path}: {error.strerror}. Choose another --data.") from None
        finally:
            os.close(lock)
        return cls(path, lifetime)

    async def follow_file(self) -> None:
        """Polls, because a Secret's file is replaced by way of links that a watch would miss."""
        problem = ""
        while True:
            await asyncio.sleep(_REREAD_SECONDS)
            try:
                self.reread()
                problem = ""
            except Unavailable as error:
                if error.detail != problem:
                    log.error("Keeping the roots in use. %s", problem := error.detail)

    def reread(self) -> None:
        roots = self._read()
        if roots.tag == self.roots.tag:
            return
        if not set(roots.fingerprints) & set(self.roots.fingerprints):
            raise Unavailable(
                f"{self.file} now shares no root with the mesh, so it would lock every sidecar out. "
                "Put the last file back, and rotate with `reachctl root`."
            )
        self.roots = roots
        for listener in self.listeners:
            listener()

    def issue_to_sidecar(
        self, key: ec.EllipticCurvePublicKey, identity: SidecarIdentity, token_id: str
    ) -> x509.Certificate:
        """The subject records the token that the sidecar joined with, and the roots that it is given."""
        name = sidecar_dns_name(identity.id)
        notes = {NameOID.USER_ID: token_id, NameOID.DN_QUALIFIER: self.roots.tag}
        subject = [x509.NameAttribute(oid, value) for oid, value in notes.items() if value]
        return self.issue(self.roots.signer, key, [name], identity.spiffe_id, datetime.now(UTC), subject)

    def issue(
        self,
        root: Root,
        key: ec.EllipticCurvePublicKey,
        dns_names: Sequence[str],
        uri: str,
        now: datetime,
        subject: Sequence[x509.NameAttribute[str]] = (),
    ) -> x509.Certificate:
        name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, dns_names[0]), *subject])
        names = [*map(x509.DNSName, dns_names), x509.UniformResourceIdentifier(uri)]
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        return (
            draft(name, key, now, self.lifetime, is_root=False)
            .issuer_name(root.certificate.subject)
            .add_extension(_key_identifier(root), critical=False)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .sign(root.key, hashes.SHA256())
        )

    def _read(self) -> Roots:
        try:
            return Roots.parse(self.file.read_bytes())
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise Unavailable(
                f"Cannot use {self.file}: {reason}. Copy it from a replica or a backup."
            ) from None


def _key_identifier(root: Root) -> x509.AuthorityKeyIdentifier:
    # A root that another program made may work its identifier out in another way.
    for extension in root.certificate.extensions:
        if isinstance(extension.value, x509.SubjectKeyIdentifier):
            return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value)
    return x509.AuthorityKeyIdentifier.from_issuer_public_key(root.key.public_key())
