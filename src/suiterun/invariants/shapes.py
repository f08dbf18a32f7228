"""The invariant `shapes`: an output has the rank, the fixed sizes and the batch that its file declares."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from suiterun.checks.feeds import sizes_in
from suiterun.checks.judges import NO_OBJECTION, Answer, Verdict, lacks_rank_0
from suiterun.checks.other_targets import OtherTargets
from suiterun.errors import InputError
from suiterun.graph.facts import axes_of
from suiterun.invariants.blame import broken, by_the_reference, reference_for
from suiterun.results.warnings import of_kind
from suiterun.spec.job import JobSpec
from suiterun.tensors.raw import Values
from suiterun.workers.faults import Fault

_MOST_SHOWN = 3
#: The kinds of operand whose values say nothing of a shape.
_NO_SHAPES = ("indices", "ids", "positions", "position", "labels", "lengths", "scale", "zero point")


class Misfit(NamedTuple):
    """One output that is not as its file declares."""

    output: str
    axis: int | None  # None where the rank is wrong.
    words: str
    is_failure: bool = True


class DeclaredShapes:
    """What a file declares of its outputs."""

    def __init__(self, spec: JobSpec) -> None:
        facts, inputs = spec.load.model.facts, spec.inputs
        ignored = {name for name, own in spec.tolerances.items() if own.mode == "ignore"}
        tensors = {name: kind.shape for name, kind in facts.outputs.items() if not kind.wrappers}
        self._shapes = {name: shape for name, shape in tensors.items() if shape is not None and name not in ignored}
        self._axes = {name: axes_of(facts, name) for name in facts.inputs}
        self._batch, self._lacks_rank_0 = spec.invariants.batch, lacks_rank_0(spec.load)
        # Where suiterun itself has drawn a size or an axis, the file is not at fault for what follows from it.
        drawn = [inputs.uses.reach.get(name) for name, rule in inputs.rules.items() if not rule.given]
        self._follow_drawn_values = not inputs.samples and any(
            what not in _NO_SHAPES for reach in drawn if reach for what in reach.decides.values()
        )

    def misfits(self, feeds: Values, outputs: Values) -> Iterator[Misfit]:
        sizes, uneven = sizes_in(self._axes, feeds)
        for name in uneven:
            del sizes[name]
        for name, declared in self._shapes.items():
            if isinstance(value := outputs.get(name), np.ndarray) and not self._is_scalar(value.shape, declared):
                yield from self._of_output(name, value.shape, sizes)

    def _is_scalar(self, shape: tuple[int, ...], declared: tuple[object, ...]) -> bool:
        return self._lacks_rank_0 and (shape, declared) == ((1,), ())

    def _of_output(self, name: str, shape: tuple[int, ...], sizes: dict[str, int]) -> Iterator[Misfit]:
        declared, is_failure = self._shapes[name], not self._follow_drawn_values
        if len(shape) != len(declared):
            yield Misfit(name, None, self._in_words(name, shape), is_failure)
            return
        if 0 in shape:  # A merged decoder gives any empty shape for the part of its cache that has not changed.
            return
        for axis, (size, wanted) in enumerate(zip(shape, declared, strict=True)):
            if isinstance(wanted, int) and size != wanted:
                yield Misfit(name, axis, self._in_words(name, shape), is_failure)
            elif isinstance(wanted, str) and size != sizes.get(wanted, size):
                if wanted in self._batch:
                    words = f"{self._in_words(name, shape)}, and {wanted} is {sizes[wanted]}"
                    yield Misfit(name, axis, words, is_failure)
                else:
                    words = f"the file calls axis {axis} of {name} {wanted}, but the inputs' {wanted} has another size"
                    yield Misfit(name, axis, words, is_failure=False)

    def _in_words(self, name: str, shape: tuple[int, ...]) -> str:
        declared = ", ".join("?" if axis is None else str(axis) for axis in self._shapes[name])
        return f"{name} has the shape {list(shape)}, but the file declares [{declared}]"

    def failures(self, feeds: Values, outputs: Values) -> list[Misfit]:
        return [misfit for misfit in self.misfits(feeds, outputs) if misfit.is_failure]


class HasDeclaredShapes:
    """The judge of `shapes`. An output with another shape than the expected one is left to the comparison."""

    def __init__(self, spec: JobSpec, other_targets: OtherTargets) -> None:
        self._spec, self._other_targets, self._declared = spec, other_targets, DeclaredShapes(spec)

    def judge(self, answer: Answer) -> Verdict:
        further = self._spec.inputs.further_at(answer.draw)
        if answer.draw < 0 or (further and further.style):  # The file need not be meant for such values.
            return NO_OBJECTION
        found = [own for own in self._declared.misfits(answer.step.feeds, answer.outputs) if _is_expected(own, answer)]
        if not found:
            return NO_OBJECTION
        warnings = tuple(of_kind("interface", [own.words for own in found if not own.is_failure][:_MOST_SHOWN]))
        failures = list(dict.fromkeys(own.words for own in found if own.is_failure))
        if not failures:
            return Verdict(warnings=warnings)
        blame = by_the_reference(reference_for(self._spec).target.name, self._reference_does_so_too(answer))
        return replace(broken("shapes", failures[:_MOST_SHOWN], *blame), warnings=warnings)

    def _reference_does_so_too(self, answer: Answer) -> bool | None:
        if answer.expected is not None and not self._spec.variant:
            return True
        with suppress(Fault, InputError):
            outputs = self._other_targets.afresh(reference_for(self._spec), answer.step)
            return bool(self._declared.failures(answer.step.feeds, outputs))
        return None


def _is_expected(misfit: Misfit, answer: Answer) -> bool:
    got = answer.outputs[misfit.output]
    return bool(getattr((answer.expected or {}).get(misfit.output, got), "shape", None) == got.shape)
