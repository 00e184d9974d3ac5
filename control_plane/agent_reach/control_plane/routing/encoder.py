"""Text to vectors: the interface, and the choice of model."""

import os
from collections.abc import Sequence
from pathlib import Path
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


def load_encoder(model: str | None) -> Encoder:
    """Loads the default model, or one given by hub name or folder. Blocks; downloads only the first time."""
    # Imported here: they import this module, and onnxruntime is slow to import.
    from agent_reach.control_plane.routing.embedding.default_model import cache_folder, holds_default
    from agent_reach.control_plane.routing.embedding.onnx_encoder import OnnxEncoder
    from agent_reach.control_plane.routing.embedding.torch_encoder import TorchEncoder

    if model is None:
        return OnnxEncoder(cache_folder())
    folder = Path(model).expanduser()
    if os.path.isdir(folder) and holds_default(folder):
        return OnnxEncoder(folder)
    return TorchEncoder(str(folder) if os.path.isdir(folder) else model)
