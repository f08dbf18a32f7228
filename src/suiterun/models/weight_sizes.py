"""The free dimensions that a graph's weights leave no choice for, as a first convolution does its channels."""

from collections.abc import Iterator

import onnx

from suiterun.models.nodes import attributes
from suiterun.tensors.types import Shape, ValueType

_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "PRelu", "Where", "LayerNormalization"}

Axis = int | str | None


def sizes_fixed_by_weights(graph: onnx.GraphProto, types: dict[str, ValueType]) -> dict[str, int]:
    """`types` were inferred with the free dimensions left as names."""
    found: dict[str, int] = {}
    for node in graph.node:
        shapes = [(types[name].shape if name in types else None) or () for name in node.input]
        for first, second in _equal_axes(node, shapes):
            for name, size in ((first, second), (second, first)):
                if isinstance(name, str) and isinstance(size, int) and size > 0:
                    found.setdefault(name, size)
    return found


def _equal_axes(node: onnx.NodeProto, shapes: list[Shape]) -> Iterator[tuple[Axis, Axis]]:
    first, second, *_ = (*shapes, (), ())
    numbers = attributes(node)
    if not (first and second):
        return
    if node.op_type in ("Conv", "ConvInteger", "ConvTranspose") and len(first) == len(second) > 2:
        groups, taken = numbers.get("group", 1), second[1]
        yield (
            first[1],
            second[0] if node.op_type == "ConvTranspose" else taken * groups if isinstance(taken, int) else None,
        )
    elif node.op_type in ("MatMul", "MatMulInteger"):
        yield first[-1], second[-2:][0]
    elif node.op_type == "Gemm" and len(first) == len(second) == 2:
        yield first[1 - numbers.get("transA", 0) % 2], second[numbers.get("transB", 0) % 2]
    elif node.op_type in ("LSTM", "GRU", "RNN"):
        yield first[-1], second[-1]
    elif node.op_type in ("BatchNormalization", "InstanceNormalization") and len(first) > 1:
        yield first[1], second[0]
    elif node.op_type == "Concat" and len(first) == len(second):
        joined = numbers.get("axis", 0) % len(first)
        yield from (pair for axis, pair in enumerate(zip(first, second, strict=True)) if axis != joined)
    elif node.op_type in _BROADCASTING:
        yield from (pair for pair in zip(first[::-1], second[::-1], strict=False) if 1 not in pair)
