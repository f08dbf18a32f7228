"""Measures of what a conversion has lost, each with its 95% confidence interval. They take one sample at a time."""

import math
from typing import NamedTuple

import numpy as np

from suiterun.tensors.types import Array

_Z = 1.959964
_MOST_AT_ONCE = 1 << 21


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # One sample gives no interval.
    high: float | None = None


class Mean:
    """A mean over vectors. Those of one sample are alike, so its interval goes by the samples."""

    def __init__(self) -> None:
        self._samples = 0
        self._sums = np.zeros(5)  # Of each sample's total and count, of their squares, and of their product.

    def add(self, values: Array) -> None:
        if size := values.size:
            total = float(values.sum())
            self._samples += 1
            self._sums += total, size, total * total, size * size, total * size

    def estimate(self) -> Estimate | None:
        if not self._samples:
            return None
        total, size, squared_totals, squared_sizes, products = self._sums.tolist()
        mean, samples = total / size, self._samples
        if samples < 2 or not math.isfinite(mean):
            return Estimate(mean)
        scatter = max(squared_totals - 2 * mean * products + mean * mean * squared_sizes, 0)
        half = _student(samples - 1) * math.sqrt(scatter * samples / (samples - 1)) / size
        return Estimate(mean, mean - half, mean + half)


def _student(degrees: int) -> float:
    """Returns Student's t for 95%, to within 1%."""
    if degrees < 3:
        return (12.706, 4.303)[degrees - 1]
    return _Z + 2.372 / degrees + 2.823 / degrees**2 + 3.6 / degrees**3


def _in_pieces(got: Array, want: Array) -> list[tuple[Array, Array]]:
    rows = max(_MOST_AT_ONCE // got.shape[1], 1)
    return [(got[start : start + rows], want[start : start + rows]) for start in range(0, len(got), rows)]


def log_softmax(vectors: Array) -> Array:
    shifted = vectors.astype(np.float64)
    with np.errstate(all="ignore"):
        shifted -= shifted.max(axis=1, keepdims=True)
        logs: Array = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return logs


def divergences(got: Array, want: Array) -> Array:
    """Returns the KL divergence from each expected vector's softmax to the target's, in nats."""
    found = []
    for ours, theirs in _in_pieces(got, want):
        logs = log_softmax(theirs)
        with np.errstate(all="ignore"):
            shares = np.exp(logs)
            found.append(np.where(shares > 0, shares * (logs - log_softmax(ours)), 0).sum(axis=1))
    return np.asarray(np.maximum(np.concatenate(found), 0))


def extra_surprise(got: Array, want: Array, tokens: Array) -> Array:
    """Returns how much less likely the target finds each vector's token than the reference does, in nats."""
    picked = [
        np.concatenate([log_softmax(side[place : place + 1])[:, token] for place, token in enumerate(tokens)])
        for side in (want, got)
    ]
    surprise: Array = picked[0] - picked[1]
    return surprise


def cosines(got: Array, want: Array) -> Array:
    """Returns each pair of vectors' cosine. Two vectors of zeros agree, and one alone agrees with nothing."""
    found = []
    for ours, theirs in _in_pieces(got, want):
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        with np.errstate(all="ignore"):
            cosine = (ours * theirs).sum(axis=1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
        found.append(np.where((ours == theirs).all(axis=1), 1, np.nan_to_num(cosine)))
    return np.concatenate(found)


def rank_correlation(got: Array, want: Array) -> Estimate | None:
    """Returns Spearman's coefficient, with the interval of Bonett and Wright. None means that `want` has no order."""
    ours, theirs = _ranks(got), _ranks(want)
    if len(want) < 2 or not theirs.std():
        return None
    value = float(np.corrcoef(ours, theirs)[0, 1]) if ours.std() else 0.0
    if len(want) < 4:
        return Estimate(value)
    centre, half = (
        math.atanh(np.clip(value, -1 + 1e-15, 1 - 1e-15)),
        _Z * math.sqrt((1 + value**2 / 2) / (len(want) - 3)),
    )
    return Estimate(value, math.tanh(centre - half), math.tanh(centre + half))


def _ranks(scores: Array) -> Array:
    """Ranks scores from 1. Equal ones share the mean of their places."""
    _, places, counts = np.unique(scores, return_inverse=True, return_counts=True)
    ranks: Array = (np.cumsum(counts) - (counts - 1) / 2)[places]
    return ranks


def share_of(hits: int, total: int) -> Estimate:
    """Returns a share with Wilson's interval."""
    share, spread = hits / total, _Z**2 / total
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return Estimate(share, (share + spread / 2 - half) / (1 + spread), (share + spread / 2 + half) / (1 + spread))


def chance_of_so_few(hits: int, total: int, share: float) -> float:
    """Returns how likely so few hits, or fewer, are if their true share is `share`."""
    if hits >= total * share:
        return 1.0
    if share >= 1:
        return 0.0
    steps = np.arange(1, hits + 1)
    logs = total * math.log1p(-share) + np.cumsum([0, *np.log((total - steps + 1) / steps * share / (1 - share))])
    return float(np.exp(logs).sum())


class Following:
    """Whether an output still follows its inputs: as they change from one row to the next, it must change alike."""

    def __init__(self) -> None:
        self._last: tuple[Array, Array] | None = None
        self._changes = np.zeros(3)  # The products of the two sides' changes, and each side's squares.
        self._squares = np.zeros(3)  # Of the errors, and of each side's values.
        self._evidence = 0

    def add(self, got: Array, want: Array) -> None:
        stride = got.size // _MOST_AT_ONCE + 1
        is_finite = np.isfinite(got.ravel()[::stride]) & (np.abs(want.ravel()[::stride].astype(np.float64)) < 1e8)
        ours, theirs = (np.where(is_finite, side.ravel()[::stride], 0).astype(np.float64) for side in (got, want))
        self._squares += np.square(ours - theirs).sum(), ours @ ours, theirs @ theirs
        if self._last:
            size = min(ours.size, self._last[0].size)
            own, right = ours[:size] - self._last[0][:size], theirs[:size] - self._last[1][:size]
            self._changes += own @ right, own @ own, right @ right
            self._evidence += min(int(np.count_nonzero(right)), 8)
        self._last = ours, theirs

    @property
    def is_lost(self) -> bool:
        """Whether the answers are clearly no nearer to the right ones than those for other inputs are."""
        (product, own, right), (errors, ours, theirs) = self._changes, self._squares
        if (theirs and not ours) or (self._evidence >= 2 and not own and errors > 1e-4 * theirs):
            return True
        return bool(self._evidence >= 24 and product < 0.2 * math.sqrt(own * right) and errors > 0.1 * theirs)
