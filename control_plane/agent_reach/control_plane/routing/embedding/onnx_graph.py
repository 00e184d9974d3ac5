"""A small builder of ONNX graphs over a checkpoint's weights, with 8-bit linear layers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

CONTRIB = "com.microsoft"  # the domain of onnxruntime's own operators


class Graph:
    """Takes `tokens` (texts, length, width) and `positions` (length). Methods return their output's name."""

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

    def linears(self, x: str, *layers: str, parts: int = 1) -> list[str]:
        """Linear layers over one input, each of which may hold several `parts`."""
        # Each token's activations get their own scale, which loses far less than one scale a tensor.
        peaks = self.node("ReduceMax", self.node("Abs", x), axes=[-1])
        step, zero = self.constant(np.array(1 / 127, np.float32)), self.constant(np.array(128, np.uint8))
        rounded = self.node("QuantizeLinear", self.node("Div", x, peaks), step, zero)

        def linear(matrix: NDArray[np.float32], bias: list[str]) -> str:
            scales = np.maximum(np.abs(matrix).max(axis=1), 1e-12) / 127
            weights = self.constant(np.rint(matrix.T / scales).astype(np.int8))
            product = self.node(
                "MatMulIntegerToFloat", rounded, weights, step, self.constant(scales), zero, domain=CONTRIB
            )
            product = self.node("Mul", product, peaks)
            return self.node("Add", product, *bias) if bias else product

        return [
            linear(matrix, self._bias(layer))
            for layer in layers
            for matrix in np.split(self.weight(f"{layer}.weight"), parts)
        ]

    def linear(self, x: str, layer: str) -> str:
        return self.linears(x, layer)[0]

    def normalise(self, x: str, layer: str, epsilon: float) -> str:
        scale = self.constant(self.weight(f"{layer}.weight"))
        return self.node("LayerNormalization", x, scale, *self._bias(layer), epsilon=epsilon)

    def _bias(self, layer: str) -> list[str]:
        name = f"{layer}.bias"
        return [self.constant(self.weight(name))] if name in self._weights else []

    def model(self, output: str, width: int) -> onnx.ModelProto:
        shape: list[int | str] = ["texts", "length", width]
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
