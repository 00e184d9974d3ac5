"""Any other model, run by the optional sentence-transformers package."""

import hashlib
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent_reach.control_plane.routing.embedding.interface import ModelUnavailable
from agent_reach.control_plane.routing.text import tidy


class TorchEncoder:
    def __init__(self, model: str) -> None:
        self._model = _load(model)
        self._lock = threading.Lock()  # its tokenizer cannot be shared between threads
        # A name or a folder can come to hold other weights, so the weights are part of the name.
        digest = hashlib.sha256()
        for weights in self._model.parameters():
            digest.update(weights.detach().float().numpy().tobytes())
        self.name = f"{model}@{digest.hexdigest()[:12]}"
        self.dimension = len(self._encode_one(""))

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return np.array([self._encode_one(text) for text in texts], np.float32).reshape(-1, self.dimension)

    def _encode_one(self, text: str) -> Any:
        text = tidy(text)
        with self._lock:
            # The model would cut off the end; cut out the middle instead.
            while len(self._model.tokenizer.tokenize(text)) > self._model.max_seq_length - 2:
                keep = len(text) * 2 // 5
                text = f"{text[:keep]} {text[-keep:]}"
            return self._model.encode(text, normalize_embeddings=True, show_progress_bar=False)


def _load(model: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise ModelUnavailable(
            f"The embedding model {model!r} needs the sentence-transformers package. Run "
            "`pip install 'agent-reach-mesh[sentence-transformers]'`, or unset the policy's routing.model."
        ) from error
    try:
        try:
            return SentenceTransformer(model, device="cpu", local_files_only=True)
        except OSError:
            return SentenceTransformer(model, device="cpu")
    except Exception as error:  # the hub client, transformers and torch each raise their own
        raise ModelUnavailable(
            f"The embedding model {model!r} cannot be loaded: {error}. "
            "Check that routing.model is a sentence-transformers model's hub name or folder."
        ) from error
