"""The default model: which it is, and how it comes to be on disk in a form that onnxruntime runs."""

import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import filelock
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

from agent_reach.control_plane.routing.embedding.interface import ModelUnavailable
from agent_reach.control_plane.routing.embedding.tokenizer import SOURCE_FILE

log = logging.getLogger(__name__)

REPOSITORY = "ibm-granite/granite-embedding-311m-multilingual-r2"
REVISION = "44399559930365213510b1ee2eb15ded83374f0e"
_RECIPE = "q8-v3"  # change it with anything that changes the vectors: export, tokenizer, pooling, `tidy`
NAME = f"{REPOSITORY.partition('/')[2]}@{REVISION[:7]}-{_RECIPE}"
MAX_TOKENS = 128
_WEIGHTS_FILE = "model.safetensors"


def cache_folder() -> Path:
    return Path(constants.HF_HOME, "agent-reach")


def holds_default(folder: Path) -> bool:
    """Whether `folder` is a copy of the cache. Raises if it has only what another release converted."""
    if os.path.isdir(folder / NAME):
        return True
    if other := next(folder.glob("granite-embedding-*@*-q8-v*/graph.onnx"), None):
        raise ModelUnavailable(
            f"{folder} holds another release's embedding model ({other.parent.name}), and this one needs "
            f"{NAME}. Start this release once on a machine that has a network, and copy "
            "$HF_HOME/agent-reach from there again."
        )
    return False


def prepare(cache: Path) -> Path:
    """The model's folder under `cache`, downloaded and exported first if it is not there."""
    folder = cache / NAME
    if folder.exists():
        return folder
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            if not folder.exists():  # another process may have made it while this one waited
                _export(_download(), folder)
    except OSError as error:
        raise ModelUnavailable(
            f"The embedding model cannot be saved in {cache}: {error}. "
            "Set HF_HOME to a writable folder with 1.5 GB free."
        ) from error
    return folder


def _download() -> Path:
    if not try_to_load_from_cache(REPOSITORY, _WEIGHTS_FILE, revision=REVISION):
        log.info("Downloading the embedding model %s. This happens once.", REPOSITORY)
    try:
        files = [
            hf_hub_download(REPOSITORY, name, revision=REVISION)
            for name in ("config.json", SOURCE_FILE, _WEIGHTS_FILE)
        ]
    except Exception as error:  # the hub client lets its HTTP library's errors through
        raise ModelUnavailable(
            f"The embedding model {REPOSITORY} cannot be downloaded: {error.__cause__ or error}. "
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
