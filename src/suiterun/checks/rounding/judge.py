"""The judge that holds outputs to what rounding explains: under `measured`, and for a second look."""

import math
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from suiterun.cautions import of_kind
from suiterun.checks.feeds import Step
from suiterun.checks.judges import NO_OBJECTION, Answer, MatchesExpected, Verdict, as_margin
from suiterun.checks.oracles import ReferenceFailed
from suiterun.checks.rounding.measurer import CannotMeasure, Measurement, Measurer
from suiterun.checks.rounding.pieces import read_in_pieces
from suiterun.checks.rounding.readings import WIDE, ProvesNothing, Reader, Readings, zeros_like
from suiterun.errors import InputError, count, some
from suiterun.values.compare import Comparison, listing
from suiterun.values.tolerance import Tolerance

SUSPICIOUS = 10  # Times the allowance, for an error that the default passes.
_FP32_DEFAULT = Tolerance().base


class WithinRounding(NamedTuple):
    fixed: MatchesExpected
    measurer: Measurer
    other_step: Callable[[int], Step] | None = None  # Other inputs of the same kind, given this draw's number.
    explains: bool = True  # Whether to measure where that only adds words, and changes no verdict.

    def judge(self, answer: Answer) -> Verdict:
        if answer.expected is None:
            return NO_OBJECTION
        answer, found, verdict = self.fixed.compared(answer)
        is_clear = not (found.wrong or found.rough or any(own.measured for own in self.fixed.tolerances.values()))
        return verdict if is_clear or found.malformed else _Look(self, answer, found, verdict).conclude()


class _Look:
    """At one answer, after the fixed tolerances have had their say."""

    def __init__(self, judge: WithinRounding, answer: Answer, found: Comparison, verdict: Verdict) -> None:
        assert answer.expected is not None
        self.judge, self.measurer, self.reader = judge, judge.measurer, Reader(judge.fixed, answer.step.feeds)
        self.answer, self.expected, self.found, self.verdict = answer, answer.expected, found, verdict
        tolerances = {name: own for name, own in judge.fixed.tolerances.items() if name in self.expected}
        defaults = {name: own for name, own in tolerances.items() if own.is_default}
        self.measured = [name for name, own in tolerances.items() if own.measured]
        self.doubtful = [name for name in defaults if name in found.wrong]
        # In a coarser precision, no error within the default is ten times what rounding explains.
        passing = [name for name, own in defaults.items() if name not in found.wrong and own.base <= _FP32_DEFAULT]
        self.rough = [name for name in passing if name in found.rough]

    def conclude(self) -> Verdict:
        if len(self.doubtful) < len(self.found.wrong):  # A tolerance that is given is obeyed.
            return self._explained() if self.judge.explains else self.verdict
        try:
            verdict = self._decided(self.measured + self.doubtful) if self.measured or self.doubtful else self.verdict
        except (CannotMeasure, ProvesNothing) as error:
            why = f"rounding could not be measured: {error}" if isinstance(error, CannotMeasure) else str(error)
            if self.doubtful:
                return replace(self.verdict, message=f"{self.verdict.message}\n{why}")
            raise ReferenceFailed(f"{why}\ngive this model a `tolerance` in numbers, or other `inputs`") from None
        return self._warned(verdict) if self.rough and self.judge.explains and not verdict.cause else verdict

    def _whole(self, names: list[str], closer: bool = False) -> tuple[Measurement, Readings]:
        measurement = self.measurer.whole(self.answer.step, self.expected, closer)
        return measurement, self.reader.read(measurement, self.answer.outputs, self.expected, names)

    def _decided(self, names: list[str]) -> Verdict:
        measurement, readings = self._whole(names)
        if _unexplained(measurement, readings).need_more_draws(measurement):
            measurement, readings = self._whole(names, closer=True)
        if unexplained := _unexplained(measurement, readings):
            return self._failed(unexplained)
        is_wide = readings.width > WIDE
        needs_excuse = bool(self.reader.beyond_default(self.answer.outputs, self.expected, names))
        self._require_proof(measurement, names, try_other_inputs=is_wide or needs_excuse)
        # One coarse step must not loosen the finer arithmetic around it.
        has_coarse_step = measurement.mixes_widths or (measurement.can_jump and readings.width > _FP32_DEFAULT)
        may_hide_more = has_coarse_step and not self.found.rough.isdisjoint(self.measured)
        if not (is_wide or needs_excuse or may_hide_more or readings.share > 1):
            return self._passed(readings)
        try:
            return self._in_pieces(names, readings)
        except CannotMeasure as error:
            if readings.share > 1:
                return self._failed(readings.beyond())
            if is_wide and needs_excuse:
                raise ProvesNothing(f"what rounding explains here is too wide to excuse it, and {error}") from None
            return self._passed(readings)

    def _require_proof(self, measurement: Measurement, names: list[str], try_other_inputs: bool) -> None:
        words = "rounding explains so much here that {} would pass, which proves nothing"
        if self.reader.blind_to(zeros_like(self.expected), measurement, self.expected, names):
            raise ProvesNothing(words.format("an output of zeros"))
        if not (try_other_inputs and self.judge.other_step):
            return
        try:
            other = self.measurer.outputs(self.judge.other_step(self.answer.draw))
        except (CannotMeasure, InputError):
            return
        if self.reader.blind_to(other, measurement, self.expected, names):
            raise ProvesNothing(words.format("the output for other inputs"))

    def _in_pieces(self, names: list[str], whole: Readings) -> Verdict:
        readings = read_in_pieces(self.measurer, self.reader, self.answer.step, names)
        how = f"in {count(len(readings), 'piece')}, each fed the reference's values"
        if readings.share <= 1:
            return self._passed(readings, f"judged {how}")
        return replace(self._failed(readings.beyond(), how), wrong=tuple(names), sizes=whole.sizes)

    def _margin(self, share: float) -> float:
        others = [margin for name, margin in self.found.margins.items() if name not in self.doubtful]
        return as_margin(max([share, *others]))

    def _passed(self, readings: Readings, how: str = "") -> Verdict:
        excuse = f"{some(self.doubtful)} is beyond the default tolerance, but rounding explains it"
        return Verdict(
            message="; ".join(filter(None, [excuse if self.doubtful else "", how])),
            margin=self._margin(readings.share),
            rounding=as_margin(readings.share),
            excused=bool(self.doubtful) or self.verdict.excused,
            warnings=self.verdict.warnings,
        )

    def _failed(self, readings: Readings, how: str = "") -> Verdict:
        share, lines = readings.share, [reading.words(name) for name, reading in readings.items()]
        failed = replace(self.verdict, cause="mismatch", rounding=as_margin(share))
        failed = replace(failed, wrong=tuple(readings), sizes=readings.sizes)
        if self.doubtful and readings.keys().isdisjoint(self.measured):
            why = f"rounding does not explain it {how}: {lines[0]}" if how else _explanation(share)
            return replace(failed, message=f"{self.verdict.message}\n{why}")
        histogram = next(iter(readings.values())).excess.histogram
        message = listing(lines) + (f"\nit was judged {how}" if how else "")
        return replace(failed, message=message, margin=self._margin(share), histogram=histogram)

    def _explained(self) -> Verdict:
        try:
            measurement, readings = self._whole(list(self.found.wrong))
            if readings.need_more_draws(measurement):
                measurement, readings = self._whole(list(readings), closer=True)
        except CannotMeasure:
            return self.verdict
        words = _explanation(readings.share)
        if not _unexplained(measurement, readings) and (readings.width > WIDE or readings.share > 1):
            words = "rounding could explain it, but explains too much here to tell; `tolerance: measured` looks closer"
        return replace(self.verdict, message=f"{self.verdict.message}\n{words}", rounding=as_margin(readings.share))

    def _warned(self, verdict: Verdict) -> Verdict:
        try:
            measurement, readings = self._whole(self.rough)
        except CannotMeasure:
            return verdict
        warnings = [
            f"{name}: it is within the default tolerance, but off by over {SUSPICIOUS} times what rounding explains; "
            "`tolerance: measured` would fail it"
            for name in _unexplained(measurement, readings).beyond(SUSPICIOUS)
        ]
        share = as_margin(max(readings.share, verdict.rounding or 0))
        return replace(verdict, rounding=share, warnings=(*verdict.warnings, *of_kind("rounding", warnings)))


def _unexplained(measurement: Measurement, readings: Readings) -> Readings:
    """A step that flips upstream shows in other places than those that the nudges flipped. Only pieces can tell."""
    beyond = readings.beyond().items()
    return Readings({name: own for name, own in beyond if not (measurement.can_jump and own.excess.roughly)})


def _explanation(share: float) -> str:
    if share <= 1:
        return f"rounding explains it: it is {share:.2g} of what `tolerance: measured` allows"
    times = f"{float(f'{share:.2g}'):,g}" if share < 1e5 else "over 100,000"
    size = f": it is {times} times what rounding alone gives" if math.isfinite(share) else ""
    return f"rounding does not explain it{size}"
