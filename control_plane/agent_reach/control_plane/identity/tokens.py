"""Signs and checks tokens. No check asks the store, so they outlive a wiped one."""

from __future__ import annotations

import base64
import hmac
import itertools
import secrets
import time
from collections.abc import Callable, Container
from typing import Literal

import msgspec

from agent_reach._servers.rpc.token import Token
from agent_reach.control_plane.identity.authority import Authority
from agent_reach.control_plane.identity.roots import Root
from agent_reach.errors import Forbidden, InvalidRequest
from agent_reach.model.names import check_name, check_namespace

DEFAULT_LIFETIME = 86400
MAX_LIFETIME = 3650 * 86400

Role = Literal["admin", "join", "read"]


class TokenClaims(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A claim that this release does not know may be a restriction, so such a token is refused."""

    id: str
    role: Role
    scope: str = ""
    agent: str = ""
    expires_at: int = 0  # Unix seconds; the admin token has no end

    def require_more_than_reading(self) -> None:
        if self.role == "read":
            raise Forbidden("This token is read-only. Use one that was made without --read-only.")


class Tokens:
    def __init__(
        self, authority: Authority, revoked: Container[str] = (), clock: Callable[[], float] = time.time
    ) -> None:
        self._authority, self._revoked, self._clock = authority, revoked, clock

    def admin_claims(self) -> TokenClaims:
        """The same on every replica and at every start. Once one is revoked, the next id is used."""
        ids = itertools.chain(["admin"], (f"admin-{number}" for number in itertools.count(2)))
        return TokenClaims(next(each for each in ids if each not in self._revoked), "admin")

    def admin(self) -> Token:
        return self.sign(self.admin_claims())

    def new_claims(self, role: Role, namespace: str, agent: str, lifetime: float) -> TokenClaims:
        try:
            if namespace or role != "read":
                check_namespace("namespace", namespace)
            if agent:
                check_name("agent", agent)
            if agent and role == "read":
                raise ValueError("a read-only token hosts no agent, so leave `agent` out")
            if not 1 <= lifetime <= MAX_LIFETIME:
                raise ValueError("it must last from 1s to 3650d")
        except ValueError as error:
            raise InvalidRequest(f"Cannot make that token: {error}.") from None
        return TokenClaims(secrets.token_hex(8), role, namespace, agent, round(self._clock() + lifetime))

    def sign(self, claims: TokenClaims) -> Token:
        body, root = _base64(msgspec.json.encode(claims)), self._authority.roots.signer
        return Token(root.fingerprint, f"{body}.{_mac(root, body)}")

    def verify(self, token: Token) -> TokenClaims:
        body, _, signature = token.secret.partition(".")
        roots = self._authority.roots
        if token.root_fingerprint in roots.dropped:
            raise Forbidden("The root that signed that token was dropped. Run `reachctl token create`.")
        root = next((each for each in roots.trusted if each.fingerprint == token.root_fingerprint), None)
        if not root or not hmac.compare_digest(signature, _mac(root, body)):
            raise Forbidden(
                "This mesh did not issue that token. Use its admin.token, or run `reachctl token create`."
            )
        try:
            claims = msgspec.json.decode(base64.urlsafe_b64decode(body + "=="), type=TokenClaims)
        except msgspec.ValidationError:
            raise Forbidden("A newer release issued that token. Upgrade reach-control.") from None
        another = "Use the new admin.token" if claims.role == "admin" else "Run `reachctl token create`"
        if claims.id in self._revoked:
            raise Forbidden(f"The token {claims.id} was revoked. {another}.")
        if 0 < claims.expires_at <= self._clock():
            raise Forbidden(f"The token {claims.id} has expired. {another}.")
        return claims


def _mac(root: Root, body: str) -> str:
    return _base64(hmac.digest(root.derive_key(b"agent-reach token 1"), body.encode(), "sha256"))


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
