"""Judges: what is made of a run's outputs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
from msgspec.structs import replace

from suiterun.backends.registry import BUILT_IN
from suiterun.checks.feeds import Step
from suiterun.checks.oracles import ReferenceFailed
from suiterun.compare.outputs import Comparison, compare, shown_positions
from suiterun.compare.positions import error_map
from suiterun.compare.properties import Properties, broken_checks
from suiterun.compare.rows import Rows, compare_rows
from suiterun.compare.tolerance import Tolerance
from suiterun.errors import InputError
from suiterun.results.records import BEYOND_MEASURE, Cause, ErrorMap, Figures
from suiterun.results.warnings import TypedWarning, of_kind
from suiterun.spec.loading import LoadSpec
from suiterun.tensors.rankings import Ranking, in_one_order
from suiterun.tensors.raw import Values
from suiterun.workers.session import Memory

_WITHOUT_RANK_0 = {name for name, runtime in BUILT_IN.items() if not runtime.has_rank_0}

_NOT_WEIGHED = Memory()


class Answer(NamedTuple):
    draw: int
    step: Step
    outputs: Values
    expected: Values | None
    memory: Memory = _NOT_WEIGHED  # The worker's, if the check weighs it.


class Verdict(Figures, frozen=True, gc=True):
    """What one judge makes of one answer. With no `cause`, the judge has no objection."""

    cause: Cause | None = None
    message: str = ""
    wrong: tuple[str, ...] = ()  # The outputs at fault.
    warnings: tuple[TypedWarning, ...] = ()
    #: For each measured output at fault: its largest allowance and its largest error.
    sizes: dict[str, tuple[float, float]] = msgspec.field(default_factory=dict)
    draw: int | None = None  # For a verdict on all the draws, the one to look at first.
    is_counted: bool = False  # It is about a share of many answers, and not about one.
    rows: Rows | None = None  # The one batch of samples that it is about, where that is not the worst of them.
    unmeasured: str = ""  # Why the fixed default gave this objection, in place of a measurement.
    proves_nothing: bool = False  # That is because rounding explains too much.


NO_OBJECTION = Verdict()


class Judge(Protocol):
    def judge(self, answer: Answer) -> Verdict:
        """Judges one answer. Raises InputError or ReferenceFailed where nothing can be said of the target."""


class MatchesExpected(NamedTuple):
    tolerances: dict[str, Tolerance]
    any_float_width: bool = False
    finite_from: str | None = None  # The reference, if it is an error for it to give nothing finite.
    must_compare: bool = False  # Nothing else judges, so it is an error to ignore every output.
    unordered: tuple[Ranking, ...] = ()
    lacks_rank_0: bool = False  # One side gives a scalar the shape [1].

    def judge(self, answer: Answer) -> Verdict:
        return NO_OBJECTION if answer.expected is None else self.compared(answer)[2]

    def in_numbers(self) -> "MatchesExpected":
        """Returns this judge with the fixed default in place of `measured`."""
        return self._replace(tolerances={name: own.in_numbers() for name, own in self.tolerances.items()})

    def compared(self, answer: Answer) -> tuple[Answer, Comparison, Verdict]:
        """Compares an answer. It is returned with both sides in one order, and with the same padding."""
        answer, reshaped = self._shaped_alike(answer)
        found, reordered = self._compare(answer), False
        if self.unordered:
            as_it_came, answer = found, self._in_one_order(answer)
            found = self._compare(answer)
            reordered = bool(as_it_came.wrong) and not found.wrong
        if found.nothing_finite and self.finite_from:
            raise ReferenceFailed(
                f"the reference ({self.finite_from}) gave nothing finite, so nothing was tested; "
                "set `inputs` to values that the model is meant for"
            )
        if self.must_compare and not found.compared and not found.wrong:
            raise InputError("every output is ignored and there are no `checks`; say `reference: none` to only run it")
        verdict = Verdict(
            cause="mismatch" if found.wrong else None,
            message=found.message,
            wrong=tuple(found.wrong),
            margin=as_margin(found.margin),
            histogram=tuple(found.histogram),
            warnings=tuple(of_kind("weak", found.warnings[:3])),
            excused=reordered or reshaped,
        )
        return answer, found, verdict

    def error_map(self, answer: Answer, wrong: Sequence[str]) -> ErrorMap | None:
        """Maps the error of the first `wrong` output that can be drawn."""
        answer = self._in_one_order(self._shaped_alike(answer)[0])
        for name in wrong:
            got, want = answer.outputs.get(name), (answer.expected or {}).get(name)
            if isinstance(got, np.ndarray) and isinstance(want, np.ndarray) and name in self.tolerances:
                with suppress(InputError):
                    shown = shown_positions(self.tolerances[name], answer.step.feeds, name, want.shape)
                    if found := error_map(name, got, want, shown):
                        return found
        return None

    def _shaped_alike(self, answer: Answer) -> tuple[Answer, bool]:
        """Returns the answer with the expected padding and rank, and whether a scalar was reshaped for that."""
        outputs, expected, rows = answer.outputs, answer.expected, answer.step.rows
        assert expected is not None
        outputs = rows.without_padding(outputs, expected) if rows else outputs
        scalars = _scalars_like(outputs, expected) if self.lacks_rank_0 else {}
        return answer._replace(outputs=outputs | scalars) if rows or scalars else answer, bool(scalars)

    def _in_one_order(self, answer: Answer) -> Answer:
        assert answer.expected is not None
        outputs, expected = in_one_order(answer.outputs, answer.expected, self.unordered)
        return answer._replace(outputs=outputs, expected=expected)

    def _compare(self, answer: Answer) -> Comparison:
        outputs, expected, feeds, rows = answer.outputs, answer.expected, answer.step.feeds, answer.step.rows
        assert expected is not None
        if rows:
            return compare_rows(outputs, expected, self.tolerances, feeds, self.any_float_width, rows)
        return compare(outputs, expected, self.tolerances, feeds, self.any_float_width)


def lacks_rank_0(*sides: LoadSpec | None) -> bool:
    return any(load and load.target.backend in _WITHOUT_RANK_0 for load in sides)


def _scalars_like(outputs: Values, expected: Values) -> Values:
    """The outputs that have the shape [1] where [] is expected, or the reverse, in the expected shape."""
    shapes = {name: {getattr(side.get(name), "shape", None) for side in (outputs, expected)} for name in expected}
    return {name: outputs[name].reshape(expected[name].shape) for name, both in shapes.items() if both == {(), (1,)}}


def as_margin(share: float) -> float:
    """Rounds a share of a tolerance to a short, finite number for the reports."""
    if share < 1 / BEYOND_MEASURE:
        return 0.0
    return float(f"{share:.3g}") if share < BEYOND_MEASURE else BEYOND_MEASURE


class HasProperties(NamedTuple):
    """The judge of the suite's `checks`."""

    wanted: dict[str, Properties]

    def judge(self, answer: Answer) -> Verdict:
        broken = list(broken_checks(answer.outputs, self.wanted, answer.step.dims))
        return Verdict("check", "\n".join(broken[:5])) if broken else NO_OBJECTION


class AllOf(NamedTuple):
    """Several judges as one. It gives the first objection, or else the first verdict that says anything."""

    judges: Sequence[Judge]

    def judge(self, answer: Answer) -> Verdict:
        so_far = NO_OBJECTION
        for judge in self.judges:
            verdict = judge.judge(answer)
            if verdict.cause:
                return replace(verdict, warnings=so_far.warnings + verdict.warnings)
            so_far = verdict if so_far is NO_OBJECTION else so_far
        return so_far


class Observer(NamedTuple):
    """A judge that never objects. It only hands each answer to a function."""

    see: Callable[[Answer], object]

    def judge(self, answer: Answer) -> Verdict:
        self.see(answer)
        return NO_OBJECTION
