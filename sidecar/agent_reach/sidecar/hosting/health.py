"""Checks one agent: its port about every two seconds, and its declared check at its own interval."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Callable

from agent_reach._servers.daemon.waiting import wait_for_event
from agent_reach.errors import Unreachable
from agent_reach.model.agent import HealthCheck
from agent_reach.sidecar.adapters import Adapter

_PORT_SECONDS = 2.0
# An agent that has just gone down is probably restarting, so it is probed more often at first.
_FIRST_RECHECK_SECONDS = 0.1


class Health:
    def __init__(self, adapter: Adapter, check: HealthCheck | None) -> None:
        self.port_problem: str | None = None
        self.check_problem: str | None = None
        self.load = 0.0
        self.answered = False  # a call got through since the last probe, which proves the port
        self.has_been_down = False
        self.check = check
        self._adapter = adapter
        self._check_due = 0.0
        self._probe_now = asyncio.Event()

    @property
    def problem(self) -> str | None:
        return self.port_problem or self.check_problem

    async def port_answers(self) -> bool:
        try:
            await self._adapter.check_port()
            self.port_problem = None
        except Unreachable as error:
            self.port_problem, self._check_due, self.has_been_down = error.detail, 0, True
        return not self.port_problem

    async def probe(self, *, full: bool = False) -> None:
        proven, self.answered = self.answered and not (full or self.port_problem), False
        if not proven and not await self.port_answers():
            return
        if self.check is None:
            self.check_problem, self.load = None, 0
        elif full or time.monotonic() >= self._check_due:
            interval = self.check.interval_seconds
            try:
                self.load, self.check_problem = await self._adapter.check_health(self.check), None
            except Unreachable as error:
                self.check_problem, interval = error.detail, min(interval, _PORT_SECONDS)
            self._check_due = time.monotonic() + interval

    def probe_soon(self) -> None:
        """A call could not get through, so the next probe should not wait."""
        self.answered = False
        self._probe_now.set()

    async def keep_probing(self, report: Callable[[], None]) -> None:
        """Calls `report` after each probe."""
        recheck = _FIRST_RECHECK_SECONDS
        while True:
            pause = _PORT_SECONDS * random.uniform(0.8, 1)
            if self.port_problem:
                await asyncio.sleep(min(recheck, pause))
                recheck = min(recheck * 1.5, _PORT_SECONDS)
            else:
                recheck = _FIRST_RECHECK_SECONDS
                if self.check:
                    pause = min(pause, self._check_due - time.monotonic())
                await wait_for_event(self._probe_now, pause)
            self._probe_now.clear()
            await self.probe()
            report()
