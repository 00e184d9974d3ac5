"""A throwaway authority for the Envoys, with the kind of key that the mesh uses."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from agent_reach.control_plane.identity.certificates import new_key


class Authority:
    def __init__(self) -> None:
        self._key = new_key()
        self.root = self._sign("root", self._key, x509.BasicConstraints(ca=True, path_length=0))

    def issue(self, name: str) -> tuple[str, str]:
        """A certificate for the DNS name, and its key, in PEM."""
        key = new_key()
        secret = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return self._sign(name, key, x509.SubjectAlternativeName([x509.DNSName(name)])), secret.decode()

    def _sign(self, name: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> str:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=root"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(minutes=1),
            not_valid_after=now + timedelta(days=1),
        )
        certificate = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM).decode()
