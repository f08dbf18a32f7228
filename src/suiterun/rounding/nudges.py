"""The kinds of nudge, and how a long sum makes one larger.

A nudge is worked out in fp32 or better, and the tensor then gets its own type back.
"""

import math

import onnx
from onnx import TensorProto

from suiterun.graph import operators
from suiterun.graph.nodes import attribute
from suiterun.rounding.noise import EVERY_AXIS, LAST, Extent, NoiseWriter
from suiterun.rounding.traits import UNKNOWN, Trait, Traits

_MASKING = -1e6  # A score below this has swallowed what was added to it, in every runtime alike.
_TERMS_IN_A_NUDGE = 1024


class Nudge:
    """Writes the nudges of one tensor. A size is a number, or the name of a tensor of one value."""

    def __init__(self, writer: NoiseWriter, name: str, trait: Trait) -> None:
        self._writer, self._trait = writer, trait
        self.dtype = TensorProto.DOUBLE if trait.dtype == TensorProto.DOUBLE else TensorProto.FLOAT
        self._value = name if trait.dtype == self.dtype else writer.node("Cast", name, to=self.dtype)

    def relative(self, size: float | str, extent: Extent = EVERY_AXIS) -> None:
        self._value = self._writer.node("Mul", self._value, self._noise(1, size, extent))

    def absolute(self, size: float | str, extent: Extent = EVERY_AXIS) -> None:
        self._value = self._writer.node("Add", self._value, self._noise(0, size, extent))

    def absolute_by_block(self, share: float, length: int) -> None:
        """Nudges by a share of the largest magnitude in each run of `length` values."""
        writer = self._writer
        blocks = writer.node("Reshape", self._value, writer.constant([-1, 1, length]))
        largest = writer.node("GlobalMaxPool", writer.node("Abs", blocks))
        noise = writer.spread_over(blocks, writer.pattern(0, share, self.dtype), EVERY_AXIS)
        nudged = writer.node("Add", blocks, writer.node("Mul", noise, largest))
        self._value = writer.node("Reshape", nudged, writer.node("Shape", self._value))

    def relative_unless_masked(self, size: float, extent: Extent) -> None:
        """Nudges a Softmax's scores. In a wholly masked row, a relative nudge would pick one entry at random."""
        writer = self._writer
        capped = writer.node("Max", self._value, writer.constant([_MASKING], self.dtype, scalar=True))
        self._value = writer.node("Add", self._value, writer.node("Mul", capped, self._noise(0, size, extent)))

    def share_of_largest(self, share: float, tensor: str = "") -> str:
        """A size, from this tensor's values or another's."""
        writer = self._writer
        values = writer.node("Cast", tensor, to=self.dtype) if tensor else self._value
        ends = (writer.node("Abs", writer.node(end, values, keepdims=0)) for end in ("ReduceMax", "ReduceMin"))
        return writer.node("Mul", writer.node("Max", *ends), writer.constant([share], self.dtype))

    def times_longest_axis(self, size: float) -> str:
        writer = self._writer
        longest = writer.node("ReduceMax", writer.node("Cast", writer.node("Shape", self._value), to=self.dtype))
        return writer.node("Mul", longest, writer.constant([size], self.dtype))

    def finish(self, name: str = "") -> str:
        """The nudged tensor, under that name if one is given."""
        if self._trait.dtype != self.dtype:
            return self._writer.node("Cast", self._value, output=name, to=self._trait.dtype)
        self._writer.nodes[-1].output[0] = name or self._value
        return name or self._value

    def _noise(self, around: float, size: float | str, extent: Extent) -> str:
        writer = self._writer
        if isinstance(size, str):
            pattern = writer.pattern_sized_by(around, size, self.dtype)
        else:
            pattern = writer.pattern(around, size, self.dtype)
        return writer.spread_over(self._value, pattern, extent, self._trait.dims)


def known_growth(node: onnx.NodeProto, traits: Traits) -> float | None:
    """Returns how many nudges the sums of a pool or a product are worth. A sum's error grows as its length's root."""
    is_product = node.op_type in operators.MATRIX_PRODUCTS and len(node.input) > 1
    dims = traits.get(node.input[1], UNKNOWN).dims if is_product else None
    if node.op_type in ("AveragePool", "LpPool"):
        terms = math.prod(attribute(node, "kernel_shape", ()))
    elif not dims:
        return None
    elif "Conv" in node.op_type:
        terms = math.prod(dims[1:])
    else:
        terms = dims[-1] if attribute(node, "transB", 0) or len(dims) == 1 else dims[-2]
    return max(1, round(math.sqrt(terms / _TERMS_IN_A_NUDGE), 1))


def grown(size: float, node: onnx.NodeProto, result: str, writer: NoiseWriter, dtype: int) -> float | str:
    """Returns the size for a sum whose length shows only in the run: a tensor of one value, at least `size`."""
    if not (terms := _terms(node, result, writer, dtype)):
        return size
    growing = writer.node("Mul", writer.node("Sqrt", terms), writer.constant([size / _TERMS_IN_A_NUDGE**0.5], dtype))
    return writer.node("Max", growing, writer.constant([size], dtype))


def _terms(node: onnx.NodeProto, result: str, writer: NoiseWriter, dtype: int) -> str | None:
    def lengths(tensor: str, first_axis: int) -> str:
        own = writer.node("Slice", writer.node("Shape", tensor), writer.constant([first_axis]), writer.constant([LAST]))
        return writer.node("Cast", writer.node("Concat", writer.constant([1]), own, axis=0), to=dtype)

    if node.op_type in operators.SUMMING | operators.LOSSES:
        operands, results = (writer.node("ReduceProd", lengths(tensor, 0)) for tensor in (node.input[0], result))
        return writer.node("Div", operands, writer.node("Max", results, writer.constant([1], dtype)))
    if node.op_type == "Conv":
        return writer.node("ReduceProd", lengths(node.input[1], 1))
    if node.op_type in operators.SUMMING_A_CHANNEL:
        return writer.node("ReduceProd", lengths(node.input[0], 2))
    if node.op_type in operators.SUMMING_AN_AXIS:
        return writer.node("ReduceMax", lengths(node.input[0], -1 if operators.mixes_only_last_axes(node) else 0))
    return None
