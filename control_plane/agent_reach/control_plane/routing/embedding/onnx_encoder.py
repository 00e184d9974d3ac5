"""The default encoder: a multilingual model on onnxruntime."""

import mmap
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agent_reach.control_plane.routing.embedding.default_model import MAX_TOKENS, NAME, prepare
from agent_reach.control_plane.routing.embedding.interface import ModelUnavailable, unit
from agent_reach.control_plane.routing.embedding.tokenizer import Tokenizer
from agent_reach.control_plane.routing.text import tidy

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import

import onnxruntime


def _open(graph: Path, *, wide_sums: bool) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # runs on the caller's thread: no pool to spin
    options.add_session_config_entry("session.x64quantprecision", str(int(wide_sums)))
    # That fused operator is five times as slow as its parts.
    return onnxruntime.InferenceSession(
        graph, options, providers=["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
    )


def _sums_overflow(probe: Path, width: int) -> bool:
    """Whether this processor clips sums of 8-bit products, as x86 does without VNNI. Wide sums are slower."""
    ones = {"tokens": np.ones((1, 1, width), np.float32), "positions": np.zeros(1, np.int64)}
    return not np.allclose(_open(probe, wide_sums=False).run(None, ones)[0], width, rtol=0.01)


class OnnxEncoder:
    def __init__(self, cache: Path) -> None:
        self.name, folder = NAME, prepare(cache)
        try:
            self._tokenizer = Tokenizer(folder)
            self._tokens = np.load(folder / "tokens.npy", mmap_mode="r")
            self.dimension: int = self._tokens.shape[1]
            wide_sums = _sums_overflow(folder / "probe.onnx", self.dimension)
            self._session = _open(folder / "graph.onnx", wide_sums=wide_sums)
        except Exception as error:  # onnxruntime's errors share no base class
            raise ModelUnavailable(
                f"The embedding model in {folder} cannot be loaded: {error}. "
                "Delete that folder to have it made again."
            ) from error

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        ids = [self._ids(text) for text in texts]
        vectors = np.empty((len(texts), self.dimension), np.float32)
        # Only texts of one length run together: nothing is padded, so no vector depends on its neighbours.
        lengths = np.array([len(row) for row in ids])
        for length in np.unique(lengths):
            numbers, size = np.flatnonzero(lengths == length), MAX_TOKENS // length
            for start in range(0, len(numbers), size):
                batch = numbers[start : start + size]
                vectors[batch] = self._run(np.array([ids[number] for number in batch]))
        return unit(vectors)

    def _ids(self, text: str) -> list[int]:
        ids = self._tokenizer.ids(tidy(text))
        half = MAX_TOKENS // 2 - 1
        if len(ids) > 2 * half:
            ids = ids[:half] + ids[-half:]
        return [self._tokenizer.start, *ids]

    def _run(self, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        inputs = {"tokens": self._tokens[ids].astype(np.float32), "positions": np.arange(ids.shape[1])}
        # The kernel maps far more than the rows read; left mapped, the whole table is soon resident.
        self._tokens.base.madvise(mmap.MADV_DONTNEED)
        states: NDArray[np.float32] = self._session.run(None, inputs)[0]
        return states[:, 0]
