"""The default models: which they are, and how they come to be on disk in a form that onnxruntime runs."""

import logging
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import filelock
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

from agent_reach.control_plane.routing.encoder import ModelUnavailable
from agent_reach.control_plane.routing.tokenizers import BYTE_PAIR_FILE, SENTENCEPIECE_FILE

log = logging.getLogger(__name__)

RECIPE = "q8-v2"  # change it with anything that changes the vectors: export, tokenizers, pooling, `tidy`
MAX_TOKENS = 128
_WEIGHTS_FILE = "model.safetensors"


@dataclass(frozen=True)
class Model:
    repository: str
    revision: str
    tokenizer_file: str
    pooling: Literal["first", "mean"]
    share: float  # of the cosine between two joined vectors

    @property
    def name(self) -> str:
        return f"{self.repository.partition('/')[2]}@{self.revision[:7]}"


MODELS = (
    Model(
        "ibm-granite/granite-embedding-97m-multilingual-r2",
        "d0638e6c9b1f30388df3fd3187951b547c422883",
        BYTE_PAIR_FILE,
        pooling="first",
        share=0.85,
    ),
    Model(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
        SENTENCEPIECE_FILE,
        pooling="mean",
        share=0.15,
    ),
)


def cache_folder() -> Path:
    return Path(constants.HF_HOME, "agent-reach")


def folder_of(model: Model, cache: Path) -> Path:
    return cache / f"{model.name}-{RECIPE}"


def prepare(model: Model, cache: Path) -> Path:
    """The model's folder under `cache`, downloaded and exported first if it is not there."""
    folder = folder_of(model, cache)
    if folder.exists():
        return folder
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            if not folder.exists():  # another process may have made it while this one waited
                _export(_download(model), folder)
    except OSError as error:
        raise ModelUnavailable(
            f"The embedding model cannot be saved in {cache}: {error}. "
            "Set HF_HOME to a writable folder with 1.5 GB free."
        ) from error
    return folder


def _download(model: Model) -> Path:
    if not try_to_load_from_cache(model.repository, _WEIGHTS_FILE, revision=model.revision):
        log.info("Downloading the embedding model %s. This happens once.", model.repository)
    try:
        files = [
            hf_hub_download(model.repository, name, revision=model.revision)
            for name in ("config.json", model.tokenizer_file, _WEIGHTS_FILE)
        ]
    except Exception as error:  # the hub client lets its HTTP library's errors through
        raise ModelUnavailable(
            f"The embedding model {model.repository} cannot be downloaded: {error.__cause__ or error}. "
            "Check the network and HF_HUB_OFFLINE, set HF_ENDPOINT to a mirror, or copy "
            "$HF_HOME/agent-reach from a machine that has it and set routing.model to that folder."
        ) from error
    return Path(files[0]).parent


def _export(checkpoint: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "model")
        draft.mkdir()
        command = [sys.executable, "-P", "-m", f"{__package__}.onnx_export"]
        done = subprocess.run(
            [*command, checkpoint, draft, str(MAX_TOKENS)], capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
            raise ModelUnavailable(
                f"The embedding model in {checkpoint} cannot be converted: {cause}. "
                f"It needs 1 GB of memory. If the download is damaged, delete {checkpoint.parents[1]}."
            )
        draft.rename(folder)
