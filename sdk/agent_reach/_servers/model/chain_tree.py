"""Puts the records of a chain together: who called whom, and where the time went."""

from __future__ import annotations

import math
from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct

from agent_reach._servers.model.record import CallRecord

_MAX_DEPTH = 100  # records come from sidecars, so their parents could form a cycle


class Hop(Struct):
    """One call. Either half may be missing: never made, no longer kept, or hidden from the viewer."""

    outbound: CallRecord | None
    inbound: CallRecord | None  # of the last attempt that arrived
    children: list[Hop] = []  # in the order in which they began
    self_seconds: float = 0  # its duration, minus the time spent waiting for children
    slowest: bool = False  # no other hop has more `self_seconds`

    @property
    def record(self) -> CallRecord:
        """The caller's half, if there is one."""
        record = self.outbound or self.inbound
        assert record is not None
        return record


def chain_tree(records: Iterable[CallRecord]) -> list[Hop]:
    """The hops whose parent is not among the records, oldest first, each with those below it."""
    hops = sorted(_paired(records), key=attrgetter("record.started"))
    by_task = {hop.record.task_id: hop for hop in hops if hop.record.task_id}
    roots: list[Hop] = []
    for hop in hops:
        parent = _parent_of(hop, by_task)
        (parent.children if parent else roots).append(hop)
    for hop in hops:
        hop.self_seconds = max(0.0, hop.record.seconds - _covered(hop.children))
    if hops:
        max(hops, key=attrgetter("self_seconds")).slowest = True
    return roots


def _paired(records: Iterable[CallRecord]) -> list[Hop]:
    ordered, call = sorted(records, key=attrgetter("started")), attrgetter("task_id", "namespace", "agent")
    arrivals = {call(record): record for record in ordered if record.side == "inbound"}
    sent = [Hop(record, arrivals.pop(call(record), None)) for record in ordered if record.side == "outbound"]
    return sent + [Hop(None, record) for record in arrivals.values()]


def _parent_of(hop: Hop, by_task: dict[str, Hop]) -> Hop | None:
    parent = ancestor = by_task.get(hop.record.parent_task_id or "")
    for _ in range(_MAX_DEPTH):
        if ancestor is None:
            return parent
        ancestor = by_task.get(ancestor.record.parent_task_id or "")
    return None


def _covered(children: list[Hop]) -> float:
    """The time that the children took, with overlaps counted once."""
    seconds, reached = 0.0, -math.inf
    for record in (child.record for child in children):
        end = record.started + record.seconds
        seconds += max(0.0, end - max(record.started, reached))
        reached = max(reached, end)
    return seconds
