"""Chooses and loads the embedding model."""

import os
from pathlib import Path

from agent_reach.control_plane.routing.embedding.interface import Encoder


def load_encoder(model: str | None) -> Encoder:
    """Loads the default model, or one given by hub name or folder. Blocks; downloads only the first time."""
    # Imported here: onnxruntime is slow to import.
    from agent_reach.control_plane.routing.embedding.default_model import cache_folder, holds_default
    from agent_reach.control_plane.routing.embedding.onnx_encoder import OnnxEncoder
    from agent_reach.control_plane.routing.embedding.torch_encoder import TorchEncoder

    if model is None:
        return OnnxEncoder(cache_folder())
    folder = Path(model).expanduser()
    if os.path.isdir(folder) and holds_default(folder):
        return OnnxEncoder(folder)
    return TorchEncoder(str(folder) if os.path.isdir(folder) else model)
