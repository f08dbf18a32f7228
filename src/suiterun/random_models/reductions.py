"""Operators that sum, rank or share out the numbers along axes."""

import math

from suiterun.random_models.builder import Attributes, Builder
from suiterun.random_models.operators import POSITIVE, Operator, fixed_from, into_domain
from suiterun.random_models.values import (
    BYTES,
    EXACT,
    FLOATS,
    LARGEST_FREE_SIZE,
    LONG_INTEGERS,
    NO_TRAITS,
    SCATTERED,
    SHORT_FLOATS,
    WIDE_NUMBERS,
    ZERO,
    ZERO_TO_ONE,
    GrownShape,
    Span,
    Value,
    count,
    is_safe_at_steps,
    never_ties,
    with_size,
)

# Under the largest float16, and under the integers that float32 holds.
LARGEST_TOTAL = 30_000
# A product of more fractions is so near zero that it shows nothing.
LONGEST_PRODUCT = 8


def most_terms(x: Value, axes: list[int]) -> int:
    return count(tuple(x.shape[axis] for axis in axes), LARGEST_FREE_SIZE)


def reduced_shape(shape: GrownShape, axes: list[int], keepdims: int | None) -> GrownShape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdims != 0 or axis not in axes)


def reduced_span(name: str, span: Span, terms: int) -> Span:
    match name:
        case "ReduceSum":
            return span.times(Span(1, terms))
        case "ReduceL1":
            return span.absolute().times(Span(1, terms))
        case "ReduceL2":
            return span.absolute().times(Span(1, math.sqrt(terms)))
        case "ReduceSumSquare":
            return Span(0, terms * span.magnitude**2)
        case "ReduceLogSum":
            return Span(math.log(span.low), math.log(terms * span.high))
        case "ReduceLogSumExp":
            return Span(span.low, span.high + math.log(terms))
        case "ReduceProd":
            return Span.up_to(max(span.magnitude, 1) ** terms)
    return span


def overflows(name: str, x: Value, axes: list[int]) -> bool:
    """Whether the total may, before any root, logarithm or division is taken of it."""
    terms, magnitude = most_terms(x, axes), max(x.span.magnitude, 1)
    if name == "ReduceProd":
        return terms * math.log(magnitude) > math.log(LARGEST_TOTAL)
    largest_term = {"ReduceL2": magnitude**2, "ReduceSumSquare": magnitude**2, "ReduceMax": 0, "ReduceMin": 0}
    term = math.exp(magnitude) if name == "ReduceLogSumExp" else largest_term.get(name, magnitude)
    return terms * term > LARGEST_TOTAL


def reduce(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    axes = chance.some_of(range(x.rank))[: chance.one_of((1, 1, 2, 5))]
    while len(axes) > 1 and overflows(name, x, axes):
        axes.pop()
    if name == "ReduceProd" and most_terms(x, axes) > LONGEST_PRODUCT:
        axes = [min(range(x.rank), key=lambda axis: most_terms(x, [axis]))]
    if overflows(name, x, axes):
        x, axes = graph.new_input(x.dtype, (*x.shape[:-1], 3)), [x.rank - 1]
    if name == "ReduceLogSum":
        x = into_domain(graph, x, POSITIVE)
    return reduce_over(graph, name, x, axes, chance.maybe(0, 0, 1))


def reduce_over(graph: Builder, name: str, x: Value, axes: list[int], keepdims: int | None) -> Value:
    is_implied = len(axes) == x.rank and graph.chance.happens()
    written = None if is_implied else [graph.chance.either_end(axis, x.rank) for axis in axes]
    is_operand = graph.opset >= 18 or name == "ReduceSum"
    kept = {"ReduceMax": EXACT, "ReduceMin": EXACT, "ReduceMean": SCATTERED, "ReduceSum": SCATTERED}
    return graph.add(
        name,
        [x, graph.optional_constant(written if is_operand else None)],
        {"axes": None if is_operand else written, "keepdims": keepdims},
        shape=reduced_shape(x.shape, axes, keepdims),
        span=reduced_span(name, x.span, most_terms(x, axes)),
        traits=x.traits & kept.get(name, NO_TRAITS),
    )


def arg_extreme(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    axis, keepdims = chance.integer(0, x.rank - 1), chance.maybe(0, 0, 1)
    return graph.add(
        name,
        [x],
        {
            "axis": chance.axis(axis, x.rank, default=0),
            "keepdims": keepdims,
            "select_last_index": chance.maybe(0, 1, 1),
        },
        dtype="int64",
        shape=reduced_shape(x.shape, [axis], keepdims),
        span=Span(0, most_terms(x, [axis]) - 1),
    )


def cumulative_sum(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    axis = chance.integer(0, x.rank - 1)
    return graph.add(
        name,
        [x, graph.constant(chance.either_end(axis, x.rank), chance.one_of(LONG_INTEGERS))],
        {"exclusive": chance.maybe(0, 1, 1), "reverse": chance.maybe(0, 1, 1)},
        span=x.span.joined(ZERO).times(Span(1, most_terms(x, [axis]))),
    )


def top_k(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    axis = chance.one_of(x.fixed_axes)
    k = chance.integer(1, x.size(axis))
    attributes: Attributes = {
        "axis": chance.axis(axis, x.rank, default=-1),
        "largest": chance.maybe(0, 0, 1),
        "sorted": chance.maybe(1),
    }
    top = graph.add(name, [x, graph.constant([k])], attributes, shape=with_size(x.shape, axis, k), traits=x.traits)
    graph.add_output("int64", top.shape, Span(0, x.size(axis) - 1))
    return top


def softmax(graph: Builder, name: str, x: Value) -> Value:
    axis = x.rank - 1 if graph.chance.happens() else graph.chance.integer(0, x.rank - 1)
    logarithms = Span(x.span.low - x.span.high - math.log(most_terms(x, [axis])), 0)
    return graph.add(
        name,
        [x],
        {"axis": graph.chance.axis(axis, x.rank, default=-1)},
        span=logarithms if name == "LogSoftmax" else ZERO_TO_ONE,
        traits=EXACT if name == "Hardmax" else NO_TRAITS,
    )


def is_summable(x: Value) -> bool:
    return x.span.magnitude <= 100


RANKS = (1, 5)

OPERATORS = [
    Operator("ReduceSum", reduce, WIDE_NUMBERS, RANKS, weight=3),
    Operator("ReduceMean", reduce, FLOATS, RANKS, weight=3),
    *(Operator(name, reduce, WIDE_NUMBERS + BYTES, RANKS) for name in ("ReduceMax", "ReduceMin")),
    *(Operator(name, reduce, WIDE_NUMBERS, RANKS, weight=1) for name in ("ReduceL1", "ReduceSumSquare")),
    Operator("ReduceProd", reduce, SHORT_FLOATS + LONG_INTEGERS, RANKS, weight=1),
    Operator("ReduceL2", reduce, SHORT_FLOATS, RANKS),
    Operator("ReduceLogSum", reduce, SHORT_FLOATS, RANKS, largest_float=10, weight=1),
    Operator("ReduceLogSumExp", reduce, FLOATS, RANKS, largest_float=5, weight=1),
    *(
        Operator(name, arg_extreme, (*FLOATS, "int32", *BYTES), RANKS, takes=is_safe_at_steps)
        for name in ("ArgMax", "ArgMin")
    ),
    Operator("CumSum", cumulative_sum, ("float32", "float64", *LONG_INTEGERS), RANKS, takes=is_summable),
    Operator("TopK", top_k, ("float32", "float64"), RANKS, fixed_from(-1), takes=never_ties, weight=3),
    Operator("Softmax", softmax, FLOATS, RANKS, weight=4),
    Operator("LogSoftmax", softmax, FLOATS, RANKS),
    Operator("Hardmax", softmax, SHORT_FLOATS, RANKS, takes=is_safe_at_steps, weight=1),
]
