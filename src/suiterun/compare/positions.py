"""Finds where two values differ, for the judges and for the map of an error in the report."""

import math
from typing import Any

import numpy as np
from msgspec.structs import replace

from suiterun.compare import measures
from suiterun.compare.tolerance import Tolerance
from suiterun.results.records import ErrorMap
from suiterun.tensors.types import Array, is_float, name_of

_MOST_COLUMNS, _MOST_ROWS, _MOST_CELLS = 48, 24, 1 << 20


def same_bits(first: Any, second: Any) -> bool:
    """Whether two values, or two runs' outputs, are equal bit for bit."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        if first.dtype != second.dtype or first.shape != second.shape:
            return False
        if first.dtype == object:
            return bool(np.array_equal(first, second))
        return measures.same_bytes(first, second)
    if type(first) is not type(second) or len(first or ()) != len(second or ()):
        return False
    if isinstance(first, dict):
        return all(key in second and same_bits(value, second[key]) for key, value in first.items())
    return all(map(same_bits, first or (), second or ()))


def differing(got: Array, want: Array, tolerance: Tolerance) -> Array:
    """The positions at which two tensors of one shape are further apart than `rtol` and `atol`."""
    types, found = (name_of(got.dtype), name_of(want.dtype)), np.zeros(want.size, bool)
    with np.errstate(all="ignore"):
        rtol, atol = tolerance.for_floats(types, measures.spread(want).largest) if is_float(types[1]) else (0, 0)
        for start, _, ours, theirs in measures.chunks(None, got, want):
            errors, sizes = measures.errors_between(ours, theirs, None)
            found[start : start + errors.size] = errors > atol + rtol * sizes
    return found.reshape(want.shape)


def as_far_off(other: Array, got: Array, want: Array) -> Array:
    """The positions at which `got` is off, and `other` at least half as far."""
    found = np.zeros(want.size, bool)
    with np.errstate(all="ignore"):
        for start, _, others, ours, theirs in measures.chunks(None, other, got, want):
            apart, errors = (measures.errors_between(side, theirs, None)[0] for side in (others, ours))
            found[start : start + errors.size] = (errors > 0) & (2 * apart >= errors)
    return found.reshape(want.shape)


def error_map(output: str, got: Array, want: Array, shown: Array | None) -> ErrorMap | None:
    """Maps where in an output the error lies, small enough to keep with a result. None means nothing to draw."""
    if got.shape != want.shape or want.size < 2 or (got.dtype.kind in "OSUT") != (want.dtype.kind in "OSUT"):
        return None
    with np.errstate(all="ignore"):
        grid = _largest_errors(got, want, shown)
        if not grid.any():
            return None
        largest = float(grid.max(where=np.isfinite(grid), initial=0))
        shares = grid / (largest or 1)
    profiles = [_along(shares, [axis]).clip(max=1) for axis in range(grid.ndim)]
    found = ErrorMap(
        output, want.shape, largest, tuple(tuple(np.ceil(own * 100).astype(int).tolist()) for own in profiles)
    )
    # The two along which it is least even tell the most. Of equals, the last.
    long_axes = [axis for axis in reversed(range(grid.ndim)) if grid.shape[axis] > 1]
    axes = sorted(sorted(long_axes, key=lambda axis: round(profiles[axis].mean(), 1))[:2])
    if len(axes) < 2:
        return found
    plane = _along(shares, axes)
    rows = np.maximum.reduceat(plane, _starts(len(plane), _MOST_ROWS)) if len(plane) > _MOST_ROWS else plane
    return replace(found, axes=tuple(axes), cells=tuple("".join(map(_digit, row)) for row in rows.tolist()))


def _starts(size: int, stretches: int) -> Array:
    return -(-np.arange(stretches) * size // stretches)


def _largest_errors(got: Array, want: Array, shown: Array | None) -> Array:
    """A coarse copy of the tensor, in which each cell holds the largest error of its block."""
    sides = [min(size, _MOST_COLUMNS) for size in want.shape]
    while math.prod(sides) > _MOST_CELLS:
        sides[sides.index(max(sides))] //= 2
    grid = np.zeros(sides)
    for start, visible, ours, theirs in measures.chunks(shown, got, want):
        errors, _ = measures.errors_between(ours, theirs, visible)
        [wrong] = errors.nonzero()
        places = zip(np.unravel_index(start + wrong, want.shape), sides, want.shape, strict=True)
        cells = np.ravel_multi_index([index * side // size for index, side, size in places], sides)
        np.maximum.at(grid.reshape(-1), cells, errors[wrong])
    return grid


def _along(grid: Array, axes: list[int]) -> Array:
    largest: Array = grid.max(axis=tuple(axis for axis in range(grid.ndim) if axis not in axes))
    return largest


def _digit(share: float) -> str:
    if not math.isfinite(share):
        return "!"
    return str(max(1, 9 + math.ceil(math.log2(share)))) if share else "0"
