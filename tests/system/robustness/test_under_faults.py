"""Every guarantee holds while processes, links and etcd fail."""

from collections import Counter

import pytest

from tests.system.robustness import checkers
from tests.system.robustness.cluster import Cluster
from tests.system.robustness.faults import KINDS
from tests.system.robustness.history import History
from tests.system.robustness.runs import chosen_seed, judge, measure_memory, run_under_faults, summary


def assert_it_was_a_real_trial(history):
    """A mesh that refused everything would break no guarantee, and nor would faults that missed."""
    outcomes = Counter(call.outcome for call in history.calls if call.outcome != "not_sent")
    assert outcomes["ok"] > outcomes.total() / 2
    assert outcomes["unknown"]
    assert outcomes["not_started"]
    assert {fault.kind for fault in history.faults} == set(KINDS)
    assert any(change.acknowledged for change in history.changes)
    replays = Counter(call.receipt for call in history.calls if call.keyed and call.outcome == "ok")
    assert max(replays.values()) > 1


async def test_a_short_run_with_every_kind_of_fault(tmp_path):
    history, seed = History(), chosen_seed(default=1)
    async with Cluster(tmp_path) as cluster:
        await run_under_faults(cluster, history, seed, calls=2000, fault_count=20, rate=200, holds=(0.3, 1))
    print(summary(history, seed))
    judge(history, cluster)
    assert_it_was_a_real_trial(history)


@pytest.mark.slow
@pytest.mark.timeout(1500)
async def test_a_hundred_thousand_calls_under_hundreds_of_faults(tmp_path, capsys):
    history, seed = History(), chosen_seed()
    print(f"Seed {seed}")
    # The longest outlasts every deadline, and the silence after which a link is given up.
    holds = (0.1, 0.3, 0.5, 1, 2) * 4 + (8,)
    async with Cluster(tmp_path) as cluster:
        # Memory is first read after a round, which warms the servers up.
        for number in range(5):
            await run_under_faults(
                cluster, history, f"{seed}-{number}", calls=20_000, fault_count=50, rate=500, holds=holds
            )
            judge(history, cluster)
            await measure_memory(history, cluster)
    with capsys.disabled():
        print(f"\n{summary(history, seed)}")
    judge(history, cluster, checkers.no_memory_is_leaked)
    assert_it_was_a_real_trial(history)
