"""The judge of steps. Rounding builds up in a state, so the two sides may drift further apart than one step explains.

The outputs are then held to what the reference explains when it runs through all the steps under nudges. Each step
must also be right on its own: the reference, given the target's state, must give the same within rounding.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from suiterun.checks.feeds import Step
from suiterun.checks.judges import Answer, Verdict
from suiterun.checks.oracles import ReferenceFailed
from suiterun.compare.measures import tensors_in
from suiterun.compare.tolerance import Tolerance
from suiterun.rounding.judge import Weighing, WithinRounding
from suiterun.rounding.measurer import NO_NUDGES, CannotMeasure, Measurement, Measurer, patterns_of
from suiterun.spec.inputs import Steps
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array

_MOST_HELD = 256 << 20
_DRAWS = 6  # More than for one run, since a close case cannot be measured again.
_STRIDE = 1021  # Between the starts, within the pattern, of one step's nudges and the next one's.
_STEADY = 1 / 8  # The share of a nudge that is the same at every step, as a weight's rounding is.


class WithinDrift:
    def __init__(self, plain: WithinRounding, on_reference: Callable[[Step], Values], steps: Steps) -> None:
        self._plain, self._on_reference, self._steps = plain, on_reference, steps
        self._measures = any(own.measured for own in plain.fixed.tolerances.values())
        self._nudged = NudgedSteps(plain.measurer, steps)
        self._has_drifted = False

    def judge(self, answer: Answer) -> Verdict:
        is_first = answer.draw % self._steps.count == 0
        if is_first:
            self._nudged, self._has_drifted = NudgedSteps(self._plain.measurer, self._steps), False
        self._nudged.add(answer.step.as_reference(), keeps_up=self._measures)
        if is_first:
            return self._plain.judge(answer)
        cleaned, found, verdict = self._plain.fixed.compared(answer)
        if found.wrong:
            return verdict if found.malformed else self._explained(answer, verdict)
        if not self._has_drifted:
            with suppress(ReferenceFailed):
                as_one_step = self._plain.judge(answer._replace(step=answer.step.as_reference()))
                if not as_one_step.cause:
                    return as_one_step
        self._has_drifted = True
        weighing = Weighing(self._plain, cleaned, found, verdict)
        try:
            return self._through_all_steps(self._plain, answer, weighing)
        except CannotMeasure as error:
            return weighing.without_allowance(error)

    def _through_all_steps(self, judge: WithinRounding, answer: Answer, weighing: Weighing) -> Verdict:
        measurement = self._nudged.measurement()
        readings = weighing.read(measurement, weighing.names)
        if unexplained := readings.unexplained(measurement):
            failed = weighing.failed(unexplained)
            return replace(failed, message=f"{failed.message}\nthat counts the rounding of all the steps so far")
        if (alone := self._alone(judge, answer)).cause:
            return replace(alone, message=f"{alone.message}\nthat is this step's own error, from the target's state")
        share = max(readings.share if readings.share <= 1 else 0, alone.rounding or 0)
        return weighing.passed(readings, share, "rounding that builds up over the steps explains its drift")

    def _alone(self, judge: WithinRounding, answer: Answer) -> Verdict:
        """Judges one step from the target's own state. Tolerances in numbers have no part in that."""
        ignored = {name: Tolerance(mode="ignore") for name, own in judge.fixed.tolerances.items() if not own.measured}
        fixed = judge.fixed._replace(tolerances=judge.fixed.tolerances | ignored, must_compare=False)
        step = answer.step._replace(for_reference=None)
        return judge._replace(fixed=fixed).judge(answer._replace(step=step, expected=self._on_reference(step)))

    def _explained(self, answer: Answer, verdict: Verdict) -> Verdict:
        """A tolerance in numbers is obeyed, so this only adds words."""
        fixed = self._plain.fixed
        measured = {name: fixed.tolerances[name].as_measured() for name in verdict.wrong}
        judge = self._plain._replace(fixed=fixed._replace(tolerances=fixed.tolerances | measured))
        try:
            found = self._through_all_steps(judge, answer, Weighing(judge, *judge.fixed.compared(answer)))
        except (CannotMeasure, ReferenceFailed):
            return verdict
        words = "rounding that builds up over the steps explains it, and `tolerance: measured` allows that"
        words = "rounding does not explain it" if found.cause else words
        return replace(verdict, message=f"{verdict.message}\n{words}", rounding=found.rounding)


class NudgedSteps:
    """Runs the reference through the steps once for each draw of nudges, each draw with a state of its own.

    The runs wait until a measurement is wanted, which is never for a target that keeps close to the reference.
    """

    def __init__(self, measurer: Measurer, steps: Steps) -> None:
        self._measurer, self._carry, self._decodes = measurer, steps.carry, steps.decoding is not None
        self._waiting: list[Step] = []  # Without their state, but for the first.
        self._held = self._done = 0
        self._states: list[Values] = [{} for _ in range(1 + _DRAWS)]  # The first is not nudged.
        self._latest: tuple[Step, list[Values]] | None = None
        self._failure: CannotMeasure | None = None

    def add(self, step: Step, keeps_up: bool) -> None:
        """Queues a step. Once too many wait, they are run if it `keeps_up`, and are otherwise dropped for good."""
        if self._failure:
            return
        if self._waiting or self._done:
            carried = set(self._carry.values())
            step = step._replace(feeds={name: value for name, value in step.feeds.items() if name not in carried})
        self._waiting.append(step)
        self._held += sum(tensor.nbytes for tensor in tensors_in(step.feeds))
        if self._held > _MOST_HELD and keeps_up:
            self._catch_up()
        elif self._held > _MOST_HELD:
            self._waiting, self._failure = [], CannotMeasure("the inputs of the earlier steps were not kept")

    def measurement(self) -> Measurement:
        """Returns the measurement of the latest step. Raises CannotMeasure."""
        self._catch_up()
        if self._failure:
            raise self._failure
        assert self._latest
        step, (baseline, *runs) = self._latest
        return self._measurer.of_runs(step, baseline, runs)

    def _catch_up(self) -> None:
        waiting, self._waiting, self._held = self._waiting, [], 0
        try:
            for step in waiting:
                self._run(step)
        except CannotMeasure as error:
            self._failure = error

    def _run(self, shared: Step) -> None:
        steps = [shared._replace(feeds=shared.feeds | state) for state in self._states]
        runs = [self._measurer.run_nudged(steps[0], NO_NUDGES, {})]
        for step, pattern in zip(steps[1:], patterns_of(_DRAWS, self._measurer.can_jump(steps[0])), strict=True):
            runs.append(self._measurer.run_nudged(step, self._at_this_step(pattern), runs[0]))
        self._states = [self._next_state(step, outputs) for step, outputs in zip(steps, runs, strict=True)]
        self._latest, self._done = (steps[0], runs), self._done + 1

    def _at_this_step(self, pattern: Array) -> Array:
        """Shifts the pattern, since most rounding is new at each step.

        Steady nudges would excuse a state that decays.
        """
        return np.roll(pattern, self._done * _STRIDE) + _STEADY * pattern

    def _next_state(self, step: Step, outputs: Values) -> Values:
        """Returns the next step's state. After its first step, a merged decoder leaves the encoder's cache empty."""
        state = {name: outputs[output] for output, name in self._carry.items()}
        emptied = [name for name, value in state.items() if self._decodes and getattr(value, "size", 1) == 0]
        return state | {name: step.feeds[name] for name in emptied}
