"""Follows the calls that fit a filter, and prints each as one line."""

import sys
import time
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from agent_reach._servers.model.insight import CallFilter
from agent_reach._servers.model.record import CallRecord
from agent_reach._servers.model.reports import ended_at
from agent_reach.errors import DeadlineExceeded, Unavailable
from agent_reach.reachctl.clients.control import ControlClient
from agent_reach.reachctl.clients.discovery import Target
from agent_reach.reachctl.options import Format, Options
from agent_reach.reachctl.output import as_json, as_yaml, counted, plain, remark
from agent_reach.reachctl.views.call_format import (
    caller_of,
    clock_time,
    ending_of,
    span_of,
    target_of,
    tokens_of,
)
from agent_reach.v1.insight_pb2 import Cursor

_POLL_SECONDS = 0.5


class CallFeed:
    def __init__(self, options: Options, wanted: CallFilter) -> None:
        self._access, self._wanted = Target(options).control_access, wanted
        self._control: ControlClient | None = None
        self._cursor: Cursor | None = None
        self._notes: list[str] = []

    def read(self) -> list[CallRecord]:
        """Oldest first: the latest calls the first time, then those that have ended since."""
        self._control = self._control or ControlClient(*self._access)
        calls, reply = self._control.calls(self._wanted, self._cursor)
        self._cursor = reply.cursor
        self._tell(list(reply.notes))
        return calls[::-1]

    def for_ever(self) -> Iterator[CallRecord]:
        """Any replica can go on from the cursor, so an outage only delays calls."""
        yield from self.read()
        while True:
            time.sleep(_POLL_SECONDS)
            try:
                yield from self.read()
            except (Unavailable, DeadlineExceeded):
                self._control = None
                self._tell(["The control plane does not answer. Trying again."])

    def _tell(self, notes: list[str]) -> None:
        for note in notes:
            if note not in self._notes:
                remark(note)
        self._notes = notes


def print_call(console: Console, record: CallRecord, output: Format | None) -> None:
    if output == Format.json:
        print(as_json(record, indent=0))
    elif output == Format.yaml:
        print(f"---\n{as_yaml(record)}", end="")
    else:
        console.print(_line(record), soft_wrap=True)
    sys.stdout.flush()


def _line(record: CallRecord) -> Text:
    retries = len(record.failed_attempts or ())
    parts = [
        plain(f"{clock_time(ended_at(record))} {record.trace_id}", "dim"),
        Text(span_of(record.seconds).rjust(7)),
        plain(f"{caller_of(record)} → {target_of(record)}"),
        ending_of(record),
        plain(counted(retries, "retry", "retries") if retries else ""),
        plain("" if record.score is None else f"score {record.score:.2f}"),
        plain(tokens_of(record)),
    ]
    return Text("  ").join(part for part in parts if part)
