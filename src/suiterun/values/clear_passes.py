"""Judges many small answers in one go. It only picks out those of which `compare` would have nothing to say."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from suiterun.tensors.dtypes import Array, name_of
from suiterun.tensors.raw import Values
from suiterun.values.compare import USUAL_ROUNDING
from suiterun.values.tolerance import Tolerance


def can_be_clear(tolerance: Tolerance) -> bool:
    others = tolerance.cosine, tolerance.snr_db, tolerance.measured, tolerance.mask
    return tolerance.mode == "values" and tolerance.elementwise and not tolerance.by_rank and others == (None,) * 4


def clear_margins(
    answers: Sequence[Values], expected: Sequence[Values], tolerances: Sequence[dict[str, Tolerance]]
) -> Array:
    """For each answer, the share of its tolerances that it used; NaN where it needs a look of its own.

    Every tolerance must be one that `can_be_clear`.
    """
    margins = np.zeros(len(answers))
    by_type: dict[np.dtype[Any], list[tuple[int, Array, Array, Tolerance]]] = defaultdict(list)
    for number, (ours, theirs, own) in enumerate(zip(answers, expected, tolerances, strict=True)):
        if not (own and ours.keys() == theirs.keys() == own.keys()):
            margins[number] = np.nan
            continue
        for name, tolerance in own.items():
            got, want = ours[name], theirs[name]
            if type(got) is type(want) is np.ndarray and _are_alike(got, want):
                by_type[want.dtype].append((number, got, want, tolerance))
            else:
                margins[number] = np.nan
    with np.errstate(all="ignore"):
        for dtype, outputs in by_type.items():
            numbers, *sides = zip(*outputs, strict=True)
            np.maximum.at(margins, list(numbers), _of_one_type(dtype, *sides))
    return margins


def _are_alike(got: Array, want: Array) -> bool:
    return got.shape == want.shape and got.dtype == want.dtype and got.size > 0


def _of_one_type(
    dtype: np.dtype[Any], ours: Sequence[Array], theirs: Sequence[Array], tolerances: Sequence[Tolerance]
) -> Array | float:
    if not (dtype.isbuiltin == 1 and dtype.kind in "fiub"):
        return np.nan
    got, want = (np.concatenate(side, axis=None) for side in (ours, theirs))
    sizes = np.array([own.size for own in theirs])
    starts = np.cumsum(sizes) - sizes
    low, high = (extreme.reduceat(want, starts).astype(np.float64) for extreme in (np.minimum, np.maximum))
    largest = np.maximum(-low, high)
    is_clear = np.isfinite(high - low) & ((low != high) | (sizes == 1))  # A constant output earns a warning.
    if dtype.kind != "f":
        return np.where(is_clear & np.logical_and.reduceat(got == want, starts), 0, np.nan)
    types, pairs = [name_of(dtype)], zip(tolerances, largest.tolist(), strict=True)
    rtol, atol = np.array([tolerance.for_floats(types, own) for tolerance, own in pairs]).T
    is_clear &= largest * (1 - rtol) > atol  # So does one for which zeros would pass.
    errors = np.abs(got.astype(np.float64) - want)
    allowed = np.abs(want, dtype=np.float64) * np.repeat(rtol, sizes) + np.repeat(atol, sizes)
    margins = np.maximum.reduceat(np.where(errors == 0, 0, errors / allowed), starts)
    if dtype.itemsize >= 4:
        is_clear &= np.maximum.reduceat(errors, starts) <= USUAL_ROUNDING * largest
    return np.where(is_clear & (margins <= 1), margins, np.nan)
