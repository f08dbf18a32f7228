"""Matrix products, and the recurrent layers that are made of them."""

import math

from suiterun.random_models.builder import Attributes, Builder
from suiterun.random_models.operators import Operator, fixed_from
from suiterun.random_models.values import (
    BYTES,
    FLOAT32,
    FLOATS,
    FREE,
    LARGEST_FREE_SIZE,
    NO_TRAITS,
    SCATTERED,
    SHORT_FLOATS,
    WIDE_NUMBERS,
    GrownShape,
    Size,
    Span,
    Value,
    broadcast,
    count,
)

WIDTHS = (1, 2, 3, 4, 4, 5, 8, 8, 15, 16, 17, 33)


def factor(graph: Builder, x: Value, shape: GrownShape, inner: Size) -> Value:
    return graph.weights(x.dtype, shape, magnitude=1 / math.sqrt(count((inner,))), input_share=0.35)


def product_span(left: Value, right: Value, inner: Size) -> Span:
    return Span.up_to(count((inner,), LARGEST_FREE_SIZE) * left.span.magnitude * right.span.magnitude)


def product_shape(left: GrownShape, right: GrownShape) -> GrownShape | None:
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        return None
    batch = broadcast(left[:-2], right[:-2])
    return None if batch is None else batch + left[-2:-1] + (right[-1:] if len(right) > 1 else ())


def matmul(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance

    def fits(value: Value) -> bool:
        shape = product_shape(x.shape, value.shape)
        return value.dtype == x.dtype and value.span.magnitude <= 10 and shape is not None and count(shape) <= 500

    if chance.happens(0.4) and (earlier := graph.earlier(fits)):
        return multiply(graph, x, earlier)
    width = chance.one_of(WIDTHS)
    batch = graph.shape_within(x.shape[:-2]) if chance.happens(0.4) else ()
    if x.rank > 1 and chance.happens(0.15):
        return multiply(graph, factor(graph, x, (*batch, width, x.shape[-2]), x.shape[-2]), x)
    shape = (x.shape[-1],) if chance.happens(0.1) else (*batch, x.shape[-1], width)
    return multiply(graph, x, factor(graph, x, shape, x.shape[-1]))


def multiply(graph: Builder, left: Value, right: Value) -> Value:
    return graph.add(
        "MatMul",
        [left, right],
        shape=product_shape(left.shape, right.shape),
        span=product_span(left, right, left.shape[-1]),
        traits=left.traits & SCATTERED if graph.is_new(right) else NO_TRAITS,
    )


def matmul_integer(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    right = graph.weights(chance.one_of((x.dtype, "int8")), (x.shape[-1], chance.one_of(WIDTHS)), input_share=0.3)
    zero_points = [graph.optional_constant(chance.maybe(0, 3, 7), operand.dtype) for operand in (x, right)]
    span = Span.up_to(count(x.shape[-1:], LARGEST_FREE_SIZE) * (x.span.magnitude + 7) * 16)
    return graph.add(
        name, [x, right, *zero_points], dtype="int32", shape=product_shape(x.shape, right.shape), span=span
    )


def gemm(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    trans_a, trans_b = chance.maybe(0, 1), chance.maybe(0, 1, 1)
    rows, inner = x.shape[::-1] if trans_a else x.shape
    columns = chance.one_of(WIDTHS)
    right = factor(graph, x, (columns, inner) if trans_b else (inner, columns), inner)
    bias = graph.weights(x.dtype, graph.shape_within((rows, columns))) if chance.happens(0.7) else None
    return graph.add(
        name,
        [x, right, bias],
        {
            "transA": trans_a,
            "transB": trans_b,
            "alpha": chance.maybe(0.5, 1.0, 2.0, -1.0),
            "beta": chance.maybe(0.0, 0.5, 2.0, -1.0),
        },
        shape=(rows, columns),
        span=Span.up_to(2 * product_span(x, right, inner).high + 2),
        traits=x.traits & SCATTERED,
    )


def einsum(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    letters = "abcd"[: x.rank]
    sizes = dict(zip(letters, x.shape, strict=True)) | {"z": chance.integer(1, 3)}
    terms, operands = [letters], [x]
    summed = chance.maybe(*letters)
    if chance.happens(0.8):
        shared = [letter for letter in letters if letter == summed or chance.happens(0.4)]
        terms.append("".join(chance.shuffled([*shared, "z"])))
        operands.append(graph.weights(x.dtype, tuple(sizes[letter] for letter in terms[1]), input_share=0.5))
    kept = chance.shuffled(letter for letter in sizes if letter != summed and letter in "".join(terms))
    return graph.add(
        name,
        operands,
        {"equation": f"{','.join(terms)}->{''.join(kept)}"},
        shape=tuple(sizes[letter] for letter in kept),
        span=Span.up_to(x.span.magnitude * count((sizes[summed] if summed else 1,), LARGEST_FREE_SIZE)),
    )


GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recur(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    steps, batch, features = x.shape
    direction = chance.maybe("forward", "reverse", "bidirectional")
    ways, hidden = 2 if direction == "bidirectional" else 1, chance.integer(1, 4)
    rows, state = GATES[name] * hidden, (ways, batch, hidden)

    def weights(*shape: Size) -> Value:
        return graph.random_constant(x.dtype, shape, Span.up_to(0.5))

    def initial_state() -> Value | None:
        return graph.weights(x.dtype, state, input_share=0.6) if chance.happens(0.4) else None

    bias = weights(ways, 2 * rows) if chance.happens(0.7) else None
    operands = [x, weights(ways, rows, features), weights(ways, rows, hidden), bias, None, initial_state()]
    attributes: Attributes = {"hidden_size": hidden, "direction": direction}
    if name == "LSTM":
        operands += [initial_state(), weights(ways, 3 * hidden) if chance.happens(0.2) else None]
    if name == "GRU":
        attributes["linear_before_reset"] = chance.maybe(0, 1, 1)
    sequence = graph.add(name, operands, attributes, shape=(steps, *state), span=Span(-1, 1))
    if chance.happens():
        graph.add_output(x.dtype, state, Span(-1, 1))
        if name == "LSTM" and chance.happens():
            graph.add_output(x.dtype, state, Span.up_to(1 + (LARGEST_FREE_SIZE if steps == FREE else steps)))
    return sequence


def attend(graph: Builder, name: str, query: Value) -> Value:
    chance = graph.chance
    batch, heads, _, width = query.shape
    shared = chance.one_of([size for size in range(1, query.size(1) + 1) if query.size(1) % size == 0])
    length, value_width = chance.one_of(WIDTHS), chance.one_of((width, chance.one_of(WIDTHS)))
    keys, values = (graph.new_input(query.dtype, (batch, shared, length, own)) for own in (width, value_width))
    attributes: Attributes = {"is_causal": chance.maybe(0, 1, 1), "scale": chance.maybe(0.25)}
    return graph.add(
        name, [query, keys, values], attributes, shape=(batch, heads, query.shape[2], value_width), span=Span(-1, 1)
    )


def is_modest(x: Value) -> bool:
    return x.span.magnitude <= 30


OPERATORS = [
    Operator("MatMul", matmul, WIDE_NUMBERS, (1, 5), takes=is_modest, most_values=250, weight=8),
    Operator("MatMulInteger", matmul_integer, BYTES, (2, 3), most_values=250, weight=3),
    Operator("Gemm", gemm, FLOATS, (2, 2), takes=is_modest, most_values=250, weight=10),
    Operator("Einsum", einsum, FLOATS, (1, 4), takes=is_modest, most_values=160, weight=3),
    Operator(
        "Attention", attend, SHORT_FLOATS, (4, 4), fixed_from(1), most_values=250, largest_float=5, since=23, weight=12
    ),
    Operator("LSTM", recur, SHORT_FLOATS, (3, 3), fixed_from(2), most_values=120, largest_float=10, weight=3),
    Operator("GRU", recur, SHORT_FLOATS, (3, 3), fixed_from(2), most_values=120, largest_float=10),
    Operator("RNN", recur, FLOAT32, (3, 3), fixed_from(2), most_values=120, largest_float=10),
]
