import asyncio
import random

import pytest

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.control_plane.store import layout
from agent_reach.errors import Forbidden, InvalidRequest, NotFound, TooLarge, Unavailable
from agent_reach.model.limits import MAX_BODY
from tests.control_plane.parts import document

ONE, TWO = SidecarIdentity("one", "shop"), SidecarIdentity("two", "shop")


async def stored_parts(parts):
    return (await parts.store.scan(layout.DOCUMENTS)).items


async def test_the_informer_shows_the_text_as_written_once_register_returns(parts):
    text = document("订单", metadata={"z": 2**53 + 1, "a": 1})
    await parts.register(ONE, text)
    assert parts.informer.instances["shop/订单"].document.text == text


async def test_registering_the_same_again_writes_nothing(parts):
    await parts.register(ONE, document("orders"))
    before = await parts.revision()
    await parts.register(ONE, document("orders"))
    await parts.registrar.report_health("one", "shop/orders", healthy=True)
    assert await parts.revision() == before


async def test_a_change_of_health_does_not_rewrite_the_document(parts):
    await parts.register(ONE, document("orders"))
    before = await stored_parts(parts)
    await parts.registrar.report_health("one", "shop/orders", healthy=False)
    assert not parts.informer.instances["shop/orders"].record.healthy
    await parts.register(ONE, document("orders"), healthy=True)
    assert await stored_parts(parts) == before


async def test_racing_versions_leave_one_document_and_deregistering_leaves_none(parts):
    await asyncio.gather(*(parts.register(ONE, document("orders", version=str(n))) for n in range(5)))
    assert len(await stored_parts(parts)) == 1
    await parts.registrar.deregister("one", "shop/orders")
    assert (parts.informer.instances, await stored_parts(parts)) == ({}, [])


async def test_a_sidecar_that_lost_an_instance_can_no_longer_change_it(parts):
    await parts.register(ONE, document("orders"))
    await parts.register(TWO, document("orders"))
    await parts.registrar.report_health("one", "shop/orders", healthy=False)
    await parts.registrar.deregister("one", "shop/orders")
    record = parts.informer.instances["shop/orders"].record
    assert (record.sidecar_id, record.healthy, parts.informer.hosted_by("one")) == ("two", True, set())


@pytest.mark.parametrize(
    "text",
    [document("mine", "shopping"), document("orders"), document("mine", agent_id="orders")],
    ids=["another namespace", "another name", "another agent's id"],
)
async def test_a_sidecar_registers_only_what_it_may_host(parts, text):
    await parts.register(ONE, document("orders"))
    with pytest.raises(Forbidden):
        await parts.register(SidecarIdentity("two", "shop", "mine"), text)
    assert parts.informer.hosted_by("one") == set(parts.informer.instances) == {"shop/orders"}


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("{", InvalidRequest),
        (document("orders", agent_id=""), InvalidRequest),
        (document("orders", colour="red"), InvalidRequest),
        (document("orders", version="v" * (MAX_BODY + 100_000)), TooLarge),
    ],
    ids=["broken", "no id", "unknown key", "too large"],
)
async def test_a_bad_document_is_refused(parts, text, error):
    with pytest.raises(error):
        await parts.register(ONE, text)
    assert not await stored_parts(parts)


async def test_a_sidecar_with_no_stream_cannot_register(parts):
    with pytest.raises(Unavailable, match="Watch"):
        await parts.registrar.register(ONE, document("orders"), healthy=True)


async def test_registering_afresh_clears_an_eviction(parts):
    await parts.register(ONE, document("orders"))
    await parts.registrar.evict("shop/orders")
    await parts.registrar.report_health("one", "shop/orders", healthy=False)
    assert parts.informer.instances["shop/orders"].record.evicted
    await parts.register(ONE, document("orders"))
    assert not parts.informer.instances["shop/orders"].record.evicted
    with pytest.raises(NotFound, match="Did you mean `shop/orders`"):
        await parts.registrar.evict("shop/order")


async def test_the_parts_of_an_old_version_go_with_it(parts):
    await parts.register(ONE, document("orders", version=random.Random(1).randbytes(3 << 20).hex()))
    assert len(await stored_parts(parts)) > 2
    await parts.register(ONE, document("orders"))
    assert len(await stored_parts(parts)) == 1
