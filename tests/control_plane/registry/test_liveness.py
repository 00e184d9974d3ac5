import contextlib

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.control_plane.registry.presence import Presence
from agent_reach.control_plane.registry.reaper import Reaper
from agent_reach.control_plane.store import layout
from tests.control_plane.parts import document, sidecar_record
from tests.harness.waiting import until

ONE = SidecarIdentity("one", "")
GRACE = 300


def replica(parts):
    presence = Presence(parts.store, parts.informer)
    parts.run(presence.run())
    return presence


def suspects(parts):
    return [route.key for route in parts.distribution.visible_to("") if route.suspect]


async def test_instances_are_suspect_not_gone_when_the_stream_ends(parts):
    with replica(parts).track("one", sidecar_record()) as stream:
        await stream.recorded.wait()
        await parts.register(ONE, document("orders"))
        assert suspects(parts) == []
    assert await until(lambda: suspects(parts)) == ["shop/orders"]


async def test_a_sidecar_that_moves_stays_live_at_its_new_address(parts):
    with contextlib.ExitStack() as old:
        await old.enter_context(replica(parts).track("one", sidecar_record("127.0.0.1:1"))).recorded.wait()
        with replica(parts).track("one", sidecar_record("127.0.0.1:2")) as stream:
            await stream.recorded.wait()
            assert len(parts.informer.leases_of("one")) == 2
            old.close()
            await until(lambda: len(parts.informer.leases_of("one")) == 1)
            assert parts.informer.sidecars["one"].address == "127.0.0.1:2"


async def test_the_end_of_an_old_stream_does_not_end_a_newer_one(parts):
    presence = replica(parts)
    with contextlib.ExitStack() as old:
        await old.enter_context(presence.track("one", sidecar_record())).recorded.wait()
        with presence.track("one", sidecar_record()) as stream:
            old.close()
            await stream.recorded.wait()
            assert parts.informer.leases_of("one")


async def test_only_the_dead_are_reaped_and_only_after_the_grace_period(parts):
    reaper, start = Reaper(parts.store, parts.informer, GRACE), parts.informer.connected_since
    with replica(parts).track("alive", sidecar_record()) as stream:
        await stream.recorded.wait()
        await parts.register(SidecarIdentity("alive", ""), document("kept"))
        kept = set(parts.informer.items)
        await parts.store.put(layout.DOCUMENTS + "abandoned/0", layout.wrap(b""))
        await parts.register(ONE, document("orders"))
        await parts.register(ONE, document("evicted"))
        await parts.registrar.evict("shop/evicted")
        before = await parts.revision()
        for now in (start + 1, start + GRACE):
            await reaper.sweep(now)
        assert await parts.revision() == before
        await reaper.sweep(start + GRACE + 2)
        assert {item.key for item in (await parts.store.scan(layout.WATCHED)).items} == kept


async def test_time_away_from_the_store_does_not_count_towards_the_grace_period(parts):
    reaper = Reaper(parts.store, parts.informer, GRACE)
    await parts.register(ONE, document("orders"))
    for connected_since, now in [(0, 0), (None, 10 * GRACE), (10 * GRACE, 11 * GRACE - 1)]:
        parts.informer.connected_since = connected_since
        await reaper.sweep(now)
        assert await parts.store.get(layout.INSTANCES + "shop/orders")
    await reaper.sweep(11 * GRACE)
    assert not await parts.store.get(layout.INSTANCES + "shop/orders")


async def test_a_short_return_between_sweeps_starts_the_grace_period_again(parts):
    reaper, start = Reaper(parts.store, parts.informer, GRACE), parts.informer.connected_since
    await parts.register(ONE, document("orders"))
    await reaper.sweep(start)
    with replica(parts).track("one", sidecar_record()) as stream:
        await stream.recorded.wait()
    await until(lambda: suspects(parts))
    await reaper.sweep(start + GRACE + 1)
    assert await parts.store.get(layout.INSTANCES + "shop/orders")
