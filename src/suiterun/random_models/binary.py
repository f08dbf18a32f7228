"""Operators that combine tensors number by number, with broadcasting."""

from suiterun.random_models.builder import Builder
from suiterun.random_models.operators import POSITIVE, Operator, into_domain
from suiterun.random_models.values import (
    BOOL,
    BYTE_SPANS,
    BYTES,
    EXACT,
    FLOATS,
    INTEGERS,
    LONG_INTEGERS,
    NO_TRAITS,
    NUMBERS,
    SCATTERED,
    SHORT_FLOATS,
    WIDE_NUMBERS,
    ZERO_TO_ONE,
    GrownShape,
    Span,
    Value,
    broadcast,
    is_exact,
    is_safe_at_steps,
)

# Constants for which compilers have rewrites.
NOTABLE_NUMBERS = (0, 1, 1, 2, -1, 0.5, 3)


def is_modest(x: Value) -> bool:
    """Whether the product of two such values fits their type."""
    return x.span.magnitude <= (11 if x.dtype in BYTES else 100)


def joint_shape(*operands: Value) -> GrownShape:
    shape: GrownShape | None = ()
    for operand in operands:
        assert shape is not None
        shape = broadcast(shape, operand.shape)
    assert shape is not None
    return shape


def arithmetic(graph: Builder, name: str, x: Value) -> Value:
    if x.dtype == "uint8" and name == "Sub":
        floor = graph.random_constant(x.dtype, graph.shape_within(x.shape), Span(0, x.span.low))
        return graph.add(name, [x, floor], span=x.span.plus(floor.span.negated()))
    if x.is_float and graph.chance.happens(0.15):
        other = graph.constant(graph.chance.one_of(NOTABLE_NUMBERS), x.dtype)
    else:
        other = graph.partner(x, is_modest)
    return combine(graph, name, x, other)


def combine(graph: Builder, name: str, x: Value, other: Value) -> Value:
    """Adds an Add, a Sub or a Mul, with the operands in either order."""
    shape = joint_shape(x, other)
    stays_scattered = shape == x.shape and graph.is_new(other) and other.span.magnitude > 0.1
    left, right = (other, x) if graph.chance.happens(0.3) else (x, other)
    if name == "Mul":
        span = left.span.times(right.span)
    else:
        span = left.span.plus(right.span.negated() if name == "Sub" else right.span)
    traits = x.traits & SCATTERED if stays_scattered else NO_TRAITS
    return graph.add(name, [left, right], shape=shape, span=span, traits=traits)


def divisor_for(graph: Builder, x: Value) -> Value:
    """Makes a divisor that is clear of zero, and has one sign throughout."""
    chance = graph.chance

    def is_divisor(value: Value) -> bool:
        fits = value.dtype == x.dtype and broadcast(x.shape, value.shape) == x.shape
        return fits and value is not x and value.span.absolute().low >= 0.25

    if chance.happens() and (earlier := graph.earlier(is_divisor)):
        return earlier
    shape = graph.shape_within(x.shape)
    if not x.is_float and chance.happens(0.4):
        return graph.new_input(x.dtype, shape)
    span = Span(0.25, 2) if x.is_float else Span(1, 5)
    return graph.random_constant(x.dtype, shape, span.negated() if x.dtype != "uint8" and chance.happens(0.3) else span)


def divide(graph: Builder, name: str, x: Value) -> Value:
    divisor = divisor_for(graph, x)
    span = x.span.times(Span.of(1 / divisor.span.low, 1 / divisor.span.high))
    if not x.is_float:
        span = Span(int(span.low) - (span.low < 0), int(span.high) + (span.high > 0))
    traits = x.traits & SCATTERED if graph.is_new(divisor) else NO_TRAITS
    return graph.add(name, [x, divisor], span=span, traits=traits)


def remainder(graph: Builder, name: str, x: Value) -> Value:
    if x.is_float:
        # Powers of two, so that the quotient is exact however it is computed.
        divisor = graph.constant(graph.chance.one_of((0.25, 0.5, -0.5, 2)), x.dtype)
    else:
        divisor = divisor_for(graph, x)
    is_signed = min(x.span.low, divisor.span.low) < 0
    span = Span(-divisor.span.magnitude if is_signed else 0, divisor.span.magnitude)
    return graph.add(name, [x, divisor], {"fmod": 1 if x.is_float else graph.chance.maybe(0, 1, 1)}, span=span)


def power(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    if x.is_float and chance.happens(0.4):
        base = into_domain(graph, x, POSITIVE)
        exponent = chance.one_of((0.5, 1.5, -0.5, -1, -2) if base.span.within(POSITIVE.safe) else (0.5, 1.5))
        span = Span.of(base.span.low**exponent, base.span.high**exponent)
        return graph.add(name, [base, graph.constant(exponent, x.dtype)], span=span)
    whole = chance.one_of((2, 2, 2, 3, 1))
    bound = x.span.magnitude**whole
    exponent_type = x.dtype if chance.happens(0.8) else chance.one_of(("float32", "int64"))
    span = Span(0 if whole == 2 or x.span.low >= 0 else -bound, bound)
    return graph.add(name, [x, graph.constant(whole, exponent_type)], span=span)


def variadic(graph: Builder, name: str, x: Value) -> Value:
    operands = [x]
    for _ in range(graph.chance.one_of((0, 1, 1, 1, 1, 2, 2, 3))):
        other = graph.partner(x, is_modest)
        if broadcast(joint_shape(*operands), other.shape) is not None:
            operands.append(other)
    lows, highs = [operand.span.low for operand in operands], [operand.span.high for operand in operands]
    span = {
        "Max": Span(max(lows), max(highs)),
        "Mean": Span(min(lows), max(highs)),
        "Min": Span(min(lows), min(highs)),
        "Sum": Span(sum(lows), sum(highs)),
    }[name]
    traits = EXACT if name in ("Max", "Min") and all(map(is_exact, operands)) else NO_TRAITS
    return graph.add(name, graph.chance.shuffled(operands), shape=joint_shape(*operands), span=span, traits=traits)


def compare(graph: Builder, name: str, x: Value) -> Value:
    # An inexact value may equal an earlier one in theory, as Log(Exp(x)) does x, so it meets only new ones.
    other = graph.partner(x, lambda value: is_exact(x) and is_exact(value))
    return graph.add(name, [x, other], dtype="bool", shape=joint_shape(x, other), span=ZERO_TO_ONE)


def bitwise(graph: Builder, name: str, x: Value) -> Value:
    other = graph.partner(x, is_modest)
    both = x.span.joined(other.span)
    bound = 2 ** int(both.magnitude).bit_length()
    span = ZERO_TO_ONE if x.dtype == "bool" else Span(-bound if both.low < 0 else 0, bound - 1)
    return graph.add(name, [x, other], shape=joint_shape(x, other), span=span)


def shift_bits(graph: Builder, name: str, x: Value) -> Value:
    amount = graph.random_constant(x.dtype, graph.shape_within(x.shape), Span(0, 4))
    direction = graph.chance.one_of(("LEFT", "RIGHT")) if is_modest(x) else "RIGHT"
    return graph.add(name, [x, amount], {"direction": direction}, span=BYTE_SPANS[x.dtype])


def where(graph: Builder, name: str, x: Value) -> Value:
    """Adds a Where. `x` is the condition if it is boolean, and otherwise one of the two choices."""
    if x.dtype == "bool":
        condition = x
        first = graph.partner(x, is_modest, graph.chance.one_of(("float32", "float32", "float32", *WIDE_NUMBERS)))
    else:
        condition, first = graph.partner(x, is_modest, "bool"), x
    shape = joint_shape(condition, first)
    second = graph.earlier(
        lambda value: value is not first and value.dtype == first.dtype and broadcast(shape, value.shape) == shape
    ) or graph.weights(first.dtype, graph.shape_within(shape), input_share=0.4)
    return graph.add(
        name,
        [condition, *graph.chance.shuffled([first, second])],
        dtype=first.dtype,
        shape=shape,
        span=first.span.joined(second.span),
        traits=first.traits & second.traits & EXACT,
    )


OPERATORS = [
    Operator("Add", arithmetic, WIDE_NUMBERS, takes=is_modest, later_types=(14, BYTES), weight=8),
    Operator("Mul", arithmetic, WIDE_NUMBERS, takes=is_modest, later_types=(14, BYTES), weight=7),
    Operator("Sub", arithmetic, WIDE_NUMBERS, takes=is_modest, later_types=(14, BYTES), weight=5),
    Operator("Div", divide, WIDE_NUMBERS, takes=is_modest, later_types=(14, BYTES), weight=4),
    Operator("Mod", remainder, NUMBERS, takes=lambda x: is_modest(x) and is_safe_at_steps(x)),
    Operator("Pow", power, WIDE_NUMBERS, takes=is_modest, largest_float=10, weight=3),
    *(Operator(name, variadic, WIDE_NUMBERS + BYTES) for name in ("Max", "Min")),
    Operator("Sum", variadic, FLOATS),
    Operator("Mean", variadic, SHORT_FLOATS, weight=1),
    Operator("Equal", compare, FLOATS + LONG_INTEGERS + BOOL, takes=is_exact),
    *(
        Operator(name, compare, WIDE_NUMBERS, takes=is_safe_at_steps)
        for name in ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    ),
    *(Operator(name, bitwise, BOOL, weight=3) for name in ("And", "Or", "Xor")),
    *(
        Operator(name, bitwise, INTEGERS, takes=is_modest, since=18, weight=4)
        for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")
    ),
    Operator("BitShift", shift_bits, ("uint8",), weight=3),
    Operator("Where", where, (*WIDE_NUMBERS, "uint8", "bool"), weight=4),
]
