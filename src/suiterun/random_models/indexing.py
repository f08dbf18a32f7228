"""Operators that read or write at indices."""

import numpy as np

from suiterun.random_models.builder import Attributes, Builder
from suiterun.random_models.operators import Operator, fixed_from
from suiterun.random_models.values import (
    ALL_TYPES,
    EXACT,
    FLOAT32,
    FREE,
    LONG_INTEGERS,
    NO_TRAITS,
    WIDE_NUMBERS,
    GrownShape,
    Span,
    Value,
    count,
    with_size,
)


def indices_into(graph: Builder, length: int, shape: GrownShape) -> Value:
    dtype = graph.chance.one_of(("int64", "int64", "int32"))
    # Shape inference loses the sizes behind a Loop, so suiterun would not know how far to draw the indices.
    is_sized = all(node.operator != "Loop" for node in graph.nodes)
    if is_sized and (FREE in shape or graph.chance.happens(0.25)):
        return graph.restricted_input(dtype, shape, Span(0, length - 1))
    return graph.random_constant(dtype, shape, Span(-length if graph.chance.happens() else 0, length - 1))


def gather(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    axis = chance.one_of(x.fixed_axes)
    length = x.size(axis)

    # No other integers will do: suiterun would draw the input behind them over the table, and so out of its span.
    rankings = [node.outputs[-1] for node in graph.nodes if node.operator in ("ArgMax", "ArgMin", "TopK")]

    def is_index(value: Value) -> bool:
        is_short = value.rank + x.rank <= 6 and count(value.shape) <= 2 * length
        return value.name in rankings and is_short and value.span.high < length

    shape = chance.one_of([(), (chance.integer(1, length + 1),), (chance.integer(1, 2), chance.integer(1, 2))])
    indices = graph.earlier(is_index) or indices_into(graph, length, shape)
    gathered = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    return graph.add(
        name,
        [x, indices],
        {"axis": graph.chance.axis(axis, x.rank, default=0)},
        shape=gathered,
        traits=x.traits & EXACT,
    )


def gather_elements(graph: Builder, name: str, x: Value) -> Value:
    axis = graph.chance.one_of(x.fixed_axes)
    shape = with_size(x.shape, axis, graph.chance.integer(1, x.size(axis) + 1))
    indices = indices_into(graph, x.size(axis), shape)
    attributes: Attributes = {"axis": graph.chance.axis(axis, x.rank, default=0)}
    return graph.add(name, [x, indices], attributes, shape=indices.shape, traits=x.traits & EXACT)


def coordinates(graph: Builder, sizes: list[int], places: list[int], shape: GrownShape) -> Value:
    """Turns flat places in a box of these sizes into indices, with one more axis for the coordinates."""
    rows = [
        [
            graph.chance.either_end(int(index), size)
            for index, size in zip(np.unravel_index(place, sizes), sizes, strict=True)
        ]
        for place in places
    ]
    return graph.constant(np.reshape(rows, [*map(int, shape), len(sizes)]))


def gather_nd(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    batch_dims = chance.maybe(*range(min(x.rank, 3)))
    batch = batch_dims or 0
    sizes = x.sizes_from(batch)[: chance.integer(1, x.rank - batch)]
    shape = (*x.shape[:batch], chance.integer(1, 3))
    places = [chance.integer(0, count(tuple(sizes)) - 1) for _ in range(count(shape))]
    return graph.add(
        name,
        [x, coordinates(graph, sizes, places, shape)],
        {"batch_dims": batch_dims},
        shape=shape + x.shape[batch + len(sizes) :],
        traits=x.traits & EXACT,
    )


def choose_reduction(graph: Builder, x: Value) -> str | None:
    if graph.opset < 16 or x.dtype == "float16":
        return None
    return graph.chance.maybe("none", "add", "mul", *(["max", "min"] if graph.opset >= 18 else []))


def choose_places(graph: Builder, length: int, how_many: int, reduction: str | None) -> list[int]:
    if reduction in (None, "none"):
        return graph.chance.shuffled(range(length))[:how_many]
    return [graph.chance.integer(0, length - 1) for _ in range(how_many)]


MOST_UPDATES = 3


def scatter(
    graph: Builder, name: str, x: Value, indices: Value, shape: GrownShape, reduction: str | None, axis: int | None
) -> Value:
    updates = graph.weights(x.dtype, shape, input_share=0.6)
    span = x.span.joined(updates.span)
    if reduction == "add":
        span = x.span.plus(updates.span.times(Span(0, MOST_UPDATES)))
    if reduction == "mul":
        span = Span.up_to(x.span.magnitude * max(updates.span.magnitude, 1) ** MOST_UPDATES)
    traits = NO_TRAITS if reduction in ("add", "mul") else x.traits & EXACT
    return graph.add(name, [x, indices, updates], {"axis": axis, "reduction": reduction}, span=span, traits=traits)


def scatter_elements(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    axis, reduction = chance.one_of(x.fixed_axes), choose_reduction(graph, x)
    length = x.size(axis)
    depth = chance.integer(1, min(length, MOST_UPDATES))
    others = tuple(1 if size == FREE else size for size in x.shape[:axis] + x.shape[axis + 1 :])
    lines = [
        [chance.either_end(place, length) for place in choose_places(graph, length, depth, reduction)]
        for _ in range(count(others))
    ]
    indices = graph.constant(np.moveaxis(np.reshape(lines, (*others, depth)), -1, axis), chance.one_of(LONG_INTEGERS))
    return scatter(graph, name, x, indices, indices.shape, reduction, graph.chance.axis(axis, x.rank, default=0))


def scatter_nd(graph: Builder, name: str, x: Value) -> Value:
    reduction = choose_reduction(graph, x)
    sizes = x.sizes_from(0)[: graph.chance.integer(1, x.rank)]
    places = choose_places(graph, count(tuple(sizes)), graph.chance.integer(1, MOST_UPDATES), reduction)
    shape = graph.chance.one_of([(len(places),), (1, len(places))])
    indices = coordinates(graph, sizes, places, shape)
    return scatter(graph, name, x, indices, shape + x.shape[len(sizes) :], reduction, axis=None)


def one_hot(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    depth = int(x.span.magnitude) + chance.integer(1, 2)
    axis = chance.maybe(*range(x.rank + 1))
    place = x.rank if axis is None else axis
    off_and_on = graph.constant(chance.one_of([(0, 1), (-1, 2)]), chance.one_of(("float32", "int64")))
    return graph.add(
        name,
        [x, graph.constant(depth), off_and_on],
        {"axis": None if axis is None else chance.either_end(axis, x.rank + 1)},
        dtype=off_and_on.dtype,
        shape=(*x.shape[:place], depth, *x.shape[place:]),
        span=off_and_on.span,
        traits=EXACT,
    )


def reverse_sequence(graph: Builder, name: str, x: Value) -> Value:
    batch_axis = graph.chance.integer(0, 1)
    lengths = graph.random_constant("int64", (x.size(batch_axis),), Span(1, x.size(1 - batch_axis)))
    return graph.add(name, [x, lengths], {"batch_axis": batch_axis, "time_axis": 1 - batch_axis}, traits=x.traits)


def is_small(x: Value) -> bool:
    return x.span.magnitude <= 12


RANKS = (1, 4)

OPERATORS = [
    Operator("Gather", gather, ALL_TYPES, RANKS, fixed_from(-1), most_values=250, weight=5),
    Operator("GatherElements", gather_elements, ALL_TYPES, RANKS, fixed_from(-1), most_values=250),
    Operator("GatherND", gather_nd, ALL_TYPES, RANKS, fixed_from(0), most_values=250),
    Operator("ScatterElements", scatter_elements, WIDE_NUMBERS, RANKS, fixed_from(-1), takes=is_small),
    Operator("ScatterND", scatter_nd, WIDE_NUMBERS, RANKS, fixed_from(0), takes=is_small),
    Operator("OneHot", one_hot, ("int64",), (1, 3), takes=is_small, most_values=40),
    Operator("ReverseSequence", reverse_sequence, FLOAT32 + LONG_INTEGERS, (2, 4), fixed_from(0), weight=1),
]
