"""SmolLM2-135M-Instruct (Hugging Face, Apache-2.0) behind a real llama.cpp server."""

import contextlib
import json
import socket
import subprocess
from pathlib import Path

import gguf
import httpx
import ml_dtypes
import numpy as np
import safetensors
from huggingface_hub import snapshot_download

from tests.harness.programs import TOOLS, program
from tests.harness.waiting import wait_for

REPOSITORY, REVISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


@contextlib.contextmanager
def llama_server(key):
    """Yields the base URL."""
    binary, model = program("llama-server", "llama.cpp"), _converted()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}/v1"
    options = ["--host", "127.0.0.1", "--port", str(port), "--ctx-size", "2048", "--threads", "1"]

    def ready():
        assert server.poll() is None, "llama-server exited"
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    with subprocess.Popen([binary, "--model", model, "--api-key", key, *options]) as server:
        try:
            wait_for(ready, timeout=90)
            yield url
        finally:
            server.kill()


def _converted():
    path = TOOLS / "smollm2-135m-instruct.gguf"
    if not path.exists():
        folder = Path(snapshot_download(REPOSITORY, revision=REVISION, allow_patterns=_FILES))
        config, tokenizer, chat = (json.loads((folder / name).read_bytes()) for name in _FILES[:3])
        writer = gguf.GGUFWriter(partial := path.with_suffix(".partial"), "llama")
        _add_shape(writer, config)
        _add_tokenizer(writer, config, tokenizer, chat)
        _add_weights(writer, config, folder / "model.safetensors")
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        partial.rename(path)
    return path


def _add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer, config, tokenizer, chat):
    ids, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])


def _add_weights(writer, config, path):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, stored in safetensors.deserialize(path.read_bytes()):
        weights = (
            np.frombuffer(stored["data"], ml_dtypes.bfloat16).astype(np.float32).reshape(stored["shape"])
        )
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows together, where the checkpoint pairs a head's two halves.
            weights = weights.reshape(-1, 2, half, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        packed = gguf.quantize(weights, kind)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), packed, raw_dtype=kind)
