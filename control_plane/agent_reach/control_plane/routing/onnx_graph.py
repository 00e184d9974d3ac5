"""A small builder of ONNX graphs over a checkpoint's weights, with 8-bit linear layers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

CONTRIB = "com.microsoft"  # the domain of onnxruntime's own operators
_BLOCK = 128  # weights that share one scale


class Graph:
    """Takes `tokens` (1, length, width) and `positions` (length). Methods return the name of their output."""

    def __init__(self, weights: Mapping[str, NDArray[Any]]) -> None:
        self._weights = weights
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def weight(self, name: str) -> NDArray[np.float32]:
        return self._weights[name].astype(np.float32)

    def constant(self, value: NDArray[Any]) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(value, name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"node{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def linear(self, x: str, layer: str, part: int = 0, of: int = 1) -> str:
        """A linear layer, or one part of a layer that holds several."""
        matrix = np.split(self.weight(f"{layer}.weight"), of)[part]
        outputs, inputs = matrix.shape
        blocks = matrix.reshape(outputs, -1, _BLOCK)
        scales = np.maximum(np.abs(blocks).max(axis=2, keepdims=True), 1e-12) / 127
        # MatMulNBits scales each token's activations apart, which loses far less than one scale a tensor.
        product = self.node(
            "MatMulNBits",
            x,
            self.constant((np.rint(blocks / scales) + 128).astype(np.uint8)),
            self.constant(scales.ravel()),
            domain=CONTRIB,
            K=inputs,
            N=outputs,
            bits=8,
            block_size=_BLOCK,
            accuracy_level=4,
        )
        return self.node("Add", product, *bias) if (bias := self._bias(layer)) else product

    def normalise(self, x: str, layer: str, epsilon: float) -> str:
        scale = self.constant(self.weight(f"{layer}.weight"))
        return self.node("LayerNormalization", x, scale, *self._bias(layer), epsilon=epsilon)

    def _bias(self, layer: str) -> list[str]:
        name = f"{layer}.bias"
        return [self.constant(self.weight(name))] if name in self._weights else []

    def model(self, output: str, width: int) -> onnx.ModelProto:
        shape: list[int | str] = [1, "length", width]
        inputs = [
            helper.make_tensor_value_info("tokens", TensorProto.FLOAT, shape),
            helper.make_tensor_value_info("positions", TensorProto.INT64, ["length"]),
        ]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)]
        return helper.make_model(
            helper.make_graph(self._nodes, "encoder", inputs, outputs, self._constants),
            opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(CONTRIB, 1)],
            ir_version=9,
        )
