"""Where values differ, for the judges that need more than a verdict."""

from typing import Any

import numpy as np

from suiterun.tensors.dtypes import Array, is_float, name_of
from suiterun.values import measures
from suiterun.values.tolerance import Tolerance


def same_bits(first: Any, second: Any) -> bool:
    """Of two values, or of two runs' outputs."""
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
