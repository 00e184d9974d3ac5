"""Follows the calls that match a filter."""

import time
from collections.abc import Iterator

from agent_reach._servers.model.insight import CallFilter
from agent_reach._servers.model.record import CallRecord
from agent_reach.errors import DeadlineExceeded, Unavailable
from agent_reach.reachctl.clients.control import ControlClient
from agent_reach.reachctl.clients.discovery import MeshClient
from agent_reach.reachctl.options import Options
from agent_reach.reachctl.output import print_note
from agent_reach.v1.insight_pb2 import Cursor

_POLL_SECONDS = 0.5


class CallFeed:
    def __init__(self, options: Options, wanted: CallFilter) -> None:
        self._access, self._wanted = MeshClient(options).control_access, wanted
        self._control: ControlClient | None = None
        self._cursor: Cursor | None = None
        self._notes: list[str] = []

    def read(self) -> list[CallRecord]:
        """Oldest first: the latest calls the first time, then those that have ended since."""
        self._control = self._control or ControlClient(*self._access)
        calls, reply = self._control.calls(self._wanted, self._cursor)
        self._cursor = reply.cursor
        self._print_new_notes(list(reply.notes))
        return calls[::-1]

    def follow(self) -> Iterator[CallRecord]:
        """Any replica can go on from the cursor, so an outage only delays calls."""
        yield from self.read()
        while True:
            time.sleep(_POLL_SECONDS)
            try:
                yield from self.read()
            except (Unavailable, DeadlineExceeded):
                self._control = None
                self._print_new_notes(["The control plane does not answer. Trying again."])

    def _print_new_notes(self, notes: list[str]) -> None:
        for note in notes:
            if note not in self._notes:
                print_note(note)
        self._notes = notes
