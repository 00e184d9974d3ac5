"""What an embedding model must do."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class ModelUnavailable(Exception):
    """The embedding model cannot be had. The message says why, and what to do."""


class Encoder(Protocol):
    name: str
    """Identifies the vectors: it changes whenever they would."""
    dimension: int

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """One unit row a text. Safe to call from several threads."""
        ...


def unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    scaled: NDArray[np.float32] = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-9)
    return scaled
