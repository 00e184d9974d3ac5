"""Seeded calls, registrations and removals. Each is recorded, and none is judged here."""

import asyncio
import contextlib
import random

from agent_reach.http.client import ReplyLost
from tests.system.robustness.history import Change

_MAX_AT_ONCE = 200
_TICK_SECONDS = 0.02


class Traffic:
    def __init__(self, history, seed, *, keyed_share=0.06, timeouts=(0.3, 2, 3, 3)):
        self.sent = 0  # calls that reached a sidecar
        self._history, self._seed = history, seed
        self._keyed_share, self._timeouts = keyed_share, timeouts
        self._stopping = False

    @contextlib.asynccontextmanager
    async def flowing(self, clients, rate, hosts=()):
        """During the block, starts `rate` pieces of work a second, and churns agents at `hosts`."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_calling(clients, rate, tasks))
            for host in hosts:
                tasks.create_task(self._keep_changing(host))
            yield self
            self._stopping = True

    async def _keep_calling(self, clients, rate, tasks):
        # By the clock, since callers that wait for their replies would all stop at the first frozen process.
        chance, running = random.Random(f"calls {self._seed}"), set()
        while not self._stopping:
            for _ in range(min(round(rate * _TICK_SECONDS), _MAX_AT_ONCE - len(running))):
                capability = chance.choices(["pay", "quote", "order"], [5, 3, 2])[0]
                seconds = chance.choices([0, 0.02, 0.5], [80, 19, 1])[0]
                payload = {"work": chance.randbytes(8).hex(), "seconds": seconds}
                keyed = chance.random() < self._keyed_share
                # Repeats come through other sidecars: with the first call, soon after it, and later.
                pauses = [0, *chance.sample([0, 0.05, 2], 2)] if keyed else [0]
                for pause, client in zip(pauses, chance.sample(clients, len(clients)), strict=False):
                    options = {"trace": chance.randbytes(16).hex(), "timeout": chance.choice(self._timeouts)}
                    call = self._call(pause, client, capability, payload, keyed=keyed, **options)
                    task = tasks.create_task(call)
                    if not pause:
                        running.add(task)
                        task.add_done_callback(running.discard)
            await asyncio.sleep(_TICK_SECONDS)

    async def _call(self, pause, client, *arguments, **options):
        await asyncio.sleep(pause)
        call = await client.call(*arguments, **options)
        self._history.calls.append(call)
        self.sent += call.outcome != "not_sent"

    async def _keep_changing(self, host):
        chance, number = random.Random(f"changes {host.name} {self._seed}"), 0
        while not self._stopping:
            number += 1
            agent = host.document(f"guest{self._seed}-{number}", quote="idempotent")
            # Names are not reused and some guests stay, so that a later change cannot hide a lost one.
            for present in (True,) if chance.random() < 0.2 else (True, False):
                self._history.changes.append(await change(host, agent, present=present))
                await asyncio.sleep(chance.uniform(0, 2))


async def change(host, agent, *, present):
    request = ("PUT", "/v1/agents", agent) if present else ("DELETE", f"/v1/agents/{agent['agent_id']}")
    try:
        status, _ = await host.client.request(*request)
    except (OSError, ReplyLost):
        status = None
    return Change(agent["agent_id"], present, acknowledged=status == 200)
