import random
import time

from agent_reach.sidecar.base.timers import Timers
from tests.harness.waiting import until


async def test_each_deadline_fires_once_and_never_early_unless_it_is_called_off():
    timers, chance, fired = Timers(), random.Random(1), []
    timers.add(time.monotonic() + 3600, "distant", fired.append)
    deadlines = {number: time.monotonic() + chance.uniform(-0.01, 0.1) for number in range(200)}
    for number, deadline in deadlines.items():
        timers.add(deadline, number, lambda number: fired.append((number, time.monotonic())))
    for number in chance.sample(sorted(deadlines), 100):
        timers.cancel(number)
        del deadlines[number]
    await until(lambda: len(fired) >= len(deadlines))
    assert sorted(number for number, _ in fired) == sorted(deadlines)
    assert all(at >= deadlines[number] for number, at in fired)


async def test_an_action_may_call_off_another_that_is_due():
    timers, fired, now = Timers(), [], time.monotonic()
    timers.add(now, "first", lambda _: timers.cancel("second"))
    timers.add(now, "second", fired.append)
    timers.add(now + 0.02, "last", fired.append)
    assert await until(lambda: fired) == ["last"]
