"""Turns a ModernBERT checkpoint into what `onnx_encoder` runs, without PyTorch.

Run as `python -m … CHECKPOINT TARGET MAX_TOKENS`: a process of its own gives back the memory that it takes.
The table of token vectors stays outside the graph, so that it can be read from disk a few rows at a time.
"""

import json
import sys
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 that checkpoints are saved in)
import numpy as np
import onnx
from safetensors.numpy import load_file

from agent_reach.control_plane.routing.embedding.onnx_graph import CONTRIB, Graph
from agent_reach.control_plane.routing.embedding.tokenizer import export_tokenizer


def _modernbert(graph: Graph, config: dict[str, Any], max_tokens: int) -> str:
    heads, epsilon = config["num_attention_heads"], config["norm_eps"]
    head_width = config["hidden_size"] // heads
    places = np.arange(max_tokens)

    def rotations(theta: float) -> list[str]:
        angles = np.outer(places, theta ** (-np.arange(0, head_width, 2) / head_width))
        return [graph.constant(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]

    # Local layers attend only within a window around each token.
    too_far = np.abs(places[:, None] - places) > config["local_attention"] // 2
    window = graph.constant(np.where(too_far, -1e9, 0).astype(np.float32)[None, None])
    window = graph.node("Gather", graph.node("Gather", window, "positions", axis=2), "positions", axis=3)
    global_attention = rotations(config["global_rope_theta"]), ""
    local_attention = rotations(config["local_rope_theta"]), window
    first_position = graph.constant(np.array([0], np.int64))

    x = graph.normalise("tokens", "embeddings.norm", epsilon)
    for number in range(config["num_hidden_layers"]):
        layer = f"layers.{number}"
        rotation, mask = (
            local_attention if number % config["global_attn_every_n_layers"] else global_attention
        )
        normal = graph.normalise(x, f"{layer}.attn_norm", epsilon) if number else x
        query, key, value = graph.linears(normal, f"{layer}.attn.Wqkv", parts=3)
        query, key = (
            graph.node("RotaryEmbedding", part, first_position, *rotation, domain=CONTRIB, num_heads=heads)
            for part in (query, key)
        )
        attended = graph.node(
            "MultiHeadAttention", query, key, value, "", "", mask, domain=CONTRIB, num_heads=heads
        )
        x = graph.node("Add", x, graph.linear(attended, f"{layer}.attn.Wo"))
        normal = graph.normalise(x, f"{layer}.mlp_norm", epsilon)
        signal, gate = graph.linears(normal, f"{layer}.mlp.Wi", parts=2)
        activated = graph.node("Gelu", signal, domain=CONTRIB)
        x = graph.node("Add", x, graph.linear(graph.node("Mul", activated, gate), f"{layer}.mlp.Wo"))
    return graph.normalise(x, "final_norm", epsilon)


def export(checkpoint: Path, target: Path, max_tokens: int) -> None:
    config = json.loads((checkpoint / "config.json").read_bytes())
    weights = load_file(checkpoint / "model.safetensors")
    graph = Graph(weights)
    output = _modernbert(graph, config, max_tokens)
    onnx.save(graph.model(output, config["hidden_size"]), target / "graph.onnx")
    np.save(target / "tokens.npy", weights["embeddings.tok_embeddings.weight"].astype(np.float16))
    export_tokenizer(checkpoint, target)
    probe = Graph({"sum.weight": np.ones((config["hidden_size"],) * 2, np.float32)})
    onnx.save(probe.model(probe.linear("tokens", "sum"), config["hidden_size"]), target / "probe.onnx")


if __name__ == "__main__":
    export(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
