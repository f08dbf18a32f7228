"""Which values of a tensor are alike. A masked -1e9, or a box in pixels, says nothing about a score beside it.

Magnitudes are sorted into classes, each four times as large as the one before. Zero has the first class to itself.
"""

from typing import Any

import numpy as np

from suiterun.tensors.types import Array

_LEAST_EXPONENT = -1076  # Below that of any float64.
_CLASSES = 1052
_SAMPLE = 1 << 16
_SAMPLE_ALONG_AXIS = 32
_NEAR_ZERO = 32  # A value within this many of its own moves from zero might as well have been a zero.
_MOST_BORROWED = 4  # Times a value's own move, or the usual one in its class.
_GROSS = 1 / 20  # Of the usual size of a value's like.
_NEVER_GROSS = 1e-3  # Of the largest value, or of 1 if that is less: the fixed default's `atol`.


def _classes_of(magnitudes: Array) -> Array:
    classes = np.asarray(np.frexp(magnitudes)[1])
    classes -= _LEAST_EXPONENT
    classes >>= 1
    classes *= magnitudes > 0
    return classes


def borrowed_moves(moves: Array, sizes: Array) -> Any:
    """What each value may borrow from others, since its own few moves may be small by chance.

    That is the usual move in its tensor, row or column, but little more than its own, or than that of its class.
    """
    if not moves.size:
        return 0.0
    step = max(1, moves.size // _SAMPLE) | 1
    sample, sample_sizes = moves.reshape(-1)[::step], sizes.reshape(-1)[::step]
    live = sample[(sample > 0) | (sample_sizes > 0)]  # Not a Relu's zeros.
    usual = _by_place(moves, _lower_median(live, 0) if live.size else 0.0)
    of_its_class = _by_class(sample, sample_sizes).take(_classes_of(sizes))
    return np.minimum(usual, _MOST_BORROWED * np.maximum(moves, of_its_class))


def _by_place(moves: Array, overall: float) -> Any:
    """The median move of each value's row or column, if that is more than `overall`. Medians ignore a few wild ones."""
    width = next((size for size in reversed(moves.shape) if size > 1), 1)
    table = moves.reshape(-1, width)
    if min(table.shape) == 1:
        return overall
    rows = _lower_median(table[:, :: max(1, width // _SAMPLE_ALONG_AXIS)], 1)
    columns = _lower_median(table[:: max(1, len(table) // _SAMPLE_ALONG_AXIS)], 0)
    return np.maximum(np.maximum(rows, overall)[:, None], columns).reshape(moves.shape)


def _by_class(moves: Array, sizes: Array) -> Array:
    """Returns the median move for each class of sizes, or that of a neighbouring class if it is larger."""
    classes, medians = _classes_of(sizes), np.zeros(_CLASSES + 2, moves.dtype)
    for number in np.unique(classes[classes > 0]):
        medians[number + 1] = _lower_median(moves[classes == number], 0)
    usual: Array = np.maximum.reduce([medians[:-2], medians[1:-1], medians[2:]])
    near_zero = moves[sizes / _NEAR_ZERO < moves]
    usual[0] = _lower_median(near_zero, 0) if near_zero.size else 0
    return usual


def _lower_median(values: Array, axis: int) -> Any:
    middle = (values.shape[axis] - 1) // 2
    return np.partition(values, middle, axis).take(middle, axis)


class ErrorsByLikeness:
    """Gathers one tensor's errors, a chunk at a time, and weighs each against the values that are like its own."""

    def __init__(self) -> None:
        self._count_by_size, self._error_by_size, self._bound_by_size = np.zeros((3, _CLASSES))
        self._count_by_bound, self._error_by_bound, self._sizes_by_bound = np.zeros((3, _CLASSES))
        self._largest_size = 0.0

    def add(self, errors: Array, bounds: Array, sizes: Array) -> None:
        by_size, by_bound = _classes_of(sizes), _classes_of(bounds)
        self._count_by_size += np.bincount(by_size, minlength=_CLASSES)
        np.maximum.at(self._error_by_size, by_size, errors)
        np.maximum.at(self._bound_by_size, by_size, bounds)
        self._count_by_bound += np.bincount(by_bound, sizes > 0, _CLASSES)
        self._sizes_by_bound += np.bincount(by_bound, sizes, _CLASSES)
        np.maximum.at(self._error_by_bound, by_bound, errors)
        self._largest_size = max(self._largest_size, sizes.max(initial=0))

    def are_within(self, times: float) -> bool:
        """Whether each error is within so many times the largest bound of any value up to 16 times its own size.

        The smallest tenth of the values count as one size, since they are small by chance.
        """
        counted = self._count_by_size[1:].cumsum()
        smallest_tenth = 1 + np.searchsorted(counted, counted[-1] / 10)
        lenders = np.arange(_CLASSES).clip(smallest_tenth) + 2
        lent = np.maximum.accumulate(self._bound_by_size).take(lenders, mode="clip")
        return bool((self._error_by_size <= times * lent).all())

    def gross(self) -> tuple[float, float] | None:
        """The error that is furthest over a twentieth of the mean size of its like, and that size.

        Here values are alike if their bounds are, so that one near zero is weighed with those that round as it does.
        """
        sums, counts = (np.convolve(part, [1, 1, 1], "same") for part in (self._sizes_by_bound, self._count_by_bound))
        sizes = sums / counts.clip(1)
        limits = np.maximum(sizes * _GROSS, _NEVER_GROSS * min(1.0, self._largest_size or 1.0))
        worst = np.argmax(self._error_by_bound / limits)
        error = float(self._error_by_bound[worst])
        return (error, float(sizes[worst])) if error > limits[worst] else None
