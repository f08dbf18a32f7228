"""To and from 8-bit integers, with one scale for the tensor or one for each place along an axis."""

from suiterun.random_models.builder import Builder
from suiterun.random_models.operators import Operator
from suiterun.random_models.values import (
    BYTE_SPANS,
    BYTES,
    EXACT,
    FLOAT32,
    NO_TRAITS,
    Span,
    Value,
    is_exact,
    is_safe_at_steps,
    never_ties,
)

# Dividing by a power of two is exact, so even a number that lies just between two integers has one right answer.
EXACT_SCALES = (1 / 256, 1 / 64, 1 / 16, 0.25, 0.5)
# Coarse, so that a rounding error seldom carries a number over a step.
INEXACT_SCALES = (0.05, 0.1, 0.3)

Parameters = tuple[Value, Value | None, int | None]


def choose_parameters(graph: Builder, x: Value, dtype: str, scales: tuple[float, ...]) -> Parameters:
    """The scale, the zero point and the axis."""
    chance = graph.chance
    long_axes = [axis for axis in x.fixed_axes if x.size(axis) > 1]
    axis = chance.one_of(long_axes) if long_axes and chance.happens(0.35) else None
    if axis is None:
        scale = graph.constant(chance.one_of(scales), "float32")
    else:
        scale = graph.constant([chance.one_of(scales) for _ in range(x.size(axis))], "float32")
    zero_points = chance.one_of((Span(0, 0), Span(-9, 9) if dtype == "int8" else Span(1, 128)))
    # Only the zero point can tell QuantizeLinear to give another type than uint8.
    is_needed = x.is_float and dtype != "uint8"
    zero_point = graph.random_constant(dtype, scale.shape, zero_points) if is_needed or chance.happens(0.8) else None
    return scale, zero_point, None if axis is None else chance.either_end(axis, x.rank)


def quantizing_parameters(graph: Builder, x: Value) -> Parameters:
    is_inexact = not is_exact(x) or (never_ties(x) and graph.chance.happens(0.3))
    return choose_parameters(graph, x, graph.chance.one_of(BYTES), INEXACT_SCALES if is_inexact else EXACT_SCALES)


def quantize_with(graph: Builder, x: Value, parameters: Parameters) -> Value:
    scale, zero_point, axis = parameters
    dtype = zero_point.dtype if zero_point else "uint8"
    return graph.add("QuantizeLinear", [x, scale, zero_point], {"axis": axis}, dtype=dtype, span=BYTE_SPANS[dtype])


def dequantize_with(graph: Builder, x: Value, parameters: Parameters) -> Value:
    scale, zero_point, axis = parameters
    span = (x.span.plus(zero_point.span.negated()) if zero_point else x.span).times(scale.span)
    traits = EXACT if scale.span.low in EXACT_SCALES else NO_TRAITS
    operands = [x, scale, zero_point]
    return graph.add("DequantizeLinear", operands, {"axis": axis}, dtype="float32", span=span, traits=traits)


def quantize(graph: Builder, name: str, x: Value) -> Value:
    return quantize_with(graph, x, quantizing_parameters(graph, x))


def dequantize(graph: Builder, name: str, x: Value) -> Value:
    scales = graph.chance.one_of((EXACT_SCALES, INEXACT_SCALES))
    return dequantize_with(graph, x, choose_parameters(graph, x, x.dtype, scales))


OPERATORS = [
    Operator("QuantizeLinear", quantize, FLOAT32, takes=is_safe_at_steps, weight=3),
    Operator("DequantizeLinear", dequantize, BYTES, weight=4),
]
