import asyncio
import os

import pytest

from agent_reach.control_plane.routing.feedback import store
from agent_reach.control_plane.routing.search.index import Index
from agent_reach.v1 import routing_pb2
from tests.control_plane.parts import document
from tests.control_plane.replicas import refusal
from tests.harness.waiting import until

OFFERED = {"refund": "refund a paid invoice", "track": "track a parcel on its way"}
ORDERS = document("orders", capabilities=OFFERED)
SLANG = "gimme dough back"


def label(capability, query=SLANG, **fields):
    return routing_pb2.Feedback(query=query, capability=capability, **fields)


async def routed(sidecar, query=SLANG, **fields):
    response = await sidecar.match(query, **fields)
    fitting = [match for match in response.matches if match.similarity >= response.threshold]
    return fitting[0].capability if fitting else None


async def listed(sidecar, **fields):
    return [(f.scope, f.query, f.capability) for f in await sidecar.feedback("List", **fields)]


def notices(sidecar):
    return sum(update.matches_changed for update in sidecar.table.updates[1:])


@pytest.fixture
async def shop(control):
    sidecar = await control.sidecar("shop")
    await sidecar.register(ORDERS)
    return sidecar


async def test_a_label_routes_at_once_is_replaced_and_is_undone(shop):
    before = await shop.match(SLANG)
    assert (await routed(shop), bool(before.sketch)) == (None, True)
    [stored] = await shop.feedback("Add", feedback=[label("refund")])
    assert (stored.scope, stored.namespace, await routed(shop)) == ("shop", "shop", "refund")
    await shop.feedback("Add", feedback=[label("track", "Gimme  dough back "), label("", "a paid invoice")])
    assert (await routed(shop), await routed(shop, "a paid invoice")) == ("track", None)
    assert await listed(shop) == [("shop", "a paid invoice", ""), ("shop", "Gimme  dough back", "track")]
    ids = [feedback.id for feedback in await shop.feedback("List")]
    assert (await refusal(shop.feedback("Remove", ids=[*ids, "absent"]))).code == "not_found"
    assert len(await shop.feedback("Remove", ids=ids)) == 2
    assert (await listed(shop), await shop.match(SLANG)) == ([], before)


async def test_a_label_outlives_its_agent_and_may_name_one_of_several(shop):
    await shop.register(document("returns", capabilities=OFFERED))
    await shop.feedback("Add", feedback=[label("refund", agent="returns")])
    await shop.deregister("shop/returns")
    assert await routed(shop) is None
    await shop.register(document("returns", capabilities=OFFERED, agent_id="another"))
    assert (await routed(shop), (await shop.match(SLANG)).matches[0].agent) == ("refund", "returns")


async def test_feedback_stays_in_its_scope_and_the_nearer_label_wins(control):
    whole, eu, bank = [await control.sidecar(scope) for scope in ("", "shop/eu", "bank")]
    await control.apply_policy(namespace_isolation=False)
    await whole.register(ORDERS)
    await whole.feedback("Add", caller_namespace="shop/eu", feedback=[label("track")])
    [outer] = await whole.feedback("Add", caller_namespace="shop", feedback=[label("refund")])
    callers = {"shop/eu/fr": "track", "shop/us": "refund", "shop": "refund", "shopping": None, "": None}
    assert {caller: await routed(whole, caller_namespace=caller) for caller in callers} == callers
    assert (await listed(eu), await listed(bank)) == ([("shop/eu", SLANG, "track")], [])
    assert (await refusal(eu.feedback("Remove", ids=[outer.id]))).code == "not_found"
    assert (await refusal(eu.feedback("List", caller_namespace="shop"))).code == "forbidden"
    await whole.register(document("last"))
    await until(lambda: all("shop/last" in sidecar.table.instances for sidecar in (whole, eu, bank)))
    assert [notices(sidecar) > 0 for sidecar in (whole, eu, bank)] == [True, True, False]


@pytest.mark.parametrize(
    ("bad", "code", "said"),
    [
        (label("refnd"), "not_found", "Did you mean `refund`?"),
        (label("refunds"), "not_found", "Did you mean `refund`?"),
        (label("refund", agent="order"), "not_found", "Did you mean `orders`?"),
        (label("refund", namespace="bank"), "not_found", "not offered in the namespace"),
        (label("ship"), "ambiguous_route", "`shop/eu`, `shop/us`"),
        (label("refund", " "), "invalid_request", "empty"),
        (label("", agent="orders"), "invalid_request", "needs a capability"),
        (label("refund", "长" * 2001), "too_large", "2,000 characters"),
    ],
)
async def test_one_bad_label_is_named_and_stores_none(control, shop, bad, code, said):
    await (await control.sidecar("bank")).register(document("loans", "bank", ["refunds", "refund"]))
    for namespace in ("shop/eu", "shop/us"):
        await shop.register(document("post", namespace, ["ship"]))
    error = await refusal(shop.feedback("Add", feedback=[label("refund"), bad]))
    assert (error.code, error.extra["item"], await listed(shop)) == (code, 1, [])
    assert error.detail.startswith("Item 2 of 2")
    assert said in error.detail


async def test_a_long_list_goes_in_one_call_within_the_tenants_limit(control, shop, monkeypatch):
    monkeypatch.setattr(store, "MAX_LABELS", 4000)
    many = [label("track", f"where is number {n}") for n in range(4000)]
    for _ in range(2):
        assert len(await shop.feedback("Add", feedback=many)) == 4000
    error = await refusal(shop.feedback("Add", caller_namespace="shop/eu", feedback=[label("")]))
    assert (error.code, "4,001" in error.detail) == ("too_large", True)
    bank = await control.sidecar("bank")
    assert len(await bank.feedback("Add", feedback=[label("")])) == 1
    noise = [label("", os.urandom(1000).hex()) for _ in range(1100)]
    assert "several parts" in (await refusal(bank.feedback("Add", feedback=noise))).detail


async def test_feedback_waits_for_nothing_but_holds_up_matches_in_its_scope(control, shop, hub, monkeypatch):
    bank, built = await control.sidecar("bank"), []
    await asyncio.gather(shop.match(SLANG), bank.match(SLANG))
    build = Index.build
    monkeypatch.setattr(Index, "build", lambda *args, **more: built.append(args) or build(*args, **more))
    await shop.feedback("Add", feedback=[label("refund", f"{SLANG} slowly")])
    waiting = asyncio.ensure_future(routed(shop))
    assert ((await bank.match(SLANG)).complete, waiting.done()) == (True, False)
    hub.release()
    assert await waiting == "refund"
    await bank.match(SLANG)
    assert len(built) == 1


async def test_replicas_share_feedback_and_its_limit(replicas, etcd, monkeypatch):
    monkeypatch.setattr(store, "MAX_LABELS", 7)
    one, two = [await (await replicas.start(etcd=etcd.addresses)).sidecar("shop") for _ in range(2)]
    await one.register(ORDERS)
    [stored] = await one.feedback("Add", feedback=[label("refund")])
    await until(lambda: notices(two))
    assert await routed(two) == "refund"
    racing = [side.feedback("Add", feedback=[label("", f"q{n}")]) for n, side in enumerate([one, two] * 5)]
    outcomes = await asyncio.gather(*racing, return_exceptions=True)
    assert sum(not isinstance(outcome, Exception) for outcome in outcomes) == 6
    await two.feedback("Remove", ids=[stored.id])
    late = await (await replicas.start(etcd=etcd.addresses)).sidecar("shop")
    assert (len(await listed(late)), await routed(late)) == (6, None)
