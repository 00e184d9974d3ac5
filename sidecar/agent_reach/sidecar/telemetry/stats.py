"""Running totals of call records. A Prometheus client's own counters cost too much to touch for each call.

A counter that first appears at 1 shows no rate, so those with few values start at 0.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from itertools import filterfalse, groupby
from operator import attrgetter

from agent_reach._servers.daemon.histogram import ROUTING_SECONDS, SIMILARITIES, Histogram
from agent_reach._servers.model.insight import LATENCY_BOUNDS
from agent_reach._servers.model.record import CallRecord
from agent_reach.errors import error_classes
from agent_reach.sidecar.routing.table import RouteTable

RESULTS = ("ok", "rejected", "failed")
_QUEUE_SECONDS = (0.001, 0.025, 0.25, 1, 5, 10, 30)
_VERDICTS = ("confident", "unsure", "no_route", "ambiguous_route")


def is_failure(record: CallRecord, table: RouteTable) -> bool:
    """Whether the agent or the mesh is to blame, and not the caller or its request."""
    if record.code == "deadline_exceeded":
        replicas = table.by_name.get(record.agent, {}).get(record.namespace)
        if replicas and (not record.capability or replicas.offers(record.capability)):
            # A caller's short deadline says nothing about the agent.
            return record.seconds >= table.target(replicas, record.capability).process_timeout / 2
    return record.status >= 500 and record.code != "loop_detected"


@dataclass(slots=True)
class Totals:
    """The totals of one agent's calls, on one side."""

    calls: Counter[tuple[str, str]] = field(default_factory=Counter)  # by capability and code
    results: Counter[str] = field(default_factory=Counter)
    seconds: Histogram = field(default_factory=lambda: Histogram(LATENCY_BOUNDS))
    waits: Histogram = field(default_factory=lambda: Histogram(_QUEUE_SECONDS))
    input_tokens: int = 0
    output_tokens: int = 0
    retries: int = 0
    replays: int = 0

    def add(self, records: list[CallRecord]) -> None:
        """A column at a time, so that the loops run in C."""
        fresh = list(filterfalse(attrgetter("replayed"), records))
        self.calls.update(map(attrgetter("capability", "code"), records))
        self.seconds.add(map(attrgetter("seconds"), records))
        self.input_tokens += sum(map(attrgetter("input_tokens"), fresh))
        self.output_tokens += sum(map(attrgetter("output_tokens"), fresh))
        self.retries += sum(map(len, filter(None, map(attrgetter("failed_attempts"), records))))
        self.replays += len(records) - len(fresh)


class Stats:
    def __init__(self, table: RouteTable) -> None:
        self._table = table
        self.totals: dict[tuple[str, str, str], Totals] = {}  # by side, namespace and agent
        self.routing_seconds, self.similarities = Histogram(ROUTING_SECONDS), Histogram(SIMILARITIES)
        self.verdicts = dict.fromkeys(_VERDICTS, 0)
        self.routing_tokens = {"input": 0, "output": 0}
        self.refusals = {
            error.code: 0
            for error in error_classes()
            if error.outcome == "not_started" or error.code == "deadline_exceeded"
        }
        self._absent: set[tuple[str, str, str]] = set()

    def add(self, records: list[CallRecord]) -> None:
        key_of = attrgetter("side", "namespace", "agent")
        for key, group in groupby(sorted(records, key=key_of), key_of):
            totals, batch = self.totals.get(key) or self.totals.setdefault(key, Totals()), list(group)
            totals.add(batch)
            if key[0] == "inbound":
                totals.waits.add(map(attrgetter("queue_seconds"), batch))
            else:
                self._count_results(batch, totals.results)
        if routed := list(filter(None, map(attrgetter("routed"), records))):
            self.routing_seconds.add(one.seconds for one in routed)
            self.similarities.add(
                max((c.similarity or 0 for c in one.decision.candidates), default=0) for one in routed
            )
            for decision in map(attrgetter("decision"), routed):
                self.verdicts[decision.refusal or ("confident" if decision.confident else "unsure")] += 1
                self.routing_tokens["input"] += decision.usage.input_tokens
                self.routing_tokens["output"] += decision.usage.output_tokens

    def _count_results(self, records: list[CallRecord], results: Counter[str]) -> None:
        errors = [record for record in records if record.code != "ok"]
        results["ok"] += len(records) - len(errors)
        for record in errors:
            results["failed" if is_failure(record, self._table) else "rejected"] += 1
            if record.outcome == "not_started" and record.code in self.refusals:
                self.refusals[record.code] += 1

    def forget_departed(self) -> None:
        """Drops the agents that were gone last time too, so that their last calls have been scraped."""
        absent = {key for key in self.totals if key[2] and key[1] not in self._table.by_name.get(key[2], ())}
        for key in absent & self._absent:
            del self.totals[key]
        self._absent = absent
