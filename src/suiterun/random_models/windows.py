"""Convolutions and pools, which slide a window over the axes after the batch and the channels."""

import math

from msgspec import Struct

from suiterun.random_models.builder import Attributes, Builder, Chance
from suiterun.random_models.operators import Operator, fixed_from
from suiterun.random_models.values import (
    BYTES,
    EXACT,
    LARGEST_FREE_SIZE,
    NO_TRAITS,
    SCATTERED,
    SHORT_FLOATS,
    ZERO,
    Span,
    Value,
    count,
    never_ties,
)


class Window(Struct, frozen=True):
    """How a window moves along one axis."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def stops(self, length: int, ceil_mode: bool = False) -> int:
        room = length + self.before + self.after - self.reach
        return (-(-room // self.stride) if ceil_mode else room // self.stride) + 1

    def always_meets_data(self, length: int, ceil_mode: bool = False) -> bool:
        starts = [stop * self.stride - self.before for stop in range(self.stops(length, ceil_mode))]
        return all(
            any(0 <= place < length for place in range(start, start + self.reach, self.dilation)) for start in starts
        )


def choose_window(chance: Chance, length: int, auto_pad: str | None, may_dilate: bool) -> Window:
    kernel = chance.one_of((1, 2, 2, 3, 3, 3, 4, 5))
    stride = chance.one_of((1, 1, 1, 2, 2, 3))
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        # A longer stride would ask for negative padding, which ONNX leaves open.
        stride = min(stride, kernel)
        total = (-(-length // stride) - 1) * stride + kernel - length
        return Window(kernel, stride, 1, total // 2, total - total // 2)
    before = after = 0
    if auto_pad != "VALID" and chance.happens(0.6):
        before = chance.integer(0, min(kernel - 1, 2))
        after = before if chance.happens() else chance.integer(0, min(kernel - 1, 2))
    for dilation in (2, 1) if may_dilate and chance.happens(0.3) else (1,):
        window = Window(kernel, stride, dilation, before, after)
        if window.reach <= length + before + after and window.always_meets_data(length):
            return window
    return Window(min(kernel, length), stride, 1, 0, 0)


def choose_auto_pad(chance: Chance) -> str | None:
    return chance.one_of(("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")) if chance.happens(0.3) else None


def window_attributes(chance: Chance, windows: list[Window], auto_pad: str | None) -> Attributes:
    def unless_default(numbers: list[int], default: int) -> list[int] | None:
        return None if all(number == default for number in numbers) and chance.happens(0.7) else numbers

    pads = [window.before for window in windows] + [window.after for window in windows]
    return {
        "auto_pad": auto_pad,
        "kernel_shape": [window.kernel for window in windows],
        "strides": unless_default([window.stride for window in windows], 1),
        "dilations": unless_default([window.dilation for window in windows], 1),
        "pads": unless_default(pads, 0) if auto_pad in (None, "NOTSET") else None,
    }


def choose_groups(chance: Chance, channels: int) -> tuple[int, int]:
    """How many groups there are, and how many output channels each has."""
    groups = chance.one_of([size for size in range(1, channels + 1) if channels % size == 0]) if chance.happens() else 1
    return groups, chance.integer(1, 4 if groups == 1 else 2)


def convolve(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    channels, *lengths = x.sizes_from(1)
    auto_pad = choose_auto_pad(chance)
    windows = [choose_window(chance, length, auto_pad, may_dilate=True) for length in lengths]
    groups, each = choose_groups(chance, channels)
    kernel = (channels // groups, *(window.kernel for window in windows))
    weights = graph.weights(x.dtype, (groups * each, *kernel), magnitude=1 / math.sqrt(count(kernel)))
    attributes = window_attributes(chance, windows, auto_pad)
    attributes["group"] = groups if groups > 1 else chance.maybe(1)
    if chance.happens(0.3):
        attributes["kernel_shape"] = None
    shape = (x.shape[0], groups * each, *(window.stops(size) for window, size in zip(windows, lengths, strict=True)))
    if name == "ConvInteger":
        zero_points = [graph.optional_constant(chance.maybe(0, 3, 7), x.dtype) for _ in range(2)]
        span = Span.up_to(count(kernel) * (x.span.magnitude + 7) * 9)
        return graph.add(name, [x, weights, *zero_points], attributes, dtype="int32", shape=shape, span=span)
    bias = graph.weights(x.dtype, (groups * each,)) if chance.happens(0.6) else None
    span = Span.up_to(count(kernel) * x.span.magnitude * weights.span.magnitude + 1)
    return graph.add(name, [x, weights, bias], attributes, shape=shape, span=span, traits=x.traits & SCATTERED)


def convolve_transposed(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    channels, *lengths = x.sizes_from(1)
    auto_pad = choose_auto_pad(chance)
    windows, extras, sizes = [], [], []
    for length in lengths:
        kernel = chance.integer(1, 3)
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            stride = chance.integer(1, min(kernel, 2))
            window, extra = Window(kernel, stride, 1, 0, kernel - stride), 0
        else:
            most_pad = 0 if auto_pad == "VALID" or length == 1 else min(kernel - 1, 1)
            pads = chance.integer(0, most_pad), chance.integer(0, most_pad)
            window = Window(kernel, chance.integer(1, 2), chance.one_of((1, 1, 1, 2)), *pads)
            extra = chance.integer(0, window.stride - 1)
        windows.append(window)
        extras.append(extra)
        sizes.append(window.stride * (length - 1) + extra + window.reach - window.before - window.after)
    groups, each = choose_groups(chance, channels)
    kernels = tuple(window.kernel for window in windows)
    terms = channels // groups * count(kernels)
    weights = graph.weights(x.dtype, (channels, each, *kernels), magnitude=1 / math.sqrt(terms))
    bias = graph.weights(x.dtype, (groups * each,)) if chance.happens() else None
    attributes = window_attributes(chance, windows, auto_pad)
    attributes |= {"group": groups if groups > 1 else None, "output_padding": extras if any(extras) else None}
    span = Span.up_to(terms * x.span.magnitude * weights.span.magnitude + 1)
    return graph.add(name, [x, weights, bias], attributes, shape=(x.shape[0], groups * each, *sizes), span=span)


DILATED_SINCE = {"MaxPool": 10, "LpPool": 18, "AveragePool": 19}


def pool(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    lengths = x.sizes_from(2)
    auto_pad, may_dilate = choose_auto_pad(chance), graph.opset >= DILATED_SINCE[name]
    windows = [choose_window(chance, length, auto_pad, may_dilate) for length in lengths]
    axes = list(zip(windows, lengths, strict=True))
    ceil_mode = (
        auto_pad in (None, "NOTSET")
        and (name != "LpPool" or graph.opset >= 18)
        and chance.happens(0.4)
        and all(window.always_meets_data(length, ceil_mode=True) for window, length in axes)
    )
    attributes = window_attributes(chance, windows, auto_pad)
    attributes["ceil_mode"] = 1 if ceil_mode else None
    if not may_dilate:
        del attributes["dilations"]
    shape = (*x.shape[:2], *(window.stops(length, ceil_mode) for window, length in axes))
    if name == "LpPool":
        attributes["p"] = chance.maybe(1, 2, 3)
        terms = count(tuple(window.kernel for window in windows))
        return graph.add(name, [x], attributes, shape=shape, span=Span(0, terms * x.span.magnitude))
    if name == "AveragePool":
        # ONNX does not say whether what a window overhangs beyond the padding counts as padding.
        overhangs = any(window.stops(length, ceil_mode) > window.stops(length) for window, length in axes)
        attributes["count_include_pad"] = None if overhangs else chance.maybe(0, 1, 1)
        return graph.add(name, [x], attributes, shape=shape, span=x.span.joined(ZERO))
    largest = graph.add(name, [x], attributes, shape=shape, traits=x.traits & EXACT)
    if never_ties(x) and chance.happens(0.15):
        graph.add_output("int64", shape, Span(0, count(x.shape, LARGEST_FREE_SIZE) - 1))
    return largest


def pool_globally(graph: Builder, name: str, x: Value) -> Value:
    traits = x.traits & EXACT if name == "GlobalMaxPool" else NO_TRAITS
    return graph.add(name, [x], shape=x.shape[:2] + (1,) * (x.rank - 2), traits=traits)


RANKS = (3, 5)

OPERATORS = [
    Operator("Conv", convolve, SHORT_FLOATS, RANKS, fixed_from(1), most_values=500, largest_float=30, weight=10),
    Operator("ConvInteger", convolve, ("uint8",), (3, 4), fixed_from(1), most_values=300),
    Operator(
        "ConvTranspose",
        convolve_transposed,
        SHORT_FLOATS,
        RANKS,
        fixed_from(1),
        most_values=80,
        largest_float=30,
        weight=6,
    ),
    Operator("MaxPool", pool, SHORT_FLOATS + BYTES, RANKS, fixed_from(2), weight=6),
    Operator("AveragePool", pool, SHORT_FLOATS, RANKS, fixed_from(2), weight=6),
    Operator("LpPool", pool, SHORT_FLOATS, RANKS, fixed_from(2), largest_float=8),
    *(Operator(name, pool_globally, SHORT_FLOATS, RANKS) for name in ("GlobalAveragePool", "GlobalMaxPool")),
]
