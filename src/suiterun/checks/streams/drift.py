"""The judge of steps. Rounding builds up in a state, so it is measured on each step alone.

A step is right on its own if the reference, given the target's state, gives the same within rounding. Only if every
step so far is right on its own, its carried outputs included, does rounding explain how far the two sides have drifted.
"""

from msgspec.structs import replace

from suiterun.checks.judges import NO_OBJECTION, Answer, Verdict, as_margin
from suiterun.checks.oracles import ReferenceFailed
from suiterun.checks.rounding.judge import WithinRounding
from suiterun.checks.streams.live import LiveReference
from suiterun.errors import some
from suiterun.plan.steps import Steps
from suiterun.values.allowance import tensors_in
from suiterun.values.compare import USUAL_ROUNDING, Comparison
from suiterun.values.tolerance import Tolerance

_MOST_HELD = 256 << 20


def measured_with_state(tolerances: dict[str, Tolerance], steps: Steps) -> dict[str, Tolerance]:
    """For every output whose values are compared or carried."""
    return {
        name: replace(own.default(), measured=own.measured or 1, elementwise=False)
        if own.mode == "values" or name in steps.carry
        else own
        for name, own in tolerances.items()
    }


class WithinDrift:
    def __init__(self, plain: WithinRounding, reference: LiveReference, steps: Steps) -> None:
        self._plain, self._reference, self._steps = plain, reference, steps
        self._tolerances = tolerances = plain.fixed.tolerances
        self._measured = {name for name, own in tolerances.items() if own.measured}
        self._alone = plain._replace(fixed=plain.fixed._replace(tolerances=measured_with_state(tolerances, steps)))
        defaults = {name: own.default() if own.measured else own for name, own in self._alone.fixed.tolerances.items()}
        self._by_default = None if defaults == tolerances else plain.fixed._replace(tolerances=defaults)
        self._unchecked: list[Answer] = []  # The steps that may not be right on their own.
        self._held = 0
        self._has_lapsed = False  # One was not, or could not be checked.

    def judge(self, answer: Answer) -> Verdict:
        is_first = answer.draw % self._steps.count == 0
        if is_first:
            self._unchecked, self._held, self._has_lapsed = [], 0, False
        _, found, verdict = self._plain.fixed.compared(answer)
        if found.malformed:
            return verdict
        self._hold(answer, found)
        if not (found.wrong or self._measured):
            return self._plain.judge(answer) if is_first else verdict
        if is_first and found.wrong:
            return self._plain.judge(answer)
        alone = self._each_step_alone()
        if not self._has_lapsed:
            return self._built_up(verdict, found, alone)
        if alone.draw == answer.draw and not self._measured.isdisjoint(alone.wrong):
            return alone
        return self._plain.judge(answer._replace(step=answer.step.as_reference()))

    def _hold(self, answer: Answer, found: Comparison) -> None:
        if self._has_lapsed:
            return
        if not self._measured:
            with_state = self._by_default.compared(answer)[1] if self._by_default else found
            if not (found.wrong or with_state.wrong) and with_state.error <= USUAL_ROUNDING:
                return
        if self._held > _MOST_HELD and any(own.is_default for own in self._tolerances.values()):
            self._each_step_alone()
        elif self._held > _MOST_HELD:  # Given tolerances are obeyed, so checking would only add words.
            self._unchecked, self._has_lapsed = [], True
        if not self._has_lapsed:
            on_own_state = answer._replace(step=answer.step._replace(for_reference=None), expected=None)
            self._unchecked.append(on_own_state if answer.step.for_reference else answer)
            self._held += sum(tensor.nbytes for value in answer.outputs.values() for tensor in tensors_in(value))

    def _each_step_alone(self) -> Verdict:
        """The first objection, or else the verdict that used the most of its allowance."""
        unchecked, self._unchecked, self._held, most = self._unchecked, [], 0, NO_OBJECTION
        for answer in unchecked:
            try:
                expected = answer.expected or self._reference.outputs_for(answer.step)
                verdict = self._alone.judge(answer._replace(expected=expected))
            except ReferenceFailed:
                verdict = Verdict("reference")
            if verdict.cause:
                self._has_lapsed = True
                return replace(verdict, draw=answer.draw)
            most = verdict if (verdict.rounding or 0) >= (most.rounding or 0) else most
        return most

    def _built_up(self, verdict: Verdict, found: Comparison, alone: Verdict) -> Verdict:
        if not all(self._tolerances[name].is_default for name in found.wrong):
            words = "rounding that builds up over the steps explains it, and `tolerance: measured` allows that"
            return replace(verdict, message=f"{verdict.message}\n{words}", rounding=alone.rounding)
        excuse = f"{some(found.wrong, 3)} drifts beyond the default tolerance, but rounding explains each step"
        others = [margin for name, margin in found.margins.items() if name not in found.wrong]
        return Verdict(
            message=excuse if found.wrong else alone.message,
            margin=as_margin(max([alone.rounding or 0, *others])),
            rounding=alone.rounding,
            excused=bool(found.wrong) or verdict.excused,
            warnings=verdict.warnings,
        )
