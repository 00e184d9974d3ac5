"""The console's tickets and sessions. Each is an encrypted token that expires and works only there.

Any replica can open one, and the token inside is checked at each request, so revoking it ends them.
"""

from __future__ import annotations

import base64
import contextlib
import time
from collections.abc import Callable

import msgspec

from agent_reach.control_plane.identity.authority import Authority
from agent_reach.control_plane.identity.signed_records import RecordSigner
from agent_reach.errors import Forbidden

TICKET_SECONDS = 120
SESSION_SECONDS = 12 * 3600


class Sessions:
    def __init__(self, authority: Authority, clock: Callable[[], float] = time.time) -> None:
        self._signer, self._clock = RecordSigner(authority, b"console"), clock
        self._spent: dict[float, str] = {}  # the tokens of redeemed tickets, by when those end

    def ticket(self, token: str) -> str:
        return self._seal(b"ticket", token, TICKET_SECONDS)

    def session(self, token: str) -> str:
        return self._seal(b"session", token, SESSION_SECONDS)

    def redeem(self, ticket: str) -> str:
        """The token in a ticket. This replica will not take the ticket again."""
        self._spent = {end: token for end, token in self._spent.items() if end > self._clock()}
        end, token = self._open(b"ticket", ticket)
        if self._spent.get(end) == token:
            raise signed_out("That link has been used. Run `reachctl dashboard` for another.")
        self._spent[end] = token
        return token

    def token_of(self, session: str) -> str:
        return self._open(b"session", session)[1]

    def _seal(self, kind: bytes, token: str, seconds: int) -> str:
        sealed = self._signer.seal(kind, msgspec.msgpack.encode((self._clock() + seconds, token)))
        return base64.urlsafe_b64encode(sealed).decode().rstrip("=")

    def _open(self, kind: bytes, text: str) -> tuple[float, str]:
        with contextlib.suppress(ValueError):
            if content := self._signer.open(kind, base64.urlsafe_b64decode(text + "==")):
                end, token = msgspec.msgpack.decode(content, type=tuple[float, str])
                if end > self._clock():
                    return end, token
        raise signed_out(f"The {kind.decode()} is missing or has ended. Run `reachctl dashboard` to sign in.")


def signed_out(detail: str) -> Forbidden:
    return Forbidden(detail, status=401)
