"""The --etcd flags: etcd's addresses and the credentials for it."""

from __future__ import annotations

import argparse
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import grpc

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.daemon.program import Program
from agent_reach.errors import InvalidRequest
from agent_reach.model.text import to_text


@dataclass(frozen=True, kw_only=True)
class EtcdAccess:
    tls: bool = False
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    user: str | None = None
    password_file: Path | None = None

    def __post_init__(self) -> None:
        if bool(self.cert) != bool(self.key):
            raise InvalidRequest("--etcd-cert and --etcd-key go together. Give both, or neither.")
        if bool(self.user) != bool(self.password_file):
            raise InvalidRequest("--etcd-user and --etcd-password-file go together. Give both, or neither.")
        if (self.ca or self.cert) and not self.tls:
            raise InvalidRequest("--etcd-ca and --etcd-cert are for TLS. Give --etcd URLs with https://.")

    def credentials(self) -> grpc.ChannelCredentials:
        """gRPC would take any bytes and then fail every connection, so the files are tried first."""
        files = {"--etcd-ca": self.ca, "--etcd-key": self.key, "--etcd-cert": self.cert}
        contents = [_read(flag, path) if path else None for flag, path in files.items()]
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except ssl.SSLError:
            raise InvalidRequest(f"--etcd-ca: {self.ca} holds no certificate. Give a PEM file.") from None
        try:
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")
        except ssl.SSLError:
            raise InvalidRequest(
                f"{self.cert} and {self.key} are not a certificate and its unencrypted key, in PEM. "
                "Check --etcd-cert and --etcd-key."
            ) from None
        return grpc.ssl_channel_credentials(*contents)

    def password(self) -> str:
        """Read at each login, so that it can change while the replica runs."""
        content = _read("--etcd-password-file", self.password_file) if self.password_file else b""
        try:
            return to_text(content).rstrip("\r\n")
        except UnicodeDecodeError:
            raise InvalidRequest(f"{self.password_file} is not UTF-8 text. Save it as that.") from None


def add_etcd_flags(program: Program) -> None:
    program.flag("--etcd", "URL,…", "keep state in this etcd cluster, not in SQLite", parse=_endpoints)
    program.flag("--etcd-ca", "FILE", "the authority that signed etcd's certificate", parse=Path)
    program.flag("--etcd-cert", "FILE", "a client certificate for etcd", parse=Path)
    program.flag("--etcd-key", "FILE", "that certificate's key", parse=Path)
    program.flag("--etcd-user", "NAME", "the user to log in to etcd as")
    program.flag("--etcd-password-file", "FILE", "holds that user's password", parse=Path)


def read_etcd_flags(flags: argparse.Namespace) -> tuple[Sequence[Address], EtcdAccess]:
    if not flags.etcd:
        if flags.etcd_ca or flags.etcd_cert or flags.etcd_user:
            raise InvalidRequest("Credentials for etcd were given, but no --etcd. Add it, or remove them.")
        return (), EtcdAccess()
    addresses, tls = flags.etcd
    return addresses, EtcdAccess(
        tls=tls,
        ca=flags.etcd_ca,
        cert=flags.etcd_cert,
        key=flags.etcd_key,
        user=flags.etcd_user,
        password_file=flags.etcd_password_file,
    )


def _endpoints(text: str) -> tuple[list[Address], bool]:
    urls = [url.strip().rstrip("/") for url in text.split(",")]
    tls = urls[0].startswith("https://")
    try:
        return [Address.parse(u.removeprefix("https://" if tls else "http://")) for u in urls], tls
    except InvalidRequest:
        raise InvalidRequest(
            "--etcd takes URLs such as http://127.0.0.1:2379, all http or all https, with commas between "
            f"them, got {text!r}."
        ) from None


def _read(flag: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}. Check {flag}.") from None
