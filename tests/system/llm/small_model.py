"""granite-4.0-350m (IBM, Apache-2.0) behind a real llama.cpp server."""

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

REPOSITORY, REVISION = "ibm-granite/granite-4.0-350m", "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"
_FILES = ["config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors"]


@contextlib.contextmanager
def llama_server(key=None):
    """Yields the base URL."""
    binary, model = program("llama-server", "llama.cpp"), _converted()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}/v1"
    options = ["--host", "127.0.0.1", "--port", str(port), "--ctx-size", "8192", "--threads", "1"]
    options += ["--jinja", "--flash-attn", "on", *(["--api-key", key] if key else [])]

    def ready():
        assert server.poll() is None, "llama-server exited"
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    with subprocess.Popen([binary, "--model", model, *options]) as server:
        try:
            wait_for(ready, timeout=90)
            yield url
        finally:
            server.kill()


def _converted():
    path = TOOLS / "granite-4.0-350m.gguf"
    if not path.exists():
        folder = Path(snapshot_download(REPOSITORY, revision=REVISION, allow_patterns=_FILES))
        config, tokenizer = (json.loads((folder / name).read_bytes()) for name in _FILES[:2])
        writer = gguf.GGUFWriter(partial := path.with_suffix(".partial"), "granite")
        _add_shape(writer, config)
        _add_tokenizer(writer, config, tokenizer)
        writer.add_chat_template((folder / "chat_template.jinja").read_text("utf-8"))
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
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer, config, tokenizer):
    added = tokenizer["added_tokens"]
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    kinds = {
        token["content"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in added
    }
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _add_weights(writer, config, path):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE, config["num_hidden_layers"])
    for name, weights in _tensors(config, path):
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        packed = gguf.quantize(weights, kind)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), packed, raw_dtype=kind)


def _tensors(config, path):
    """The checkpoint's weights, named and laid out as Llama's are."""
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, stored in safetensors.deserialize(path.read_bytes()):
        weights = (
            np.frombuffer(stored["data"], ml_dtypes.bfloat16).astype(np.float32).reshape(stored["shape"])
        )
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows together, where the checkpoint pairs a head's two halves.
            yield name, weights.reshape(-1, 2, half, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        elif "shared_mlp.input_linear" in name:
            for part, rows in zip(("mlp.gate_proj", "mlp.up_proj"), np.split(weights, 2), strict=True):
                yield name.replace("shared_mlp.input_linear", part), rows
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weights
