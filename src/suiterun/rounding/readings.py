"""Holds one answer's outputs against a measurement."""

from typing import NamedTuple

import numpy as np

from suiterun.checks.judges import MatchesExpected
from suiterun.compare.measures import tensors_in
from suiterun.compare.outputs import compare, shown_positions, worst_value
from suiterun.compare.tolerance import Tolerance
from suiterun.rounding.allowance import Allowance, Excess, brief_excess, excess, ranking_excess
from suiterun.rounding.measurer import CannotMeasure, Measurement
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array

WIDE = 0.1  # Of an output's size.
_BEYOND_DOUBT = 4  # More draws do not widen a smooth graph's allowance this far.


class ProvesNothing(Exception):
    pass


class TensorReading(NamedTuple):
    """How far one tensor is beyond its allowance."""

    excess: Excess
    got: Array
    want: Array

    def words(self, name: str) -> str:
        """Describes the error. It advises no wider tolerance, which would only hide what rounding does not explain."""
        found, size = self.excess, self.want.size
        which = (
            f"its {size:,} values, taken together," if found.only_together else f"{found.wrong:,} of {size:,} values"
        )
        worst = worst_value(self.got, self.want, found.worst_index)
        return f"{name}: {which} differ by more than rounding explains; {worst}"

    def is_explained(self, can_jump: bool) -> bool:
        """Whether rounding explains the error. A step that flips may show in other places than the nudges flipped."""
        return self.excess.share <= 1 or (can_jump and self.excess.roughly)

    def passes(self, can_jump: bool) -> bool:
        """Whether wrong values would pass.

        A lone whole number never counts, since on a step's edge it may flip to any.
        """
        is_lone_step = self.want.size == 1 and abs(self.want.item()) % 1 == 0
        return self.is_explained(can_jump) and not is_lone_step


class Readings(dict[str, TensorReading]):
    """The reading of each output. An output with several tensors has that of the one furthest beyond its allowance."""

    @property
    def share(self) -> float:
        return max((reading.excess.share for reading in self.values()), default=0.0)

    @property
    def width(self) -> float:
        return max((reading.excess.width for reading in self.values()), default=0.0)

    @property
    def sizes(self) -> dict[str, tuple[float, float]]:
        return {name: (own.excess.largest_bound, own.excess.largest_error) for name, own in self.items()}

    def beyond(self, share: float = 1) -> "Readings":
        return Readings({name: reading for name, reading in self.items() if reading.excess.share > share})

    def unexplained(self, measurement: Measurement) -> "Readings":
        return Readings({name: own for name, own in self.items() if not own.is_explained(measurement.can_jump)})

    def need_more_draws(self, measurement: Measurement) -> bool:
        return self.share > 1 and (measurement.can_jump or self.share < _BEYOND_DOUBT)


class AllowanceReader(NamedTuple):
    fixed: MatchesExpected
    feeds: Values
    is_brief: bool = False  # A reading need have only its share and its width.

    def tolerance(self, name: str) -> Tolerance:
        """Returns an output's tolerance. A tensor inside the graph gets the widest that any output has."""
        if name in self.fixed.tolerances:
            return self.fixed.tolerances[name]
        outputs = self.fixed.tolerances.values()
        return Tolerance(base=max(own.base for own in outputs), measured=max(own.measured or 1 for own in outputs))

    def read(self, measurement: Measurement, got: Values, want: Values, names: list[str]) -> Readings:
        readings = Readings()
        for name in names:
            allowances = measurement.allowances[name]
            if [bounds.shape for bounds, _ in allowances] != shapes_in(want[name]):
                raise CannotMeasure(f"the reference's {name} has another shape than the expected one")
            tensors = zip(tensors_in(got[name]), tensors_in(want[name]), allowances, strict=True)
            if found := [self._read_tensor(measurement, name, *parts) for parts in tensors]:
                worst = max(found, key=lambda reading: reading.excess.share)
                widest = max(reading.excess.width for reading in found)
                readings[name] = worst._replace(excess=worst.excess._replace(width=widest))
        return readings

    def _read_tensor(
        self, measurement: Measurement, name: str, got: Array, want: Array, own: Allowance
    ) -> TensorReading:
        tolerance = self.tolerance(name)
        times = tolerance.measured or 1
        if ranking := next((ranking for ranking in measurement.rankings if ranking.indices == name), None):
            entries = measurement.baseline[ranking.operand]
            [of_entries] = measurement.allowances[ranking.operand]
            return TensorReading(ranking_excess(got, want, ranking, entries, of_entries, times), got, want)
        shown = shown_positions(tolerance, self.feeds, name, want.shape)
        brief = brief_excess(got, want, own, times) if self.is_brief and shown is None else None
        return TensorReading(brief or excess(got, want, own, shown, times), got, want)

    def beyond_default(self, got: Values, want: Values, names: list[str]) -> list[str]:
        ours, theirs = ({name: side[name] for name in names} for side in (got, want))
        defaults = {name: self.tolerance(name).default() for name in names}
        return list(compare(ours, theirs, defaults, self.feeds, self.fixed.any_float_width).wrong)

    def blind_to(
        self, wrong: Values, measurement: Measurement, right: Values, names: list[str], can_jump: bool = False
    ) -> list[str]:
        """The outputs whose allowance takes these wrong values, where the fixed default would not."""
        alike = [name for name in names if shapes_in(wrong[name]) == shapes_in(right[name])]
        readings = self._replace(is_brief=not can_jump).read(measurement, wrong, right, alike)
        return self.beyond_default(wrong, right, [name for name, own in readings.items() if own.passes(can_jump)])


def shapes_in(value: object) -> list[tuple[int, ...]]:
    return [tensor.shape for tensor in tensors_in(value)]


def zeros_like(outputs: Values) -> Values:
    return {name: _zeros(value) for name, value in outputs.items()}


def _zeros(value: object) -> object:
    if isinstance(value, np.ndarray):
        return np.zeros_like(value)
    if isinstance(value, dict):
        return zeros_like(value)
    return [_zeros(item) for item in value] if isinstance(value, list) else value
