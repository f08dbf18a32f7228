"""Neighbours that compilers fuse or rewrite, which chance alone would seldom put side by side."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from suiterun.random_models import quantizing, shape_arithmetic
from suiterun.random_models.binary import combine
from suiterun.random_models.builder import Builder
from suiterun.random_models.layout import pad_axes, permute
from suiterun.random_models.operators import Operator, fixed_from
from suiterun.random_models.products import multiply
from suiterun.random_models.reductions import reduce_over
from suiterun.random_models.source import BY_NAME
from suiterun.random_models.values import FLOATS, SHORT_FLOATS, Span, Value, is_scattered

# The operators that may stand at one place of a chain.
PatternStep = tuple[Operator, ...]


def any_of(*names: str) -> PatternStep:
    return tuple(BY_NAME[name] for name in names)


def pad_image(graph: Builder, name: str, x: Value) -> Value:
    mode = graph.chance.one_of((None, None, "constant", "constant", "reflect", "edge"))
    return pad_axes(graph, x, list(range(2, x.rank)), mode)


def swap_last_axes(graph: Builder, name: str, x: Value) -> Value:
    return permute(graph, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def with_channel_constant(graph: Builder, name: str, x: Value) -> Value:
    shape = (x.shape[1], *(1,) * (x.rank - 2))
    return combine(graph, name, x, graph.random_constant(x.dtype, shape, Span(-1, 1)))


def with_bias(graph: Builder, name: str, x: Value) -> Value:
    return combine(graph, name, x, graph.weights(x.dtype, x.shape[-1:]))


def with_scalar(graph: Builder, name: str, x: Value) -> Value:
    return combine(graph, name, x, graph.constant(graph.chance.one_of((0.125, 0.5, 2, -1.5)), x.dtype))


def with_residual(graph: Builder, name: str, x: Value) -> Value:
    return combine(graph, name, x, graph.new_input(x.dtype, x.shape))


PAD_IMAGE = (replace(BY_NAME["Pad"], grow=pad_image, types=SHORT_FLOATS, ranks=(3, 4), mend=fixed_from(1)),)
SWAP = (replace(BY_NAME["Transpose"], grow=swap_last_axes, types=FLOATS),)
BIAS = (replace(BY_NAME["Add"], grow=with_bias, types=FLOATS, later_types=(0, ())),)
RESIDUAL = (replace(BIAS[0], grow=with_residual, ranks=(2, 4), mend=fixed_from(-1, at_least=4)),)
SCALE = (replace(BIAS[0], name="Mul", grow=with_scalar),)
PER_CHANNEL = tuple(replace(BIAS[0], name=name, grow=with_channel_constant, ranks=(2, 5)) for name in ("Add", "Mul"))
CONV = any_of("Conv", "Conv", "Conv", "ConvTranspose")
POOL = any_of("MaxPool", "AveragePool")
MATMUL = any_of("MatMul")
BATCH_NORM = any_of("BatchNormalization")
TRANSPOSE = any_of("Transpose")
RESHAPE = any_of("Reshape")
ACTIVATION = any_of("Relu", "Relu", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Gelu")
ARITHMETIC = any_of("Add", "Mul", "Sub", "Div")
REDUCTION = any_of("ReduceSum", "ReduceMean", "ReduceMax", "ArgMax")

# Each node reads the one before it.
CHAINS: list[tuple[PatternStep, ...]] = [
    (PAD_IMAGE, POOL),
    (PAD_IMAGE, any_of("Conv")),
    (CONV, BATCH_NORM),
    (CONV, BATCH_NORM, ACTIVATION),
    (CONV, ACTIVATION),
    (CONV, ACTIVATION, POOL),
    (CONV, PER_CHANNEL),
    (CONV, PER_CHANNEL, PER_CHANNEL, ACTIVATION),
    (CONV, (replace(BIAS[0], grow=with_residual),), ACTIVATION),
    (CONV, any_of("InstanceNormalization"), ACTIVATION),
    (BATCH_NORM, CONV),
    (SWAP, MATMUL),
    (SWAP, MATMUL, SWAP),
    (TRANSPOSE, any_of("MatMul", "Gemm"), TRANSPOSE),
    (MATMUL, BIAS),
    (MATMUL, BIAS, ACTIVATION),
    (MATMUL, SCALE),
    (SCALE, MATMUL),
    (any_of("Gemm"), ACTIVATION),
    (any_of("Gemm"), BATCH_NORM),
    (any_of("GlobalAveragePool"), any_of("Flatten"), any_of("Gemm")),
    (RESIDUAL, any_of("LayerNormalization")),
    (BIAS, any_of("Softmax", "Gelu")),
    (any_of("Relu"), any_of("Clip")),
    (TRANSPOSE, TRANSPOSE),
    (TRANSPOSE, ARITHMETIC + ACTIVATION, TRANSPOSE),
    (TRANSPOSE, REDUCTION + any_of("Slice", "Pad", "Concat", "Softmax", "Split", "Gather")),
    (RESHAPE, TRANSPOSE, RESHAPE),
    (ARITHMETIC, REDUCTION),
    (ARITHMETIC, ARITHMETIC, ARITHMETIC),
    (any_of("Concat"), any_of("Slice", "Split")),
    (any_of("Slice"), any_of("Slice", "Concat")),
    (any_of("Cast"), any_of("Cast")),
    (any_of("Greater", "Less", "Equal"), any_of("Not", "And", "Or"), any_of("Where")),
    (any_of("Greater", "Less", "Equal"), any_of("Where", "Cast")),
    (any_of("DequantizeLinear"), any_of("MatMul", "Conv", "Add")),
    (any_of("DequantizeLinear"), any_of("MaxPool", "Transpose", "Reshape", "Relu"), any_of("QuantizeLinear")),
]


def swish(graph: Builder, name: str, x: Value) -> Value:
    return combine(graph, "Mul", x, BY_NAME["Sigmoid"].add_to(graph, x))


def gelu(graph: Builder, name: str, x: Value) -> Value:
    scaled = graph.add("Div", [x, graph.constant(math.sqrt(2), x.dtype)], span=Span.up_to(x.span.magnitude))
    gate = combine(graph, "Add", BY_NAME["Erf"].add_to(graph, scaled), graph.constant(1, x.dtype))
    return combine(graph, "Mul", combine(graph, "Mul", x, gate), graph.constant(0.5, x.dtype))


def rms_norm(graph: Builder, name: str, x: Value) -> Value:
    squares = graph.add("Pow", [x, graph.constant(2, x.dtype)], span=Span(0, x.span.magnitude**2))
    mean = reduce_over(graph, "ReduceMean", squares, [x.rank - 1], keepdims=1)
    lifted = combine(graph, "Add", mean, graph.constant(graph.chance.one_of((1e-5, 1e-3)), x.dtype))
    root = graph.add("Sqrt", [lifted], span=Span(math.sqrt(lifted.span.low), math.sqrt(lifted.span.high)))
    normalized = graph.add("Div", [x, root], span=Span.up_to(math.sqrt(x.size(-1))))
    return with_bias(graph, "Mul", normalized)


def layer_norm(graph: Builder, name: str, x: Value) -> Value:
    mean = reduce_over(graph, "ReduceMean", x, [x.rank - 1], keepdims=1)
    centered = graph.add("Sub", [x, mean], span=x.span.plus(x.span.negated()))
    return with_bias(graph, "Add", rms_norm(graph, name, centered))


def attention(graph: Builder, name: str, query: Value) -> Value:
    shape = (*query.shape[:-2], graph.chance.integer(2, 5), query.shape[-1])
    keys, values = graph.new_input(query.dtype, shape), graph.new_input(query.dtype, shape)
    scores = multiply(graph, query, swap_last_axes(graph, "Transpose", keys))
    scaled = combine(graph, "Mul", scores, graph.constant(1 / math.sqrt(query.size(-1)), query.dtype))
    return multiply(graph, graph.add("Softmax", [scaled], {"axis": -1}, span=Span(0, 1)), values)


def round_trip(graph: Builder, name: str, x: Value) -> Value:
    parameters = quantizing.quantizing_parameters(graph, x)
    return quantizing.dequantize_with(graph, quantizing.quantize_with(graph, x, parameters), parameters)


def _spelled_out_norm(grow: Callable[[Builder, str, Value], Value]) -> Operator:
    return Operator(grow.__name__, grow, SHORT_FLOATS, (2, 4), fixed_from(-1, 4), is_scattered, largest_float=10)


# Layers as exporters spell them out, in which a value is read twice. Each comes with its nodes' operators.
LAYERS: list[tuple[Operator, tuple[str, ...]]] = [
    (Operator("swish", swish, SHORT_FLOATS), ("Sigmoid", "Mul")),
    (Operator("gelu", gelu, SHORT_FLOATS), ("Div", "Erf", "Add", "Mul", "Mul")),
    (_spelled_out_norm(rms_norm), ("Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul")),
    (_spelled_out_norm(layer_norm), ("ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add")),
    (
        Operator("attention", attention, SHORT_FLOATS, (3, 4), fixed_from(-1), most_values=120, largest_float=10),
        ("Transpose", "MatMul", "Mul", "Softmax", "MatMul"),
    ),
    (replace(BY_NAME["QuantizeLinear"], grow=round_trip), ("QuantizeLinear", "DequantizeLinear")),
    *shape_arithmetic.LAYERS,
]
