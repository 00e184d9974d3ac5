"""The store as one SQLite file, for a single process. The file is touched only from its own thread."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import sqlite3
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from agent_reach.control_plane.store.interface import (
    Changes,
    Compacted,
    Delete,
    Item,
    Put,
    ScanResult,
    Store,
    StoreUnavailable,
    Write,
    lease_expired,
    prefix_end,
)

T = TypeVar("T")

_HISTORY = 1000  # commits kept in memory for watches
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS items (
    key TEXT PRIMARY KEY, revision INTEGER NOT NULL, lease INTEGER NOT NULL, value BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS leased ON items (lease) WHERE lease != 0;
CREATE TABLE IF NOT EXISTS leases (id INTEGER PRIMARY KEY, ttl INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS clock (id INTEGER PRIMARY KEY, revision INTEGER NOT NULL);
INSERT OR IGNORE INTO clock VALUES (0, 1);
"""


class SqliteStore(Store):
    """Make one with `open`."""

    _db: sqlite3.Connection
    _expiry: asyncio.Task[None]

    def __init__(self, path: Path) -> None:
        self._path = path
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._refreshed_at: dict[int, float] = {}
        self._history: deque[Changes] = deque(maxlen=_HISTORY)
        self._published = 0
        self._committed = asyncio.Event()

    @classmethod
    async def open(cls, path: Path) -> SqliteStore:
        store = cls(path)
        store._published = await store._run(store._connect)
        store._expiry = asyncio.create_task(store._expire_periodically())
        return store

    async def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        return await self._run(lambda: [self._item(key) for key in keys])

    async def scan(self, prefix: str, *, values: bool = True) -> ScanResult:
        query = "SELECT key, iif(?, value, x''), revision FROM items WHERE key >= ? AND key < ? ORDER BY key"

        def read() -> ScanResult:
            rows = self._db.execute(query, (values, prefix, prefix_end(prefix)))
            return ScanResult([Item(*row) for row in rows], self._revision())

        return await self._run(read)

    async def count(self, prefix: str) -> int:
        query = "SELECT count(*) FROM items WHERE key >= ? AND key < ?"
        return int(
            await self._run(lambda: self._db.execute(query, (prefix, prefix_end(prefix))).fetchone()[0])
        )

    async def _commit(self, writes: Sequence[Write], expect: Mapping[str, int]) -> int | None:
        def transact() -> int | None:
            for key, revision in expect.items():
                if (item.revision if (item := self._item(key)) else 0) != revision:
                    return None
            return self._write(writes)

        return await self._run(transact)

    async def watch(self, prefix: str, after: int) -> AsyncGenerator[Changes]:
        while True:
            if after >= self._published:
                await self._committed.wait()
                continue
            if self._published - after > len(self._history):
                raise Compacted("The changes to watch are no longer kept.")
            changes = self._history[after - self._published]
            after = changes.revision
            if items := {key: item for key, item in changes.items.items() if key.startswith(prefix)}:
                yield Changes(items, after)

    async def grant(self, ttl: int) -> int:
        def insert() -> int:
            lease = secrets.randbits(62) + 1
            with self._db:
                self._db.execute("INSERT INTO leases VALUES (?, ?)", (lease, ttl))
            self._refreshed_at[lease] = time.monotonic()
            return lease

        return await self._run(insert)

    async def refresh(self, lease: int) -> bool:
        def touch() -> bool:
            if lease in self._refreshed_at:
                self._refreshed_at[lease] = time.monotonic()
            return lease in self._refreshed_at

        return await self._run(touch)

    async def revoke(self, lease: int) -> None:
        await self._run(lambda: self._revoke(lease))

    async def compact(self, revision: int) -> None:
        while self._history and self._history[0].revision < revision:
            self._history.popleft()

    async def close(self) -> None:
        self._expiry.cancel()
        await self._run(self._db.close)
        self._thread.shutdown()

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await self._loop.run_in_executor(self._thread, work)
        except sqlite3.Error as error:
            self.errors += 1
            raise StoreUnavailable(
                f"Cannot use {self._path}: {error}. Check its disk, restore it, or choose another --data."
            ) from None

    async def _expire_periodically(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            with contextlib.suppress(StoreUnavailable):  # callers' own writes report a failing disk
                await self._run(self._expire)

    def _publish(self, changes: Changes) -> None:
        self._history.append(changes)
        self._published = changes.revision
        self._committed.set()
        self._committed.clear()

    # The rest runs on the store's thread.

    def _connect(self) -> int:
        self._db = sqlite3.connect(self._path)
        self._db.executescript(_SCHEMA)
        # As in etcd, a restart gives each lease its whole time again.
        self._refreshed_at = {
            lease: time.monotonic() for (lease,) in self._db.execute("SELECT id FROM leases")
        }
        return self._revision()

    def _revision(self) -> int:
        return int(self._db.execute("SELECT revision FROM clock").fetchone()[0])

    def _item(self, key: str) -> Item | None:
        row = self._db.execute("SELECT key, value, revision FROM items WHERE key = ?", (key,)).fetchone()
        return Item(*row) if row else None

    def _write(self, writes: Sequence[Write]) -> int:
        revision = self._revision() + 1
        items: dict[str, Item | None] = {}
        with self._db:
            for write in writes:
                if isinstance(write, Put):
                    if write.lease and write.lease not in self._refreshed_at:
                        raise lease_expired()
                    row = (write.key, revision, write.lease, write.value)
                    self._db.execute("REPLACE INTO items VALUES (?, ?, ?, ?)", row)
                    items[write.key] = Item(write.key, write.value, revision)
                elif self._db.execute("DELETE FROM items WHERE key = ?", (write.key,)).rowcount:
                    items[write.key] = None
            if not items:
                return revision - 1
            self._db.execute("UPDATE clock SET revision = ?", (revision,))
        self._loop.call_soon_threadsafe(self._publish, Changes(items, revision))
        return revision

    def _expire(self) -> None:
        for lease, ttl in self._db.execute("SELECT id, ttl FROM leases").fetchall():
            if time.monotonic() - self._refreshed_at[lease] > ttl:
                self._revoke(lease)

    def _revoke(self, lease: int) -> None:
        keys = self._db.execute("SELECT key FROM items WHERE lease = ? AND lease != 0", (lease,))
        deletes = [Delete(key) for (key,) in keys]
        self._db.execute("DELETE FROM leases WHERE id = ?", (lease,))
        self._write(deletes)
        self._refreshed_at.pop(lease, None)
