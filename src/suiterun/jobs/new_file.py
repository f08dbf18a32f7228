"""The judge of a conversion's runtime. It holds the target to the reference on the new file, where nothing is lost."""

from msgspec.structs import replace

from suiterun.checks.judges import NO_OBJECTION, Answer, MatchesExpected, Verdict, lacks_rank_0
from suiterun.checks.oracles import ReferenceFailed
from suiterun.checks.other_targets import OtherTargets
from suiterun.checks.second_opinion import Parties, SecondOpinion
from suiterun.invariants.sameness import largest_error
from suiterun.references.live import LiveReference
from suiterun.results.warnings import TypedWarning
from suiterun.rounding.judge import WithinRounding
from suiterun.rounding.measurer import Measurer
from suiterun.spec.job import JobSpec
from suiterun.spec.loading import on_another
from suiterun.text import first_line
from suiterun.workers.slot import WorkerSlot

_AS_MUCH = 3  # Times the reference's own loss.


class OnNewFile:
    def __init__(self, spec: JobSpec, slot: WorkerSlot, other_targets: OtherTargets) -> None:
        assert spec.conversion
        self._name, self._has_limits = (spec.files or ("the new file",))[0], spec.conversion.has_limits
        self._spec = own = spec.on_new_file()
        self._reference, self.measurer = LiveReference(own, slot, "new file"), Measurer(own.rounding, own.load, slot)
        facts, sides = own.load.model.facts, (own.load, own.reference)
        fixed = MatchesExpected(own.tolerances, unordered=facts.unordered, lacks_rank_0=lacks_rank_0(*sides))
        self._rounding = WithinRounding(fixed, self.measurer)
        second = next(
            (target for target in own.opinions if all(load and target.name != load.target.name for load in sides)), None
        )
        opinion = on_another(own.load, second) if second else None
        self._parties = Parties(
            own.load.target.name, self._reference, lambda: opinion, other_targets, self.measurer.noisy_outputs
        )
        self._failure, self._objection = "", NO_OBJECTION

    def close(self) -> None:
        self._reference.close()
        self.measurer.close()

    def judge(self, answer: Answer) -> Verdict:
        """Holds its first objection back until the last draw, so that the loss is still measured on all of them."""
        if answer.expected is None or self._spec.inputs.further_at(answer.draw):
            return NO_OBJECTION
        if answer.draw == 0:
            self._objection = NO_OBJECTION
        if not self._objection.cause:
            if not (verdict := self._judged(answer)).cause:
                return verdict
            self._objection = replace(verdict, draw=answer.draw, rows=answer.step.rows)
        return self._objection if answer.draw == self._spec.inputs.draws - 1 else NO_OBJECTION

    def _judged(self, answer: Answer) -> Verdict:
        step = answer.step._replace(for_reference=None)  # Both get the target's own state.
        try:
            expected = None if self._failure else self._reference.outputs_for(step)
        except ReferenceFailed as error:
            if not self._has_limits:
                raise
            self._failure, expected = first_line(str(error)), None
        if expected is None:
            return _weak(f"only the limits on its loss judged its answers, because {self._failure}")
        own = answer._replace(step=step, expected=expected)
        verdict = self._rounding.judge(own)
        if verdict.proves_nothing and self._loses_no_more(answer, own, verdict):
            return _weak(f"rounding explains so much in {self._name} that only its loss judged its answers")
        if not verdict.cause:
            return replace(verdict, message="", margin=None)
        verdict = SecondOpinion(self._rounding, self._rounding.fixed, self._parties).judge(own)
        words = f"that is against {self._reference.name} on the same file, {self._name}"
        return replace(verdict, message=f"{verdict.message}\n{words}") if verdict.cause else verdict

    @staticmethod
    def _loses_no_more(answer: Answer, own: Answer, verdict: Verdict) -> bool:
        """Whether the target is about as near to the old file as the reference is, on the new file."""
        old, new = answer.expected or {}, own.expected or {}
        losses = ([largest_error(side[name], old[name]) for side in (answer.outputs, new)] for name in verdict.wrong)
        return all(ours <= _AS_MUCH * theirs for ours, theirs in losses)


def _weak(words: str) -> Verdict:
    return Verdict(warnings=(TypedWarning("weak", words),))
