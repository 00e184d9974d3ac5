"""With no faults, memory is steady enough to show a leak of a few bytes for each call."""

import pytest

from tests.harness.waiting import until
from tests.system.robustness import checkers
from tests.system.robustness.cluster import Cluster
from tests.system.robustness.history import History
from tests.system.robustness.runs import measure_memory, memory_summary
from tests.system.robustness.traffic import Traffic

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


async def run_rounds(cluster, rounds):
    """The first warms the servers up. Calls are plain, keyed and nested, and some time out."""
    history = History()
    for number in range(rounds):
        async with Traffic(history, number).flowing(cluster.clients, rate=600) as traffic:
            await until(lambda: traffic.sent >= 5000, timeout=120)
        await measure_memory(history, cluster)
    print(*memory_summary(history), sep="\n")
    return history


async def test_calls_leave_nothing_behind(tmp_path):
    async with Cluster(tmp_path, members=1, controls=1, replicas=1) as cluster:
        history = await run_rounds(cluster, 6)
    assert sum(call.outcome == "ok" for call in history.calls) > len(history.calls) / 2
    assert not checkers.violations(history, (checkers.no_memory_is_leaked, *checkers.AT_REST))


async def test_one_object_or_64_bytes_for_each_call_is_a_leak(tmp_path):
    async with Cluster(tmp_path, members=1, controls=1, replicas=1, plant_leaks=True) as cluster:
        history = await run_rounds(cluster, 4)
    found = {sentence.partition(" in ")[0] for sentence in checkers.no_memory_is_leaked(history)}
    assert found >= {"edge gained objects", "edge gained heap_bytes", "host0 gained objects"}
    least = min(checkers.growth_per_call(history.memory["edge"], "objects"))
    assert least > checkers.MAX_GROWTH_PER_CALL_UNDER_FAULTS["objects"]
