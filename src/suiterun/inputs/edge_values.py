"""`values: [wide, special]` and branches: which draws follow a job's plain ones, and the values in them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from suiterun.spec.inputs import FurtherDraw, InputRule, Style
from suiterun.spec.uses import Reach, Uses
from suiterun.tensors.types import Array, integer_bounds, is_float, is_integer, name_of

LEFT_PADDING: Style = "padding on the left"
#: Each is a draw of its own, since large values would hide tiny ones, and a NaN all that it meets.
STYLES: dict[str, tuple[Style, ...]] = {
    "wide": ("large", "tiny", "large mean", LEFT_PADDING),
    "special": ("zeros and ties", "NaN and infinities"),
}
_TIES = (0.0, -0.0, 0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5)  # Halves are ties for rounding.
_ONE_IN = 16  # Values of a small tensor that are not finite.
_MOST_NOT_FINITE = 6
BRANCH = "branch"
_SMALLEST, _LARGEST = 1e-8, 1e4
_SMALLEST_IN_FP16, _LARGEST_IN_FP16 = 1e-3, 16.0
_LEAST_WIDE = 2.5  # The largest of the ties.
_SPREAD = 4  # How far values with a large mean lie around it.


class Room(NamedTuple):
    """How far one input may go."""

    smallest: float  # Of a float's magnitudes. Their squares and sums must fit too.
    largest: float
    most_whole: float  # An integer's magnitude.
    not_finite: tuple[float, ...]

    def fits(self, style: Style, dtype: str) -> bool:
        if is_integer(dtype):
            return style == "zeros and ties" or (style == "large" and self.most_whole >= 2)
        return is_float(dtype) and (style != "NaN and infinities" or bool(self.not_finite))


def varied(style: Style, usual: Array, room: Room, random: np.random.Generator) -> Array:
    name = name_of(usual.dtype)
    if is_integer(name):
        return _integers(style, name, usual.size, room, random).astype(usual.dtype).reshape(usual.shape)
    if style == "NaN and infinities":
        values = usual.copy().reshape(-1)
        count = min(usual.size, max(usual.size // _ONE_IN, len(room.not_finite)), _MOST_NOT_FINITE)
        values[random.choice(usual.size, count, replace=False)] = np.resize(random.permutation(room.not_finite), count)
        return values.reshape(usual.shape)
    most = min(room.largest, float(ml_dtypes.finfo(usual.dtype).max))  # type: ignore[no-untyped-call]
    values = _floats(style, usual.size, room.smallest, most, random).clip(-most - 4, most + 4)
    return (np.abs(values) if name == "float8_e8m0fnu" else values).astype(usual.dtype).reshape(usual.shape)


def _floats(style: Style, size: int, smallest: float, largest: float, random: np.random.Generator) -> Array:
    if style == "zeros and ties":
        return np.asarray(random.choice(np.array(_TIES, np.float32), size))
    if style == "large mean":
        return random.standard_normal(size, np.float32) + np.float32(largest)
    low, high = (1.0, largest) if style == "large" else (smallest, smallest**0.25)
    values: Array = low * (high / low) ** random.random(size, np.float32)
    values *= random.choice(np.array([-1, 1], np.float32), size)
    if style == "large" and size >= 2:
        values[random.choice(size, 2, replace=False)] = high, -high
    return values


def _integers(style: Style, name: str, size: int, room: Room, random: np.random.Generator) -> Array:
    low, high = integer_bounds(name)
    if style == "zeros and ties":
        return random.integers(max(low, -1), min(high, 1), size, endpoint=True)
    if room.most_whole <= high:
        low, high = max(low, -int(room.most_whole)), int(room.most_whole)
    wide = np.uint64 if high >= 2**63 else np.int64
    values: Array = random.integers(low, high, size, wide, endpoint=True)
    values >>= (random.integers(high.bit_length(), size=size) * random.integers(2, size=size)).astype(wide)
    if size >= 2:
        values[random.choice(size, 2, replace=False)] = np.array([low, high], wide)
    return values


def further_draws(
    kinds: Sequence[str], rules: dict[str, InputRule], uses: Uses, repeats: int
) -> tuple[FurtherDraw, ...]:
    styled = [
        FurtherDraw(kind, style)
        for kind in STYLES
        for style in (STYLES[kind] if kind in kinds else ())
        if any(varies(style, name, rule, uses) for name, rule in rules.items())
    ]
    return (*_branch_draws(rules, uses, repeats), *styled)


def _branch_draws(rules: dict[str, InputRule], uses: Uses, repeats: int) -> Iterator[FurtherDraw]:
    flags = {name for name, rule in rules.items() if rule.type.dtype == "bool" and set(rule.shape) <= {1}}
    seen: list[dict[str, float]] = [{}]
    for selection in uses.selections:
        free = {name: value for name, value in selection.items() if name in rules and not rules[name].given}
        # A lone boolean is true in the first plain draw, and false in the second.
        is_plain = flags >= free.keys() and {*free.values()} in ({1}, {0} if repeats > 1 else None)
        if free not in seen and not is_plain:
            seen.append(free)
            yield FurtherDraw(BRANCH, selection=free)


def varies(style: Style, name: str, rule: InputRule, uses: Uses) -> bool:
    if rule.given or rule.type.wrappers not in ((), ("optional",), ("sequence",)):
        return False
    if rule.kind == "mask" or style == LEFT_PADDING:
        return rule.kind == "mask" and style == LEFT_PADDING and len(rule.shape) > 1
    reach, dtype = uses.reach.get(name, Reach()), rule.type.dtype or "float32"
    if reach.decides and not (style == "large" and is_integer(dtype)):  # Indices may only count from the end.
        return False
    if is_float(dtype) and reach.integer_bits is not None and style != "tiny":  # It is cast, and then computed with.
        is_safe = room_for(reach, False).largest >= _LEAST_WIDE and not reach.meets_floats
        if not is_safe:
            return False
    return not reach.must_stay_usual and not dtype.startswith("complex") and room_for(reach, False).fits(style, dtype)


def room_for(reach: Reach, in_fp16: bool) -> Room:
    smallest, largest = (_SMALLEST_IN_FP16, _LARGEST_IN_FP16) if in_fp16 else (_SMALLEST, _LARGEST)
    most_whole = math.inf if reach.integer_bits is None else 2**reach.integer_bits - 1
    return Room(
        smallest,
        min(largest, most_whole - _SPREAD),
        most_whole=min(most_whole, max(largest, 255)) if reach.meets_floats else most_whole,
        not_finite=(math.nan,) * reach.takes_nan + (math.inf, -math.inf) * reach.takes_infinity,
    )
