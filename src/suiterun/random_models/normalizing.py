"""Normalizations. Those that divide by a spread take only scattered values, along axes that are long enough."""

import math

from suiterun.random_models.builder import Builder
from suiterun.random_models.operators import Operator, fixed_from
from suiterun.random_models.values import (
    FLOAT32,
    FLOATS,
    LARGEST_FREE_SIZE,
    SCATTERED,
    SHORT_FLOATS,
    GrownShape,
    Span,
    Value,
    count,
    is_scattered,
)

EPSILONS = (1e-5, 1e-3, 0.125)


def standard_span(shape: GrownShape) -> Span:
    """Returns the range of this many numbers once they are standardized, and scaled and shifted by at most 1."""
    return Span.up_to(math.sqrt(count(shape, LARGEST_FREE_SIZE)) + 1)


def batch_norm(graph: Builder, name: str, x: Value) -> Value:
    channels = (x.size(1),)
    scale, bias, mean = (graph.weights(x.dtype, channels, input_share=0.05) for _ in range(3))
    variance = graph.random_constant(x.dtype, channels, Span(0.25, 2))
    return graph.add(
        name,
        [x, scale, bias, mean, variance],
        {"epsilon": graph.chance.maybe(*EPSILONS), "momentum": graph.chance.maybe(0.99)},
        span=Span.up_to(2 * (x.span.magnitude + 1) + 1),
        traits=x.traits & SCATTERED,
    )


def channel_norm(graph: Builder, name: str, x: Value) -> Value:
    channels = x.size(1)
    groups = graph.chance.one_of([size for size in range(1, channels + 1) if channels % size == 0])
    return graph.add(
        name,
        [x, graph.weights(x.dtype, (channels,)), graph.weights(x.dtype, (channels,))],
        {"epsilon": graph.chance.maybe(*EPSILONS), "num_groups": groups if name == "GroupNormalization" else None},
        span=standard_span(x.shape[1:]),
    )


def layer_norm(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    axis = chance.maybe(
        *(axis for axis in range(x.rank) if all(later in x.fixed_axes for later in range(axis, x.rank)))
    )
    shape = x.shape[-1 if axis is None else axis :]
    has_bias = name == "LayerNormalization" and chance.happens(0.7)
    return graph.add(
        name,
        [x, graph.weights(x.dtype, shape), graph.weights(x.dtype, shape) if has_bias else None],
        {"axis": None if axis is None else chance.either_end(axis, x.rank), "epsilon": chance.maybe(*EPSILONS)},
        span=standard_span(shape),
    )


def mean_variance_norm(graph: Builder, name: str, x: Value) -> Value:
    # Always written, since ONNX's strict shape inference fails on the default from opset 18.
    axes = graph.chance.one_of(([2, 3], [1, 2, 3], [0, 2, 3]))
    return graph.add(name, [x], {"axes": axes}, span=standard_span(x.shape))


def lp_norm(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    axis = chance.maybe(*(chance.either_end(axis, x.rank) for axis in x.fixed_axes if x.size(axis) > 1))
    return graph.add(name, [x], {"axis": axis, "p": chance.maybe(1, 2)}, span=Span(-1, 1))


def local_response_norm(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    return graph.add(
        name,
        [x],
        {
            "size": chance.one_of((1, 3, 3, 5)),
            "alpha": chance.maybe(0.01, 0.5),
            "beta": chance.maybe(0.5, 1.0),
            "bias": chance.maybe(1.0, 2.0),
        },
        span=Span.up_to(x.span.magnitude),
    )


LONG_LAST_AXIS = fixed_from(-1, at_least=4)


def with_channels(shape: GrownShape) -> GrownShape:
    return LONG_LAST_AXIS(fixed_from(1)(shape))


OPERATORS = [
    Operator("BatchNormalization", batch_norm, FLOATS, (2, 5), fixed_from(1), weight=4),
    Operator("InstanceNormalization", channel_norm, SHORT_FLOATS, (3, 5), with_channels, is_scattered, weight=5),
    Operator(
        "GroupNormalization", channel_norm, SHORT_FLOATS, (3, 4), with_channels, is_scattered, since=21, weight=12
    ),
    Operator("LayerNormalization", layer_norm, SHORT_FLOATS, (1, 4), LONG_LAST_AXIS, is_scattered, since=17, weight=6),
    Operator("RMSNormalization", layer_norm, SHORT_FLOATS, (1, 4), LONG_LAST_AXIS, is_scattered, since=23, weight=12),
    Operator("MeanVarianceNormalization", mean_variance_norm, FLOAT32, (4, 4), with_channels, is_scattered),
    Operator("LpNormalization", lp_norm, FLOATS, (1, 4), LONG_LAST_AXIS, is_scattered),
    Operator("LRN", local_response_norm, SHORT_FLOATS, (4, 4), fixed_from(1), weight=3),
]
