"""What both stores must do alike."""

import asyncio
import contextlib
import uuid

import pytest

from agent_reach.control_plane.store.etcd import EtcdStore
from agent_reach.control_plane.store.interface import (
    MAX_COMMIT_BYTES,
    MAX_COMMIT_WRITES,
    Compacted,
    Delete,
    Put,
    StoreUnavailable,
)
from agent_reach.control_plane.store.loops import compact_periodically
from agent_reach.control_plane.store.sqlite import SqliteStore
from agent_reach.errors import TooLarge
from tests.harness.etcd import Etcd


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as running:
        yield running


@pytest.fixture(params=["sqlite", "etcd"])
async def store(request, tmp_path):
    if request.param == "etcd":
        opened = EtcdStore(request.getfixturevalue("cluster").addresses)
    else:
        opened = await SqliteStore.open(tmp_path / "store.sqlite")
    yield opened
    await opened.close()


@pytest.fixture
def p():
    """A prefix of the test's own."""
    return f"/{uuid.uuid4()}/"


async def changes_until(store, prefix, after, done):
    seen = {}
    async with contextlib.aclosing(store.watch(prefix, after)) as stream:
        async for changes in stream:
            seen |= changes.items
            if done(seen):
                return seen, changes.revision
    raise AssertionError("a watch ends only by raising")


async def test_what_is_put_can_be_read_until_it_is_deleted(store, p):
    await store.put(p + "订单", b"\x00\xff")
    await store.put(p + "empty", b"")
    items = await store.get_many([p + "empty", p + "absent", p + "订单"])
    assert [item and item.value for item in items] == [b"", None, b"\x00\xff"]
    await store.delete(p + "订单")
    assert await store.get(p + "订单") is None


async def test_a_scan_gives_only_its_prefix_in_order(store, p):
    revision = await store.commit([Put(p + key, b"v") for key in ["a/😀", "a/b", "a0", "a", "a/"]])
    listing = await store.scan(p + "a/")
    assert listing == ([(p + key, b"v", revision) for key in ["a/", "a/b", "a/😀"]], revision)
    assert [item.value for item in (await store.scan(p + "a/", values=False)).items] == [b""] * 3


async def test_a_long_scan_is_of_one_revision(store, p):
    keys = [f"{p}{n:04}" for n in range(MAX_COMMIT_WRITES * 17)]
    for start in range(0, len(keys), MAX_COMMIT_WRITES):
        await store.commit([Put(key, b"") for key in keys[start : start + MAX_COMMIT_WRITES]])

    async def rewrite_both_ends():
        while True:
            await store.commit([Put(keys[0], b""), Put(keys[-1], b"")])

    await store.commit([Put(keys[0], b""), Put(keys[-1], b"")])
    writer = asyncio.create_task(rewrite_both_ends())
    items, revision = await store.scan(p)
    writer.cancel()
    assert [item.key for item in items] == keys
    assert items[0].revision == items[-1].revision <= revision
    assert all(await store.get_many(keys))


async def test_a_commit_needs_every_expectation_to_hold(store, p):
    first = await store.commit([Put(p + "a", b"1")], {p + "a": 0})
    assert await store.commit([Put(p + "a", b"2")], {p + "a": 0}) is None
    assert await store.commit([Put(p + "b", b"2"), Delete(p + "a")], {p + "a": first, p + "c": first}) is None
    assert [item.key for item in (await store.scan(p)).items] == [p + "a"]
    assert await store.commit([Put(p + "b", b"2"), Delete(p + "a")], {p + "a": first, p + "c": 0}) > first
    assert [item.key for item in (await store.scan(p)).items] == [p + "b"]


async def test_one_of_many_racing_commits_wins(store, p):
    results = await asyncio.gather(*(store.commit([Put(p, bytes([n]))], {p: 0}) for n in range(20)))
    [winner] = [n for n, result in enumerate(results) if result]
    assert (await store.get(p)).value == bytes([winner])


async def test_a_commit_that_changes_nothing_keeps_the_revision(store, p):
    revision = await store.commit([Put(p, b"")])
    assert await store.commit([Delete(p + "absent")]) == revision


async def test_commits_are_taken_up_to_the_limits_and_refused_past_them(store, p):
    keys = [f"{p}{n:03}" for n in range(MAX_COMMIT_WRITES)]
    value = bytes(MAX_COMMIT_BYTES // MAX_COMMIT_WRITES - len(keys[0]))
    assert await store.commit([Put(key, value) for key in keys])
    with pytest.raises(TooLarge):
        await store.put(p, bytes(MAX_COMMIT_BYTES))
    with pytest.raises(TooLarge):
        await store.commit([*map(Delete, keys), Delete(p)])


async def test_a_watch_misses_nothing_between_the_scan_and_its_start(store, p):
    await store.put(p + "a/old", b"")
    listed = (await store.scan(p)).revision
    await store.commit([Put(p + "a/1", b"1"), Delete(p + "a/old"), Put(p + "elsewhere", b"")])
    watching = asyncio.create_task(changes_until(store, p + "a/", listed, lambda seen: p + "a/2" in seen))
    last = await store.commit([Put(p + "a/2", b"2")])
    seen, revision = await watching
    assert {key: item and item.value for key, item in seen.items()} == {
        p + "a/1": b"1",
        p + "a/old": None,
        p + "a/2": b"2",
    }
    assert revision == last


async def test_history_is_compacted_and_an_old_watch_is_told(store, p):
    first = await store.commit([Put(p, b"1")])
    for value in (b"2", b"3"):
        await store.put(p, value)
    compacting = asyncio.create_task(compact_periodically(store, every=0.01))
    with pytest.raises(Compacted):  # noqa: PT012
        while True:
            await changes_until(store, p, first, bool)
            await asyncio.sleep(0.01)
    compacting.cancel()
    await store.compact(first)
    assert (await store.get(p)).value == b"3"


async def test_keys_go_with_a_lease_that_is_not_refreshed(store, p):
    kept, dropped = await store.grant(2), await store.grant(2)
    revision = await store.commit([Put(p + "kept", b"", kept), Put(p + "dropped", b"", dropped)])
    expiry = asyncio.create_task(changes_until(store, p, revision, bool))
    while not expiry.done():
        assert await store.refresh(kept)
        await asyncio.wait([expiry], timeout=0.2)
    assert expiry.result()[0] == {p + "dropped": None}
    assert not await store.refresh(dropped)
    with pytest.raises(StoreUnavailable, match="lease"):
        await store.put(p + "late", b"", dropped)
    assert [item.key for item in (await store.scan(p)).items] == [p + "kept"]


async def test_sqlite_keeps_items_revisions_and_leases_when_reopened(tmp_path):
    store = await SqliteStore.open(tmp_path / "store.sqlite")
    lease = await store.grant(60)
    await store.commit([Put("/a", b"1", lease), Put("/b", b"")])
    await store.delete("/b")
    before = await store.scan("/")
    await store.close()
    store = await SqliteStore.open(tmp_path / "store.sqlite")
    assert await store.scan("/") == before
    assert await store.refresh(lease)
    await store.close()
