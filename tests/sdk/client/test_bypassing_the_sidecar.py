import inspect
import socket

import pytest

from agent_reach import (
    AgentError,
    AsyncReachClient,
    DeadlineExceeded,
    InvalidRequest,
    InvalidResponse,
    OutcomeUnknown,
    ReachClient,
    Unavailable,
    continue_call,
)
from tests.harness.http_agent import HttpAgent


@pytest.fixture
def nowhere():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{not_listening.getsockname()[1]}"


@pytest.fixture
def agent():
    with HttpAgent() as server:
        yield server


@pytest.fixture(params=[ReachClient, AsyncReachClient])
def call(request, nowhere, agent):
    async def call(*args, sidecar=nowhere, direct={"a": agent.endpoint}, **options):  # noqa: B006
        reply = request.param(sidecar, direct=direct).call(*args, **options)
        return await reply if inspect.isawaitable(reply) else reply

    return call


async def test_a_node_is_called_directly_with_a_warning(call, node, caplog):
    @node.capability("加", "Adds one")
    def add(number: int):
        return number + 1

    reply = await call("n", "加", {"number": 2**70}, direct={"n": node.registered.endpoint})
    assert (reply.result, reply.agent, reply.capability) == (2**70 + 1, "n", "加")
    assert "No sidecar answers" in caplog.text


async def test_it_is_off_until_an_address_is_given(call, agent, monkeypatch):
    monkeypatch.delenv("REACH_DIRECT", raising=False)
    with pytest.raises(Unavailable):
        await call("a", "c", 1, direct=None)
    monkeypatch.setenv("REACH_DIRECT", f"shop/a = {agent.endpoint}?x=1, ")
    reply = await call("a", "c", 1, namespace="shop", direct=None, timeout=5)
    [seen] = agent.requests
    assert (reply.result, seen.path, seen.headers["reach-timeout-ms"]) == (1, "/invoke?x=1", "5000")
    assert seen.headers["idempotency-key"] == reply.message_id
    assert reply.trace_id in seen.headers["traceparent"]


@pytest.mark.parametrize(
    "options", [{"idempotency_key": "k"}, {"query": "words"}, {"namespace": "other"}, {"agent": "b"}]
)
async def test_what_needs_the_mesh_is_not_sent(call, agent, options):
    with pytest.raises(Unavailable, match="No sidecar"):
        await call(**{"agent": "a"} | options)
    assert not agent.requests


async def test_a_call_that_the_sidecar_got_is_never_sent_again(call, agent):
    for behaviour, error in (
        (lambda request: request.hang_up(), OutcomeUnknown),
        (lambda request: request.reply(Unavailable("Draining.").to_problem(), 503), Unavailable),
    ):
        with HttpAgent(behaviour) as sidecar, pytest.raises(error):
            await call("a", "c", 1, sidecar=sidecar.endpoint.removesuffix("/invoke"))
    assert not agent.requests


@pytest.mark.parametrize(
    ("behaviour", "error", "outcome"),
    [
        (lambda request: request.reply({"error": "no"}, 404), AgentError, "finished"),
        (lambda request: request.reply(b"", 504), AgentError, "unknown"),
        (lambda request: request.reply(b"", 503, headers={"retry-after": "1"}), AgentError, "not_started"),
        (lambda request: request.reply(b"{"), InvalidResponse, "finished"),
        (lambda request: request.start_stream(), InvalidResponse, "unknown"),
        (lambda request: request.hang_up(), OutcomeUnknown, "unknown"),
    ],
)
async def test_failures_are_typed_and_not_retried(call, agent, behaviour, error, outcome):
    agent.behaviour = behaviour
    with pytest.raises(error) as failed:
        await call("a", "c", 1)
    assert (failed.value.outcome, len(agent.requests)) == (outcome, 1)


async def test_a_reply_may_end_with_its_connection(call, agent):
    agent.behaviour = lambda request: request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nplain")
    assert (await call("a", "c", 1)).result == "plain"


async def test_a_nested_call_keeps_its_parents_deadline(call, agent):
    with continue_call({"reach-timeout-ms": "0"}), pytest.raises(DeadlineExceeded):
        await call("a", "c", 1)
    assert not agent.requests


async def test_a_dead_or_malformed_address_is_named(call, nowhere):
    with pytest.raises(Unavailable, match="Neither the sidecar nor `a`"):
        await call("a", "c", direct={"a": nowhere})
    for url in ("", "127.0.0.1:9", "http://["):
        with pytest.raises(InvalidRequest, match="REACH_DIRECT"):
            await call("a", "c", direct={"a": url})
