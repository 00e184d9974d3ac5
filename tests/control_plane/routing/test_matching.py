import asyncio

from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.etcd import EtcdStore
from tests.control_plane.parts import document
from tests.control_plane.replicas import refusal
from tests.harness.waiting import until

REFUNDS, PARCELS = "refund a paid invoice", "track a parcel on its way"
ORDERS = document("orders", capabilities={"refund": REFUNDS, "track": PARCELS})


def names(response):
    return [f"{match.agent}/{match.capability}" for match in response.matches]


async def test_a_match_reflects_the_sidecars_own_changes_at_once(control):
    sidecar = await control.sidecar("shop")
    assert names(await sidecar.match("track my parcel")) == []
    await sidecar.register(ORDERS, healthy=False)
    response = await sidecar.match("track my parcel")
    assert (names(response), response.complete) == (["orders/track", "orders/refund"], True)
    await sidecar.register(document("orders", capabilities={"cancel": "cancel an order"}, agent_id="orders"))
    assert names(await sidecar.match("track my parcel")) == ["orders/cancel"]
    await sidecar.deregister("shop/orders")
    assert names(await sidecar.match("track my parcel")) == []


async def test_replicas_are_one_match_and_filters_narrow_the_search(control):
    sidecar = await control.sidecar()
    for agent_id in ("a", "b"):
        await sidecar.register(document("post", "shop/eu", {"track": PARCELS}, agent_id=agent_id))
    await sidecar.register(ORDERS)
    assert sorted(names(await control.match("parcel", capability="track"))) == ["orders/track", "post/track"]
    for narrowing in ({"namespace": "shop/eu"}, {"agent": "post"}, {"excluded_agents": ["shop/orders"]}):
        assert names(await sidecar.match("parcel", **narrowing)) == ["post/track"]
    await control.apply_policy(routing={"recall_k": 1})
    assert names(await sidecar.match("refund my invoice")) == ["orders/refund"]
    assert (await refusal(sidecar.match(" "))).code == "invalid_request"


async def test_another_tenant_neither_shows_nor_moves_a_score_until_granted(control):
    shop, bank = await control.sidecar("shop"), await control.sidecar("bank")
    await shop.register(ORDERS)
    alone = await shop.match("refund my invoice")
    await bank.register(document("loans", "bank", {"refund": REFUNDS, "secret": "refund an invoice twice"}))
    assert len((await control.match("refund my invoice")).matches) == 4
    assert await shop.match("refund my invoice") == alone
    assert await control.match("refund my invoice", await control.token_for("shop")) == alone
    assert await control.match("refund my invoice", caller_namespace="shop") == alone
    assert (await refusal(shop.match("refund", caller_namespace="bank"))).code == "forbidden"
    await control.apply_policy(grants=[{"from": "shop", "to": "bank", "capabilities": ["refund"]}])
    assert names(await shop.match("refund my invoice", namespace="bank")) == ["loans/refund"]
    await control.apply_policy()
    assert await shop.match("refund my invoice") == alone


async def test_slow_embedding_holds_up_only_the_sidecar_that_caused_it(control, hub):
    busy, other = await control.sidecar(), await control.sidecar()
    await other.register(ORDERS)
    await other.match("parcel")
    await busy.register(document("slow", capabilities={"read": "read slowly"}))
    own = asyncio.ensure_future(busy.match("read"))
    await until(lambda: "shop/slow" in other.table.instances)
    response = await other.match("parcel")
    assert (len(response.matches), response.complete, own.done()) == (2, False, False)
    hub.release()
    assert "slow/read" in names(await own)


async def test_a_match_waits_for_the_model_and_says_what_to_do_without_it(replicas, hub):
    hub.downloads.clear()
    hub.missing.add(None)
    sidecar = await (await replicas.start()).sidecar()
    waiting = asyncio.ensure_future(sidecar.match("parcel"))
    await sidecar.register(ORDERS)
    assert not waiting.done()
    hub.downloads.set()
    error = await refusal(waiting)
    assert (error.code, "routing.model" in error.detail) == ("unavailable", True)
    hub.missing.clear()
    await until(lambda: ("default", PARCELS) in hub.embedded)


async def test_vectors_are_embedded_once_a_model_and_collected_when_unused(replicas, etcd, hub):
    store = EtcdStore(etcd.addresses)
    replicas.push_async_callback(store.close)

    async def stored_models_become(expected):
        while {i.key.split("/")[3] for i in (await store.scan(layout.VECTORS)).items} != expected:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    first = await replicas.start(etcd=etcd.addresses)
    sidecar = await first.sidecar()
    await sidecar.register(ORDERS)
    answer = await sidecar.match("parcel")
    assert await (await replicas.start(etcd=etcd.addresses, reap_after=0.2)).match("parcel") == answer
    assert hub.embedded.count(("default", PARCELS)) == 1

    hub.downloads.clear()
    await first.apply_policy(routing={"model": "next"})
    await until(lambda: "next" in hub.requested)
    assert (await sidecar.match("parcel")).matches == answer.matches
    hub.downloads.set()
    await stored_models_become({"next"})
    while ("next", "which model?") not in hub.embedded:
        await sidecar.match("which model?")
    await sidecar.deregister("shop/orders")
    await stored_models_become(set())
