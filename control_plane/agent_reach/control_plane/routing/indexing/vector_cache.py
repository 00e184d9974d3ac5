"""One model's vectors, in memory and in the store, so that no replica or restart embeds a text again."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence, Set

import numpy as np
from numpy.typing import NDArray

from agent_reach.control_plane.routing.embedding.interface import Encoder
from agent_reach.control_plane.routing.indexing.worker_pools import EMBEDDING
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.grace_period import GracePeriod
from agent_reach.control_plane.store.interface import Delete, Put, Store, batches

BATCH = 32


class VectorCache:
    def __init__(self, store: Store, encoder: Encoder, grace: float) -> None:
        self._store, self._encoder, self._unused = store, encoder, GracePeriod(grace)
        # Only ever added to, or replaced whole, so another thread may read it.
        self.vectors: dict[str, NDArray[np.float32]] = {}

    async def ensure(self, texts: Sequence[str]) -> None:
        """Gets the vectors of up to `BATCH` texts."""
        missing = [text for text in dict.fromkeys(texts) if text not in self.vectors]
        for text, item in zip(missing, await self._store.get_many([*map(self._key, missing)]), strict=True):
            if item:
                self.vectors[text] = np.frombuffer(layout.unwrap(item), "<f4")
        if new := [text for text in missing if text not in self.vectors]:
            embedded = dict(zip(new, await EMBEDDING.run(lambda: self._encoder.encode(new)), strict=True))
            packed = {text: layout.wrap(row.astype("<f4").tobytes()) for text, row in embedded.items()}
            await self._store.commit([Put(self._key(text), value) for text, value in packed.items()])
            self.vectors.update(embedded)

    def keep_only(self, texts: Set[str]) -> None:
        self.vectors = {text: vector for text, vector in self.vectors.items() if text in texts}

    async def collect(self, texts: Set[str], now: float) -> None:
        """Deletes stored vectors, any model's, that have not been among `texts` for the grace period."""
        wanted = await EMBEDDING.run(lambda: set(map(self._key, texts)))
        stored = await self._store.scan(layout.VECTORS, values=False)
        unused = self._unused.overdue((item.key for item in stored.items if item.key not in wanted), now)
        for batch in batches(unused):
            await self._store.commit([*map(Delete, batch)])

    def _key(self, text: str) -> str:
        return f"{layout.VECTORS}{self._encoder.name}/{hashlib.sha256(text.encode()).hexdigest()}"
