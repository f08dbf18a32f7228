"""Judges: what is made of a run's outputs."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from msgspec import Struct

from suiterun.checks.feeds import Step
from suiterun.checks.oracles import ReferenceFailed
from suiterun.errors import InputError
from suiterun.results import Cause
from suiterun.tensors.raw import Values
from suiterun.values.compare import compare
from suiterun.values.properties import Properties, broken_checks
from suiterun.values.tolerance import Tolerance


class Answer(NamedTuple):
    draw: int
    step: Step
    outputs: Values
    expected: Values | None


class Verdict(Struct, frozen=True):
    cause: Cause | None = None
    message: str = ""
    wrong: tuple[str, ...] = ()  # The outputs at fault.
    margin: float | None = None
    histogram: tuple[int, ...] = ()
    warnings: tuple[str, ...] = ()


NO_OBJECTION = Verdict()


class Judge(Protocol):
    def judge(self, answer: Answer) -> Verdict:
        """Raises InputError or ReferenceFailed where nothing can be said of the target."""


class MatchesExpected(NamedTuple):
    tolerances: dict[str, Tolerance]
    any_float_width: bool = False
    finite_from: str | None = None  # The reference, if it is an error for it to give nothing finite.
    must_compare: bool = False  # Nothing else judges, so it is an error to ignore every output.

    def judge(self, answer: Answer) -> Verdict:
        if answer.expected is None:
            return NO_OBJECTION
        found = compare(answer.outputs, answer.expected, self.tolerances, answer.step.feeds, self.any_float_width)
        if found.nothing_finite and self.finite_from:
            raise ReferenceFailed(
                f"the reference ({self.finite_from}) gave nothing finite, so nothing was tested; "
                "set `inputs` to values that the model is meant for"
            )
        if self.must_compare and not found.compared and not found.wrong:
            raise InputError("every output is ignored and there are no `checks`; say `reference: none` to only run it")
        return Verdict(
            cause="mismatch" if found.wrong else None,
            message=found.message,
            wrong=tuple(found.wrong),
            margin=float(f"{min(found.margin, 1e300):.3g}"),
            histogram=tuple(found.histogram),
            warnings=tuple(found.warnings[:3]),
        )


class HasProperties(NamedTuple):
    """The suite's `checks`."""

    wanted: dict[str, Properties]

    def judge(self, answer: Answer) -> Verdict:
        broken = list(broken_checks(answer.outputs, self.wanted, answer.step.dims))
        return Verdict("check", "\n".join(broken[:5])) if broken else NO_OBJECTION


class Observer(NamedTuple):
    """It only hands each answer on."""

    see: Callable[[Answer], object]

    def judge(self, answer: Answer) -> Verdict:
        self.see(answer)
        return NO_OBJECTION
