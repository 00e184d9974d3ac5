"""Makes a sidecar's key if it has none, and prints a signing request for it.

It runs as a process of its own, so that the sidecar does not carry `cryptography` for life.
"""

import sys
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from agent_reach._servers.daemon.data_folder import write_private

PEM = serialization.Encoding.PEM


def signing_request(key_file: Path) -> bytes:
    if not key_file.exists():
        new_key = ec.generate_private_key(ec.SECP256R1())
        write_private(
            key_file,
            new_key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        )
    key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return (
        x509.CertificateSigningRequestBuilder()
        .subject_name(x509.Name([]))
        .sign(key, hashes.SHA256())
        .public_bytes(PEM)
    )


if __name__ == "__main__":
    sys.stdout.buffer.write(signing_request(Path(sys.argv[1])))
