"""The default encoder: two small multilingual models on onnxruntime, their vectors joined."""

import mmap
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agent_reach.control_plane.routing.default_models import MAX_TOKENS, MODELS, RECIPE, Model, prepare
from agent_reach.control_plane.routing.encoder import ModelUnavailable
from agent_reach.control_plane.routing.text import tidy
from agent_reach.control_plane.routing.tokenizers import load_tokenizer

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import

import onnxruntime


class _Transformer:
    def __init__(self, model: Model, folder: Path) -> None:
        self._model = model
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # runs on the caller's thread: no pool to spin
        try:
            self._tokenizer = load_tokenizer(folder)
            self._tokens = np.load(folder / "tokens.npy", mmap_mode="r")
            self._session = onnxruntime.InferenceSession(
                folder / "graph.onnx", options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no base class
            raise ModelUnavailable(
                f"The embedding model in {folder} cannot be loaded: {error}. "
                "Delete that folder to have it made again."
            ) from error
        self.dimension: int = self._tokens.shape[1]

    def encode(self, text: str) -> NDArray[np.float32]:
        ids = self._tokenizer.ids(text)
        half = MAX_TOKENS // 2 - 1
        if len(ids) > 2 * half:
            ids = ids[:half] + ids[-half:]
        ids = [self._tokenizer.start, *ids, self._tokenizer.end]
        inputs = {
            "tokens": self._tokens[ids].astype(np.float32)[None],
            "positions": np.arange(len(ids), dtype=np.int64),
        }
        # The kernel maps far more than the rows read; left mapped, the whole table is soon resident.
        self._tokens.base.madvise(mmap.MADV_DONTNEED)
        states = self._session.run(None, inputs)[0][0]
        vector: NDArray[np.float32] = states[0] if self._model.pooling == "first" else states.mean(axis=0)
        return vector * np.float32(self._model.share**0.5 / np.linalg.norm(vector))


class OnnxEncoder:
    def __init__(self, cache: Path) -> None:
        self._first, self._second = (_Transformer(model, prepare(model, cache)) for model in MODELS)
        # The models take equally long, so running them side by side halves the wait.
        self._beside = ThreadPoolExecutor(thread_name_prefix="encoder")
        self.name = "+".join([*(f"{model.name}*{model.share}" for model in MODELS), RECIPE])
        self.dimension = self._first.dimension + self._second.dimension

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        # One text a run: nothing is padded, and a vector cannot depend on its neighbours.
        vectors = np.empty((len(texts), self.dimension), np.float32)
        for vector, text in zip(vectors, map(tidy, texts), strict=True):
            second = self._beside.submit(self._second.encode, text)
            np.concatenate([self._first.encode(text), second.result()], out=vector)
        return vectors
