"""Issues and checks tokens. They are signed, not stored, so they outlive a wiped store."""

from __future__ import annotations

import base64
import hmac
import secrets
from typing import Literal

import msgspec

from agent_reach.control_plane.identity.authority import Authority
from agent_reach.errors import Forbidden, InvalidRequest
from agent_reach.model.names import check_name, check_namespace
from agent_reach.rpc.token import Token


class Claims(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A claim that this release does not know may be a restriction, so such a token is refused."""

    id: str
    role: Literal["admin", "join"]
    scope: str = ""
    agent: str = ""


class Tokens:
    def __init__(self, authority: Authority) -> None:
        self._fingerprint = authority.fingerprint
        self._key = authority.derive_key(b"agent-reach token 1")

    def admin(self) -> Token:
        """The same on every replica and at every start."""
        return self._sign(Claims("admin", "admin"))

    def for_joining(self, namespace: str, agent: str = "") -> Token:
        try:
            check_namespace("namespace", namespace)
            if agent:
                check_name("agent", agent)
        except ValueError as error:
            raise InvalidRequest(f"Cannot make that token: {error}.") from None
        return self._sign(Claims(secrets.token_hex(8), "join", namespace, agent))

    def verify(self, token: Token) -> Claims:
        body, _, signature = token.secret.partition(".")
        if token.root_fingerprint != self._fingerprint or not hmac.compare_digest(signature, self._mac(body)):
            raise Forbidden(
                "This mesh did not issue that token. Use its admin.token, or run `reachctl token create`."
            )
        try:
            return msgspec.json.decode(base64.urlsafe_b64decode(body + "=="), type=Claims)
        except msgspec.ValidationError:
            raise Forbidden("A newer release issued that token. Upgrade reach-control.") from None

    def _sign(self, claims: Claims) -> Token:
        body = _base64(msgspec.json.encode(claims))
        return Token(self._fingerprint, f"{body}.{self._mac(body)}")

    def _mac(self, body: str) -> str:
        return _base64(hmac.digest(self._key, body.encode(), "sha256"))


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
