"""Evens out the sidecars among the replicas, and with them their queries in words.

A stream stays where it first landed, so a new replica would get none, and a rolling restart would leave
most on the first to return. Behind one address a sidecar cannot choose its replica. So a crowded replica
asks some of its sidecars to connect again, and only a replica with room takes them.
"""

from __future__ import annotations

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Collection, Sized

from agent_reach.control_plane.registry.distribution import Distribution
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.store.loops import retry_forever
from agent_reach.errors import Unavailable
from agent_reach.v1.registry_pb2 import Move

ROUND_SECONDS = 2.0
_MAX_MOVES_PER_ROUND = 100
_MAX_ROUNDS_SKIPPED = 30
_TOLERATED_GAP = 3  # or a tenth of a share, if that is more


def fair_share(counts: Collection[int], replicas: int) -> int:
    return math.ceil(sum(counts) / max(replicas, 1))


def surplus(own: int, counts: Collection[int], replicas: int) -> int:
    """How many of its `own` sidecars a replica should lose. `counts` leaves out replicas that have none."""
    share, fewest = fair_share(counts, replicas), min(counts, default=0) if len(counts) >= replicas else 0
    is_even = replicas < 2 or own - fewest <= max(_TOLERATED_GAP, share / 10)
    return 0 if is_even else max(own - share, 0)


class Rebalancer:
    def __init__(self, informer: Informer, distribution: Distribution, has_model: Callable[[], bool]) -> None:
        self._informer, self._distribution, self._has_model = informer, distribution, has_model

    def admit(self, move: Move) -> None:
        if len(self._distribution.sidecar_ids) >= move.share:
            raise Unavailable("This replica has its share of the sidecars. Keep the stream that is open.")
        if move.needs_model and not self._has_model():
            raise Unavailable("This replica cannot route by words yet. Keep the stream that is open.")

    async def run(self, list_replicas: Callable[[], Awaitable[Sized]]) -> None:
        """Asks less and less often while nothing changes: the sidecars may know no other replica."""
        last, unchanged, next_try = (0, 0), 0, 0
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            replicas = len(await retry_forever("count the replicas", list_replicas))
            if (now := (len(self._distribution.sidecar_ids), replicas)) != last:
                last, unchanged, next_try = now, 0, 0
            if unchanged == next_try:
                self._shed(replicas)
                next_try += 1 + min(unchanged // 4, _MAX_ROUNDS_SKIPPED)
            unchanged += 1

    def _shed(self, replicas: int) -> None:
        own, counts = list(self._distribution.sidecar_ids), self._informer.sidecars_by_lease().values()
        move = Move(share=fair_share(counts, replicas), needs_model=self._has_model())
        for sidecar_id in random.sample(own, min(surplus(len(own), counts, replicas), _MAX_MOVES_PER_ROUND)):
            self._distribution.ask_to_move(sidecar_id, move)
