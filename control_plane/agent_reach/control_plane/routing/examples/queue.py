"""Decides whose examples are asked for next. It does no I/O."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from agent_reach.control_plane.routing.examples.demand import Subject, tenant_in

FIRST_BACKOFF = 1.0
MAX_ENDPOINT_BACKOFF = 60.0
MAX_SUBJECT_BACKOFF = 3600.0


@dataclass
class _Backoff:
    limit: float
    pause: float = 0.0
    until: float = 0.0

    def extend(self, now: float) -> None:
        self.pause = min(max(2 * self.pause, FIRST_BACKOFF), self.limit)
        self.until = now + self.pause


class ExamplesQueue:
    """Tenants take turns, and each endpoint has one request at a time."""

    def __init__(self) -> None:
        # By tenant and endpoint, in the order of their turns.
        self._waiting: dict[tuple[str, str], deque[Subject]] = {}
        self._running: dict[str, Subject] = {}  # by endpoint
        self._endpoint_backoffs: dict[str, _Backoff] = {}
        self._subject_backoffs: dict[str, _Backoff] = {}

    def __bool__(self) -> bool:
        return bool(self._running) or any(self._waiting.values())

    def replace(self, subjects: Iterable[Subject]) -> None:
        """Keeps the order of turns and the backoffs, so registering again gains nothing."""
        wanted = {subject.key: subject for subject in subjects}
        self._subject_backoffs = {key: b for key, b in self._subject_backoffs.items() if key in wanted}
        for subject in self._running.values():
            wanted.pop(subject.key, None)
        self._waiting = {turn: deque() for turn, waiting in self._waiting.items() if waiting}
        for subject in sorted(wanted.values(), key=lambda subject: subject.key in self._subject_backoffs):
            self._add(subject)

    def forget_failures(self) -> None:
        self._endpoint_backoffs.clear()
        self._subject_backoffs.clear()

    def take(self, now: float) -> Subject | None:
        """Call `finish` for it later."""
        for (tenant, endpoint), waiting in self._waiting.items():
            if endpoint in self._running or not _is_due(self._endpoint_backoffs.get(endpoint), now):
                continue
            for position, subject in enumerate(waiting):
                if _is_due(self._subject_backoffs.get(subject.key), now):
                    del waiting[position]
                    self._waiting[tenant, endpoint] = self._waiting.pop((tenant, endpoint))
                    self._running[endpoint] = subject
                    return subject
        return None

    def finish(self, subject: Subject, now: float, *, answered: bool, again: bool) -> None:
        endpoint = subject.llm.base_url
        del self._running[endpoint]
        if answered:
            self._endpoint_backoffs.pop(endpoint, None)
        else:
            self._endpoint_backoffs.setdefault(endpoint, _Backoff(MAX_ENDPOINT_BACKOFF)).extend(now)
        if again:
            self._subject_backoffs.setdefault(subject.key, _Backoff(MAX_SUBJECT_BACKOFF)).extend(now)
            self._add(subject)

    def _add(self, subject: Subject) -> None:
        self._waiting.setdefault((tenant_in(subject.key), subject.llm.base_url), deque()).append(subject)


def _is_due(backoff: _Backoff | None, now: float) -> bool:
    return backoff is None or backoff.until <= now
