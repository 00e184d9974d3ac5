"""Refuses links with revoked sidecars, and ends each link with the certificates that opened it.

When this sidecar renews, its links are retired: they finish their calls, and new calls take a new
link. So closing one when either certificate expires breaks only a call that has run for most of a
certificate's life.
"""

from __future__ import annotations

import logging
import math
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from agent_reach.errors import ReachError
from agent_reach.sidecar.base.state_file import State, load_state, save_state
from agent_reach.sidecar.link.wire import Wire
from agent_reach.v1.identity_pb2 import Revoked

log = logging.getLogger(__name__)

AFTER_DROPPED_ROOT_SECONDS = 120
_MIN_LINK_SECONDS = 0.5  # a link is not retired before the call that asked for it is on it


class _Saved(State):
    revoked: bytes  # as it was sent, with its signature


@dataclass(slots=True)
class _PeerLink:
    ids: set[str]  # the peer's, and its token's
    opened_at: float
    ends_at: float
    retire: Callable[[], None]
    is_outdated: bool = False


class PeerAuth:
    def __init__(self, file: Path, clock: Callable[[], float] = time.time) -> None:
        self._file, self._clock = file, clock
        saved = load_state(file, _Saved)
        self.revoked = Revoked.FromString(saved.revoked) if saved else Revoked()
        self._revoked_ids = set(self.revoked.ids)
        self._links: dict[Wire, _PeerLink] = {}
        self._own_expiry = math.inf

    def admit(self, wire: Wire, sidecar_id: str, retire: Callable[[], None]) -> bool:
        certificate = wire.transport.get_extra_info("peercert")
        subject = dict(attribute for part in certificate["subject"] for attribute in part)
        ids = {sidecar_id, subject.get("userId", sidecar_id)}
        if not ids.isdisjoint(self._revoked_ids):
            return False
        ends_at = min(self._own_expiry, ssl.cert_time_to_seconds(certificate["notAfter"]))
        self._links[wire] = _PeerLink(ids, self._clock(), ends_at, retire)
        return True

    def forget(self, wire: Wire) -> None:
        self._links.pop(wire, None)

    def set_initial(self, revoked: Revoked) -> None:
        """A list that is already held stays, since it may have entries that the control plane has lost."""
        if not self.revoked.seal:
            self.update(revoked)

    def update(self, revoked: Revoked) -> None:
        if revoked == self.revoked:
            return
        self.revoked, self._revoked_ids = revoked, set(revoked.ids)
        self.check_links()
        try:
            save_state(self._file, _Saved(revoked.SerializeToString()))
        except ReachError as error:
            log.warning("The list of revoked sidecars will not survive a restart. %s", error.detail)

    def renewed(self, expires_at: float, *, dropped_a_root: bool) -> None:
        self._own_expiry = expires_at
        for link in self._links.values():
            link.is_outdated = True
            if dropped_a_root:
                link.ends_at = min(link.ends_at, self._clock() + AFTER_DROPPED_ROOT_SECONDS)

    def check_links(self) -> None:
        """To be called about once a second."""
        now = self._clock()
        for wire, link in list(self._links.items()):
            if now >= link.ends_at or not link.ids.isdisjoint(self._revoked_ids):
                self.forget(wire)
                wire.abort()
            elif link.is_outdated and now >= link.opened_at + _MIN_LINK_SECONDS:
                link.is_outdated = False
                link.retire()
