import asyncio
import collections
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach._servers.model.policy import CircuitBreaker, Concurrency, RetryPolicy
from agent_reach.errors import BudgetExceeded, Overloaded, TooLarge, Unavailable
from agent_reach.model.agent import Agent
from agent_reach.model.limits import check_json_depth
from agent_reach.sidecar.base.ttl_store import TtlStore
from agent_reach.sidecar.context.ledger import Account, Ledger
from agent_reach.sidecar.hosting.concurrency_limiter import ConcurrencyLimiter
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.payload.redact import paths_for, redact
from agent_reach.sidecar.routing import balancer
from agent_reach.sidecar.routing.breaker import Breaker
from agent_reach.sidecar.routing.history import History
from agent_reach.sidecar.routing.instance import Instance
from agent_reach.sidecar.routing.retry import RetryBudget, backoff

seeded = settings(derandomize=True, deadline=None, max_examples=150)
json_values = st.recursive(
    st.none() | st.integers() | st.text('ab[]{}"\\'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc["), inner, max_size=3),
    max_leaves=12,
)


def finish(breaker, failed, now):
    breaker.end(probe=breaker.begin(), failed=failed, settings=CircuitBreaker(), now=now)


def test_a_breaker_opens_probes_once_and_ramps():
    breaker = Breaker()
    for now in (1, 62, 63, 64, 65):  # the first has left the window
        finish(breaker, True, now)
    assert breaker.allows(65)
    finish(breaker, True, 66)
    assert (breaker.allows(95.9), breaker.allows(96)) == (False, True)
    assert breaker.begin()
    assert not breaker.allows(97)
    breaker.end(probe=False, failed=False, settings=CircuitBreaker(), now=97)  # sent before it opened
    breaker.end(probe=True, failed=None, settings=CircuitBreaker(), now=97)
    finish(breaker, True, 98)
    assert breaker.open_until == 128
    shares = [(finish(breaker, False, 128), breaker.share)[1] for _ in range(11)]
    assert shares == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1]


@seeded
@given(st.lists(st.tuples(st.integers(0, 400), st.booleans())))
def test_history_holds_the_last_fifteen_minutes_to_within_one(steps):
    history, now, seen = History(), 1, []
    for pause, failed in steps:
        now += pause
        history.record(failed=failed, seconds=1, now=now)
        history.expire(now)
        seen.append((now, failed))
        recent = [failed for _, failed in seen[len(seen) - history.calls :]]
        assert sum(now - at < 840 for at, _ in seen) <= history.calls <= sum(now - at < 900 for at, _ in seen)
        assert (history.failures, history.seconds) == (sum(recent), len(recent))


def instances(*weights):
    agents = (Agent(name="a", endpoint="http://h", agent_id=str(n), weight=w) for n, w in enumerate(weights))
    return [Instance(agent, "s", "", healthy=True) for agent in agents]


def shares(pool):
    random.seed(1)
    picks = collections.Counter(balancer.pick(pool, (), 1) for _ in range(10_000))
    return pytest.approx([picks[instance] / 10_000 for instance in pool], abs=0.02)


def test_the_balancer_follows_weights_success_speed_and_liveness():
    assert shares(instances(10, 10, 20, 0)) == [0.25, 0.25, 0.5, 0]

    failing, busy = pool = instances(10, 10)
    busy.inflight = 5
    assert shares(pool) == [0.75, 0.25]
    for _ in range(5):
        failing.history.record(failed=True, seconds=0, now=1)
    assert shares(pool) == [1 / 3, 2 / 3]  # half its weight, and nothing for being idle

    pool = instances(10, 10)
    pool[0].history.record(failed=False, seconds=6, now=1)
    assert shares(pool) == [0, 1]
    pool[1].load = 0.8
    assert shares(pool) == [0.5, 0.5]

    pool = instances(10, 10, 10)
    pool[0].suspect = True
    assert shares(pool) == [0, 0.5, 0.5]
    pool[1].suspect = True
    assert shares(pool) == [1 / 3] * 3


def test_backoff_grows_with_jitter_and_honours_retry_after():
    for attempts, ceiling in ((1, 0.5), (2, 1), (3, 2), (9, 8)):
        pauses = {backoff(attempts, Reply(503), RetryPolicy()) for _ in range(50)}
        assert len(pauses) > 1
        assert ceiling / 2 <= min(pauses) <= max(pauses) <= ceiling
    assert backoff(1, Reply(503, retry_after=3), RetryPolicy()) == 3


def test_the_retry_budget_is_a_fifth_of_calls_over_a_floor():
    budget = RetryBudget()
    assert sum(budget.withdraw(1) for _ in range(100)) == 30
    budget.calls = 50
    assert sum(budget.withdraw(1) for _ in range(100)) == 10
    assert sum(budget.withdraw(3) for _ in range(100)) == 6


def test_an_account_lives_as_long_as_one_of_its_calls():
    ledger = Ledger()
    ledger.open("a", Account(token_budget=10, max_calls=3, expires=5))
    ledger.charge("a")
    ledger.settle("a", 10, ended=True)
    with pytest.raises(BudgetExceeded):
        ledger.charge("a")
    ledger.settle("a", 0, ended=False)
    ledger.expire(4)
    assert ledger.get("a").tokens == 10
    ledger.expire(6)
    with pytest.raises(Unavailable):
        ledger.charge("a")


@seeded
@given(
    st.lists(
        st.tuples(st.sampled_from(["call", "finish", "cancel", "turn"]), st.integers(0, 10)), max_size=60
    )
)
def test_a_limiter_never_overfills_and_never_leaks(steps):
    async def play():
        limiter, running, tasks = ConcurrencyLimiter("a", Concurrency(max_inflight=2, max_queued=3)), [], []

        async def call(priority):
            if limiter.enter() or await limiter.wait(priority, 60):
                with limiter:
                    running.append(done := asyncio.Event())
                    try:
                        assert len(running) <= 2
                        await done.wait()
                    finally:
                        running.remove(done)

        for action, number in steps:
            if action == "call":
                tasks.append(asyncio.create_task(call(number)))
            elif action == "finish" and running:
                running[0].set()
            elif action == "cancel" and tasks:
                tasks[number % len(tasks)].cancel()
            else:
                await asyncio.sleep(0)
            assert limiter.queued <= 3
            assert limiter.inflight == 2 or not limiter.queued
        for task in tasks:
            task.cancel()
        ends = await asyncio.gather(*tasks, return_exceptions=True)
        assert all(end is None or isinstance(end, Overloaded | asyncio.CancelledError) for end in ends)
        assert (limiter.inflight, limiter.queued) == (0, 0)

    asyncio.run(play())


async def test_a_low_priority_that_has_waited_long_goes_first():
    clock = [0]
    limiter = ConcurrencyLimiter("a", Concurrency(max_inflight=1), clock=lambda: clock[0])
    limiter.enter()
    with limiter:
        low = asyncio.create_task(limiter.wait(0, 60))
        await asyncio.sleep(0)
        clock[0] = 6
        normal = asyncio.create_task(limiter.wait(5, 60))
        await asyncio.sleep(0)
    assert await low
    assert not normal.done()
    normal.cancel()


@seeded
@given(json_values, st.lists(st.sampled_from("ab*"), min_size=1, max_size=3))
def test_redaction_agrees_with_a_plain_walk(value, path):
    def hits(at, path):
        """Whether `path` names the place `at`, in which list positions are numbers."""
        if not (at and path):
            return not at and not path
        return (path[0] in (at[0], "*") and hits(at[1:], path[1:])) or (
            isinstance(at[0], int) and len(at) > 1 and hits(at[1:], path)
        )

    def without(value, path, at=()):
        if not isinstance(value, dict | list):
            return value
        members = value.items() if isinstance(value, dict) else enumerate(value)
        kept = {k: without(v, path, (*at, k)) for k, v in members if not hits((*at, k), path)}
        return kept if isinstance(value, dict) else list(kept.values())

    cleaned = redact(json.dumps(value).encode(), paths_for((".".join(path),), "payload"))
    assert json.loads(cleaned) == without(value, path)


@seeded
@given(json_values)
def test_the_depth_check_counts_only_real_nesting(value):
    def depth(value):
        members = value.values() if isinstance(value, dict) else value
        return 1 + max(map(depth, members), default=0) if isinstance(value, dict | list) else 0

    room = 128 - depth(value)
    text = b"[" * room + json.dumps(value).encode() + b"]" * room
    check_json_depth(text)
    with pytest.raises(TooLarge):
        check_json_depth(b"[" + text + b"]")


async def test_the_oldest_records_make_room(tmp_path):
    shelf = TtlStore(tmp_path / "shelf.sqlite", max_bytes=500_000)
    for number in range(10):
        await shelf.put(str(number), Reply(body=bytes(100_000)))
    assert sorted(name for name, _ in await shelf.under("", Reply)) == ["6", "7", "8", "9"]
