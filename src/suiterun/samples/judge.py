"""The judge of samples. It goes through them all, keeps the worst, and decides after the last batch."""

from typing import NamedTuple

from msgspec.structs import replace

from suiterun.checks.judges import NO_OBJECTION, Answer, Judge, MatchesExpected, Verdict
from suiterun.compare.outputs import Comparison
from suiterun.compare.rows import Rows, Tag
from suiterun.errors import count
from suiterun.results.records import BEYOND_MEASURE, Samples, WorstSample
from suiterun.results.warnings import TypedWarning
from suiterun.samples.ranking import Picks, Ranked

_LISTED = 10


class _Badness(NamedTuple):
    """The greater is the worse."""

    is_wrong: bool = False
    is_lost: bool = False
    disagreeing: int = 0
    gap: float = 0.0
    margin: float = 0.0
    error: float = 0.0


class SampleJudges(NamedTuple):
    fixed: MatchesExpected
    deciding: Judge  # Of a batch that the fixed tolerances do not settle.
    explaining: Judge | None  # Of the worst batch, at the end. With None, `deciding` gets each, and may end the job.


class EverySample:
    def __init__(self, judges: SampleJudges, ranked: Ranked | None, draws: int) -> None:
        self._judges, self._ranked, self._draws = judges, ranked, draws
        self._is_measured = any(own.measured for own in judges.fixed.tolerances.values())
        self.restart()

    def restart(self) -> None:
        self._count = self._beyond = 0
        self._worst: dict[int, tuple[_Badness, WorstSample]] = {}
        self._furthest: tuple[tuple[float, float], Answer] | None = None
        self._first_wrong: Answer | None = None
        self._warnings: list[TypedWarning] | None = None  # Those of every batch so far.
        self._doubts: dict[TypedWarning, None] = {}  # What the deciding judge said of any batch.

    def judge(self, answer: Answer) -> Verdict:
        rows, judges = answer.step.rows, self._judges
        assert rows
        if answer.draw == 0:
            self.restart()
        self._count = rows.samples[-1].number
        if answer.expected is None:
            return NO_OBJECTION
        cleaned, found, verdict = judges.fixed.compared(answer)
        if not self._first_wrong and (found.wrong or self._is_measured or not judges.explaining):
            usual, verdict = verdict.warnings, judges.deciding.judge(answer)
            self._doubts |= dict.fromkeys(words for words in verdict.warnings if words not in usual)
            self._first_wrong = answer if verdict.cause else None
        if self._first_wrong and self._is_measured:  # Nothing more is measured, so fixed numbers count the samples.
            found = judges.fixed.in_numbers().compared(answer)[1]
        picks = self._ranked.see(cleaned) if self._ranked and not found.malformed else []
        self._keep_worst(answer, rows, found, picks)
        earlier = verdict.warnings if self._warnings is None else self._warnings
        self._warnings = [words for words in earlier if words in verdict.warnings]
        if verdict.cause and not judges.explaining:
            return _about(rows, verdict)
        if found.malformed or verdict.cause not in (None, "mismatch"):
            return self._explained(answer)
        so_far = Verdict(margin=verdict.margin) if self._first_wrong else replace(verdict, warnings=())
        return self._conclusion(so_far) if answer.draw == self._draws - 1 else so_far

    def _keep_worst(self, answer: Answer, rows: Rows, found: Comparison, picks: list[tuple[int, Picks]]) -> None:
        by_place = dict(sorted(picks, key=lambda item: (item[1].disagreeing, item[1].gap)))
        counts_labels = self._ranked is not None and self._ranked.tolerance.accuracy is not None
        for place, (tag, (margin, error)) in enumerate(zip(rows.samples, found.by_sample, strict=True)):
            own, badness = by_place.get(place), _Badness(margin=margin, error=error)
            self._beyond += margin > 1
            if self._first_wrong and (margin > 1 or self._is_measured):
                badness = badness._replace(is_wrong=True)
            elif own:
                badness = _Badness(False, own.is_lost and counts_labels, own.disagreeing, own.gap, margin, error)
            if badness > self._worst.get(tag.number, (_Badness(),))[0]:
                self._worst[tag.number] = badness, WorstSample(tag.number, tag.name, self._note(tag, badness, own))
        self._worst = dict(sorted(self._worst.items(), key=lambda item: item[1][0], reverse=True)[:_LISTED])
        if self._furthest is None or max(found.by_sample) > self._furthest[0]:
            self._furthest = max(found.by_sample), answer

    def _note(self, tag: Tag, badness: _Badness, picks: Picks | None) -> str:
        if self._ranked and picks and (picks.disagreeing or picks.is_lost):
            own = "ties it with another" if picks.disagreeing and not picks.gap else f"picks {picks.target_entry}"
            label = f"; the label is {tag.label}" if isinstance(tag.label, int) else ""
            return f"{self._ranked.expected} picks {picks.reference_entry}, and {self._ranked.tested} {own}{label}"
        if 1 / BEYOND_MEASURE < badness.margin < BEYOND_MEASURE:
            return f"{badness.margin:.3g} times what the tolerance allows"
        return f"off by {badness.error:.2g} times its largest value" if 0 < badness.error < BEYOND_MEASURE else ""

    def _explained(self, answer: Answer) -> Verdict:
        assert self._judges.explaining and answer.step.rows
        return replace(_about(answer.step.rows, self._judges.explaining.judge(answer)), draw=answer.draw)

    def _conclusion(self, last: Verdict) -> Verdict:
        assert self._furthest
        verdict = self._explained(self._furthest[1]) if self._judges.explaining else NO_OBJECTION
        if self._first_wrong and not verdict.cause:  # Rounding explains the furthest, but not that one.
            verdict = self._explained(self._first_wrong)
        if verdict.cause and self._beyond:
            bar = "the fixed default tolerance too" if self._is_measured else "the tolerance"
            beyond = f"{self._beyond:,} of {count(self._count, 'sample')} are beyond {bar}"
            verdict = replace(verdict, message=f"{verdict.message}\n{beyond}")
        # What is said of the values of one batch may not hold for the others.
        own = self._judges.fixed.judge(self._furthest[1]).warnings
        warnings = (*(self._warnings or ()), *self._doubts, *(words for words in verdict.warnings if words not in own))
        if verdict.cause:
            return replace(verdict, warnings=warnings)
        counted = self._ranked.conclusion() if self._ranked else NO_OBJECTION
        margin, warnings = max(counted.margin or 0, last.margin or 0), (*warnings, *counted.warnings)
        rounding = max((share for share in (verdict.rounding, last.rounding) if share is not None), default=None)
        return replace(counted if counted.cause else last, margin=margin, rounding=rounding, warnings=warnings)

    def summary(self, failing: Rows | None) -> Samples:
        """Returns the job's figures. `failing` is the batch at which something other than a comparison ended it."""
        worst = [sample for _, sample in self._worst.values()]
        if failing:
            worst = [WorstSample(tag.number, tag.name) for tag in failing.samples[:_LISTED]]
        tally = self._ranked.tally if self._ranked else None
        return Samples(
            count=self._count,
            agree=tally.agreeing / tally.vectors if tally and tally.vectors else None,
            accuracy=tally.right / tally.labelled if tally and tally.labelled else None,
            reference_accuracy=tally.reference_right / tally.labelled if tally and tally.labelled else None,
            worst=tuple(worst),
            top=tally.top if tally else 1,
        )


def _about(rows: Rows, verdict: Verdict) -> Verdict:
    """What rounding says of a batch does not name its samples by itself."""
    is_named = not verdict.cause or verdict.message.startswith("sample")
    return verdict if is_named else replace(verdict, message=f"{rows}: {verdict.message}")
