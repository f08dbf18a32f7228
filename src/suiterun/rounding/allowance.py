"""From how far each value moved under nudges, to how far a target's may be off."""

import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from suiterun.compare.measures import HISTOGRAM_EDGES, chunks, errors_between
from suiterun.rounding.likeness import ErrorsByLikeness, borrowed_moves
from suiterun.rounding.precision import nudge_of
from suiterun.tensors.rankings import Ranking
from suiterun.tensors.types import Array, is_float, name_of

_OWN = 2.0  # Times a value's own largest move...
_POOLED = 2.0  # ...and times that of values like it, since its own few may be small by chance.
_WHOLE_OUTPUT = 3.0  # How much nearer the root mean square of many errors must be than the worst of them.
_SIZE_OF_ZEROS = 1e-5  # So that any allowance around them but the least is wide.
_LEAST_SQUARED = 1e-15  # The squares of smaller values may underflow in float32.
_ELSEWHERE = 2  # Times the bounds of its like, for a value that moved where no nudge moved it.
_MOSTLY_STEADY = 0.05  # Whole numbers of which more move are no longer told by the values that they took.


class Allowance(NamedTuple):
    """How far the values of one tensor may be off."""

    bounds: Array  # How far each value may be off.
    taken: Array | None = None  # For whole numbers: the reference's own and those of each draw, if any moved.


class Excess(NamedTuple):
    share: float = 0.0  # Of the allowance. Over 1 is a failure.
    wrong: int = 0
    worst_index: int = 0
    histogram: tuple[int, ...] = ()
    only_together: bool = False  # No one value is beyond its own.
    roughly: bool = True  # The errors are of the size of the moves, if in other places.
    width: float = 0.0  # The allowance's size, over the output's.
    largest_bound: float = 0.0
    largest_error: float = 0.0
    gross: tuple[float, float] | None = None  # An error that is large beside the values like it, and their size.


def stays_finite(baseline: Array, nudged: Array) -> bool:
    """Whether the nudged tensor is finite wherever it was before."""
    if nudged.shape != baseline.shape or not is_float(name_of(baseline.dtype)):
        return True
    finite = np.isfinite(nudged)
    return bool(finite.all() or (finite | ~np.isfinite(baseline)).all())


class Moves:
    """Gathers one tensor's values under each draw of nudges."""

    def __init__(self, baseline: Array) -> None:
        self._baseline, self._name = baseline, name_of(baseline.dtype)
        self._working: Any = np.float64 if baseline.dtype.itemsize >= 8 else np.float32
        self._largest = np.zeros(baseline.shape, self._working)
        self._taken: list[Array] = []

    def add(self, value: Array) -> None:
        """Adds one draw's value. A draw in which the shape differs says nothing of the values."""
        if value.shape != self._baseline.shape or self._name == "string":
            return
        working = np.complex128 if value.dtype.kind == "c" else self._working
        with np.errstate(all="ignore"):
            moved = np.asarray(np.abs(np.subtract(value, self._baseline, dtype=working, casting="unsafe")))
            moved[~np.isfinite(moved)] = 0
        np.maximum(self._largest, moved, out=self._largest)
        if not is_float(self._name) and moved.any():
            self._taken.append(value.copy())

    def allowance(self, precision: str, exactly: bool = False, through_fp16: bool = False) -> Allowance:
        """Returns the tensor's allowance.

        With `exactly`, one that no nudge reached gets none, even for its last digit.
        With `through_fp16`, its values may have been rounded to fp16 on the way, whatever its own type.
        """
        largest, baseline = self._largest, self._baseline
        if not is_float(self._name) and np.count_nonzero(largest) <= max(_MOSTLY_STEADY * largest.size, 8):
            return Allowance(largest, np.stack([baseline, *self._taken]) if self._taken else baseline[None][:0])
        with np.errstate(all="ignore"):
            sizes = np.asarray(np.nan_to_num(np.abs(baseline).astype(self._working), posinf=0)).clip(0)
            bounds = np.asarray(largest * _OWN)
            bounds += _POOLED * borrowed_moves(largest, sizes)
        if is_float(self._name) and (largest.any() or not exactly):
            near_zero = _underflow(baseline.dtype, through_fp16 or precision == "fp16")
            bounds += sizes * nudge_of(self._name, precision) + near_zero
        return Allowance(bounds)


def last_digits(tensor: Array) -> Allowance:
    """Returns the part of an allowance that a tensor of floats has whatever is measured."""
    bounds = np.asarray(np.abs(tensor))
    bounds *= nudge_of(name_of(tensor.dtype), "fp32")
    bounds += _underflow(tensor.dtype, through_fp16=False)
    return Allowance(bounds)


def _underflow(dtype: np.dtype[Any], through_fp16: bool) -> float:
    """Returns the error near zero. A GPU flushes fp32 below its normal range, and fp16 has coarse steps there."""
    if through_fp16 or dtype == np.float16:
        return float(np.finfo(np.float16).smallest_subnormal)
    return float(ml_dtypes.finfo(np.float64 if dtype == np.float64 else np.float32).tiny)  # type: ignore[no-untyped-call]


def _together(usual_share: float, values: int) -> float:
    """Returns the share of their allowance that so many errors use as a whole, from their root mean square."""
    return usual_share * min(_WHOLE_OUTPUT, 1 + math.log2(max(values, 1)) / 4)


def brief_excess(got: Array, want: Array, allowance: Allowance, times: float) -> Excess | None:
    """Finds only the share and the width, in a tenth of the time. Returns None unless all is finite float32."""
    if not (got.dtype == want.dtype == allowance.bounds.dtype == np.float32 and want.size):
        return None
    worst, squares = 0.0, np.zeros(3)  # Of the shares, the bounds and the expected values.
    with np.errstate(all="ignore"):
        for _, _, ours, theirs, allowed in chunks(None, got, want, allowance.bounds):
            shares = np.abs(ours - theirs)
            shares /= allowed
            worst = max(worst, float(shares.max()))
            squares += [np.dot(part, part) for part in (shares, allowed, theirs)]
    usual_share, usual_bound, usual_size = np.sqrt(squares / want.size).tolist()
    if not math.isfinite(usual_share + usual_bound + usual_size) or usual_bound < _LEAST_SQUARED:
        return None
    share = max(worst, _together(usual_share, want.size)) / times
    return Excess(share, width=usual_bound / (usual_size or _SIZE_OF_ZEROS))


def excess(got: Array, want: Array, allowance: Allowance, shown: Array | None, times: float = 1) -> Excess:
    """Holds a tensor to its allowance. Both sides have one shape. `times` widens it for all but whole numbers."""
    if not want.size or want.dtype.kind == "O":
        return Excess(math.inf if want.size and not np.array_equal(got, want) else 0.0)
    bounds, excused = allowance.bounds, None
    if allowance.taken is not None:
        # Stored outputs may differ from the reference's. A flip explains that only if it gives both values.
        times, excused = 1, (allowance.taken == got).any(axis=0) & (allowance.taken == want).any(axis=0)
    worst, worst_index, wrong, counted = 0.0, 0, 0, 0
    squares = np.zeros(4)  # Of the shares, the errors, the bounds and the expected values.
    largest, by_likeness = np.zeros(2), ErrorsByLikeness()
    bins = np.zeros(len(HISTOGRAM_EDGES) + 1, np.int64)
    with np.errstate(all="ignore"):
        for start, visible, ours, theirs, allowed in chunks(shown, got, want, bounds):
            errors, sizes = errors_between(ours, theirs, visible)
            allowed = allowed.astype(np.float64) * times
            if excused is None:
                shares = np.divide(errors, allowed, out=np.zeros_like(errors), where=errors > 0)
            else:
                shares = np.where((errors > 0) & ~excused.reshape(-1)[start : start + errors.size], np.inf, 0)
            if shares.max() > worst:
                worst, worst_index = float(shares.max()), start + int(shares.argmax())
            wrong += int(np.count_nonzero(shares > 1))
            bins += np.bincount(np.searchsorted(HISTOGRAM_EDGES, shares), minlength=bins.size)
            parts = [part if visible is None else part[visible] for part in (shares, errors, allowed, sizes)]
            squares += [np.dot(part, part) for part in parts]
            largest = np.maximum(largest, [parts[1].max(initial=0), parts[2].max(initial=0)])
            counted += parts[0].size
            by_likeness.add(*parts[1:])
        usual_share, usual_error, usual_bound, usual_size = np.sqrt(squares / max(counted, 1)).tolist()
        gross = by_likeness.gross() if excused is None else None
    together = _together(usual_share, counted)
    return Excess(
        share=max(worst, together),
        wrong=wrong,
        worst_index=worst_index,
        histogram=tuple(bins.tolist()),
        only_together=together > 1 >= worst,
        roughly=usual_error <= usual_bound and by_likeness.are_within(_ELSEWHERE),
        width=usual_bound / times / (usual_size or _SIZE_OF_ZEROS),
        largest_bound=float(largest[1]),
        largest_error=float(largest[0]),
        gross=gross,
    )


def ranking_excess(
    got: Array, want: Array, ranking: Ranking, entries: Array, allowance: Allowance, times: float
) -> Excess:
    """Judges indices. One may differ where its entry and the right one's are within their allowances of each other."""
    axis = ranking.axis % max(entries.ndim, 1)
    if not want.size or not entries.size:
        return Excess()
    shape = (*entries.shape[:axis], -1, *entries.shape[axis + 1 :])
    picks = [side.reshape(shape).astype(np.int64) for side in (got, want)]
    is_valid = (picks[0] >= 0) & (picks[0] < entries.shape[axis])
    is_valid &= (np.diff(np.sort(picks[0], axis), axis=axis) != 0).all(axis, keepdims=True)
    picks = [side.clip(0, entries.shape[axis] - 1) for side in picks]
    values = entries.astype(np.float64)
    if ranking.in_any_order:
        orders = (np.lexsort((side, np.take_along_axis(values, side, axis)), axis) for side in picks)
        picks = [np.take_along_axis(side, order, axis) for side, order in zip(picks, orders, strict=True)]
    ours, theirs = (np.take_along_axis(values, side, axis) for side in picks)
    allowed = sum(np.take_along_axis(allowance.bounds, side, axis) for side in picks) * times
    with np.errstate(all="ignore"):
        shares = np.nan_to_num(np.abs(ours - theirs) / allowed, nan=np.inf, posinf=np.inf)
    is_right = (picks[0] == picks[1]) | ((ours == theirs) & ranking.any_of_a_tie)
    shares = np.where(is_valid, np.where(is_right, 0, shares), np.inf)
    as_picked = values.copy()
    np.put_along_axis(as_picked, picks[1], ours, axis)
    of_entries, share = excess(as_picked, values, Allowance(allowance.bounds), None), float(shares.max())
    wrong, worst = int(np.count_nonzero(shares > 1)), int(shares.argmax())
    return Excess(share, wrong, worst, roughly=share <= _ELSEWHERE, width=of_entries.width, gross=of_entries.gross)
