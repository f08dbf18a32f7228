"""Finds what the jobs left untested: branches that none took, and outputs that were always empty."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from suiterun.checks.feeds import Step
from suiterun.checks.judges import Answer
from suiterun.checks.other_targets import OtherTargets
from suiterun.errors import InputError
from suiterun.graph.opening import from_outline, open_model
from suiterun.graph.weight_copies import DerivedModels
from suiterun.results.records import ANSWERED, Result
from suiterun.results.warnings import of_kind, warned
from suiterun.spec.job import JobSpec
from suiterun.spec.loading import LoadSpec, on_another
from suiterun.spec.uses import Uses
from suiterun.storage.cache import Cache
from suiterun.storage.files import digest_of_bytes, own_build
from suiterun.tensors import wire
from suiterun.workers.faults import Fault

if TYPE_CHECKING:
    from suiterun.graph.outline import Outline

_BRANCHES = ("then", "else")
_MOST_NAMED = 5


class Coverage:
    """The branches and outputs that a batch has left untested so far. A gap that every job has is reported."""

    def __init__(self, spec: JobSpec, other_targets: OtherTargets, cache: Cache) -> None:
        self._spec, self._other_targets, self._cache = spec, other_targets, cache
        self._empty = set(spec.load.model.facts.outputs)
        self._telling: LoadSpec | None = None
        self._files: DerivedModels | None = None
        self._branching = spec.inputs.uses.branching
        self._untaken: set[tuple[int, int]] | None = None if spec.inputs.model else set()

    def close(self) -> None:
        if self._files:
            self._files.close()

    def see(self, answer: Answer) -> None:
        outputs = answer.expected or answer.outputs
        self._empty = {name for name in self._empty if name in outputs and _is_empty(outputs[name])}
        if untaken := self._untaken_so_far():
            try:
                untaken -= self._taken(answer.step)
            except (Fault, InputError, ValueError, LookupError):  # Nothing is claimed that cannot be told.
                untaken.clear()

    def gaps(self) -> tuple[str, ...]:
        untaken, labels = self._untaken_so_far(), self._branching
        if not (self._empty or untaken):
            return ()
        return (
            *(f"no job took the {_BRANCHES[side]} branch of {labels[number]}" for number, side in sorted(untaken)),
            *(f"the output {name} was empty in every job" for name in sorted(self._empty)),
        )

    def _untaken_so_far(self) -> set[tuple[int, int]]:
        if self._untaken is None:
            inputs = self._spec.inputs
            if inputs.model and inputs.uses == Uses():
                with suppress(InputError):
                    self._branching = from_outline(inputs.model, self._cache, "branching", dict[int, str], _varying_ifs)
            self._untaken = {(number, side) for number in self._branching for side in (0, 1)}
        return self._untaken

    def _taken(self, step: Step) -> set[tuple[int, int]]:
        model = self._spec.inputs.model
        assert model
        key = digest_of_bytes([f"branches {model.digest} {own_build()}".encode(), *wire.encode({}, step.feeds)])
        if (stored := self._cache.get(key)) is None:
            self._telling = self._telling or self._variant()
            [counts] = self._other_targets.opinion(self._telling, step).values()
            self._cache.put(key, [stored := memoryview((counts > 0).tobytes())])
        return {divmod(place, 2) for place, taken in enumerate(bytes(stored)) if taken}

    def _variant(self) -> LoadSpec:
        from suiterun.inputs.validity.branches import tell_branches  # It imports onnx.

        model = self._spec.inputs.model
        assert model
        self._files = self._files or DerivedModels(model, self._cache)
        self._files.copy_weights(model.file.companions)
        path = self._files.save(tell_branches(model.file.path).SerializeToString())
        load = on_another(self._spec.load, self._spec.rounding.runtimes[0])
        return replace(load, model=open_model(path, self._cache))


def _varying_ifs(outline: "Outline") -> dict[int, str]:
    from suiterun.inputs.validity.branches import varying_ifs  # It imports onnx.

    return varying_ifs(outline)


def _is_empty(value: object) -> bool:
    return value.size == 0 if isinstance(value, np.ndarray) else not value


def with_gaps_as_warnings(jobs: list[Result]) -> list[Result]:
    """Warns of the branches and outputs that none of a model's jobs tested."""
    gaps = {job.model: job.gaps for job in jobs if job.gaps}
    answered = [job for job in jobs if job.model in gaps and job.cause in ANSWERED and not job.latency_job]
    for job in answered:
        if job.reference is not None and job.gaps != gaps[job.model]:
            gaps[job.model] = tuple(gap for gap in gaps[job.model] if gap in job.gaps)
    return [warned(job, *of_kind("coverage", _listed(gaps[job.model]))) if job.gaps else job for job in jobs]


def _listed(gaps: tuple[str, ...]) -> tuple[str, ...]:
    more = len(gaps) - _MOST_NAMED
    return (*gaps[:_MOST_NAMED], f"{more:,} more branches or outputs went untested") if more > 0 else gaps
