"""The values of `values: [wide, special]`, for one tensor."""

from typing import Literal, NamedTuple

import ml_dtypes
import numpy as np

from suiterun.tensors.dtypes import Array, integer_bounds, is_float, is_integer, name_of

Style = Literal["large", "tiny", "large mean", "zeros and ties", "NaN and infinities"]

#: Each is a draw of its own, since large values would hide tiny ones, and a NaN all that it meets.
STYLES: dict[str, tuple[Style, ...]] = {
    "wide": ("large", "tiny", "large mean"),
    "special": ("zeros and ties", "NaN and infinities"),
}
_TIES = (0.0, -0.0, 0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5)  # Halves are ties for rounding.
_ONE_IN = 16  # Values of a small tensor that are not finite.
_MOST_NOT_FINITE = 6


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
