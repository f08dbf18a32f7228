"""The judge that holds outputs to what rounding explains.

The outputs that a user would get are always held to what the whole graph explains. The graph may also be judged in
pieces, each fed the reference's values, so that one flipped step cannot spread. That can only tighten the verdict.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from suiterun.checks.feeds import Step
from suiterun.checks.judges import NO_OBJECTION, Answer, MatchesExpected, Verdict, as_margin
from suiterun.checks.oracles import ReferenceFailed
from suiterun.compare.measures import tensors_in
from suiterun.compare.outputs import Comparison, listing
from suiterun.compare.positions import same_bits
from suiterun.compare.tolerance import Tolerance
from suiterun.errors import InputError, count, some
from suiterun.results.warnings import TypedWarning
from suiterun.rounding.measurer import CannotMeasure, CutGraph, Measurement, Measurer, without_runs
from suiterun.rounding.precision import NUDGES
from suiterun.rounding.readings import WIDE, AllowanceReader, ProvesNothing, Readings, shapes_in, zeros_like
from suiterun.tensors.rankings import in_usual_order
from suiterun.tensors.raw import Values

_FP32_DEFAULT = Tolerance().base
_ANOTHER_TENSOR = 30  # Times the allowance.
_RECUTS = 2
_FAR_INSIDE, _WORTH_ANOTHER_DRAW = 0.8, 3  # Shares of the allowance that has been measured so far.
_NARROW = WIDE / 100  # More draws do not widen a smooth graph's allowance from this to WIDE.


class WithinRounding(NamedTuple):
    fixed: MatchesExpected
    measurer: Measurer
    other_step: Callable[[int], Step] | None = None  # Other inputs of the same kind, given this draw's number.
    explains: bool = True  # Whether to measure where that only adds words, and changes no verdict.

    def judge(self, answer: Answer) -> Verdict:
        if answer.expected is None:
            return NO_OBJECTION
        answer, found, verdict = self.fixed.compared(answer)
        return verdict if found.malformed else Weighing(self, answer, found, verdict).conclude()


class Weighing:
    """The weighing of one answer, after the tolerances that are given in numbers have had their say."""

    def __init__(self, judge: WithinRounding, answer: Answer, found: Comparison, verdict: Verdict) -> None:
        assert answer.expected is not None
        self.judge, self.measurer, self.reader = judge, judge.measurer, AllowanceReader(judge.fixed, answer.step.feeds)
        self.answer, self.expected, self.found, self.verdict = answer, answer.expected, found, verdict
        measured = {name: own for name, own in judge.fixed.tolerances.items() if own.measured and name in self.expected}
        self.is_asked = not all(own.unasked for own in measured.values())
        # Equal bits are within any allowance. A suite that asks for `measured` is still told if that proves nothing.
        self.names = [
            name
            for name, own in measured.items()
            if not (own.unasked and same_bits(answer.outputs[name], self.expected[name]))
        ]

    def conclude(self) -> Verdict:
        if self.found.wrong:  # A tolerance in numbers is obeyed.
            return self._explained() if self.judge.explains else self.verdict
        try:
            return self._decided() if self.names else self.verdict
        except (CannotMeasure, ProvesNothing) as error:
            return self.without_allowance(error)

    def without_allowance(self, error: CannotMeasure | ProvesNothing) -> Verdict:
        """Judges by the fixed default, unless the suite asks for `measured`."""
        why = f"rounding could not be measured: {error}" if isinstance(error, CannotMeasure) else str(error)
        if self.is_asked:
            raise ReferenceFailed(f"{why}\ngive this model a `tolerance` in numbers, or other `inputs`") from None
        verdict = self.judge.fixed.in_numbers().judge(self.answer)
        if verdict.cause:
            message, is_too_wide = f"{verdict.message}\n{why}", isinstance(error, ProvesNothing)
            return replace(verdict, message=message, unmeasured=why, proves_nothing=is_too_wide)
        warning = TypedWarning("rounding", f"the fixed default tolerance decided, because {why.splitlines()[0]}")
        return replace(verdict, warnings=(*verdict.warnings, warning), excused=self.verdict.excused)

    def read(self, measurement: Measurement, names: list[str]) -> Readings:
        return self.reader.read(measurement, self.answer.outputs, self.expected, names)

    def _whole(self, names: list[str]) -> tuple[Measurement, Readings]:
        measurement = self.measurer.whole(self.answer.step, self.expected, closer=False)
        readings = self.read(measurement, names)
        if readings.unexplained(measurement).need_more_draws(measurement):
            measurement = self.measurer.whole(self.answer.step, self.expected, closer=True)
            readings = self.read(measurement, names)
        return measurement, readings

    def _decided(self) -> Verdict:
        retyped = [
            name for name in self.names if _types_in(self.answer.outputs[name]) != _types_in(self.expected[name])
        ]
        if retyped and not self.is_asked and self.measurer.precision == "fp32":
            raise CannotMeasure(f"the two files give {some(retyped)} in different types, and no `precision` is given")
        if not retyped and (share := self._share_at_first_sight()) is not None:
            return self.passed(Readings(), share)
        measurement, whole = self._whole(self.names)
        if unexplained := whole.unexplained(measurement):
            return self.failed(unexplained)
        is_wide, needs_excuse = whole.width > WIDE, self._is_beyond_default
        self._require_proof(measurement, whole, try_other_inputs=is_wide or needs_excuse)
        # One coarse step must not loosen the finer arithmetic around it.
        has_coarse_step = measurement.mixes_widths or (measurement.can_jump and whole.width > _FP32_DEFAULT)
        may_hide_more = has_coarse_step and not self.found.rough.isdisjoint(self.names)
        if not (is_wide or needs_excuse or may_hide_more or whole.share > 1):
            return self.passed(whole, whole.share)
        try:
            return self._in_pieces(whole)
        except CannotMeasure as error:
            if whole.share > 1:
                return self.failed(whole.beyond())
            if is_wide and needs_excuse:
                raise ProvesNothing(f"what rounding explains here is too wide to excuse it, and {error}") from None
            return self.passed(whole, whole.share)

    def _share_at_first_sight(self) -> float | None:
        """Returns the share that the error uses of a part of its allowance, if it is far enough inside a narrow part.

        The parts are tried from the cheapest on: the last digits, one draw, and two.
        """
        is_tiny = not self.is_asked and self.measurer.precision == "fp32" and self.found.error <= NUDGES["fp32"]
        if is_tiny and (share := self._share_of(without_runs(self.expected, self.names))) <= _FAR_INSIDE:
            self._is_beyond_default = False
            return share
        if self._is_beyond_default:
            return None
        first = self.measurer.one_draw(self.answer.step, self.expected, 0)
        if _FAR_INSIDE < (share := self._share_of(first)) < _WORTH_ANOTHER_DRAW:
            second = self.measurer.one_draw(self.answer.step, self.expected, 1)
            share = self._share_of(first and second and first.widened_by(second))
        return share if share <= _FAR_INSIDE else None

    def _share_of(self, part: Measurement | None) -> float:
        if part is None:
            return math.inf
        readings = self.reader._replace(is_brief=True).read(part, self.answer.outputs, self.expected, self.names)
        return readings.share if readings.width <= _NARROW else math.inf

    @functools.cached_property
    def _is_beyond_default(self) -> bool:
        return bool(self.reader.beyond_default(self.answer.outputs, self.expected, self.names))

    def _require_proof(self, measurement: Measurement, whole: Readings, try_other_inputs: bool) -> None:
        """Raises ProvesNothing if zeros, or the outputs for other inputs, would pass the same bound."""
        words = "rounding explains so much here that {} would pass, which proves nothing"
        needs_jump = whole.share > 1
        if self.reader.blind_to(zeros_like(self.expected), measurement, self.expected, self.names, needs_jump):
            raise ProvesNothing(words.format("an output of zeros"))
        if not (try_other_inputs and self.judge.other_step):
            return
        try:
            other = self.measurer.outputs(self.judge.other_step(self.answer.draw))
        except (CannotMeasure, InputError):
            return
        if self.reader.blind_to(other, measurement, self.expected, self.names):
            raise ProvesNothing(words.format("the output for other inputs"))

    def _in_pieces(self, whole: Readings) -> Verdict:
        pieces = read_in_pieces(self.measurer, self.reader, self.answer.step, self.names)
        how = f"in {count(len(pieces), 'piece')}, each fed the reference's values"
        if pieces.share <= 1:
            return replace(self.passed(whole, pieces.share, f"also judged {how}"), pieces=len(pieces))
        failed = self.failed(pieces.beyond())
        off = [f"{name} itself is off by up to {error:.3g}" for name, (_, error) in whole.sizes.items() if error]
        message = "\n".join([failed.message, f"it was judged {how}", *off[:3]])
        return replace(failed, message=message, wrong=tuple(self.names), sizes=whole.sizes)

    def _margin(self, share: float) -> float:
        return as_margin(max([share, *self.found.margins.values()]))

    def passed(self, whole: Readings, share: float, how: str = "") -> Verdict:
        """Returns a pass. `whole` is of the real outputs, in which a gross error always gets a warning."""
        gross = {name: own.excess.gross for name, own in whole.items() if own.excess.gross}
        sizes = [f"{name} is off by {off:.2g} among values of about {size:.2g}" for name, (off, size) in gross.items()]
        words = "{}: rounding explains an error of over 5% here, so this pass proves nothing about errors of that size"
        return Verdict(
            message="; ".join(filter(None, [*sizes[:1], how])),
            margin=self._margin(share),
            rounding=as_margin(share),
            excused=self.verdict.excused or (not self.is_asked and self._is_beyond_default),
            warnings=(*self.verdict.warnings, *(TypedWarning("weak", words.format(name)) for name in list(gross)[:3])),
        )

    def failed(self, readings: Readings) -> Verdict:
        lines = [self._sample_at(name, own.excess.worst_index) + own.words(name) for name, own in readings.items()]
        return replace(
            self.verdict,
            cause="mismatch",
            message=listing(lines),
            wrong=tuple(readings),
            margin=self._margin(readings.share),
            histogram=next(iter(readings.values())).excess.histogram,
            rounding=as_margin(readings.share),
            sizes=readings.sizes,
        )

    def _sample_at(self, name: str, index: int) -> str:
        rows = self.answer.step.rows
        sample = rows.sample_at(self.expected, name, index) if rows else None
        return f"{sample}: " if sample else ""

    def _explained(self) -> Verdict:
        try:
            measurement, readings = self._whole(list(self.found.wrong))
        except CannotMeasure:
            return self.verdict
        words = _explanation(readings.share)
        if not readings.unexplained(measurement) and (readings.width > WIDE or readings.share > 1):
            words = "rounding could explain it, but explains too much here to tell; `tolerance: measured` looks closer"
        return replace(self.verdict, message=f"{self.verdict.message}\n{words}", rounding=as_margin(readings.share))


def _types_in(value: object) -> list[object]:
    return [tensor.dtype for tensor in tensors_in(value)]


def _explanation(share: float) -> str:
    if share <= 1:
        advice = "with `tolerance: measured`, every run of this job is allowed just what rounding explains"
        return f"rounding explains it: it is {share:.2g} of the error that rounding alone can cause; {advice}"
    times = f"{float(f'{share:.2g}'):,g}" if share < 1e5 else "over 100,000"
    size = f": it is {times} times what rounding alone gives" if math.isfinite(share) else ""
    return f"rounding does not explain it{size}"


def read_in_pieces(measurer: Measurer, reader: AllowanceReader, step: Step, names: list[str]) -> Readings:
    """Reads the outputs `names` and the tensors at the cuts. Raises CannotMeasure or ProvesNothing.

    A file that is wired in another way may give a name to another tensor. So a cut that is far off is closed, to see
    whether the difference is gone by the next one. A real fault's is not.
    """
    closed: set[str] = set()
    failures: list[Readings] = []
    for _ in range(1 + _RECUTS):
        pieces = measurer.pieces(step, closed)
        outputs = in_usual_order(measurer.target_in_pieces(pieces), reader.fixed.unordered)
        measurement, readings = _read(measurer, reader, pieces, outputs, names)
        if readings.share <= 1:
            _require_proof(reader, pieces, measurement, outputs, readings)
            return readings
        failures.append(readings)
        strangers = readings.beyond(_ANOTHER_TENSOR).keys() & pieces.at_cuts.keys()
        if pieces.same_wiring or not strangers:
            break
        closed |= strangers
    return failures[0]


def _read(
    measurer: Measurer, reader: AllowanceReader, pieces: CutGraph, outputs: Values, names: list[str]
) -> tuple[Measurement, Readings]:
    measurement = measurer.in_pieces(pieces, closer=False)
    judged, right = list(dict.fromkeys([*pieces.at_cuts, *names])), measurement.baseline
    if unlike := [name for name in judged if name not in outputs or shapes_in(outputs[name]) != shapes_in(right[name])]:
        raise CannotMeasure(f"in pieces, {some(unlike)} has another shape than in the reference")
    readings = reader._replace(is_brief=True).read(measurement, outputs, right, judged)
    if readings.share > _FAR_INSIDE:
        readings = reader.read(measurement, outputs, right, judged)
    if readings.need_more_draws(measurement):
        measurement = measurer.in_pieces(pieces, closer=True)
        readings = reader.read(measurement, outputs, right, judged)
    return measurement, readings


def _require_proof(
    reader: AllowanceReader, pieces: CutGraph, measurement: Measurement, outputs: Values, found: Readings
) -> None:
    right = measurement.baseline
    wide = [name for name, reading in found.items() if reading.excess.width > WIDE]
    if pieces.missing > len(pieces.at_cuts) and reader.beyond_default(outputs, right, wide):
        raise CannotMeasure("the two files share too few tensors for the graph to be judged in pieces")
    if blind := reader.blind_to(zeros_like(right), measurement, right, list(found)):
        raise ProvesNothing(f"even in pieces, rounding explains so much that zeros would pass for {some(blind)}")
