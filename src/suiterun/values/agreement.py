"""Whether two sides pick the same best entries, and how often each picks the label."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from suiterun.errors import InputError
from suiterun.tensors.dtypes import Array, describe

_SURELY = 3  # Standard deviations.


def vectors_of(name: str, tensor: object, shown: Array | None, top: int) -> Array:
    """One row for each vector along the last axis that a mask does not hide."""
    if not isinstance(tensor, np.ndarray) or tensor.dtype.kind in "OSUTc":
        raise InputError(f"{name} is {describe(tensor)}, in which no entry is the best")
    if (classes := tensor.shape[-1] if tensor.ndim else 1) <= top:
        raise InputError(too_few_entries(name, classes, top))
    vectors = tensor.reshape(-1, classes)
    kept = vectors if shown is None else vectors[shown.reshape(-1, classes).any(axis=1)]
    return kept if kept.dtype.kind in "iuf" else kept.astype(np.float32)


def too_few_entries(name: str, classes: int, top: int) -> str:
    return f"the last axis of {name} has the length {classes}, so every entry is among the best {top}"


def is_among_best(scores: Array, entries: Array, top: int) -> Array:
    """For each vector. A tie, and a NaN, count against the entry."""
    own = np.take_along_axis(scores, entries[:, None], axis=1)
    within: Array = (~(scores < own)).sum(axis=1) <= top
    return within


class Picks(NamedTuple):
    """Of some vectors. The entries are those of the one in which the target strays furthest."""

    disagreeing: int
    is_lost: bool  # The reference picks the label, and the target does not.
    gap: float  # How far the reference's entry trails in the target, as a share of the vector's spread.
    reference_entry: int
    target_entry: int


class Tally:
    def __init__(self, top: int) -> None:
        self.top = top
        self.vectors = self.agreeing = self.right = self.reference_right = self.classes = 0
        self._labels: Counter[int] = Counter()
        self._reference_picks: Counter[int] = Counter()

    def add(self, got: Array, want: Array, label: int | None) -> Picks:
        """With a label, there is one vector."""
        best, self.classes = want.argmax(axis=1), want.shape[1]
        agrees = is_among_best(got, best, self.top)
        self.vectors += len(want)
        self.agreeing += int(agrees.sum())
        with np.errstate(all="ignore"):
            high, low = got.max(axis=1).astype(np.float64), got.min(axis=1).astype(np.float64)
            gaps = np.nan_to_num((high - got[np.arange(len(got)), best]) / (high - low))
        worst = int((gaps + ~agrees).argmax())
        is_lost = label is not None and self._add_label(got, want[0], label)
        return Picks(int((~agrees).sum()), is_lost, float(gaps[worst]), int(best[worst]), int(got[worst].argmax()))

    def _add_label(self, got: Array, want: Array, label: int) -> bool:
        picked = np.argsort(-want.astype(np.float64), kind="stable")[: self.top].tolist()
        is_right = bool(is_among_best(got, np.array([label]), self.top)[0])
        self.right += is_right
        self.reference_right += label in picked
        self._labels[label] += 1
        self._reference_picks.update(picked)
        return label in picked and not is_right

    @property
    def labelled(self) -> int:
        return self._labels.total()

    def chance(self) -> float:
        """The reference's accuracy if the labels were shuffled."""
        if len(self._labels) == 1:
            return self.top / self.classes
        return sum(times * self._reference_picks[label] for label, times in self._labels.items()) / self.labelled**2

    def is_near_chance(self) -> bool:
        """With few samples, halfway from chance to every one is enough."""
        chance = self.chance()
        lead = min(_SURELY * math.sqrt(chance * (1 - chance) / self.labelled), (1 - chance) / 2)
        return not self.reference_right or self.reference_right / self.labelled < chance + lead


def needed_to_show(share: float) -> int:
    """The rule of three: so many cases without a miss show, with 95% confidence, that at least this share holds."""
    return math.ceil(round(3 / (1 - share), 6)) if share < 1 else 0
