"""The results of keyed calls, in an SQLite file that is opened when the first key comes."""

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

from agent_reach.errors import Outcome
from agent_reach.sidecar.state_file import FORMAT

log = logging.getLogger(__name__)

T = TypeVar("T")

KEEP_SECONDS = 24 * 3600
MAX_BYTES = 1 << 30

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA secure_delete = ON;
PRAGMA user_version = {FORMAT};
CREATE TABLE IF NOT EXISTS results (claim TEXT PRIMARY KEY, stored_at REAL NOT NULL, result BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS results_by_age ON results (stored_at);
"""
_USED_BYTES = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""


class Result(msgspec.Struct, kw_only=True):
    """What is replayed. Stored as a MessagePack map."""

    payload_digest: str
    message_id: str
    instance: str
    status: int
    content_type: bytes
    body: bytes
    outcome: Outcome
    code: str
    input_tokens: int
    output_tokens: int


class Results:
    """Losing a result is safe, since the claim still stops a second run. So a failure is only logged."""

    def __init__(self, file: Path, *, max_bytes: int = MAX_BYTES) -> None:
        self._file, self._max_bytes = file, max_bytes
        self._thread = ThreadPoolExecutor(1, "results")
        self._database: sqlite3.Connection | None = None

    async def get(self, claim: str) -> Result | None:
        def read(database: sqlite3.Connection) -> Result | None:
            query = "SELECT result FROM results WHERE claim = ? AND stored_at > ?"
            row = database.execute(query, (claim, time.time() - KEEP_SECONDS)).fetchone()
            return msgspec.msgpack.decode(row[0], type=Result) if row else None

        return await self._run(read)

    async def put(self, claim: str, result: Result) -> None:
        def write(database: sqlite3.Connection) -> None:
            row = claim, time.time(), msgspec.msgpack.encode(result)
            database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", row)
            oldest = "DELETE FROM results WHERE stored_at = (SELECT min(stored_at) FROM results)"
            while database.execute(_USED_BYTES).fetchone()[0] > self._max_bytes:
                if not database.execute(oldest).rowcount:
                    break

        await self._run(write)

    async def expire(self) -> None:
        if self._database or self._file.exists():
            cutoff = time.time() - KEEP_SECONDS
            await self._run(
                lambda database: database.execute(
                    "DELETE FROM results WHERE stored_at < ?", (cutoff,)
                ).close()
            )

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        def in_transaction() -> T:
            with self._database or self._open() as database:
                return work(database)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, in_transaction)
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            log.error(
                "Cannot use %s (%s), so repeated keys get no result. Check the disk.", self._file, error
            )
            return None

    def _open(self) -> sqlite3.Connection:
        self._file.touch(0o600)
        database = sqlite3.connect(self._file)
        if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
            raise sqlite3.DatabaseError("a newer release wrote it")
        database.executescript(_SCHEMA + "PRAGMA synchronous = NORMAL;")
        self._database = database
        return database
