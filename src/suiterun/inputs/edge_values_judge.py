"""The judge of wide and special values. It leaves out what the references cannot settle."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from suiterun.checks.judges import NO_OBJECTION, AllOf, Answer, Judge, Verdict
from suiterun.checks.oracles import LeftOut, ReferenceFailed
from suiterun.checks.second_opinion import Parties
from suiterun.compare.measures import tensors_in
from suiterun.compare.positions import as_far_off, differing, same_bits
from suiterun.compare.tolerance import Tolerance
from suiterun.errors import InputError
from suiterun.rounding.judge import WithinRounding
from suiterun.spec.inputs import InputSpec
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, is_float, name_of
from suiterun.workers.faults import Fault

_NEAR_END_OF_FP16 = 6e4
_EXACT = Tolerance(rtol=0, atol=0)


class ByKindOfDraw(NamedTuple):
    inputs: InputSpec
    plain: Judge  # Another branch's draw is plain too.
    further: Judge
    properties: Sequence[Judge]

    def judge(self, answer: Answer) -> Verdict:
        draw = self.inputs.further_at(answer.draw)
        if draw is None:
            return self.plain.judge(answer)
        if draw.style is None:
            return self._another_branch(answer)
        return AllOf([self.further, *self._properties_for(answer)]).judge(answer)

    def _another_branch(self, answer: Answer) -> Verdict:
        try:
            return self.plain.judge(answer)
        except ReferenceFailed as error:
            raise LeftOut(str(error).partition("\n")[0]) from None

    def _properties_for(self, answer: Answer) -> Sequence[Judge]:
        """Returns the `checks` that the reference meets too, since they were written for usual inputs."""
        if answer.expected is None:
            return ()
        by_reference = answer._replace(outputs=answer.expected)
        return [judge for judge in self.properties if not judge.judge(by_reference).cause]


class EdgeValuesJudge(NamedTuple):
    plain: WithinRounding
    parties: Parties
    in_fp16: bool

    def judge(self, answer: Answer) -> Verdict:
        """Judges the values that the references agree on. Raises LeftOut."""
        expected = answer.expected
        if expected is None:
            return NO_OBJECTION
        if same_bits(answer.outputs, expected):
            return Verdict(judged=1.0)
        left_out = {name: _beyond_fp16(want) for name, want in _tensors(expected).items() if self.in_fp16}
        verdict = self._without(left_out, answer)
        if verdict.cause == "mismatch" and (disputed := self._disputed(answer)):
            left_out |= {name: places | left_out.get(name, False) for name, places in disputed.items()}
            verdict = self._without(left_out, answer)
        return verdict

    def _without(self, left_out: dict[str, Array], answer: Answer) -> Verdict:
        expected, outputs, count = answer.expected or {}, dict(answer.outputs), 0
        for name, places in left_out.items():
            got, want = outputs.get(name), expected[name]
            if isinstance(got, np.ndarray) and got.shape == want.shape and places.any():
                count += int((places & differing(got, want, _EXACT)).sum())
                outputs[name] = np.where(places, want, got.astype(want.dtype))
        total = sum(tensor.size for value in expected.values() for tensor in tensors_in(value))
        verdict = self._measured(answer._replace(outputs=outputs))
        return replace(
            verdict,
            judged=1 - count / max(total, 1),
            warnings=(),
            excused=False,
            message=verdict.message if verdict.cause else "",
        )

    def _tolerance(self, name: str) -> Tolerance:
        return self.plain.fixed.tolerances.get(name, Tolerance()).default()

    def _measured(self, answer: Answer) -> Verdict:
        given = self.plain.fixed._replace(finite_from=None)
        try:
            verdict = self.plain._replace(fixed=given).judge(answer)
        except ReferenceFailed as error:
            if not (verdict := given.in_numbers().judge(answer)).cause:
                return verdict
            raise LeftOut(str(error).partition("\n")[0]) from None
        if verdict.cause and verdict.unmeasured:  # Where values cancel, no fixed number fits.
            raise LeftOut(verdict.unmeasured.partition("\n")[0])
        return verdict

    def _disputed(self, answer: Answer) -> dict[str, Array]:
        """Where a second opinion differs from the reference: beyond the default, or about as much as the target."""
        opinion: Values = {}
        with suppress(Fault, InputError):
            opinion = (
                self.parties.other_targets.opinion(second, answer.step) if (second := self.parties.second()) else {}
            )
        found = {}
        for name, want in _tensors(answer.expected or {}).items():
            other, got = opinion.get(name), answer.outputs.get(name)
            if not (isinstance(other, np.ndarray) and isinstance(got, np.ndarray)):
                continue
            if other.shape != want.shape != got.shape:
                raise LeftOut(f"the two references disagree on the shape of {name}")
            if other.shape == want.shape == got.shape:
                found[name] = differing(other, want, self._tolerance(name)) | as_far_off(other, got, want)
        return {name: places for name, places in found.items() if places.any()}


def _tensors(values: Values) -> dict[str, Any]:
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray) and value.dtype != object}


def _beyond_fp16(want: Array) -> Array:
    if not is_float(name_of(want.dtype)):
        return np.zeros(want.shape, bool)
    return np.asarray(np.isfinite(want) & (np.abs(want) > np.float32(_NEAR_END_OF_FP16)))
