import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_reach import (
    AgentError,
    AsyncReachClient,
    DeadlineExceeded,
    InvalidRequest,
    NotFound,
    OutcomeUnknown,
    ReachClient,
    Unavailable,
)
from agent_reach._client.task_wait import TaskWait
from tests.harness.http_agent import HttpAgent
from tests.harness.waiting import wait_for


@pytest.fixture(params=["blocking", "async"])
def do(request):
    """Calls a method of either client."""

    async def awaited(url, method, *arguments, **options):
        async with AsyncReachClient(url) as client:
            return await getattr(client, method)(*arguments, **options)

    def call(at, method, *arguments, **options):
        if request.param == "async":
            return asyncio.run(awaited(at.url, method, *arguments, **options))
        with ReachClient(at.url) as client:
            return getattr(client, method)(*arguments, **options)

    return call


@pytest.fixture
def held(sidecar):
    """An agent that answers with the status in its payload, once it is released."""
    release = threading.Event()
    with HttpAgent(lambda call: (release.wait(60), call.reply("said", call.json()))) as agent:
        agent.release, stored = release.set, sidecar.register(name="held", endpoint=agent.endpoint)
        yield agent
        release.set()
        sidecar.http.delete(f"/v1/agents/{stored['agent_id']}")


def test_a_task_ends_as_its_call_would_have(do, sidecar, held):
    good, bad, dropped = (do(sidecar, "start_task", "held", payload=status) for status in (200, 409, 200))
    with pytest.raises(DeadlineExceeded, match="goes on"):
        do(sidecar, "wait_for_task", good, timeout="20ms")
    assert do(sidecar, "get_task", good.id).status == "running"
    assert do(sidecar, "cancel_task", dropped).status == "cancelled"
    held.release()

    assert do(sidecar, "wait_for_task", good).result == "said"
    with pytest.raises(AgentError, match="said") as failed:
        do(sidecar, "wait_for_task", bad)
    assert (failed.value.status, failed.value.outcome) == (409, "finished")
    with pytest.raises(OutcomeUnknown, match="cancelled"):
        do(sidecar, "wait_for_task", dropped)
    with pytest.raises(NotFound):
        do(sidecar, "wait_for_task", "0" * 32)


@pytest.fixture(scope="module")
def own_sidecar(sdk_mesh):
    return sdk_mesh.add_sidecar()


def test_waiting_rides_out_a_restart_and_the_work_runs_once(do, own_sidecar, held):
    own_sidecar.wait_for_agent("held")
    task = do(own_sidecar, "start_task", "held", payload=200)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(do, own_sidecar, "wait_for_task", task, timeout=30)
        wait_for(lambda: held.requests)
        own_sidecar.kill()
        with pytest.raises(OutcomeUnknown, match="does not answer"):
            do(own_sidecar, "wait_for_task", task, timeout=0.05)
        own_sidecar.start()
        held.release()
        assert waiting.result().result == "said"
    assert len(held.requests) == 1


def test_a_wait_with_no_timeout_gives_up_on_a_sidecar_that_stays_down():
    wait = TaskWait("a1", None, now=1000)
    assert wait.retry_delay(Unavailable("Away."), now=1119) > 0
    with pytest.raises(OutcomeUnknown):
        wait.retry_delay(Unavailable("Away."), now=1120)


def test_a_conversation_reaches_the_sidecar(do, sidecar):
    with pytest.raises(InvalidRequest, match="conversation"):
        do(sidecar, "call", "anyone", conversation="made up")
