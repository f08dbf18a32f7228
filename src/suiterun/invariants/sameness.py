"""Decides whether two runs of one file gave the same, within what rounding explains."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from suiterun.checks.feeds import Step
from suiterun.checks.judges import Answer, MatchesExpected
from suiterun.compare.measures import tensors_in
from suiterun.compare.positions import same_bits
from suiterun.compare.tolerance import Tolerance
from suiterun.graph.facts import Model
from suiterun.results.warnings import TypedWarning
from suiterun.rounding.measurer import CannotMeasure, Measurer
from suiterun.rounding.readings import WIDE, AllowanceReader
from suiterun.spec.job import JobSpec
from suiterun.tensors.raw import Values
from suiterun.workers.slot import WorkerSlot

_BOTH_SIDES = 2  # Times the allowance, since each of the two runs may be off by it.


class Difference(NamedTuple):
    """How two runs differ."""

    wrong: tuple[str, ...] = ()  # The outputs that rounding does not explain.
    warning: TypedWarning | None = None


class Sameness:
    """The judge of two runs of one file: the job's own, unless another `model` is given."""

    def __init__(
        self, spec: JobSpec, slot: WorkerSlot, at_hand: Measurer | None = None, model: Model | None = None
    ) -> None:
        """A measurer that is `at_hand` serves if it is for the same file."""
        rounding = spec.rounding
        if model or spec.variant or spec.changed_since_recording:  # The model's `precision` is about two files.
            precision = "fp32" if model else spec.load.target.precision
            rounding = replace(rounding, model=model or spec.load.model, precision=precision)
        at_hand = at_hand if at_hand and at_hand.measures(rounding) else None
        self._spec, self._default = spec, Tolerance.for_precisions(rounding.precision)
        self._measurer, self._is_borrowed = at_hand or Measurer(rounding, spec.load, slot), at_hand is not None

    def close(self) -> None:
        if not self._is_borrowed:
            self._measurer.close()

    def between(self, step: Step, got: Values, want: Values) -> Difference:
        """Compares the outputs in `got` with those that a run of `step` gave."""
        names = [name for name in got if not same_bits(got[name], want.get(name))]
        names = [name for name in names if self._tolerance(name).mode not in ("ignore", "shape")]
        if names and self._spec.load.model.facts.random:
            names = sorted(set(names).difference(self._measurer.noisy_outputs(step)))
            if not names:
                return Difference(warning=TypedWarning("weak", "a random operator keeps two runs from being compared"))
        if not names:
            return Difference()
        unordered = self._spec.load.model.facts.unordered
        fixed = MatchesExpected({name: self._measured(name) for name in names}, unordered=unordered)
        answer, found, _ = fixed.compared(_answer(step, got, want, names))
        if found.wrong:
            return Difference(tuple(found.wrong))
        try:
            return self._beyond_rounding(fixed, answer, names)
        except CannotMeasure as error:
            why = f"the fixed default tolerance decided, because rounding could not be measured: {error}"
            return Difference(fixed.in_numbers().judge(answer).wrong, TypedWarning("rounding", why.splitlines()[0]))

    def _beyond_rounding(self, fixed: MatchesExpected, answer: Answer, names: list[str]) -> Difference:
        assert answer.expected is not None
        reader = AllowanceReader(fixed, answer.step.feeds)
        for closer in (False, True):
            measurement = self._measurer.of_inputs(answer.step, closer)
            readings = reader.read(measurement, answer.outputs, answer.expected, names)
            if not (unexplained := readings.unexplained(measurement)).need_more_draws(measurement):
                break
        if not unexplained and readings.width > WIDE and reader.beyond_default(answer.outputs, answer.expected, names):
            words = "rounding explains so much here that comparing two runs proves little"
            return Difference(warning=TypedWarning("weak", words))
        return Difference(tuple(unexplained))

    def suite_allows(self, got: Values, want: Values, names: tuple[str, ...]) -> bool:
        """Whether the suite has given the target an `rtol` or `atol` that covers the difference."""
        given = {name: self._tolerance(name) for name in names}
        if self._spec.variant or any(own.rtol is None and own.atol is None for own in given.values()):
            return False
        plain = {name: replace(own, mask=None, mask_axes=(), measured=None) for name, own in given.items()}
        return not MatchesExpected(plain).judge(_answer(Step("", {}, {}), got, want, names)).cause

    def _tolerance(self, name: str) -> Tolerance:
        return self._spec.tolerances.get(name, self._default)

    def _measured(self, name: str) -> Tolerance:
        times = max(self._tolerance(name).measured or 1, 1) * _BOTH_SIDES
        return replace(self._default, measured=times, elementwise=False)


def _answer(step: Step, got: Values, want: Values, names: Collection[str]) -> Answer:
    ours, theirs = ({name: side[name] for name in names if name in side} for side in (got, want))
    return Answer(0, step._replace(rows=None), ours, theirs)


def largest_error(got: object, want: object) -> float:
    """Returns the largest difference between two values. Any difference that is no number counts as infinite."""
    largest = 0.0
    for ours, theirs in zip(tensors_in(got), tensors_in(want), strict=False):
        if ours.shape != theirs.shape or ours.dtype.kind in "OU":
            largest = largest if same_bits(ours, theirs) else np.inf
            continue
        with np.errstate(all="ignore"):
            wide = np.complex128 if ours.dtype.kind == "c" else np.float64
            ours, theirs = ours.astype(wide), theirs.astype(wide)
            errors = np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0, np.abs(ours - theirs))
        largest = max(largest, float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0)))
    return largest


def in_words(name: str, got: Values, want: Values) -> str:
    """Says how far an output is off. It quotes no value, since one may give away a private sample."""
    if not np.isfinite(error := largest_error(got.get(name), want.get(name))) or not error:
        return f"{name} differs"
    values = np.abs(np.concatenate([tensor.ravel() for tensor in tensors_in(want[name])]).astype(np.float64))
    usual = np.median(values[np.isfinite(values) & (values > 0)]) if values.any() else 0
    return f"{name} differs by up to {error:.2g}, among values of about {usual:.2g}"
