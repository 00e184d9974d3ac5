"""format_1.sql is a store as the first release wrote it. Never change it: add a file for a new format."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from agent_reach.control_plane.policies import Policies, Seed
from agent_reach.control_plane.registry.mirror import Mirror
from agent_reach.control_plane.routing.vector_cache import VectorCache
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.epochs import begin_epoch
from agent_reach.control_plane.store.sqlite import SqliteStore
from agent_reach.model.policy import Policy
from tests.control_plane.parts import Parts
from tests.control_plane.word_model import WordEncoder

FORMAT_1 = Path(__file__).with_name("format_1.sql").read_text("utf-8")


async def test_a_store_of_format_1_opens(tmp_path, hub):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.sqlite")) as database:
        database.executescript(FORMAT_1)
    store = await SqliteStore.open(tmp_path / "old.sqlite")
    async with Parts(store) as parts:
        [route] = parts.distribution.visible_to("support")
        assert (route.key, route.address, route.healthy, route.suspect) == (
            "shop/订单",
            "127.0.0.1:7000",
            True,
            False,
        )
        assert route.document.agent.metadata == {"id": 2**53 + 1}
    await Policies(store).seed(Seed(Policy(), "seeded"))
    assert [record.note for record in await Policies(store).history()] == ["test", "reach-control --policy"]
    assert layout.decode(await store.get(layout.ROOT), layout.RootRecord).fingerprint == "ab" * 32
    cache = VectorCache(store, WordEncoder("old", hub), grace=1)
    await cache.ensure(["Does look_up"])
    assert cache.vectors["Does look_up"].tolist() == [0.5, -0.5, 0.5, 0.5]
    await store.close()


@pytest.mark.parametrize(
    ("value", "advice"), [(b'{"format": 2, "scope": []}', "upgrade reach-control"), (b"{", "damaged")]
)
async def test_a_record_that_cannot_be_read_stops_the_replica_and_says_why(store, value, advice):
    await store.put(layout.SIDECARS + "one", value)
    with pytest.raises(layout.UnreadableRecord, match=f"sidecars/one.*{advice}"):
        await Mirror().follow(store, lambda: begin_epoch(store))
