"""Writes the nodes that nudge one tensor. They need opset 10, and nothing is known of its shape until it runs."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from suiterun.rounding.precision import PATTERN_INPUT, PATTERN_LENGTH

LAST = 2**62  # As the end of a Slice.
_MAX_TAKES_INTEGERS = 12  # From this opset on.
_STRIDE = 1567  # Between the starts, within the pattern, of one tensor's nudges and the next one's.


class Extent(NamedTuple):
    """The axes along which nudges differ. The others repeat them, which saves making a tensor's worth."""

    start: int = 0
    end: int = LAST
    ones_after: int = 0


EVERY_AXIS = Extent()
LAST_AXIS = Extent(-1)
LAST_TWO_AXES = Extent(-2)


def channels(rank: int) -> Extent:
    return Extent(1, 2, rank - 2)


class NoiseWriter:
    def __init__(self, graph: onnx.GraphProto, opset: int) -> None:
        self.nodes: list[onnx.NodeProto] = []  # Whoever rewrites a graph points this at its new list of nodes.
        self.preamble: list[onnx.NodeProto] = []  # What the main graph must begin with.
        self._graph, self._opset = graph, opset
        self._numbers = itertools.count()
        self._starts = itertools.count(0, _STRIDE)
        self._constants: dict[tuple[Any, ...], str] = {}
        self._patterns: dict[tuple[float, float, int], str] = {}
        graph.input.append(onnx.helper.make_tensor_value_info(PATTERN_INPUT, TensorProto.FLOAT, [PATTERN_LENGTH]))

    def new_name(self) -> str:
        return f"rounding/{next(self._numbers)}"

    def node(self, op: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or self.new_name()
        made = onnx.NodeProto(op_type=op, input=inputs, output=[output])
        for name, value in attributes.items():
            made.attribute.append(onnx.helper.make_attribute(name, value))
        self.nodes.append(made)
        return output

    def constant(self, values: Sequence[float], dtype: int = TensorProto.INT64, scalar: bool = False) -> str:
        key = (dtype, scalar, *values)
        if key not in self._constants:
            self._constants[key] = self.new_name()
            array = np.array(values[0] if scalar else values, onnx.helper.tensor_dtype_to_np_dtype(dtype))
            self._graph.initializer.append(onnx.numpy_helper.from_array(array, self._constants[key]))
        return self._constants[key]

    def pattern(self, around: float, size: float, dtype: int) -> str:
        """Returns a tensor whose values lie within `size` of `around`."""
        if (around, size, dtype) not in self._patterns:
            nodes, self.nodes = self.nodes, self.preamble
            self._patterns[around, size, dtype] = self.pattern_sized_by(around, self.constant([size], dtype), dtype)
            self.nodes = nodes
        return self._patterns[around, size, dtype]

    def pattern_sized_by(self, around: float, size: str, dtype: int) -> str:
        signs = self.node("Cast", PATTERN_INPUT, to=dtype)
        return self.node("Add", self.node("Mul", signs, size), self.constant([around], dtype))

    def spread_over(self, tensor: str, pattern: str, extent: Extent, dims: tuple[int, ...] | None = None) -> str:
        """The pattern, from a start of its own, in a shape that broadcasts to the tensor's.

        Known `dims` save nodes, each of which costs time in the load.
        """
        first = next(self._starts) % PATTERN_LENGTH
        if dims is not None and 0 < (count := math.prod(dims)) < PATTERN_LENGTH:
            first %= PATTERN_LENGTH - count
            part = self.node("Slice", pattern, self.constant([first]), self.constant([first + count]))
            return part if len(dims) == 1 else self.node("Reshape", part, self.constant(dims))
        one, start = self.constant([1]), self.constant([first])
        shape = self.node("Shape", tensor)
        if extent != EVERY_AXIS:
            shape = self.node("Slice", shape, self.constant([extent.start]), self.constant([extent.end]))
        if extent.ones_after:
            shape = self.node("Concat", shape, self.constant([1] * extent.ones_after), axis=0)
        shape = self._without_zeros(shape)
        end = self.node("Add", self.node("ReduceProd", self.node("Concat", shape, one, axis=0)), start)
        repeats = self.node("Add", self.node("Div", end, self.constant([PATTERN_LENGTH])), one)
        return self.node("Reshape", self.node("Slice", self.node("Tile", pattern, repeats), start, end), shape)

    def _without_zeros(self, shape: str) -> str:
        """Replaces each 0 in a shape by 1, which also fits an empty axis. To Reshape, 0 does not mean empty."""
        if self._opset >= _MAX_TAKES_INTEGERS:
            return self.node("Max", shape, self.constant([1]))
        is_empty = self.node("Cast", self.node("Equal", shape, self.constant([0])), to=TensorProto.INT64)
        return self.node("Add", shape, is_empty)
