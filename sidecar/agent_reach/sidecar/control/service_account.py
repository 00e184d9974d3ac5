"""A Kubernetes ServiceAccount token, in the place of a join token."""

from __future__ import annotations

import base64
import re
from pathlib import Path

import msgspec

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.rpc.channel import fetch_roots, fingerprints_in
from agent_reach.errors import Forbidden, InvalidRequest
from agent_reach.model.text import without_bom

_JWT = re.compile(r"[\w-]+\.([\w-]+)\.[\w-]+", re.ASCII)


class _JwtPayload(msgspec.Struct):
    sub: str


class ServiceAccountToken:
    """Unlike a join token it does not name the mesh's root, so a file of certificates comes with it."""

    def __init__(self, token_file: Path, root_file: Path) -> None:
        self._token_file, self._root_file = token_file, root_file
        _, subject = self._read_token()
        self.holder = " ".join([subject, *self._read_fingerprints()])  # the same when the token is replaced

    def metadata(self) -> tuple[tuple[str, str]]:
        """Reads the file again, since the kubelet replaces the token before it expires."""
        token, _ = self._read_token()
        return (("authorization", f"Bearer {token}"),)

    def fetch_roots(self, control: Address) -> bytes:
        if roots := fetch_roots(control, self._read_fingerprints()):
            return roots
        raise Forbidden(
            f"The control plane at {control} has none of the roots in {self._root_file}. If the root was "
            "replaced, run `helm upgrade` so that the injector knows it, and create the pod again."
        )

    def _read_token(self) -> tuple[str, str]:
        token = _read(self._token_file).strip()
        try:
            if match := _JWT.fullmatch(token):
                return token, msgspec.json.decode(
                    base64.urlsafe_b64decode(match[1] + "=="), type=_JwtPayload
                ).sub
        except ValueError:
            pass
        raise InvalidRequest(
            f"{self._token_file} holds no ServiceAccount token. With a join token, leave out --root-file."
        )

    def _read_fingerprints(self) -> list[str]:
        try:
            if found := fingerprints_in(_read(self._root_file)):
                return found
        except ValueError:
            pass
        raise InvalidRequest(f"{self._root_file} holds no certificate. Give the mesh's root, in PEM.")


def _read(path: Path) -> str:
    try:
        return without_bom(path.read_bytes()).decode(errors="replace")
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}. Check the pod's volumes.") from None
