"""Sizes that a graph computes from its own shapes, as exporters write them. Compilers try to fold these."""

from suiterun.random_models.builder import Builder
from suiterun.random_models.operators import Operator, fixed_from
from suiterun.random_models.values import (
    EXACT,
    FLOATS,
    FREE,
    LARGEST_FREE_SIZE,
    WIDE_NUMBERS,
    GrownShape,
    Span,
    Value,
    count,
    with_size,
)


def _span_of(shape: GrownShape) -> Span:
    return Span.of(*(end for size in shape for end in ((0, LARGEST_FREE_SIZE) if size == FREE else (size,))))


def _shape(graph: Builder, x: Value) -> Value:
    return graph.add("Shape", [x], dtype="int64", shape=(x.rank,), span=_span_of(x.shape))


def _size(graph: Builder, shape: Value, x: Value, axis: int, as_list: bool = True) -> Value:
    index = graph.chance.either_end(axis, x.rank)
    operands = [shape, graph.constant([index] if as_list else index)]
    return graph.add("Gather", operands, shape=(1,) if as_list else (), span=_span_of(x.shape[axis : axis + 1]))


def merge_last_axes(graph: Builder, name: str, x: Value) -> Value:
    """`x.view(x.size(0), x.size(1) * x.size(2))`."""
    shape = _shape(graph, x)
    rows, height, width = (_size(graph, shape, x, axis) for axis in range(3))
    area = graph.add("Mul", [height, width], span=height.span.times(width.span))
    target = graph.add("Concat", [rows, area], {"axis": 0}, shape=(2,), span=rows.span.joined(area.span))
    return graph.add("Reshape", [x, target], shape=(x.shape[0], count(x.shape[1:])), traits=x.traits)


def first_half(graph: Builder, name: str, x: Value) -> Value:
    """`x[..., : x.size(-1) // 2]`."""
    axis, half = x.rank - 1, x.size(-1) // 2
    end = graph.add("Div", [_size(graph, _shape(graph, x), x, axis), graph.constant([2])], span=Span(half, half))
    operands = [x, graph.constant([0]), end, graph.constant([axis])]
    return graph.add("Slice", operands, shape=with_size(x.shape, axis, half), traits=x.traits)


def expand_as(graph: Builder, name: str, x: Value) -> Value:
    """`other.expand_as(x)`."""
    other = graph.weights(x.dtype, graph.shape_within(x.shape), input_share=0.5)
    return graph.add("Expand", [other, _shape(graph, x)], shape=x.shape, traits=EXACT)


def over_a_size(graph: Builder, name: str, x: Value) -> Value:
    """`x / x.size(axis)`. Where that size is 0, there is nothing to divide."""
    size = _size(graph, _shape(graph, x), x, graph.chance.integer(0, x.rank - 1), as_list=False)
    divisor = graph.add("CastLike", [size, x], dtype=x.dtype, shape=())
    return graph.add("Div", [x, divisor], span=Span.up_to(x.span.magnitude))


# Each comes with its nodes' operators.
LAYERS: list[tuple[Operator, tuple[str, ...]]] = [
    (
        Operator("merge_last_axes", merge_last_axes, WIDE_NUMBERS, (3, 3), fixed_from(1)),
        ("Shape", "Gather", "Gather", "Gather", "Mul", "Concat", "Reshape"),
    ),
    (Operator("first_half", first_half, WIDE_NUMBERS, (1, 4), fixed_from(-1, 2)), ("Shape", "Gather", "Div", "Slice")),
    (Operator("expand_as", expand_as, WIDE_NUMBERS, (1, 4)), ("Shape", "Expand")),
    (Operator("over_a_size", over_a_size, FLOATS, (1, 4)), ("Shape", "Gather", "CastLike", "Div")),
]
