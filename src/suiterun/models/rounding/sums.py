"""How much error builds up inside a node. That of a sum grows with the root of its length."""

import math

import onnx

from suiterun.models.nodes import attribute
from suiterun.models.rounding import operators
from suiterun.models.rounding.noise import LAST, NoiseWriter
from suiterun.models.rounding.traits import UNKNOWN, Traits

_TERMS_IN_A_NUDGE = 1024


def known_growth(node: onnx.NodeProto, traits: Traits) -> float | None:
    """For a pool, or a product with constant weights: how many nudges its sums are worth."""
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
    """For sums whose length shows only in the run: a tensor of one value, which is at least `size`."""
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
