"""Picks the instance for an attempt: the less busy of two weighted random picks.

Each preference narrows the pool only if that leaves something in it.
"""

from __future__ import annotations

import random
from collections.abc import Collection

from agent_reach.sidecar.routing.instance import Instance

SLOW_SECONDS = 5.0
BUSY_LOAD = 0.7


def pick(instances: list[Instance], tried: Collection[Instance], now: float) -> Instance | None:
    """None when every breaker is open."""
    if len(instances) == 1:
        return instances[0] if instances[0].breaker.allows(now) else None
    pool = [instance for instance in instances if instance.breaker.allows(now)]
    if len(pool) > 1:
        pool = _preferred(pool, tried, now)
    if len(pool) <= 1:
        return pool[0] if pool else None
    first, second = random.choices(pool, [_weight(instance) for instance in pool], k=2)
    # An instance that fails fast is never busy, so being idle must not win it calls.
    if second.inflight * _weight(first) < first.inflight * _weight(second) and not second.history.failing:
        return second
    return first


def _preferred(pool: list[Instance], tried: Collection[Instance], now: float) -> list[Instance]:
    # The last resort is an unhealthy one: its own sidecar knows better than a table that may be old.
    pool = [instance for instance in pool if instance.healthy] or pool
    if tried:
        pool = [instance for instance in pool if instance not in tried] or pool
    live = [instance for instance in pool if not instance.suspect]
    if 2 * len(live) >= len(pool):  # with most of them suspect, the fault is more likely the control plane's
        pool = live
    pool = [instance for instance in pool if instance.agent.weight] or pool
    for instance in pool:
        instance.history.expire(now)
    return [i for i in pool if i.load <= BUSY_LOAD and i.history.mean_seconds <= SLOW_SECONDS] or pool


def _weight(instance: Instance) -> float:
    weight = (instance.agent.weight or 1) * instance.breaker.share
    return weight / 2 if instance.history.failing else weight
