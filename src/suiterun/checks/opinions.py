"""The judge that doubts the expected outputs before it blames the target."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from suiterun.cautions import Caution
from suiterun.checks.judges import Answer, Judge, MatchesExpected, Verdict
from suiterun.checks.oracles import Oracle, ReferenceFailed
from suiterun.checks.witnesses import Witnesses
from suiterun.errors import InputError
from suiterun.models.outlines import outline_of
from suiterun.plan.jobs import LoadSpec
from suiterun.tensors.raw import Values
from suiterun.workers.faults import Fault
from suiterun.workers.requests import cast_for

_NEARER = 10  # Times, for an opinion to side with one of two answers.


class Panel(NamedTuple):
    """Who has a say in one job."""

    target: str
    oracle: Oracle
    second: Callable[[], LoadSpec | None]
    witnesses: Witnesses


class Doubting(NamedTuple):
    first: Judge
    fixed: MatchesExpected
    panel: Panel

    def judge(self, answer: Answer) -> Verdict:
        verdict = self.first.judge(answer)
        if verdict.cause != "mismatch":
            return verdict
        answer = answer._replace(step=answer.step.as_reference())
        try:
            corrected = self._computed_afresh(answer)
        except Fault as fault:
            corrected, doubt = None, f"the reference ({self.panel.oracle.name}) failed on a second run: {fault.message}"
            verdict = replace(verdict, warnings=(*verdict.warnings, Caution("reference", doubt)))
        if corrected is not None:
            answer = answer._replace(expected=corrected)
            verdict = self.first.judge(answer)
            warning = f"the reference ({self.panel.oracle.name}) had given other outputs before; it may have a race"
            verdict = replace(
                verdict, warnings=(*verdict.warnings, Caution("reference", warning)), excused=not verdict.cause
            )
        if verdict.cause != "mismatch":
            return verdict
        message = "\n".join(filter(None, [verdict.message, self._second_opinion(answer, verdict.wrong)]))
        if contradiction := self._contradiction(answer, verdict.wrong):
            return replace(verdict, cause="reference", message=f"{contradiction}\n{message}", earlier_cause="mismatch")
        return replace(verdict, message=message, error_map=self.fixed.error_map(answer, verdict.wrong))

    def _computed_afresh(self, answer: Answer) -> Values | None:
        """The reference's outputs, if they are not those that it gave before."""
        panel, reference = self.panel, self.panel.oracle.load
        if reference is None:
            return None
        fresh = panel.witnesses.afresh(reference, answer.step)
        if self._stands_for(fresh, answer):
            return None
        again = panel.witnesses.afresh(reference, answer.step)
        if not self._stands_for(again, answer._replace(expected=fresh)):
            raise ReferenceFailed(
                f"the reference ({panel.oracle.name}) gives other outputs each time, so it cannot judge the target"
            )
        panel.oracle.correct(answer.draw, answer.step, fresh)
        return fresh

    def _stands_for(self, other: Values, answer: Answer) -> bool:
        """Whether it is the expected answer, but for far less than the target's error."""
        assert answer.expected is not None
        names = tuple(answer.expected)
        apart = self._distance(other, answer.expected, names, answer)
        return apart == 0 or (apart <= 1 and apart * _NEARER <= self._distance(answer.outputs, other, names, answer))

    def _distance(self, first: Values, second: Values, names: tuple[str, ...], answer: Answer) -> float:
        """In default tolerances, which weigh all measures alike."""
        kept = {name: own for name, own in self.fixed.tolerances.items() if name in names}
        plain = {name: own if own.mode in ("ignore", "shape") else own.default() for name, own in kept.items()}
        fixed = self.fixed._replace(tolerances=plain, finite_from=None, must_compare=False)
        ours, theirs = ({name: side[name] for name in names if name in side} for side in (first, second))
        found = fixed.compared(answer._replace(outputs=ours, expected=theirs))[1]
        return math.inf if found.malformed else found.margin

    def _second_opinion(self, answer: Answer, wrong: tuple[str, ...]) -> str:
        """It changes no verdict, since two runtimes often share a fault."""
        panel, second = self.panel, self.panel.second()
        if second is None or answer.expected is None:
            return ""
        try:
            opinion = panel.witnesses.opinion(second, answer.step)
        except (Fault, InputError) as error:
            return f"no second opinion: {second.target.name} cannot run it ({str(error).splitlines()[0][:200]})"
        sides = answer.expected, answer.outputs
        to_expected, to_target = (self._distance(opinion, side, wrong, answer) for side in sides)
        words, expected = f"second opinion: {second.target.name} agrees with", panel.oracle.name
        if _sides_with(to_expected, to_target):
            return f"{words} {expected}, and not with {panel.target}"
        if _sides_with(to_target, to_expected):
            return f"{words} {panel.target}, and not with {expected}; either side may be the wrong one"
        if max(to_expected, to_target) <= 1:
            return f"{words} both {expected} and {panel.target}, within the default tolerance"
        return f"{words} neither {expected} nor {panel.target}"

    def _contradiction(self, answer: Answer, wrong: tuple[str, ...]) -> str:
        """Of the reference's shapes, with what ONNX itself infers."""
        reference, expected = self.panel.oracle.load, answer.expected or {}
        tensors = [name for name in wrong if isinstance(expected.get(name), np.ndarray)]
        unlike = [name for name in tensors if getattr(answer.outputs.get(name), "shape", None) != expected[name].shape]
        if reference is None or not unlike:
            return ""
        inferred = outline_of(reference.model).shapes_for(cast_for(reference, answer.step.feeds))
        for name in unlike:
            shape, given = inferred.get(name), expected[name].shape
            if shape is not None and not _fits(given, shape):
                right = ", ".join("?" if size is None else str(size) for size in shape)
                return (
                    f"the reference ({self.panel.oracle.name}) gives {name} the shape {list(given)}, "
                    f"but ONNX's shape inference gives [{right}]"
                )
        return ""


def _sides_with(near: float, far: float) -> bool:
    return near <= 1 < far or (near * _NEARER < far and (near <= 1 or math.isfinite(far)))


def _fits(shape: tuple[int, ...], inferred: tuple[int | None, ...]) -> bool:
    pairs = zip(shape, inferred, strict=False)
    return len(shape) == len(inferred) and all(right is None or right < 0 or size == right for size, right in pairs)
