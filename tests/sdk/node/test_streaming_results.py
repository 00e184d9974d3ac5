import asyncio
import contextlib
import itertools
import threading

import pytest

from agent_reach import AgentError, AsyncReachClient, NotFound, ReachRequest, Refusal, current_call
from agent_reach._node.workers import Workers
from tests.harness.waiting import until, wait_for

VALUES = ["两\n\n行", "123", {"id": 2**53 + 1}, None, ""]


def test_each_value_arrives_before_the_next_is_made_and_all_on_one_thread(offer, node, client):
    taken, threads = threading.Semaphore(0), set()

    def handler():
        for value in VALUES:
            threads.add(threading.get_ident())
            yield value
            assert taken.acquire(timeout=20)

    offer(handler)
    stream, received = client.stream(node.name, "it"), []
    for value in stream:
        received.append(value)
        taken.release()
    assert (received, len(threads)) == (VALUES, 1)
    assert (stream.agent, stream.capability, stream.instance) == (node.name, "it", node.registered.agent_id)


async def test_an_async_generator_streams_to_the_async_client_and_is_a_list_to_a_plain_call(
    offer, node, client
):
    async def handler():
        for value in VALUES:
            yield value

    call = offer(handler)
    async with AsyncReachClient(client.gateway_url) as async_client:
        assert [
            value async for value in async_client.stream(ReachRequest(agent=node.name, timeout=9))
        ] == VALUES
        with pytest.raises(NotFound):
            await anext(async_client.stream("nobody"))
    assert call() == VALUES


def test_a_plain_result_is_one_value_and_an_empty_generator_none(offer, node, client):
    offer(lambda: {"a": 1})
    assert list(client.stream(node.name, "it")) == [{"a": 1}]
    offer(lambda: (yield from ()))
    assert list(client.stream(node.name, "it")) == []


@pytest.mark.parametrize("sent", [0, 2])
@pytest.mark.parametrize(("error", "status"), [(Refusal("No.", status=409), 409), (KeyError(), 500)])
def test_a_failure_is_raised_after_the_values_before_it(offer, node, client, sent, error, status):
    def handler():
        yield from range(sent)
        raise error

    call = offer(handler)
    stream = client.stream(node.name, "it")
    assert list(itertools.islice(stream, sent)) == list(range(sent))
    for finish in (stream.__next__, call):
        with pytest.raises(AgentError) as failed:
            finish()
        assert failed.value.status == status


def test_a_value_is_sent_as_it_was_when_it_was_yielded(offer, node, client):
    def handler():
        progress = {}
        for progress["done"] in range(20_000):
            yield progress

    offer(handler)
    assert [value["done"] for value in client.stream(node.name, "it")] == list(range(20_000))


async def test_a_generator_runs_only_a_little_ahead_of_its_reader():
    made, closed, workers = [], threading.Event(), Workers()

    def pieces():
        try:
            while True:
                made.append(piece := bytes(10_000))
                yield piece
        finally:
            closed.set()

    async with contextlib.aclosing(workers.iterate(pieces())) as stream:
        taken = len(await anext(stream)) // 10_000
        await until(lambda: len(made) >= taken + 7)
    await until(closed.is_set)
    assert len(made) == taken + 7
    workers.close(0)


def test_leaving_a_stream_closes_the_generator(offer, node, client):
    closed = []

    def handler():
        try:
            yield from itertools.repeat("x" * 10_000)
        finally:
            closed.append(True)

    offer(handler)
    with client.stream(node.name, "it") as stream:
        next(stream)
    wait_for(lambda: closed)


async def test_leaving_an_async_stream_cancels_a_waiting_generator(offer, node, client):
    closed = []

    async def handler():
        try:
            yield 1
            await asyncio.Future()
        finally:
            closed.append(True)

    offer(handler)
    async with AsyncReachClient(client.gateway_url).stream(node.name, "it") as stream:
        await anext(stream)
    await until(lambda: closed)


def test_tokens_reported_at_any_point_of_a_stream_are_counted(offer, node, client):
    def handler():
        current_call().report_usage(10)
        yield "text"
        current_call().report_usage(output_tokens=5)

    offer(handler)
    assert list(client.stream(node.name, "it")) == ["text"]
    usage = client.call(node.name, "it").usage
    assert (usage.input_tokens, usage.output_tokens) == (10, 5)
