"""The order and pace of requests for examples."""

import asyncio
from itertools import pairwise

import pytest

from agent_reach._servers.model.policy import POLICY
from agent_reach.control_plane.routing.examples.demand import subjects_of
from agent_reach.control_plane.routing.examples.priority import ActiveSearches
from agent_reach.control_plane.routing.examples.queue import MAX_ENDPOINT_BACKOFF, ExamplesQueue
from agent_reach.control_plane.routing.llm.completion import LlmError
from agent_reach.model.agent import AGENT
from tests.control_plane.parts import document


def subjects(namespace, count, endpoint="http://127.0.0.1:9/one"):
    agent = AGENT.from_json(document("a", namespace, [f"c{n}" for n in range(count)]).encode())
    return list(
        subjects_of(agent, POLICY.from_builtins({"routing": {"llm": {"base_url": endpoint, "model": "m"}}}))
    )


def queue_of(*groups):
    queue = ExamplesQueue()
    queue.replace(subject for group in groups for subject in group)
    return queue


def test_tenants_take_turns_however_many_namespaces_they_use_and_however_often_they_register():
    waiting = subjects("big/a", 50) + subjects("big/b", 50) + subjects("small", 2)
    queue, served = queue_of(waiting), []
    for _ in range(4):
        served.append(subject := queue.take(0))
        queue.finish(subject, 0, answered=True, again=False)
        queue.replace(one for one in waiting if one not in served)
    assert [subject.agent.namespace for subject in served] == ["big/a", "small", "big/a", "small"]


def test_an_endpoint_has_one_request_at_a_time_and_holds_up_no_other():
    queue = queue_of(subjects("a", 2), subjects("b", 2), subjects("c", 2, "http://127.0.0.1:9/two"))
    assert [queue.take(0).agent.namespace for _ in range(2)] == ["a", "c"]
    assert queue.take(1000) is None


def requests_within(seconds, queue, fails):
    for now in range(seconds):
        if subject := queue.take(now):
            queue.finish(subject, now, answered=not fails(subject), again=fails(subject))
            yield now, subject


def test_a_failing_endpoint_is_asked_ever_less_often_whoever_waits():
    queue = queue_of(*(subjects(f"t{n}", 20) for n in range(20)))
    times = [now for now, _ in requests_within(300, queue, lambda _: True)]
    assert [b - a for a, b in pairwise(times)] == [1, 2, 4, 8, 16, 32, *[MAX_ENDPOINT_BACKOFF] * 3]


def test_a_description_that_always_fails_holds_up_no_other():
    poison, *rest = subjects("a", 30)
    sent = [subject for _, subject in requests_within(7200, queue_of([poison], rest), poison.__eq__)]
    assert sent[1:30] == rest
    assert sent.count(poison) < 16


async def test_a_request_is_cancelled_for_a_search_that_waits_and_for_no_other():
    searches, answer = ActiveSearches(), asyncio.get_running_loop().create_future()

    async def request():
        return await answer

    with searches.searching():
        pass
    asyncio.get_running_loop().call_later(0.05, answer.set_result, "examples")
    assert await searches.preempting(request(), after=0.01) == "examples"

    answer = asyncio.get_running_loop().create_future()
    with searches.searching(), pytest.raises(LlmError, match="go first"):
        await searches.preempting(request(), after=0.01)
    assert answer.cancelled()
