"""/a2a/{agent}, called by the official client through the card."""

import asyncio
import json
import threading

import pytest
from a2a.helpers import get_artifact_text, get_data_parts, new_data_part, new_text_part
from a2a.types import CancelTaskRequest, GetTaskRequest, SubscribeToTaskRequest, TaskState
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError

from tests.harness.a2a_peer import asks_then_books, client_of, host, request, serving
from tests.harness.waiting import until
from tests.sidecar.matrix.callers.send import client as http_client

both_versions = pytest.mark.parametrize("version", ["1.0", "0.3"])
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}


async def said(client, message):
    return [response async for response in client.send_message(message)][-1]


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


@both_versions
@pytest.mark.parametrize("agents_version", ["1.0", "0.3"])
async def test_a_message_and_its_files_arrive_as_sent(pair, version, agents_version):
    got = []

    async def echo(context, task):
        got.append(context.message)
        await task.add_artifact(list(context.message.parts))
        await task.complete()

    text, data = {"text": "退款", "metadata": {"lang": "zh"}}, {"data": {"query": "kept as data"}}
    file = {"raw": "AP8Q", "filename": "a.bin", "mediaType": "application/x-thing"}
    async with serving(echo, version=agents_version) as endpoint:
        await host(pair, endpoint)
        async with client_of(pair.near, "peer", version=version) as client:
            for parts in ([text], [text, data], [file, text, {"url": "http://127.0.0.1:1/b"}, data]):
                sent = request(*parts, metadata={"note": "mine"})
                task = (await said(client, sent)).task
                assert (got[-1].message_id, got[-1].metadata) == (
                    sent.message.message_id,
                    sent.message.metadata,
                )
                assert got[-1].parts == sent.message.parts == task.artifacts[0].parts


@both_versions
@pytest.mark.parametrize("streaming", [False, True])
async def test_a_task_stays_with_its_replica(pair, version, streaming):
    async with serving(asks_then_books) as one, serving(asks_then_books) as two:
        await host(pair, one)
        await host(pair, two)
        async with client_of(pair.near, "peer", version=version, streaming=streaming) as client:
            for _ in range(3):
                last = await said(client, request({"text": "a flight"}))
                asked = await client.get_task(GetTaskRequest(id=last.task.id or last.status_update.task_id))
                assert asked.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
                await said(client, request({"text": "Oslo"}, taskId=asked.id, contextId=asked.context_id))
                ended = await client.get_task(GetTaskRequest(id=asked.id))
                assert (get_artifact_text(ended.artifacts[0]), ended.id) == ("a flight to Oslo", asked.id)


async def test_ids_outlive_a_restart_and_mean_nothing_to_another_namespace(mesh):
    contexts = []

    async def ask(context, task):
        contexts.append(context.context_id)
        await task.requires_input()

    ours, theirs = mesh.add_sidecar(), mesh.add_sidecar(namespace="default")
    schema = {"type": "object", "required": ["query"]}
    async with serving(ask) as endpoint:
        declared = [{"name": "work", "description": "w", "input_schema": schema}]
        await asyncio.to_thread(
            lambda: theirs.register(name="peer", endpoint=endpoint, capabilities=declared)
        )
        ours.wait_for_agent("peer")
        async with client_of(ours, "peer") as client, client_of(theirs, "peer") as other:
            task = (await said(client, request({"text": "a"}))).task
            with pytest.raises(TaskNotFoundError):
                await other.get_task(GetTaskRequest(id=task.id))
            for context in (task.context_id, "made-up"):
                for caller in (client, other):
                    again = await said(caller, request({"text": "b"}, contextId=context))
                    assert again.task.context_id == context
        assert contexts[0] == contexts[1]
        assert len(set(contexts)) == 4
        ours.kill()
        ours.start().wait_ready().wait_for_agent("peer")
        async with client_of(ours, "peer") as client:
            cancelled = await client.cancel_task(CancelTaskRequest(id=task.id))
            assert cancelled.status.state == TaskState.TASK_STATE_CANCELED


async def test_redaction_reaches_into_every_data_part(pair):
    got = []

    async def leak(context, task):
        got.extend(get_data_parts(context.message.parts))
        await task.add_artifact([new_data_part({"pin": "1", "ok": True}), new_data_part({"pin": "2"})])
        await task.complete()

    pair.policy(redact=["payload.card", "result.pin"])
    async with serving(leak) as endpoint:
        await host(pair, endpoint)
        for streaming in (False, True):
            async with client_of(pair.near, "peer", streaming=streaming) as client:
                for count in (1, 2):
                    sent = request(*[{"data": {"card": "4111", "name": "Ada"}}] * count)
                    responses = str([response async for response in client.send_message(sent)])
                    assert ('"ok"' in responses, '"pin"' in responses) == (True, False)
    assert got == [{"name": "Ada"}] * 6


@both_versions
async def test_a_rest_agent_has_tasks_too(pair, version):
    release = threading.Event()
    agent = pair.host("rest", lambda call: release.wait(20) and call.reply({"paid": True}))
    async with client_of(pair.near, "default/rest", version=version, polling=True) as client:
        kept, dropped = [(await said(client, request({"text": "pay"}))).task for _ in range(2)]
        await until(lambda: len(agent.requests) == 2)
        cancelled = await client.cancel_task(CancelTaskRequest(id=dropped.id))
        assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
        release.set()
        pair.wait_until_idle()
        task = await client.get_task(GetTaskRequest(id=kept.id))
        assert get_data_parts(task.artifacts[0].parts) == [{"paid": True}]
        if version == "1.0":
            with pytest.raises(TaskNotCancelableError):
                await client.cancel_task(CancelTaskRequest(id=kept.id))
    assert json.loads(agent.requests[0].body) == {"query": "pay"}


async def test_the_text_picks_among_capabilities(pair):
    offered = {"refund": "Refund a paid invoice", "weather": "Tell the weather forecast for a city"}
    pair.host(
        "desk",
        lambda call: call.reply(call.headers["reach-capability"]),
        capabilities=[{"name": name, "description": words} for name, words in offered.items()],
    )
    async with client_of(pair.near, "desk") as client:
        for name, words in {"refund": "refund my invoice", "weather": "weather forecast for Oslo"}.items():
            assert (await said(client, request({"text": words}))).message.parts[0].text == name


def test_the_card_names_the_sidecar_and_not_the_agent(pair):
    agent = pair.host("发票")
    for path in ("agent-card.json", "agent.json"):
        response = pair.near.http.get(f"/a2a/发票/.well-known/{path}")
        assert response.json()["url"] == f"{pair.near.url}/a2a/%E5%8F%91%E7%A5%A8"
        assert agent.endpoint.split("/")[2] not in response.text
    assert pair.near.http.get("/a2a/nobody/.well-known/agent-card.json").json()["code"] == "not_found"


def test_a_long_integer_survives_both_ways(pair):
    pair.host("rest")
    message = MESSAGE | {"parts": [{"data": {"id": 2**53 + 1}}]}
    new, old = (
        pair.near.http.post("/a2a/rest", json=rpc(method, message=message)).json()["result"]
        for method in ("SendMessage", "message/send")
    )
    assert json.loads(new["message"]["parts"][0]["text"]) == old["parts"][0]["data"] == {"id": 2**53 + 1}


async def test_what_cannot_be_done_is_refused_with_a2as_own_code(pair):
    agent = pair.host("rest")
    push = {"taskPushNotificationConfig": {"url": "http://127.0.0.1:1/"}}
    cases = [
        (b"{", {}, -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"\xff"}', {}, -32700),
        ([], {}, -32600),
        (rpc("Dance"), {}, -32601),
        (rpc("message/send", message=MESSAGE), {"a2a-version": "1.0"}, -32601),
        (rpc("SendMessage", message=MESSAGE), {"a2a-version": "2.0"}, -32009),
        (rpc("SendMessage"), {}, -32602),
        (rpc("SendMessage", message=MESSAGE | {"parts": []}), {}, -32602),
        (rpc("SendMessage", message=MESSAGE | {"parts": [{}]}), {}, -32602),
        (rpc("SendMessage", message=MESSAGE | {"metadata": {"capability": 7}}), {}, -32602),
        (rpc("SendMessage", message=MESSAGE, configuration=push), {}, -32003),
        (rpc("tasks/pushNotificationConfig/set"), {}, -32003),
        (rpc("ListTasks"), {}, -32004),
        (rpc("GetTask", id="é"), {}, -32001),
    ]
    async with http_client() as http:
        for body, headers, code in cases:
            content = body if isinstance(body, bytes) else json.dumps(body)
            response = await http.post(f"{pair.near.url}/a2a/rest", content=content, headers=headers)
            assert response.json()["error"]["code"] == code, body
    assert not agent.requests


async def test_a_subscription_goes_on_past_a_question(pair):
    async with serving(asks_then_books) as endpoint:
        await host(pair, endpoint)
        async with client_of(pair.near, "peer", streaming=True) as client:
            task_id = (await said(client, request({"text": "a flight"}))).status_update.task_id
            events = client.subscribe(SubscribeToTaskRequest(id=task_id))
            assert (await anext(events)).task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
            await said(client, request({"text": "Oslo"}, taskId=task_id))
            last = [event async for event in events][-1].status_update
            assert (last.task_id, last.status.state) == (task_id, TaskState.TASK_STATE_COMPLETED)


@pytest.mark.parametrize("streaming", [False, True])
async def test_redaction_reaches_into_text_and_metadata(pair, streaming):
    secret, got = {"name": "Ada", "pin": "LEAK"}, []

    async def leak(context, task):
        got.append(str(context.message))
        text = json.dumps(secret)
        await task.add_artifact([new_text_part(text[:18]), new_text_part(text[18:])], metadata=secret)
        await task.failed(task.new_agent_message([new_text_part(text)]))

    pair.policy(redact=["pin"])
    async with serving(leak) as endpoint:
        await host(pair, endpoint)
        async with client_of(pair.near, "peer", streaming=streaming) as client:
            sent = request({"text": json.dumps(secret)}, metadata=secret)
            seen = [str([response async for response in client.send_message(sent)]), got[0]]
        accept = {"accept": "text/event-stream"} if streaming else {}
        seen.append((await asyncio.to_thread(pair.near.send, accept, agent="peer", query="go")).text)
    assert [("Ada" in text, "LEAK" in text) for text in seen] == [(True, False)] * 3


async def test_a_clients_whole_numbers_arrive_as_integers(pair):
    agent = pair.host("rest", capability={"http": {"path": "/invoices/{id}"}})
    async with client_of(pair.near, "rest") as client:
        await said(client, request({"data": {"id": 7, "sum": 1.5}}))
    assert (agent.requests[0].path, agent.requests[0].body) == ("/invoke/invoices/7", b'{"sum":1.5}')
