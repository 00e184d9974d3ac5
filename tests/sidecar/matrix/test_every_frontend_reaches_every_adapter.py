import asyncio
import contextlib
import importlib
import uuid
from pathlib import Path

import pytest

from agent_reach.errors import AgentError, DeadlineExceeded, LoopDetected, ReachError
from tests.harness.waiting import until
from tests.sidecar.matrix.work import Work

TEXT = '退款 "INV-7"\n🙂'


def modules(folder):
    names = sorted(file.stem for file in (Path(__file__).parent / folder).glob("[a-z]*.py"))
    return [
        pytest.param(importlib.import_module(f"tests.sidecar.matrix.{folder}.{name}"), id=name)
        for name in names
    ]


pytestmark = [
    pytest.mark.parametrize("caller", modules("callers")),
    pytest.mark.parametrize("agent", modules("agents")),
]


@contextlib.asynccontextmanager
async def hosted(pair, agent):
    """The agent, at the far sidecar. Its capabilities are unsafe, so it is not stopped unless it streams."""
    work, name = Work(), f"agent-{uuid.uuid4().hex[:8]}"
    async with agent.serve(work, name) as document:
        await asyncio.to_thread(lambda: pair.far.register(**document))
        await asyncio.to_thread(pair.near.wait_for_agent, name)
        try:
            yield work, name
        finally:
            work.release.set()
            await asyncio.to_thread(pair.wait_until_idle)


async def test_a_call(pair, caller, agent):
    async with hosted(pair, agent) as (work, name):

        def call(do, at=pair.near, **options):
            return caller.call(at, name, "work", {"do": do, "text": TEXT}, **options)

        # It succeeds, and the agent is told of its call.
        assert await call("echo") == {"said": TEXT}
        ((payload, headers),) = work.runs
        assert (payload["text"], headers["reach-caller"]) == (TEXT, "default")
        assert {"idempotency-key", "reach-context", "reach-timeout-ms", "traceparent"} <= headers.keys()

        # The agent's own error comes back, once.
        with pytest.raises(AgentError) as failure:
            await call("fail")
        assert "no such invoice" in str(failure.value.reply)
        assert (failure.value.outcome, len(work.runs)) == ("finished", 2)

        # A repeated key runs once, whichever sidecar it comes through.
        key = uuid.uuid4().hex
        assert [await call("echo", at, key=key) for at in (pair.near, pair.far)] == [{"said": TEXT}] * 2
        assert len(work.runs) == 3

        # The chain crosses both protocols, so a loop is seen.
        async def call_self(handle):
            try:
                await call("echo", pair.far, context=handle)
            except ReachError as error:
                return error.code

        work.call_on = call_self
        assert await call("call_on") == {"said": LoopDetected.code}
        assert len(work.runs) == 4

        # A timeout is unknown, and is not retried.
        with pytest.raises(DeadlineExceeded) as late:
            await call("hang", timeout=0.5)
        assert (late.value.outcome, len(work.runs)) == ("unknown", 5)


async def test_a_caller_that_leaves_cancels_work_that_is_safe_to_stop(pair, caller, agent):
    async with hosted(pair, agent) as (work, name):
        (listed,) = pair.far.agents(name=name)
        safe = [capability | {"effects": "read_only"} for capability in listed["capabilities"]]
        document = {key: value for key, value in listed.items() if key not in ("status", "sidecar")}
        await asyncio.to_thread(lambda: pair.far.register(**document | {"capabilities": safe}))
        await until(lambda: pair.near.agents(name=name)[0]["capabilities"] == safe)

        calling = asyncio.create_task(caller.call(pair.near, name, "work", {"do": "hang", "text": ""}))
        await until(lambda: work.runs)
        calling.cancel()
        await until(lambda: work.cancelled)
        assert len(work.runs) == 1


async def test_a_stream_is_relayed_as_it_comes_and_ends_when_its_caller_leaves(pair, caller, agent):
    async with hosted(pair, agent) as (work, name):
        payload = {"do": "count", "text": ""}
        if not agent.STREAMS:
            assert [c["name"] for c in pair.near.agents(name=name)[0]["capabilities"]] == ["work"]
            return
        if caller.STREAMS:
            async with contextlib.aclosing(caller.stream(pair.near, name, "count", payload)) as values:
                assert await anext(values) == {"said": "one"}
            await until(lambda: work.cancelled)
        work.release.set()
        both = [{"said": "one"}, {"said": "two"}]
        if caller.STREAMS:
            assert [value async for value in caller.stream(pair.near, name, "count", payload)] == both
        else:
            assert await caller.call(pair.near, name, "count", payload) == both
