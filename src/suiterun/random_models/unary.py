"""Functions of one tensor, number by number."""

import math
from collections.abc import Callable

from suiterun.random_models.builder import Attribute, Builder
from suiterun.random_models.operators import POSITIVE, SINES, Domain, Operator, into_domain, moved_into
from suiterun.random_models.values import (
    ALL_TYPES,
    BOOL,
    BYTE_SPANS,
    BYTES,
    EXACT,
    FLOAT32,
    FLOATS,
    INTEGERS,
    LONG_INTEGERS,
    NO_TRAITS,
    NUMBERS,
    SCATTERED,
    SHORT_FLOATS,
    TYPE_CODES,
    WIDE_NUMBERS,
    ZERO,
    ZERO_TO_ONE,
    Span,
    Value,
    is_safe_at_steps,
)

MONOTONE: dict[str, Callable[[float], float]] = {
    "Acos": math.acos,
    "Acosh": math.acosh,
    "Asin": math.asin,
    "Asinh": math.asinh,
    "Atan": math.atan,
    "Atanh": math.atanh,
    "Erf": math.erf,
    "Exp": math.exp,
    "Log": math.log,
    "Sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "Sinh": math.sinh,
    "Softplus": lambda x: math.log1p(math.exp(x)),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sqrt": math.sqrt,
    "Tan": math.tan,
    "Tanh": math.tanh,
}

DOMAINS = {
    "Acos": SINES,
    "Acosh": Domain(safe=Span(1.125, 100), drawn=Span(1, 4)),
    "Asin": SINES,
    "Atanh": Domain(safe=SINES.safe, drawn=Span.up_to(1 - 1e-7)),
    "Log": POSITIVE,
    "Sqrt": POSITIVE,
}

ACTIVATION_ATTRIBUTES: dict[str, dict[str, tuple[Attribute, ...]]] = {
    "Celu": {"alpha": (0.5, 2.0)},
    "Elu": {"alpha": (0.25, 1.0, 2.0)},
    "Gelu": {"approximate": ("none", "tanh")},
    "HardSigmoid": {"alpha": (0.125, 1 / 6, 1.5), "beta": (0.0, 0.25, 0.5)},
    "LeakyRelu": {"alpha": (0.1, 0.2, 0.0, 1.5, -0.5)},
    "Selu": {"alpha": (0.5, 1.5), "gamma": (0.5, 2.0)},
    "Shrink": {"bias": (0.25, -0.5), "lambd": (0.0, 0.25, 0.75)},
    "ThresholdedRelu": {"alpha": (0.0, 0.25, -0.5)},
}


def reciprocal(graph: Builder, name: str, x: Value) -> Value:
    divisor = moved_into(graph, x, Span(0.125, 100))
    if divisor is None:
        # An input may be all but zero. float32 holds the result, and its span keeps other nodes from reading it.
        return graph.add(name, [graph.new_input("float32", x.shape)], span=Span.up_to(1e9))
    span = Span(1 / divisor.span.high, 1 / divisor.span.low)
    return graph.add(name, [divisor], span=span, traits=divisor.traits & SCATTERED)


def monotone(graph: Builder, name: str, x: Value) -> Value:
    if name in DOMAINS:
        x = into_domain(graph, x, DOMAINS[name])
    function = MONOTONE[name]
    may_saturate = x.span.magnitude > 3
    traits = NO_TRAITS if may_saturate else x.traits & SCATTERED
    return graph.add(name, [x], span=Span.of(function(x.span.low), function(x.span.high)), traits=traits)


def wave(graph: Builder, name: str, x: Value) -> Value:
    return graph.add(name, [x], span=Span(1, math.cosh(x.span.magnitude)) if name == "Cosh" else Span(-1, 1))


def activation(graph: Builder, name: str, x: Value) -> Value:
    attributes = {key: graph.chance.maybe(*choices) for key, choices in ACTIVATION_ATTRIBUTES.get(name, {}).items()}
    # No choice of attributes gives a slope over 2, but for Selu's.
    slope = {"Selu": 3.5, "Elu": 2, "LeakyRelu": 1.5}.get(name, 1)
    span = Span.up_to(slope * x.span.magnitude + (0.5 if name == "Shrink" else 0))
    return graph.add(name, [x], attributes, span=ZERO_TO_ONE if name == "HardSigmoid" else span)


def relu(graph: Builder, name: str, x: Value) -> Value:
    return graph.add(name, [x], span=Span(max(x.span.low, 0), max(x.span.high, 0)), traits=x.traits & EXACT)


def prelu(graph: Builder, name: str, x: Value) -> Value:
    slope = graph.weights(x.dtype, graph.shape_within(x.shape))
    return graph.add(name, [x, slope], span=Span.up_to(x.span.magnitude))


def clip(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    if x.is_float:
        low, high = chance.one_of((-1, -0.5, -0.25, 0, 0)), chance.one_of((0.25, 0.5, 1, 6))
    else:
        low, high = chance.integer(0 if x.dtype == "uint8" else -4, 4), chance.integer(4, 8)
    lower = graph.constant(low, x.dtype) if chance.happens(0.8) else None
    upper = graph.constant(high, x.dtype) if chance.happens(0.8) else None
    ends = [min(max(end, low if lower else end), high if upper else math.inf) for end in x.span]
    return graph.add(name, [x, lower, upper], span=Span.of(*ends), traits=x.traits & EXACT)


def change_sign(graph: Builder, name: str, x: Value) -> Value:
    return graph.add(name, [x], span=x.span.negated() if name == "Neg" else x.span.absolute(), traits=x.traits)


def step(graph: Builder, name: str, x: Value) -> Value:
    rounded = Span(math.floor(x.span.low), math.ceil(x.span.high))
    signs = Span(-1 if x.span.low < 0 else 0, 1)
    return graph.add(name, [x], span=signs if name == "Sign" else rounded, traits=EXACT)


def identity(graph: Builder, name: str, x: Value) -> Value:
    ratio = graph.chance.maybe(0.0, 0.25) if name == "Dropout" else None
    return graph.add(name, [x, graph.optional_constant(ratio, "float32")], traits=x.traits)


def invert(graph: Builder, name: str, x: Value) -> Value:
    all_ones = {"bool": 1, "uint8": 255}.get(x.dtype, -1)
    return graph.add(name, [x], span=Span(all_ones - x.span.high, all_ones - x.span.low))


def can_cast(x: Value, dtype: str) -> bool:
    if dtype in FLOATS:
        return x.span.magnitude <= 2048  # float16 holds every integer up to here.
    return is_safe_at_steps(x) and (dtype not in BYTES or x.span.within(BYTE_SPANS[dtype]))


def cast(graph: Builder, name: str, x: Value) -> Value:
    # Floats come more than once, since most operators read them.
    dtype = graph.chance.one_of([dtype for dtype in ALL_TYPES + SHORT_FLOATS + FLOAT32 if can_cast(x, dtype)] or BOOL)
    span = x.span if dtype in FLOATS else Span(math.trunc(x.span.low), math.trunc(x.span.high))
    # Compilers may skip a cast to a shorter float, so its result is not exact.
    is_shortened = x.is_float and dtype != x.dtype and (dtype == "float16" or x.dtype == "float64")
    traits = NO_TRAITS if is_shortened else x.traits & EXACT
    span = ZERO_TO_ONE if dtype == "bool" else span
    if name == "CastLike":
        like = graph.random_constant(dtype, (1,), ZERO)
        return graph.add(name, [x, like], dtype=dtype, span=span, traits=traits)
    return graph.add(name, [x], {"to": TYPE_CODES[dtype]}, dtype=dtype, span=span, traits=traits)


def can_change_sign(x: Value) -> bool:
    return x.dtype != "int8" or x.span.low > -128


OPERATORS = [
    *(Operator(name, monotone, SHORT_FLOATS, weight=1) for name in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh")),
    *(Operator(name, monotone, FLOATS, weight=3) for name in ("Sigmoid", "Tanh")),
    *(Operator(name, monotone, FLOATS) for name in ("Log", "Sqrt")),
    Operator("Reciprocal", reciprocal, FLOATS),
    *(Operator(name, monotone, SHORT_FLOATS) for name in ("Erf", "Softsign")),
    Operator("Softplus", monotone, SHORT_FLOATS, largest_float=10),
    Operator("Exp", monotone, FLOATS, largest_float=5),
    Operator("Sinh", monotone, SHORT_FLOATS, largest_float=5, weight=1),
    Operator("Tan", monotone, SHORT_FLOATS, largest_float=1.25, weight=1),
    Operator("Cosh", wave, SHORT_FLOATS, largest_float=5, weight=1),
    *(Operator(name, wave, FLOATS, largest_float=10, weight=1) for name in ("Sin", "Cos")),
    *(Operator(name, activation, SHORT_FLOATS) for name in ("Elu", "HardSigmoid", "LeakyRelu", "Selu")),
    Operator("Celu", activation, FLOAT32, largest_float=20, weight=1),
    Operator("HardSwish", activation, SHORT_FLOATS, since=14),
    Operator("Mish", activation, SHORT_FLOATS, largest_float=10, since=18),
    Operator("Gelu", activation, SHORT_FLOATS, since=20, weight=6),
    Operator("Shrink", activation, SHORT_FLOATS, takes=is_safe_at_steps, weight=1),
    Operator("ThresholdedRelu", activation, SHORT_FLOATS, takes=is_safe_at_steps, weight=1),
    Operator("Relu", relu, FLOATS, later_types=(14, ("int8", "int32")), weight=4),
    Operator("PRelu", prelu, SHORT_FLOATS),
    Operator("Clip", clip, NUMBERS, weight=3),
    Operator("Abs", change_sign, NUMBERS, takes=can_change_sign),
    Operator("Neg", change_sign, (*WIDE_NUMBERS, "int8"), takes=can_change_sign),
    *(Operator(name, step, FLOATS, takes=is_safe_at_steps) for name in ("Ceil", "Floor", "Round")),
    Operator("Sign", step, FLOATS + LONG_INTEGERS, takes=is_safe_at_steps),
    Operator("Identity", identity, ALL_TYPES, weight=1),
    Operator("Dropout", identity, SHORT_FLOATS, weight=1),
    Operator("Not", invert, BOOL, weight=3),
    Operator("BitwiseNot", invert, INTEGERS, since=18, weight=4),
    Operator("Cast", cast, ALL_TYPES, weight=5),
    Operator("CastLike", cast, ALL_TYPES, since=15, weight=1),
]
