"""A query's meaning in 64 bits, from which its words cannot be read: similar requests differ in few."""

import functools
import hashlib

import numpy as np
from numpy.typing import NDArray

_BITS = 64


def sketch_of(vector: NDArray[np.float32]) -> int:
    return int.from_bytes(np.packbits(_projections(len(vector)) @ vector > 0).tobytes(), "big")


@functools.cache
def _projections(dimension: int) -> NDArray[np.float32]:
    # From a hash, since replicas must agree and numpy's generators may change between versions.
    noise = np.frombuffer(hashlib.shake_128(b"sketch").digest(_BITS * dimension), np.int8)
    return (noise.astype(np.float32) + np.float32(0.5)).reshape(_BITS, dimension)
