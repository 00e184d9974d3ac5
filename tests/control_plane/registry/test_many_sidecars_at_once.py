"""What keeps a replica going when all its sidecars come back, or register, together."""

import asyncio
import contextlib

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.control_plane.registry import distribution
from agent_reach.control_plane.registry.pacing import Debouncer
from tests.control_plane.parts import document
from tests.control_plane.replicas import refusal

SHOP = SidecarIdentity("host", "shop")
LARGE = document("orders", metadata={"notes": "x" * 200_000})


async def test_a_snapshot_leaves_out_the_documents_that_the_sidecar_holds(control):
    host, other = await control.sidecar(), await control.join()
    for name in ("kept", "changed", "removed"):
        await host.register(document(name))
    first = await (await other.greet(control)).read()
    await host.register(document("changed", version="2"))
    await host.deregister("shop/removed")
    await host.register(document("added"))
    again = await (await other.greet(control, held_digests=[one.digest for one in first.instances])).read()
    sent = {one.key: bool(one.document) for one in again.instances}
    assert sent == {"shop/kept": False, "shop/changed": True, "shop/added": True}


async def test_a_returning_sidecar_is_dialled_again_only_at_a_new_address(control):
    sidecar, other = await control.sidecar(), await control.join()
    sidecar.server.close()
    assert (await (await sidecar.greet(control, returning=True)).read()).snapshot
    for hello in ({}, {"returning": True, "peer_port": other.port}):
        assert (await refusal((await sidecar.greet(control, **hello)).read())).code == "unreachable"


@contextlib.contextmanager
def waiting_for_updates(parts, scope, count):
    with contextlib.ExitStack() as stack:
        sidecars = (SidecarIdentity(f"{scope}{number}", scope) for number in range(count))
        subscribers = [stack.enter_context(parts.distribution.subscribe(one)) for one in sidecars]
        yield subscribers, [asyncio.create_task(one.next_update()) for one in subscribers]


async def test_large_updates_take_turns_and_hold_up_no_other_scope(parts, monkeypatch):
    monkeypatch.setattr(distribution, "_MAX_LARGE_WRITE_SECONDS", 600)
    await parts.register(SHOP, LARGE)
    with waiting_for_updates(parts, "shop", 9) as (subscribers, updates):
        with waiting_for_updates(parts, "", 1) as (_, [elsewhere]):
            assert (await elsewhere).instances
        assert [update.done() for update in updates] == [True] * 8 + [False]
        subscribers[0].release_slot()
        assert (await updates[8]).instances


async def test_small_updates_take_turns_across_scopes(parts):
    with (
        waiting_for_updates(parts, "shop", 32) as (_, first),
        waiting_for_updates(parts, "bank", 1) as (_, [last]),
    ):
        await asyncio.sleep(0)
        assert all(update.done() for update in first)
        assert not last.done()
        assert (await last).snapshot


async def test_a_sidecar_that_does_not_read_loses_its_turn(parts, monkeypatch):
    monkeypatch.setattr(distribution, "_MAX_LARGE_WRITE_SECONDS", 0.01)
    await parts.register(SHOP, LARGE)
    with waiting_for_updates(parts, "shop", 20) as (_, updates):
        assert all(update.instances for update in await asyncio.gather(*updates))


def test_changes_are_debounced_only_in_a_burst():
    storms = Debouncer()
    for tenths in range(100):
        storms.note_change(tenths / 10)
        assert storms.pause(1000, tenths / 10) == 0
    for _ in range(30):
        storms.note_change(10)
    assert [storms.pause(sidecars, 11) for sidecars in (10, 1000, 10_000)] == [0.01, 1, 2]
    assert storms.pause(1000, 12) == 0
