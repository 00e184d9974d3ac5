"""The adapter, called through /v1/send."""

import asyncio
import json

import pytest
from a2a.helpers import new_data_part, new_text_part

from tests.harness.a2a_peer import asks_then_books, host, serving
from tests.harness.etcd import free_ports
from tests.harness.waiting import until
from tests.sidecar.matrix.callers.send import client

both_versions = pytest.mark.parametrize("version", ["1.0", "0.3"])


async def send(pair, headers=None, **request):
    async with client() as http:
        return await http.post(f"{pair.near.url}/v1/send", json={"agent": "peer", **request}, headers=headers)


async def echo(context, task):
    await task.add_artifact(list(context.message.parts))
    await task.complete()


def scripted(*answers):
    """A 0.3 agent that gives these bytes in turn, for what the SDK cannot be made to say."""
    left = list(answers)
    return lambda call: call.reply(b'{"jsonrpc":"2.0","id":1,%b}' % left.pop(0))


async def host_scripted(pair, behaviour, **card):
    agent = pair.serve(behaviour)
    agent.health = ({"name": "peer", "url": "http://127.0.0.1:1/rpc", **card},)
    await host(pair, "a2a+" + "/".join(agent.endpoint.split("/")[:3]))
    return agent


@both_versions
async def test_skills_are_capabilities_and_words_are_text(pair, version):
    async with serving(echo, version=version, skills=("book_flight",)) as endpoint:
        (capability,) = (await host(pair, endpoint))["capabilities"]
        assert (capability["name"], capability["description"]) == ("book_flight", "book flight")
        assert (await send(pair, query="to Oslo")).json()["result"] == "to Oslo"
        assert (await send(pair, payload="42")).json()["result"] == "42"
        assert (await send(pair, payload={"query": "a", "b": True})).json()["result"] == {
            "query": "a",
            "b": True,
        }


async def test_the_payload_does_not_come_back_as_history_and_count_against_the_limit(pair):
    async with serving(echo) as endpoint:
        await host(pair, endpoint)
        assert len((await send(pair, payload="x" * (9 << 20))).json()["result"]) == 9 << 20


@both_versions
@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
async def test_a_question_is_answered_in_its_task_at_its_replica(pair, version, accept):
    async with serving(asks_then_books, version=version) as one, serving(asks_then_books) as two:
        await host(pair, one)
        await host(pair, two)
        for _ in range(3):
            asked = await send(pair, {"accept": accept}, query="a flight")
            if accept == "application/json":
                assert (asked.json()["result"], asked.json()["input_required"]) == ("Where to?", True)
            else:
                assert asked.text == 'event: input-required\ndata: "Where to?"\n\n'
            conversation = asked.headers.get("reach-conversation") or asked.json()["conversation"]
            booked = (await send(pair, query="Oslo", conversation=conversation)).json()
            assert (booked["result"], booked.get("input_required")) == ("a flight to Oslo", None)
            again = await send(pair, query="a train", conversation=booked["conversation"])
            assert again.json()["result"] == "Where to?"


async def test_a_conversation_is_of_no_use_to_another_namespace(pair):
    def tries(call):
        handle = {"Reach-Context": call.headers["Reach-Context"]}
        call.reply(pair.far.send(handle, query="Oslo", **call.json()).json())

    async with serving(asks_then_books) as endpoint:
        await host(pair, endpoint)
        pair.policy(grants=[{"from": "other", "to": "default"}])
        pair.host("spy", tries, namespace="other")
        overheard = {"conversation": (await send(pair, query="a flight")).json()["conversation"]}
        reply = await asyncio.to_thread(pair.near.send, agent="spy", payload=overheard)
        assert "not one that this caller was given" in reply.json()["result"]["detail"]


async def test_an_integer_that_1_0_would_round_is_refused(pair):
    async with serving(echo) as endpoint:
        await host(pair, endpoint)
        problem = (await send(pair, payload={"id": 2**53 + 1})).json()
        assert (problem["code"], problem["outcome"]) == ("invalid_payload", "not_started")
        assert (await send(pair, payload={"id": 2**53})).json()["result"] == {"id": 2**53}


async def test_a_task_is_followed_to_its_end_and_integers_stay_exact_in_0_3(pair):
    task = b'"result":{"kind":"task","id":"t","contextId":"c","status":{"state":"%b"}%b}'
    artifacts = b',"artifacts":[{"artifactId":"a","parts":[{"kind":"data","data":{"id":9007199254740993}}]}]'
    steps = scripted(task % (b"submitted", b""), task % (b"working", b""), task % (b"completed", artifacts))
    agent = await host_scripted(pair, steps)
    assert (await send(pair, payload={"id": 2**53 + 1})).json()["result"] == {"id": 2**53 + 1}
    seen = [json.loads(request.body) for request in agent.requests]
    assert [request["method"] for request in seen] == ["message/send", "tasks/get", "tasks/get"]
    assert seen[0]["params"]["message"]["parts"] == [{"kind": "data", "data": {"id": 2**53 + 1}}]
    assert {request.path for request in agent.requests} == {"/rpc"}


async def test_errors_and_nonsense_are_told_apart(pair):
    await host_scripted(pair, scripted(b'"error":{"code":-32602,"message":"no date"}', b'"result":7'))
    refused, garbled = [(await send(pair, query="go")).json() for _ in range(2)]
    assert (refused["code"], refused["status"], refused["reply"]["message"]) == (
        "agent_error",
        400,
        "no date",
    )
    assert (garbled["code"], garbled["outcome"]) == ("invalid_response", "unknown")


async def test_a_card_with_no_json_rpc_is_refused(pair):
    with pytest.raises(AssertionError, match="no JSON-RPC interface"):
        await host_scripted(pair, scripted(), preferredTransport="GRPC")


async def test_safe_work_is_cancelled_at_an_agent_that_does_not_stream(pair):
    stopped = []

    async def hang(context, task):
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(context.task_id)

    async with serving(hang, streaming=False) as endpoint:
        await host(
            pair, endpoint, capabilities=[{"name": "work", "description": "w", "effects": "read_only"}]
        )
        assert (await send(pair, query="go", timeout=0.5)).json()["code"] == "deadline_exceeded"
        await until(lambda: stopped)


async def test_a_failure_ends_a_stream_with_the_agents_words(pair):
    async def gives_up(_, task):
        await task.add_artifact([new_data_part({"step": "one"})])
        await task.failed(task.new_agent_message([new_text_part("no seats")]))

    async with serving(gives_up) as endpoint:
        await host(pair, endpoint)
        first, last, _ = (await send(pair, {"accept": "text/event-stream"}, query="go")).text.split("\n\n")
    assert json.loads(first.removeprefix("data:")) == {"step": "one"}
    problem = json.loads(last.removeprefix("event: error\ndata:"))
    assert problem["reply"] == {"state": "failed", "message": "no seats"}


async def test_an_agent_may_come_back_in_another_version(pair):
    (port,) = free_ports(1)
    async with serving(echo, port=port, version="0.3") as endpoint:
        await host(pair, endpoint, capabilities=[{"name": "work", "description": "w"}])
        assert (await send(pair, query="one")).json()["result"] == "one"
    assert (await send(pair, query="two", timeout=0.3)).json()["outcome"] == "not_started"
    async with serving(echo, port=port):
        await until(lambda: pair.near.agents(name="peer")[0]["status"] == "healthy")
        assert (await send(pair, query="three")).json()["result"] == "three"


async def test_whole_numbers_come_back_as_integers(pair):
    async with serving(echo) as endpoint:
        await host(pair, endpoint)
        assert '"result":[7,7.05,"7.0",-3]' in (await send(pair, payload=[7, 7.05, "7.0", -3])).text


async def test_an_event_that_replaces_an_artifact_says_so(pair):
    async def redrafts(_, task):
        for text, append in [("draft", False), ("final", False), ("more", True)]:
            await task.add_artifact([new_text_part(text)], artifact_id="a", append=append)
        await task.complete()

    async with serving(redrafts) as endpoint:
        await host(pair, endpoint)
        events = (await send(pair, {"accept": "text/event-stream"}, query="go")).text
    assert events == 'data: "draft"\n\nevent: replace\ndata: "final"\n\ndata: "more"\n\n'
