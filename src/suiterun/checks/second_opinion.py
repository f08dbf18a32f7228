"""The judge that doubts the expected outputs before it blames the target. It says whose fault a mismatch is."""

import math
import time
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from suiterun.checks.feeds import Step
from suiterun.checks.judges import Answer, Judge, MatchesExpected, Verdict
from suiterun.checks.oracles import Oracle, ReferenceFailed
from suiterun.checks.other_targets import OtherTargets
from suiterun.errors import InputError, some
from suiterun.graph.opening import outline_of
from suiterun.results.warnings import TypedWarning
from suiterun.spec.loading import LoadSpec
from suiterun.tensors.raw import Values
from suiterun.workers.faults import Fault
from suiterun.workers.requests import cast_for

_NEARER = 10  # Times, for an opinion to side with one of two answers.
_NEARER_OF_FILES = 2  # Less, since the two runtimes may each round a quantized file in their own way.
_ONE_WORD = "only the stand-in ({}) speaks against {}, and either may be wrong; name a `second_opinion` to decide"
_RERUNS, _SECONDS_OF_RERUNS = 8, 0.25  # Of the reference, since a race does not show in every run.


class Parties(NamedTuple):
    """The target, the oracle and the other runtimes that have a say in one job."""

    target: str
    oracle: Oracle
    second: Callable[[], LoadSpec | None]
    other_targets: OtherTargets
    noisy: Callable[[Step], Collection[str]]  # The outputs that depend on a random operator's generator.
    files: tuple[str, ...] = ()  # The tested file and the one that gave the expected outputs, if they differ.
    new_file: LoadSpec | None = None  # The tested file on the reference's runtime, if they differ.


class SecondOpinion(NamedTuple):
    first: Judge
    fixed: MatchesExpected
    parties: Parties

    def judge(self, answer: Answer) -> Verdict:
        verdict = self.first.judge(answer)
        if verdict.cause != "mismatch":
            return verdict
        own_step, answer = answer.step, answer._replace(step=answer.step.as_reference())
        try:
            corrected = self._computed_afresh(answer)
        except Fault as fault:
            corrected = None
            doubt = f"the reference ({self.parties.oracle.name}) failed on a second run: {fault.message}"
            verdict = replace(verdict, warnings=(*verdict.warnings, TypedWarning("reference", doubt)))
        if corrected is not None:
            answer = answer._replace(expected=corrected)
            verdict = self.first.judge(answer)
            warning = f"the reference ({self.parties.oracle.name}) had given other outputs before; it may have a race"
            verdict = replace(
                verdict, warnings=(*verdict.warnings, TypedWarning("reference", warning)), excused=not verdict.cause
            )
        if verdict.cause != "mismatch":
            return verdict
        if doubt := self._noise(answer, verdict.wrong) or self._contradiction(answer, verdict.wrong):
            return _not_the_targets(verdict, doubt)
        verdict = replace(verdict, error_map=self.fixed.error_map(answer, verdict.wrong))
        if self.parties.files:
            verdict = self.blamed_between_files(answer._replace(step=own_step), verdict)
            if verdict.blame == "model":
                return verdict
        words, is_confirmed = self._second_opinion(answer, verdict.wrong)
        verdict = replace(verdict, message="\n".join(filter(None, [verdict.message, words])))
        if self.parties.oracle.stood_in and not (is_confirmed or self._breaks_declaration(answer, verdict.wrong)):
            return _not_the_targets(verdict, _ONE_WORD.format(self.parties.oracle.name, self.parties.target))
        is_targets = not self.parties.files and (is_confirmed or self.parties.oracle.is_own)
        return replace(verdict, blame="runtime") if is_targets else verdict

    def blamed_between_files(self, answer: Answer, verdict: Verdict) -> Verdict:
        """Runs the new file on the reference too, and blames the file if that shows the same difference."""
        (new, old), load = self.parties.files, self.parties.new_file
        if load is None or answer.expected is None:
            return verdict
        try:
            is_target = load.target.name == self.parties.target
            own = answer.outputs if is_target else self.parties.other_targets.afresh(load, answer.step)
        except (Fault, InputError):
            words = (
                f"{load.target.name} cannot run {new}, so the fault may be the file's or that of {self.parties.target}"
            )
            return replace(verdict, message=f"{verdict.message}\n{words}")
        sides = answer.expected, answer.outputs
        to_old, to_target = (self._distance(own, side, verdict.wrong, answer) for side in sides)
        fails_too = self.fixed._replace(finite_from=None).judge(answer._replace(outputs=own)).cause
        if fails_too or _NEARER_OF_FILES * to_target < to_old:
            words = f"the file is to blame, and no runtime: {new} gives other outputs than {old}"
            return replace(verdict, message=f"{verdict.message}\n{words}", blame="model")
        if not to_target:  # The fault lies in other inputs than these.
            return verdict
        words = f"{self.parties.target} is to blame: on {load.target.name}, {new} does not differ so from {old}"
        return replace(verdict, message=f"{verdict.message}\n{words}", blame="runtime")

    def _noise(self, answer: Answer, wrong: tuple[str, ...]) -> str:
        if not (wrong and set(wrong).issubset(self.parties.noisy(answer.step))):
            return ""
        return (
            f"a random operator decides {some(wrong)}, and ONNX fixes no generator, even with a seed. Under "
            "`inputs`, set whatever scales its noise to 0; or use `reference: none` with `checks`"
        )

    def _computed_afresh(self, answer: Answer) -> Values | None:
        """The reference's outputs, if they are not those that it gave before."""
        parties, reference = self.parties, self.parties.oracle.load
        if reference is None:
            return None
        runs = self._reruns(reference, answer.step)
        fresh = next(runs)
        if not all(self._stands_for(again, answer._replace(expected=fresh)) for again in runs):
            raise ReferenceFailed(
                f"the reference ({parties.oracle.name}) does not repeat itself, so it cannot judge the target"
            )
        if self._stands_for(fresh, answer):
            return None
        parties.oracle.correct(answer.draw, answer.step, fresh)
        return fresh

    def _reruns(self, reference: LoadSpec, step: Step) -> Iterator[Values]:
        """Yields fresh runs of the reference: at least two, and more while they are quick."""
        yield self.parties.other_targets.afresh(reference, step)
        end = time.monotonic() + _SECONDS_OF_RERUNS
        for _ in range(_RERUNS - 1):
            yield self.parties.other_targets.afresh(reference, step)
            if time.monotonic() > end:
                return

    def _stands_for(self, other: Values, answer: Answer) -> bool:
        """Whether it is the expected answer, but for far less than the target's error."""
        assert answer.expected is not None
        names = tuple(answer.expected)
        apart = self._distance(other, answer.expected, names, answer)
        return apart == 0 or (apart <= 1 and apart * _NEARER <= self._distance(answer.outputs, other, names, answer))

    def _distance(self, first: Values, second: Values, names: tuple[str, ...], answer: Answer) -> float:
        """Returns how far two sets of outputs are apart, in default tolerances, which weigh all measures alike."""
        kept = {name: own for name, own in self.fixed.tolerances.items() if name in names}
        plain = {name: own if own.mode in ("ignore", "shape") else own.default() for name, own in kept.items()}
        fixed = self.fixed._replace(tolerances=plain, finite_from=None, must_compare=False)
        ours, theirs = ({name: side[name] for name in names if name in side} for side in (first, second))
        found = fixed.compared(answer._replace(outputs=ours, expected=theirs))[1]
        return math.inf if found.malformed else found.margin

    def _second_opinion(self, answer: Answer, wrong: tuple[str, ...]) -> tuple[str, bool]:
        """Returns a third runtime's opinion in words, and whether it is against the target.

        It never clears the target, since two runtimes may share a fault.
        """
        parties, second = self.parties, self.parties.second()
        if second is None or answer.expected is None:
            return "", False
        try:
            opinion = parties.other_targets.opinion(second, answer.step)
        except (Fault, InputError) as error:
            return f"no second opinion: {second.target.name} cannot run it ({str(error).splitlines()[0][:200]})", False
        sides = answer.expected, answer.outputs
        to_expected, to_target = (self._distance(opinion, side, wrong, answer) for side in sides)
        words, expected = f"second opinion: {second.target.name} agrees with", parties.oracle.name
        if _sides_with(to_expected, to_target):
            return f"{words} {expected}, and not with {parties.target}", True
        if _sides_with(to_target, to_expected):
            return f"{words} {parties.target}, and not with {expected}; either side may be the wrong one", False
        if max(to_expected, to_target) <= 1:
            return f"{words} both {expected} and {parties.target}, within the default tolerance", False
        return f"{words} neither {expected} nor {parties.target}", False

    def _contradiction(self, answer: Answer, wrong: tuple[str, ...]) -> str:
        """Says where the reference gives another shape than ONNX infers, or returns an empty string."""
        for name, given, inferred in self._misshapen(answer.expected or {}, answer, wrong):
            right = ", ".join("?" if size is None else str(size) for size in inferred)
            return (
                f"the reference ({self.parties.oracle.name}) gives {name} the shape {list(given)}, "
                f"but ONNX's shape inference gives [{right}]"
            )
        return ""

    def _breaks_declaration(self, answer: Answer, wrong: tuple[str, ...]) -> bool:
        """Whether ONNX itself speaks against the target's types or shapes. A stand-in's have been held to both."""
        sides = answer.outputs, answer.expected or {}
        has_other_type = any(len({getattr(side.get(name), "dtype", None) for side in sides}) > 1 for name in wrong)
        return has_other_type or any(self._misshapen(answer.outputs, answer, wrong))

    def _misshapen(
        self, side: Values, answer: Answer, wrong: tuple[str, ...]
    ) -> Iterator[tuple[str, tuple[int, ...], tuple[int | None, ...]]]:
        """Yields each output on whose shape the sides differ, and for which ONNX infers another than `side` has."""
        reference, sides = self.parties.oracle.load, (answer.outputs, answer.expected or {})
        tensors = [name for name in wrong if isinstance(side.get(name), np.ndarray)]
        unlike = [name for name in tensors if len({getattr(own.get(name), "shape", None) for own in sides}) > 1]
        if reference is None or not unlike:
            return
        inferred = outline_of(reference.model).shapes_for(cast_for(reference, answer.step.feeds))
        for name in unlike:
            if (shape := inferred.get(name)) is not None and not _fits(side[name].shape, shape):
                yield name, side[name].shape, shape


class BlamesFiles(NamedTuple):
    """Wraps a judge that counts over many answers. The last answer decides whether the file or the target is blamed."""

    counting: Judge
    second_opinion: SecondOpinion

    def judge(self, answer: Answer) -> Verdict:
        verdict = self.counting.judge(answer)
        is_open = verdict.cause == "mismatch" and verdict.is_counted and self.second_opinion.parties.files
        return self.second_opinion.blamed_between_files(answer, verdict) if is_open else verdict


def _not_the_targets(verdict: Verdict, why: str) -> Verdict:
    message = f"{why}\n{verdict.message}"
    return replace(verdict, cause="reference", message=message, disputed=True, blame=None, error_map=None)


def _sides_with(near: float, far: float) -> bool:
    return near <= 1 < far or (near * _NEARER < far and (near <= 1 or math.isfinite(far)))


def _fits(shape: tuple[int, ...], inferred: tuple[int | None, ...]) -> bool:
    pairs = zip(shape, inferred, strict=False)
    return len(shape) == len(inferred) and all(right is None or right < 0 or size == right for size, right in pairs)
