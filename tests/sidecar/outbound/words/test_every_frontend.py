"""Each frontend holds, fills and hands over words as /v1/send does."""

import json
import os
import pty
import subprocess

import grpc
import httpx
import pytest
from a2a.helpers import new_text_part

from agent_reach import AgentError, AgentNode, ConfirmationRequired, InvalidPayload
from agent_reach._servers.rpc.status import from_rpc_error
from agent_reach.client import ReachClient
from agent_reach.v1.gateway_pb2 import SendRequest
from agent_reach.v1.gateway_pb2_grpc import GatewayStub
from tests.harness.a2a_peer import client_of, host, request, serving
from tests.harness.mcp_peer import connected
from tests.harness.mesh import BIN, clean_environment
from tests.harness.waiting import wait_for
from tests.sidecar.outbound.words.shop import LIST_TICKETS, PURGE_CACHE, offer, ran

CANCEL, WHERE = "cancel order A-1001", "where is order A-1001?"
ORDER = {"order_id": "A-1001"}
FILE = {"raw": "AP8Q", "filename": "a.bin"}


def test_grpc(pair, shop):
    with grpc.insecure_channel(pair.far.addresses["grpc"], [("grpc.enable_http_proxy", 0)]) as channel:
        gateway = GatewayStub(channel)
        for send in (gateway.Send, lambda message: list(gateway.SendStream(message))):
            with pytest.raises(grpc.RpcError) as failure:
                send(SendRequest(query=CANCEL))
            assert failure.value.code() == grpc.StatusCode.FAILED_PRECONDITION
            assert (from_rpc_error(failure.value).proposal["payload"], ran(shop)) == (ORDER, [])
        decision = gateway.Route(SendRequest(query=CANCEL, fill=True))
        assert (json.loads(decision.payload), decision.needs_confirmation) == (ORDER, True)
        assert json.loads(gateway.Send(SendRequest(query=WHERE)).payload) == ORDER


async def test_mcp(pair, shop):
    async with connected(pair.far, "auto") as client:
        held = await client.call_tool("call", {"query": CANCEL})
        assert (held.is_error, held.structured_content["code"], ran(shop)) == (
            True,
            "confirmation_required",
            [],
        )
        confirmed = await client.call_tool("call", held.structured_content["proposal"])
        assert confirmed.structured_content["result"] == ORDER
        assert (await client.call_tool("call", {"query": WHERE})).structured_content["payload"] == ORDER


async def test_find_presents_no_choice_that_is_a_close_call(pair):
    for name in ("forecast_a", "forecast_b"):
        pair.host(
            name, capability={"name": name, "description": "Forecast the weather", "effects": "read_only"}
        )
    query = {"query": "what is the weather forecast?"}
    decision = pair.far.http.post("/v1/route", json=query).json()
    assert (bool(decision["selected"]), decision["confident"]) == (True, False)
    async with connected(pair.far, "auto") as client:
        found = (await client.call_tool("find", query)).structured_content["capabilities"]
    assert [("selected" in one, bool(one["rejected_reason"])) for one in found] == [(False, True)] * 2


def message(sidecar, agent, *parts, **metadata):
    sent = {"messageId": "m", "role": "ROLE_USER", "parts": parts, "metadata": metadata}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": sent}}
    answer = sidecar.http.post(f"/a2a/{agent}", json=body).json()
    return answer["error"]["data"][0]["metadata"] if "error" in answer else answer["result"]["message"]


def test_a2a(pair, shop):
    for parts in ([{"text": CANCEL}], [{"text": "cancel my order"}, {"data": ORDER}]):
        held = message(pair.far, "shop", *parts)
        assert (held["code"], ran(shop)) == ("confirmation_required", [])
    proposal = json.loads(held["proposal"])
    confirmed = message(pair.far, "shop", {"data": proposal["payload"]}, capability=proposal["capability"])
    assert confirmed["parts"] == message(pair.far, "shop", {"text": WHERE})["parts"] == [{"data": ORDER}]


@pytest.mark.parametrize("only", [PURGE_CACHE, LIST_TICKETS])
def test_an_a2a_message_is_not_a_payload_for_an_agents_only_capability(pair, only):
    agent = pair.host("one", capabilities=[only])
    words = {"text": "for docs only"}
    for parts in ([words], [words, words], [words, FILE], [FILE]):
        assert (message(pair.far, "one", *parts)["code"], ran(agent)) == ("invalid_payload", [])


def test_a_file_does_not_skip_confirmation(pair):
    publish = offer("publish", "Publish a document", parts={"type": "array"})
    agent = pair.host("store", capabilities=[publish, LIST_TICKETS])
    answer = message(pair.far, "store", {"text": "do not publish this document"}, FILE)
    assert (answer["code"], ran(agent)) == ("confirmation_required", [])


async def test_a_named_a2a_agent_gets_whatever_it_is_sent(pair):
    got = []

    async def listens(context, task):
        got.append(context.get_user_input())
        await task.add_artifact([new_text_part("heard")])
        await task.complete()

    async with serving(listens, skills=("forecast_weather", "tell_local_time")) as endpoint:
        await host(pair, endpoint)
        async with client_of(pair.far, "peer") as client:
            for part in ({"text": "and in Rome?"}, {"text": "yes"}, FILE):
                assert [reply async for reply in client.send_message(request(part))][-1].task.artifacts
        async with httpx.AsyncClient(base_url=pair.far.url, trust_env=False, timeout=60) as http:
            assert (await http.post("/v1/send", json={"agent": "peer", "query": "yes"})).json()[
                "result"
            ] == "heard"
            pdf = {"content-type": "application/pdf"}
            assert (await http.post("/v1/call/peer", content=b"%PDF", headers=pdf)).text == "heard"
    assert got == ["and in Rome?", "yes", "", "yes", ""]


def test_a_named_agent_that_takes_words_gets_them_whatever_the_threshold(pair):
    skills = [{"name": name, "description": "Forecast the weather"} for name in ("a", "b")]
    pair.host("talker", capabilities=skills)
    pair.policy(routing={"min_score": 0.9})
    assert pair.far.send(agent="talker", query="yes").json()["result"] == {"query": "yes"}


def test_the_sdk(pair, unused_tcp_port):
    node, purged = AgentNode("cdn", gateway_url=pair.far.url), []

    @node.capability(description="Purge the cache")
    def purge_cache(service: str | None = None):
        purged.append(service)

    with node, ReachClient(pair.far.url) as client:
        with pytest.raises(InvalidPayload):
            client.call(query="do not purge the cache")
        with pytest.raises(ConfirmationRequired) as held:
            client.call(query="purge the cache", payload={"service": "docs"})
        direct = {"cdn": wait_for(lambda: client.agents(name="cdn"))[0].endpoint}
        with pytest.raises(AgentError, match="status 422"):
            ReachClient(f"http://127.0.0.1:{unused_tcp_port}", direct=direct).call(
                "cdn", "purge_cache", query="docs"
            )
        assert purged == []
        client.call(**held.value.proposal)
    assert purged == ["docs"]


@pytest.mark.parametrize(
    ("typed", "flags", "status"), [(None, [], 7), (b"\n", [], 7), (b"y\n", [], 0), (None, ["--yes"], 0)]
)
def test_reachctl_shows_the_proposal_and_asks_only_at_a_terminal(pair, shop, tmp_path, typed, flags, status):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed or b"")
    ended = subprocess.run(
        [BIN / "reachctl", "--url", pair.far.url, "call", "--query", CANCEL, *flags],
        stdin=terminal if typed else subprocess.DEVNULL,
        env=clean_environment(XDG_STATE_HOME=str(tmp_path)),
        capture_output=True,
        text=True,
    )
    os.close(keyboard)
    os.close(terminal)
    assert (ended.returncode, len(ran(shop))) == (status, 0 if status else 1), ended.stderr
    assert ("shop/cancel_order" in ended.stderr, "A-1001" in ended.stderr) == (True, True)
    assert ("Run it?" in ended.stderr) == bool(typed)
