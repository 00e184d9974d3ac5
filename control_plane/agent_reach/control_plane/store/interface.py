"""What a store must do. It is the part of etcd's model that the control plane relies on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from agent_reach.errors import TooLarge, Unavailable

T = TypeVar("T")

# etcd takes 1.5 MiB a request and 128 operations. Both stores hold to the same limits.
MAX_COMMIT_BYTES = 1280 * 1024
MAX_COMMIT_WRITES = 128


class StoreUnavailable(Unavailable):
    """The store did not answer. A write that fails in this way may still have been made."""


class StoreRefused(StoreUnavailable):
    """The store and this replica do not accept each other's credentials. Waiting will not mend that."""


class Compacted(StoreUnavailable):
    """The changes that a watch asked for are no longer kept. List again."""


class LeaseExpired(StoreUnavailable):
    """The write named a lease that the store does not have, and was not made."""


class Item(NamedTuple):
    key: str
    value: bytes
    revision: int  # of the commit that last wrote it


class ScanResult(NamedTuple):
    items: list[Item]
    revision: int


class Changes(NamedTuple):
    """What one or more whole commits did: each key's new item, or None if it was deleted."""

    items: dict[str, Item | None]
    revision: int


class Put(NamedTuple):
    key: str
    value: bytes
    lease: int = 0


class Delete(NamedTuple):
    key: str


Write = Put | Delete


class Store(ABC):
    """Ordered keys, with one revision that each commit advances."""

    errors = 0  # requests that have failed or gone unanswered

    async def get(self, key: str) -> Item | None:
        return (await self.get_many([key]))[0]

    async def put(self, key: str, value: bytes, lease: int = 0) -> None:
        await self.commit([Put(key, value, lease)])

    async def delete(self, key: str) -> None:
        await self.commit([Delete(key)])

    async def commit(self, writes: Sequence[Write], expect: Mapping[str, int] | None = None) -> int | None:
        """Makes all the writes or none, and returns the store's revision.

        Returns None unless each key in `expect` was last written at that revision (0: it is absent).
        A key may be written only once in a commit.
        """
        size = sum(len(w.key.encode()) + (len(w.value) if isinstance(w, Put) else 0) for w in writes)
        if size > MAX_COMMIT_BYTES or len(writes) > MAX_COMMIT_WRITES:
            raise TooLarge(
                f"The store takes {MAX_COMMIT_WRITES} writes and {MAX_COMMIT_BYTES >> 10} KiB at once. "
                "Make the document smaller."
            )
        return await self._commit(writes, expect or {})

    @abstractmethod
    async def _commit(self, writes: Sequence[Write], expect: Mapping[str, int]) -> int | None: ...

    @abstractmethod
    async def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        """Each key's item, in the order given."""

    @abstractmethod
    async def scan(self, prefix: str, *, values: bool = True) -> ScanResult:
        """Every item under `prefix`, in key order, as of one revision."""

    @abstractmethod
    async def count(self, prefix: str) -> int:
        """How many keys are under `prefix`."""

    @abstractmethod
    def watch(self, prefix: str, after: int) -> AsyncGenerator[Changes]:
        """Every change under `prefix` after a revision, in order. Ends only by raising."""

    @abstractmethod
    async def grant(self, ttl: int) -> int:
        """A lease. Its keys are deleted once it has gone `ttl` seconds without a refresh."""

    @abstractmethod
    async def refresh(self, lease: int) -> bool:
        """False if the lease has already expired."""

    @abstractmethod
    async def revoke(self, lease: int) -> None:
        """Ends a lease now, if it has not ended."""

    @abstractmethod
    async def compact(self, revision: int) -> None:
        """Forgets the changes before `revision`."""

    @abstractmethod
    async def close(self) -> None: ...


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """As many at a time as one request takes."""
    return (items[start : start + MAX_COMMIT_WRITES] for start in range(0, len(items), MAX_COMMIT_WRITES))


def prefix_end(prefix: str) -> str:
    """The first key after all those that start with `prefix`."""
    return prefix[:-1] + chr(ord(prefix[-1]) + 1)


def lease_expired() -> LeaseExpired:
    return LeaseExpired("The store's lease has expired. Try again.")
