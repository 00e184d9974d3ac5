import asyncio
import functools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from agent_reach import (
    AgentError,
    AsyncReachClient,
    InvalidRequest,
    Overloaded,
    Refusal,
    continue_call,
    current_call,
)
from tests.harness.http_agent import HttpAgent


@pytest.mark.parametrize("kind", ["plain", "to_thread"])
def test_fifty_blocked_handlers_all_run_at_once(offer, kind):
    everyone = threading.Barrier(50, timeout=20)

    async def in_thread():
        return await asyncio.to_thread(everyone.wait)

    call = offer(in_thread if kind == "to_thread" else lambda: everyone.wait())
    with ThreadPoolExecutor(50) as callers:
        assert sorted(callers.map(lambda _: call(), range(50))) == list(range(50))


def test_an_async_handler_behind_a_plain_decorator_is_awaited(offer):
    async def double(number: int):
        return 2 * number

    assert offer(functools.wraps(double)(lambda **named: double(**named)))({"number": 2}) == 4


@pytest.mark.parametrize("error", [KeyError("secret"), SystemExit("secret"), StopIteration("secret")])
def test_an_exception_is_a_500_whose_text_stays_in_the_agents_log(offer, caplog, error):
    def handler(fail: bool):
        if fail:
            raise error
        return "alive"

    call = offer(handler)
    with pytest.raises(AgentError) as failed:
        call({"fail": True})
    assert (failed.value.status, failed.value.outcome) == (500, "finished")
    assert "secret" not in str(failed.value.to_problem())
    assert all(part in caplog.text for part in ("secret", "in handler", failed.value.trace_id))
    assert call({"fail": False}) == "alive"


def test_a_result_that_is_not_json_is_a_500(offer, caplog):
    with pytest.raises(AgentError, match="TypeError"):
        offer(lambda: sys)()
    assert "module cannot be written as JSON" in caplog.text


def test_a_refusal_keeps_its_status_and_fields(offer):
    def handler():
        raise Refusal("没有这张发票", status=404, invoice="INV-9")

    with pytest.raises(AgentError) as refused:
        offer(handler)()
    assert (refused.value.status, refused.value.extra["reply"]) == (
        404,
        {"error": "没有这张发票", "invoice": "INV-9"},
    )


def test_a_failure_passed_up_never_runs_the_handler_again(offer):
    runs = []

    def handler():
        runs.append(1)
        raise Overloaded("A deeper agent is busy.")

    with pytest.raises(AgentError) as failed:
        offer(handler)()
    assert (failed.value.outcome, failed.value.extra["reply"]["code"], runs) == (
        "finished",
        "overloaded",
        [1],
    )


def test_a_handler_knows_its_call_and_reports_its_tokens(node, client):
    @node.capability("问", "Tells of its call")
    def tell():
        call = current_call()
        call.report_usage(100, 1)
        call.report_usage(output_tokens=2)
        return [
            call.capability,
            call.idempotency_key,
            call.trace_id,
            0 < call.time_left <= 9,
            bool(call.caller),
        ]

    reply = client.call(node.name, "问", timeout=9, idempotency_key="key 1")
    assert reply.result == ["问", "key 1", reply.trace_id, True, True]
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (100, 3)
    with pytest.raises(InvalidRequest, match="No call is being served"):
        current_call()


@pytest.mark.parametrize("way", ["plain", "async", "thread", "task", "generator"])
def test_nested_calls_join_the_chain_untold(offer, make_node, client, way):
    inner, async_client = make_node(), AsyncReachClient(client.gateway_url)
    inner.capability("who", "Says who called")(lambda: current_call().caller)
    inner.start()

    def plain():
        return client.call(inner.name, "who")

    async def direct():
        return await async_client.call(inner.name, "who")

    async def thread():
        return await asyncio.to_thread(plain)

    async def task():
        return await asyncio.create_task(direct())

    def generator():
        yield "first"
        yield plain()

    outer = make_node()
    handlers = {"plain": plain, "async": direct, "thread": thread, "task": task, "generator": generator}
    outer.capability("ask", "Asks another agent")(handlers[way])
    reply = client.call(outer.start().name, "ask")
    nested = reply.result[1] if way == "generator" else reply.result
    assert outer.name in nested["result"]
    assert (nested["trace_id"], nested["context_lifecycle_id"]) == (
        reply.trace_id,
        reply.context_lifecycle_id,
    )
    assert plain().context_lifecycle_id != reply.context_lifecycle_id


def test_a_handler_reads_its_context(offer, client):
    context = offer(lambda: client.context())(context={"user": "u-1", "summary": "退款"})
    assert (context["user"], context["summary"]) == ("u-1", "退款")


def test_an_agent_with_its_own_server_can_continue_the_chain(offer, node, client, sidecar):
    def behaviour(request):
        with continue_call(request.headers):
            request.reply(client.call(node.name, "it").context_lifecycle_id)

    offer(lambda: None)
    with HttpAgent(behaviour) as own:
        sidecar.register(
            name="own",
            endpoint=own.endpoint,
            ephemeral=True,
            capabilities=[{"name": "go", "description": "Go"}],
        )
        reply = client.call("own", "go")
    assert reply.result == reply.context_lifecycle_id


def test_a_web_page_cannot_drive_the_node(offer, node):
    runs = []
    offer(lambda: runs.append(1))
    with httpx.Client(trust_env=False, verify=False) as http:
        headers = {"reach-capability": "it"}
        assert (
            http.post(node.endpoint, headers=headers | {"origin": "https://example.org"}).status_code == 403
        )
        assert http.post(node.endpoint).status_code == 404
        assert http.get(node.endpoint, headers=headers).status_code == 405
        assert http.post(node.endpoint, headers=headers, content=b"{bad").status_code == 422
        assert not runs
        assert http.post(node.endpoint, headers=headers).status_code == 200
