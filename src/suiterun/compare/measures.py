"""Measures how far one tensor is from another. It works in chunks, so memory does not grow with the tensors."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct

from suiterun.tensors.types import Array, is_float, name_of

CHUNK = 1 << 15
_LONG_CHUNK = 1 << 17  # For work that makes no float64 copies.
#: Upper edges of the error histogram's bins, as multiples of the tolerance. One more bin holds the rest.
HISTOGRAM_EDGES = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3)


class Spread(Struct):
    """The finite values of a tensor."""

    low: float = math.inf
    high: float = -math.inf
    all_finite: bool = True

    @property
    def any_finite(self) -> bool:
        return self.low <= self.high

    @property
    def largest(self) -> float:
        return max(-self.low, self.high) if self.any_finite else 0.0


class Elements(Struct):
    wrong: int = 0
    worst_ratio: float = 0.0  # The error over what was allowed.
    worst_index: int = 0
    largest_error: float = 0.0
    histogram: list[int] = []


def _working(chunk: Array) -> Array:
    return chunk.astype(np.complex128 if chunk.dtype.kind == "c" else np.float64)


def chunks(shown: Array | None, *tensors: Array, length: int = CHUNK) -> Iterator[tuple[Any, ...]]:
    """Yields each chunk's offset, the positions in it that the mask shows, and the tensors' values there."""
    flat = [tensor.reshape(-1) for tensor in tensors]
    for start in range(0, flat[0].size, length):
        part = slice(start, start + length)
        yield start, None if shown is None else shown.flat[part], *(tensor[part] for tensor in flat)


def same_bytes(first: Array, second: Array) -> bool:
    if first.size <= CHUNK:
        return first.tobytes() == second.tobytes()
    return all(ours.tobytes() == theirs.tobytes() for _, _, ours, theirs in chunks(None, first, second))


def spread(tensor: Array, shown: Array | None = None) -> Spread:
    found = Spread()
    for _, visible, chunk in chunks(shown, tensor, length=_LONG_CHUNK):
        values = chunk if visible is None else chunk[visible]
        if values.dtype.kind == "c":
            values = np.abs(values)
        elif values.dtype.kind not in "iuf" or values.itemsize < 4:
            values = values.astype(np.float32)
        if not values.size:
            continue
        low, high = float(np.minimum.reduce(values)), float(np.maximum.reduce(values))
        if not math.isfinite(high - low):
            finite = values[np.isfinite(values)]
            found.all_finite &= finite.size == values.size
            low, high = (float(finite.min()), float(finite.max())) if finite.size else (math.inf, -math.inf)
        found.low, found.high = min(found.low, low), max(found.high, high)
    return found


def _float_errors(actual: Array, expected: Array, visible: Array | None) -> tuple[Array, Array]:
    """Returns absolute errors and expected sizes. A NaN or an infinity is infinitely far from all but itself."""
    got, want = _working(actual), _working(expected)
    errors, magnitudes = np.abs(got - want), np.abs(want)
    if not math.isfinite(np.add.reduce(errors)):
        odd = ~np.isfinite(errors)
        errors[odd] = np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, np.inf)[odd]
        magnitudes[odd] = 0
    if visible is not None:  # A NaN stays wrong under a mask: multiplying by that mask would not remove it.
        errors[~visible & (np.isnan(got) == np.isnan(want))] = 0
    return errors, magnitudes


def _exact_errors(actual: Array, expected: Array, visible: Array | None) -> tuple[Array, Array]:
    if actual.dtype.kind in "OSUT":
        errors, magnitudes = np.where(actual == expected, 0, np.inf), np.zeros(actual.size)
    else:
        got, want = (x if x.dtype == np.uint64 else x.astype(np.int64) for x in (actual, expected))
        # Subtracted as integers: float64 cannot tell neighbours above 2**53 apart.
        errors = (np.maximum(got, want) - np.minimum(got, want)).view(np.uint64).astype(np.float64)
        magnitudes = np.abs(want.astype(np.float64))
    return errors if visible is None else np.where(visible, errors, 0), magnitudes


def errors_between(actual: Array, expected: Array, visible: Array | None) -> tuple[Array, Array]:
    """Returns one chunk's absolute errors and its expected magnitudes."""
    errors_of = _float_errors if is_float(name_of(expected.dtype)) else _exact_errors
    return errors_of(actual, expected, visible)


def _surely_within(actual: Array, expected: Array, rtol: float, atol: float) -> Elements | None:
    """Compares in float32, which takes a third of the time. Returns None unless the pass is beyond doubt."""
    found, room = Elements(), np.empty((2, _LONG_CHUNK), np.float32)
    for _, _, got, want in chunks(None, actual, expected, length=_LONG_CHUNK):
        errors, ratios = room[:, : got.size]
        np.abs(np.subtract(got, want, out=errors), out=errors)
        np.add(np.abs(want, out=ratios), np.float32(atol / rtol), out=ratios)
        ratio = float(np.divide(errors, ratios, out=ratios).max()) / rtol
        if not ratio < 0.999:
            return None
        found.largest_error, found.worst_ratio = (
            max(found.largest_error, float(errors.max())),
            max(found.worst_ratio, ratio),
        )
    return found


def _if_all_finite(actual: Array, expected: Array) -> Elements | None:
    """Finds only the largest error, for a comparison that has no limit. Returns None if a value is not finite."""
    found = Elements()
    for _, _, got, want in chunks(None, actual, expected):
        errors = got - want
        if not math.isfinite(largest := max(float(errors.max()), -float(errors.min()))):
            return None
        found.largest_error = max(found.largest_error, largest)
    return found


def elements(actual: Array, expected: Array, rtol: float, atol: float, shown: Array | None) -> Elements:
    if actual.dtype == expected.dtype == np.float32 and shown is None and expected.size > CHUNK:
        if atol == sys.float_info.max and (passed := _if_all_finite(actual, expected)):
            return passed
        if 1e-9 < rtol < 1 and 1e-20 < atol < 1e20 and (passed := _surely_within(actual, expected, rtol, atol)):
            return passed
    found = Elements()
    worst = (0.0, 0.0)
    bins = np.zeros(len(HISTOGRAM_EDGES) + 1, np.int64)
    for start, visible, got, want in chunks(shown, actual, expected):
        errors, allowed = errors_between(got, want, visible)
        allowed *= rtol
        allowed += atol
        ratios = errors / allowed if atol else np.where(errors == 0, 0, errors / allowed)
        index = int(ratios.argmax())
        found.largest_error = max(found.largest_error, float(errors.max()))
        if not ratios[index] <= 1:
            ratios[np.isnan(ratios)] = np.inf
            index = int(np.where(ratios == ratios.max(), errors, -1).argmax())
            found.wrong += int(np.count_nonzero(ratios > 1))
        if (candidate := (float(ratios[index]), float(errors[index]))) > worst:
            worst, found.worst_ratio, found.worst_index = candidate, candidate[0], start + index
    if found.wrong:  # A second pass, so that passing jobs never pay for the histogram.
        for _, visible, got, want in chunks(shown, actual, expected):
            errors, magnitudes = errors_between(got, want, visible)
            ratios = np.where(errors == 0, 0, errors / (atol + rtol * magnitudes))
            bins += np.bincount(np.searchsorted(HISTOGRAM_EDGES, ratios), minlength=bins.size)
        found.histogram = bins.tolist()
    return found


class Vectors(Struct):
    worst_cosine: float = 1.0
    worst_index: int = 0  # The flat index at which that vector starts.
    actual_energy: float = 0.0
    expected_energy: float = 0.0
    noise_energy: float = 0.0

    @property
    def snr_db(self) -> float:
        if not self.noise_energy:
            return math.inf
        ratio = self.expected_energy / self.noise_energy
        return 10 * math.log10(ratio) if ratio > 0 else -math.inf

    @property
    def norm_ratio(self) -> float:
        if not self.expected_energy:
            return math.inf if self.actual_energy else 1.0
        return math.sqrt(self.actual_energy / self.expected_energy)


def vectors(actual: Array, expected: Array, shown: Array | None, scale: float) -> Vectors:
    """Compares the vectors along the last axis longer than 1.

    `elements` judges NaN and infinities, so they count as 0.
    """
    found = Vectors()
    width = next((size for size in reversed(expected.shape) if size > 1), 1)
    height = max(1, CHUNK // width)
    sides = actual.reshape(-1, width), expected.reshape(-1, width)
    for top in range(0, len(sides[0]), height):
        dot, got_energy, want_energy = np.zeros((3, min(height, len(sides[0]) - top)))
        for left in range(0, width, CHUNK):
            got, want = (_working(side[top : top + height, left : left + CHUNK]) / (scale or 1) for side in sides)
            counted = np.isfinite(got) & np.isfinite(want)
            if shown is not None:
                start = top * width + left
                counted &= shown.flat[start : start + got.size].reshape(got.shape)
            got, want = np.where(counted, got, 0), np.where(counted, want, 0)
            dot += _dots(got, want)
            got_energy += _dots(got, got)
            want_energy += _dots(want, want)
            found.noise_energy += float(_dots(got - want, got - want).sum())
        cosines = np.nan_to_num(dot / np.sqrt(got_energy * want_energy), nan=0, posinf=0, neginf=0)
        cosines[(got_energy == 0) & (want_energy == 0)] = 1
        if cosines.min() < found.worst_cosine:
            found.worst_cosine, found.worst_index = float(cosines.min()), (top + int(cosines.argmin())) * width
        found.actual_energy += float(got_energy.sum())
        found.expected_energy += float(want_energy.sum())
    return found


def _dots(first: Array, second: Array) -> Array:
    products: Array = np.einsum("ij,ij->i", first.conj(), second).real
    return products


def tensors_in(value: Any) -> list[Array]:
    if isinstance(value, np.ndarray):
        return [value]
    items = [value[key] for key in sorted(value)] if isinstance(value, dict) else value or ()
    return [tensor for item in items for tensor in tensors_in(item)]
