"""format_1.sql is a store as the first release wrote it. Never change it: add a file for a new format."""

import contextlib
import sqlite3
import zlib
from pathlib import Path

import pytest

from agent_reach._servers.model.policy import Policy
from agent_reach.control_plane.policy.revisions import Policies, Seed
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.routing.examples.demand import examples_key
from agent_reach.control_plane.routing.feedback.store import FeedbackStore
from agent_reach.control_plane.routing.indexing.vector_cache import VectorCache
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.epochs import begin_epoch
from agent_reach.control_plane.store.sqlite import SqliteStore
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
        await Informer().follow(store, lambda: begin_epoch(store))


async def test_feedback_of_format_1_is_read_and_a_replaced_label_never_returns(store):
    record = b'{"format":1,"scope":"shop","order":%d,"given_at":1.5,"labels":[{"id":"i","query":"q"%b}]}'
    await store.put(layout.FEEDBACK + "b", b"\1" + zlib.compress(record % (1, b"")))
    named = b',"namespace":"shop","agent":"orders","capability":"track"'
    await store.put(layout.FEEDBACK + "a", b"\1" + zlib.compress(record % (2, named)))
    async with Parts(store) as parts:
        feedback = FeedbackStore(store, parts.informer)
        assert [label for _, label in feedback.listed("shop")] == [
            layout.StoredLabel("i", "q", "shop", "orders", "track")
        ]
        await feedback.remove("shop", ["i"])
    assert not await store.count(layout.FEEDBACK)


async def test_examples_of_format_1_are_found_under_the_same_key(store):
    digest = "3a134a549e236c14558f37fe51b61bd16595a110bc79c83150143c117a919490"
    await store.put(
        f"/agent-reach/mesh/examples/shop/{digest}", b'{"format":1,"examples":["a b"],"model":"m"}'
    )
    async with Parts(store) as parts:
        assert parts.informer.examples[
            examples_key("shop/eu", "订单", "look_up", "Does look_up")
        ].examples == ["a b"]
