"""Model-written examples, from a scripted model to the matches that sidecars get."""

import asyncio
import json
import threading
import time

import pytest

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.control_plane.routing.examples import queue, writer
from agent_reach.control_plane.routing.examples.collector import RETENTION, ExamplesCollector
from agent_reach.control_plane.routing.examples.demand import Demand, examples_key
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.etcd import EtcdStore
from agent_reach.v1.examples_pb2 import ListExamplesRequest
from agent_reach.v1.examples_pb2_grpc import ExamplesStub
from tests.control_plane.backup.test_restoring import backup, contents, restore
from tests.control_plane.parts import document
from tests.harness.chat_model import ChatModel, calls, fails, says
from tests.harness.waiting import until

OFFERED = {"track": "Track a parcel", "refund": "Refund an invoice"}
# It shares no word with either description.
QUERY = "money back please"
# The index leaves out examples that have nothing in common with their description.
WRITTEN = {
    "refund": [f"refund my invoice, {QUERY}", "invoice refund, money back now", "我要退钱"],
    "track": ["where is my box", "我的快递到哪了"],
}


def tool_in(request):
    return json.loads(request["messages"][-1]["content"].partition("\n")[0])


def writes(call):
    name = tool_in(call.json())["tool"]
    says(json.dumps(WRITTEN.get(name, [f"please {name}", f"请做 {name}"])))(call)


def asked(model):
    return [tool_in(body)["tool"] for body in model.bodies]


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(writer, "MIN_INTERVAL", 0.005)
    monkeypatch.setattr(queue, "FIRST_BACKOFF", 0.01)
    with ChatModel(writes) as running:
        yield running


def writing(model, /, **more):
    return {"llm": model.settings(examples=True, **more)}


async def listed(control, token=None):
    call = ExamplesStub(control.channel).ListExamples
    reply = await call(ListExamplesRequest(), metadata=(token or control.token).metadata())
    return {(c.namespace, c.agent, c.capability): list(c.examples) for c in reply.capabilities}


async def eventually(condition):
    async with asyncio.timeout(20):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def until_written(control, name):
    async def has_them():
        return name in (capability for _, _, capability in await listed(control))

    await eventually(has_them)


async def settle(control, sidecar, name="last", namespace="shop"):
    """What was due before this capability has been asked for once it has its examples."""
    await sidecar.register(document(name, namespace, [name]))
    await until_written(control, name)


async def refund_score(sidecar):
    # A named capability is no close call, so the model is not asked.
    return (await sidecar.match(QUERY, capability="refund")).matches[0].similarity


def outdatings(sidecar):
    return sum(update.matches_changed for update in sidecar.table.updates)


async def test_they_improve_matches_that_never_wait_for_them_until_turned_off(control, model):
    await control.apply_policy(grants=[{"from": "support", "to": "shop"}])
    host, grantee, stranger = [await control.sidecar(scope) for scope in ("shop", "support", "bank")]
    await host.register(document("orders", capabilities=OFFERED))
    without = await refund_score(grantee)

    model.open.clear()
    await control.apply_policy(routing=writing(model), grants=[{"from": "support", "to": "shop"}])
    await until(lambda: asked(model))
    assert await refund_score(grantee) == without
    model.open.set()

    async def improved():
        return await refund_score(grantee) > without

    await eventually(improved)
    await until(lambda: outdatings(host) > 1 and outdatings(grantee) > 1)
    assert outdatings(stranger) == 1

    for routing in ({"llm": model.settings(examples=False)}, {}):
        await control.apply_policy(routing=routing, grants=[{"from": "support", "to": "shop"}])
        assert await refund_score(grantee) == without
        assert await listed(control) == {}


async def test_no_match_waits_while_they_are_embedded(control, model, hub):
    sidecar = await control.sidecar("shop")
    await sidecar.register(document("orders", capabilities=OFFERED))
    await refund_score(sidecar)
    model.answer(says('["do it slowly", "慢慢来"]'))
    await control.apply_policy(routing=writing(model))
    await until(lambda: any("slowly" in text for _, text in hub.embedded))
    assert (await sidecar.match(QUERY, capability="refund", timeout=10)).complete


async def test_each_description_is_asked_for_once_by_all_replicas_and_after_a_restart(replicas, etcd, model):
    first, second = await replicas.start(etcd=etcd.addresses), await replicas.start(etcd=etcd.addresses)
    await first.apply_policy(routing=writing(model))
    offered = {f"c{n}": f"Does thing {n}" for n in range(12)} | OFFERED
    one, two = await first.sidecar(), await second.sidecar()
    await one.register(document("orders", capabilities=offered, agent_id="one"))
    await two.register(document("orders", capabilities=offered, agent_id="two", version="2"))
    await settle(second, two)
    assert sorted(asked(model)) == sorted([*offered, "last"])

    await first.stop()
    await second.stop()
    third = await replicas.start(etcd=etcd.addresses)
    await two.attach(third)
    model.requests.clear()
    await two.register(document("orders", capabilities=offered | {"c0": "Changed"}, agent_id="two"))
    await settle(third, two, "after")
    assert asked(model) == ["c0", "after"]


async def test_another_replica_takes_over_from_one_that_stops(replicas, etcd, model):
    first = await replicas.start(etcd=etcd.addresses)
    await first.apply_policy(routing=writing(model))
    model.open.clear()
    await (await first.sidecar()).register(document("orders", capabilities=OFFERED))
    await until(lambda: asked(model))
    second = await replicas.start(etcd=etcd.addresses)
    assert layout.EXAMPLES_LOCK not in await contents(second)
    assert len(asked(model)) == 1
    await first.stop()
    model.open.set()
    await until_written(second, "refund")
    await until_written(second, "track")


async def test_a_waiting_call_takes_the_model_from_a_request_which_is_then_made_again(control, model):
    def holds_the_only_slot(call):
        call.connection.recv(1)  # returns when the control plane hangs up
        freed.set()

    def answers(call):
        if "tools" not in call.json():
            return writes(call)
        freed.wait()
        return calls("refund")(call)

    freed = threading.Event()
    sidecar = await control.sidecar("shop")
    await sidecar.register(document("orders", capabilities=OFFERED))
    await refund_score(sidecar)
    model.answer(holds_the_only_slot, answers)
    await control.apply_policy(routing=writing(model, timeout=2))
    await until(lambda: model.requests)
    assert (await sidecar.match("hmm, that thing")).HasField("verdict")
    await until_written(control, "track")


async def test_only_what_lacks_examples_and_is_not_overridden_is_sent(control, model):
    off = [
        {"namespace": "bank", "routing": {"llm": None}},
        {"capability": "track", "routing": {"llm": {"examples": False}}},
    ]
    await control.apply_policy(routing=writing(model), overrides=off)
    sidecar = await control.sidecar()
    await sidecar.register(document("vault", "bank"))
    own = json.loads(document("orders", capabilities=OFFERED | {"own": "Has its own"}))
    own["capabilities"][2]["examples"] = ["mine"]
    await sidecar.register(json.dumps(own))
    await settle(control, sidecar)
    assert asked(model) == ["refund", "last"]


async def test_a_tenant_neither_sees_nor_shares_anothers(control, model):
    await control.apply_policy(routing=writing(model), grants=[{"from": "bank", "to": "shop"}])
    sidecar = await control.sidecar()
    await settle(control, sidecar, "pay", "shop")
    assert await listed(control, await control.token_for("bank")) == {}

    model.answer(says('["the bank has its own", "银行自己的"]'))
    await sidecar.register(document("pay", "bank", ["pay"]))
    await settle(control, sidecar)
    assert await listed(control, await control.token_for("bank")) == {
        ("bank", "pay", "pay"): ["the bank has its own", "银行自己的"]
    }
    assert (await listed(control))["shop", "pay", "pay"] == ["please pay", "请做 pay"]


async def test_a_failing_endpoint_is_asked_again_until_it_answers(control, model):
    model.answer(*[fails(429), fails(500)] * 2, writes)
    await control.apply_policy(routing=writing(model))
    await settle(control, await control.sidecar())
    assert asked(model) == ["last"] * 5


@pytest.mark.parametrize("useless", [says("I cannot help."), says(""), says('["cut', finish_reason="length")])
async def test_useless_answers_are_given_up_on_until_the_model_changes(control, model, useless):
    model.answer(*[useless] * writer.MAX_ATTEMPTS, writes)
    await control.apply_policy(routing=writing(model))
    sidecar = await control.sidecar()
    await sidecar.register(document("orders"))
    await until(lambda: len(asked(model)) == writer.MAX_ATTEMPTS)
    await settle(control, sidecar)
    assert asked(model).count("look_up") == writer.MAX_ATTEMPTS
    await control.apply_policy(routing=writing(model, model="better"))
    await until_written(control, "look_up")


async def test_a_tenant_that_changes_its_descriptions_stops_at_its_quota(control, model):
    quotas = {"stored_bytes": 2 * writer.QUOTA_BYTES_FOR_EACH_RECORD}
    await control.apply_policy(routing=writing(model), quotas=quotas)
    sidecar = await control.sidecar()
    for name in ("one", "two"):
        await settle(control, sidecar, name)
        await sidecar.deregister(f"shop/{name}")
    await sidecar.register(document("three", capabilities=["three"]))
    await settle(control, sidecar, namespace="bank")
    assert asked(model) == ["one", "two", "last"]
    await control.apply_policy(routing=writing(model))
    await until_written(control, "three")


async def test_a_restore_brings_them_and_nothing_is_asked_again(replicas, control, model):
    await control.apply_policy(routing=writing(model))
    await settle(control, await control.sidecar(), "saved")
    fresh = await replicas.start()
    assert (await restore(fresh, await backup(control))).added["examples"] == 1
    await settle(fresh, await fresh.sidecar())
    assert asked(model) == ["saved", "last"]


async def test_many_arrivals_drop_cached_matches_only_a_few_times(control, model):
    await control.apply_policy(routing=writing(model))
    sidecar = await control.sidecar("shop")
    await sidecar.register(document("many", capabilities=[f"c{n}" for n in range(100)]))
    await sidecar.register(document("orders", capabilities=OFFERED))
    without = await refund_score(sidecar)

    async def improved():
        return await refund_score(sidecar) > without

    await until_written(control, "refund")
    await eventually(improved)
    assert len(asked(model)) > 100
    assert outdatings(sidecar) < 12


async def test_the_unused_are_kept_for_a_week_across_restarts_and_then_deleted(parts):
    await parts.apply_policy(routing={"llm": {"base_url": "http://127.0.0.1:9/", "model": "m"}})
    used, returning, gone = (examples_key("shop", name, "look_up", "Does look_up") for name in "abc")
    for key in (used, returning, gone):
        await parts.store.put(key, layout.encode(layout.ExamplesRecord(["x"], "m")))
    await parts.register(SidecarIdentity("one", ""), document("a"))

    async def sweep_in_a_new_replica(now):
        collector = ExamplesCollector(parts.store, parts.informer, Demand(parts.informer), grace=300)
        await collector.sweep(now)
        await collector.sweep(now + 300)

    await sweep_in_a_new_replica(start := time.time())
    await parts.register(SidecarIdentity("one", ""), document("b"))
    await sweep_in_a_new_replica(start + RETENTION - 1)
    assert parts.informer.examples.keys() == {used, returning, gone}
    await sweep_in_a_new_replica(start + RETENTION + 1)
    assert {key: r.unused_since for key, r in parts.informer.examples.items()} == {used: 0, returning: 0}


async def test_a_damaged_record_is_written_again(replicas, etcd, model):
    store = EtcdStore(etcd.addresses)
    await store.put(examples_key("shop", "last", "last", "Does last"), b"{")
    await store.close()
    control = await replicas.start(etcd=etcd.addresses)
    await control.apply_policy(routing=writing(model))
    await settle(control, await control.sidecar())
