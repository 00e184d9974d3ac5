"""Records that are kept for a day, in an SQLite file that is opened when the first one comes."""

from __future__ import annotations

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec

from agent_reach.sidecar.base.state_file import FORMAT

log = logging.getLogger(__name__)

T = TypeVar("T")

KEEP_SECONDS = 24 * 3600
MAX_BYTES = 1 << 30

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
PRAGMA cache_size = -256; -- KiB; few records are read again, and the system caches the file
PRAGMA user_version = {FORMAT};
CREATE TABLE IF NOT EXISTS records (name TEXT PRIMARY KEY, stored_at REAL NOT NULL, record BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS records_by_age ON records (stored_at);
"""
_USED_BYTES = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""


class TtlStore:
    """Records are MessagePack. When it is full the oldest go, and a failure of the disk is only logged."""

    def __init__(self, file: Path, *, max_bytes: int = MAX_BYTES) -> None:
        self._file, self._max_bytes = file, max_bytes
        self._thread = ThreadPoolExecutor(1, file.stem)
        self._database: sqlite3.Connection | None = None

    async def get(self, name: str, kind: type[T]) -> T | None:
        found = await self._read("name = ?", name, kind)
        return found[0][1] if found else None

    async def under(self, prefix: str, kind: type[T]) -> list[tuple[str, T]]:
        return await self._read("name GLOB ?", prefix + "*", kind)

    async def put(self, name: str, record: msgspec.Struct, *, replacing: str = "") -> bool:
        """Returns whether it was stored."""

        def write(database: sqlite3.Connection) -> bool:
            row = name, time.time(), msgspec.msgpack.encode(record)
            database.execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", row)
            database.execute("DELETE FROM records WHERE name = ?", (replacing,))
            oldest = "DELETE FROM records WHERE stored_at = (SELECT min(stored_at) FROM records)"
            while database.execute(_USED_BYTES).fetchone()[0] > self._max_bytes:
                if not database.execute(oldest).rowcount:
                    break
            return True

        return bool(await self._run(write))

    async def delete(self, name: str) -> None:
        await self._delete("name = ?", name)

    async def expire(self) -> None:
        if self._database or self._file.exists():
            await self._delete("stored_at < ?", time.time() - KEEP_SECONDS)

    async def _delete(self, condition: str, value: str | float) -> None:
        query = f"DELETE FROM records WHERE {condition}"
        await self._run(lambda database: database.execute(query, (value,)).close())

    async def _read(self, condition: str, value: str, kind: type[T]) -> list[tuple[str, T]]:
        def read(database: sqlite3.Connection) -> list[tuple[str, T]]:
            query = f"SELECT name, record FROM records WHERE {condition} AND stored_at > ?"
            rows = database.execute(query, (value, time.time() - KEEP_SECONDS))
            return [(name, msgspec.msgpack.decode(record, type=kind)) for name, record in rows]

        return (await self._run(read) or []) if self._database or self._file.exists() else []

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        def in_transaction() -> T:
            with self._database or self._open() as database:
                return work(database)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, in_transaction)
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            log.error("Cannot use %s (%s), so results are not kept. Check the disk.", self._file, error)
            return None

    def _open(self) -> sqlite3.Connection:
        self._file.touch(0o600)
        database = sqlite3.connect(self._file)
        if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
            raise sqlite3.DatabaseError("a newer release wrote it")
        database.executescript(_SCHEMA)
        self._database = database
        return database
