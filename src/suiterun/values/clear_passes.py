"""Judges many small answers in one go. It only picks out those of which `compare` would have nothing to say."""

from collections.abc import Sequence

import numpy as np

from suiterun.tensors.dtypes import Array, name_of
from suiterun.tensors.raw import Values
from suiterun.values.compare import USUAL_ROUNDING
from suiterun.values.tolerance import Tolerance


def can_be_clear(tolerance: Tolerance) -> bool:
    others = tolerance.cosine, tolerance.snr_db, tolerance.measured, tolerance.mask
    return tolerance.mode == "values" and tolerance.elementwise and not tolerance.by_rank and others == (None,) * 4


def clear_margins(answers: Sequence[Values], expected: Sequence[Values], tolerances: dict[str, Tolerance]) -> Array:
    """For each answer, the share of its tolerance that it used; NaN where it needs a look of its own."""
    margins = np.zeros(len(answers))
    if not all(got.keys() == want.keys() == tolerances.keys() for got, want in zip(answers, expected, strict=True)):
        return margins + np.nan
    with np.errstate(all="ignore"):
        for name, tolerance in tolerances.items():
            own = _of_output([got[name] for got in answers], [want[name] for want in expected], tolerance)
            np.maximum(margins, own, out=margins)
    return margins


def _of_output(ours: list[Array], theirs: list[Array], tolerance: Tolerance) -> Array | float:
    if not all(type(own) is np.ndarray for own in (*ours, *theirs)):
        return np.nan
    dtype, sizes = theirs[0].dtype, np.array([want.size for want in theirs])
    pairs = zip(ours, theirs, strict=True)
    is_alike = all(got.shape == want.shape and got.dtype == want.dtype == dtype for got, want in pairs)
    if not (is_alike and sizes.all() and dtype.isbuiltin == 1 and dtype.kind in "fiub"):
        return np.nan
    got, want = (np.concatenate(side, axis=None) for side in (ours, theirs))
    starts = np.cumsum(sizes) - sizes
    low, high = (extreme.reduceat(want, starts).astype(np.float64) for extreme in (np.minimum, np.maximum))
    largest = np.maximum(-low, high)
    is_clear = np.isfinite(high - low) & ((low != high) | (sizes == 1))  # A constant output earns a warning.
    if dtype.kind != "f":
        return np.where(is_clear & np.logical_and.reduceat(got == want, starts), 0, np.nan)
    rtol, atol = np.array([tolerance.for_floats([name_of(dtype)], own) for own in largest.tolist()]).T
    is_clear &= largest * (1 - rtol) > atol  # So does one for which zeros would pass.
    errors = np.abs(got.astype(np.float64) - want)
    allowed = np.abs(want, dtype=np.float64) * rtol[0] + np.repeat(atol, sizes)
    margins = np.maximum.reduceat(np.where(errors == 0, 0, errors / allowed), starts)
    if dtype.itemsize >= 4:
        is_clear &= np.maximum.reduceat(errors, starts) <= USUAL_ROUNDING * largest
    return np.where(is_clear & (margins <= 1), margins, np.nan)
