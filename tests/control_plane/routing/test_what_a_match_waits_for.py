import asyncio
import threading

import pytest

from agent_reach.control_plane.routing.search.index import Index
from agent_reach.control_plane.services import routing as service
from agent_reach.v1 import registry_pb2
from tests.control_plane.parts import document
from tests.control_plane.replicas import refusal
from tests.harness.waiting import until

ORDERS = document("orders", capabilities={"track": "track a parcel on its way"})
SLOW = document("archive", "bank", {"read": "read slowly"})


class Fitting:
    """Holds up every index that is built while `open` is clear."""

    def __init__(self, build):
        self._build, self.open, self.held = build, threading.Event(), 0
        self.open.set()

    def __call__(self, *args, **more):
        self.held += not self.open.is_set()
        self.open.wait()
        return self._build(*args, **more)


@pytest.fixture
def fitting(monkeypatch):
    monkeypatch.setattr(Index, "build", seam := Fitting(Index.build))
    yield seam
    seam.open.set()


@pytest.fixture
async def sidecar(control, monkeypatch):
    monkeypatch.setattr(service, "MAX_INDEX_WAIT", 600)
    joined = await control.sidecar()
    await joined.register(ORDERS)
    await asyncio.gather(joined.match("parcel"), joined.match("parcel", caller_namespace="shop"))
    return joined


@pytest.fixture(params=["embedding", "fitting"])
async def stuck(request, sidecar, hub, fitting):
    """A match that waits on the sidecar's own registration, which is stuck at one stage."""
    if request.param == "fitting":
        hub.release()
        fitting.open.clear()
    await sidecar.register(SLOW)
    waiting = asyncio.ensure_future(sidecar.match("read"))
    await until(lambda: fitting.held or (request.param == "embedding" and "slowly" in hub.embedded[-1][1]))
    yield waiting
    assert not waiting.done()
    hub.release()
    fitting.open.set()
    assert (await waiting).matches[0].capability == "read"


async def test_a_match_waits_only_for_what_could_change_it(sidecar, stuck):
    for unaffected in (
        {"agent": "orders"},
        {"capability": "track"},
        {"namespace": "shop"},
        {"excluded_agents": ["bank/archive"]},
        {"caller_namespace": "shop"},
    ):
        response = await sidecar.match("parcel", **unaffected)
        assert ([match.agent for match in response.matches], response.complete) == (["orders"], True)


async def test_routes_and_heartbeats_flow_while_indexing_is_stuck(control, sidecar, stuck):
    other = await control.sidecar()
    await other.register(document("post"))
    await until(lambda: "shop/post" in sidecar.table.instances)
    # Each update goes out only once the heartbeat that acknowledges the last has been read.
    for healthy in (False, True):
        await other.registry.ReportHealth(registry_pb2.HealthReport(key="shop/post", healthy=healthy))
        await until(lambda healthy=healthy: sidecar.table.instances["shop/post"].healthy == healthy)
    assert not any(instance.suspect for instance in sidecar.table.instances.values())


async def test_a_capability_that_a_pending_document_drops_is_waited_for(sidecar, hub):
    await sidecar.register(document("orders", capabilities={"read": "read slowly"}))
    error = await refusal(sidecar.match("parcel", capability="track", timeout=0.8))
    assert error.code == "deadline_exceeded"
    hub.release()
    assert not (await sidecar.match("parcel", capability="track")).matches


async def test_a_deadline_is_answered_with_the_progress(replicas, hub):
    hub.downloads.clear()
    sidecar = await (await replicas.start()).sidecar()

    async def said():
        error = await refusal(sidecar.match("parcel", timeout=1))
        assert (error.code, error.outcome) == ("deadline_exceeded", "not_started")
        return error.detail

    assert "the default routing model is loading" in await said()
    await sidecar.register(SLOW)
    hub.downloads.set()
    await until(lambda: hub.embedded)
    assert "0 of 3 texts" in await said()


async def test_anothers_registration_is_not_waited_for_past_the_deadline(control, sidecar):
    await (await control.sidecar()).register(SLOW)
    response = await sidecar.match("parcel", timeout=1)
    assert (len(response.matches), response.complete) == (1, False)


async def test_the_old_model_serves_and_says_so_until_the_new_has_embedded_all(control, sidecar, hub):
    async def answer_with(note):
        response = await sidecar.match("parcel")
        while note not in "".join(response.notes):
            response = await sidecar.match("parcel")
        assert (hub.embedded.count(("next", "parcel")), len(response.matches)) == (0, 2)

    def notices():
        return sum(update.matches_changed for update in sidecar.table.updates[1:])

    hub.release()
    await sidecar.register(SLOW)
    await sidecar.match("parcel")
    hub.slow_texts.clear()
    hub.missing.add("absent")
    await control.apply_policy(routing={"model": "absent"})
    await answer_with("`absent` cannot be loaded. The hub cannot be reached.")
    await control.apply_policy(routing={"model": "next"})
    await answer_with("`next` is still embedding")
    assert not notices()
    hub.release()
    await until(notices)
    response = await sidecar.match("parcel")
    assert (hub.embedded[-1], len(response.matches), response.notes) == (("next", "parcel"), 2, [])
