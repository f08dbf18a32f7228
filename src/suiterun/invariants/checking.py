"""Runs the pairs of one invariant, and decides whether a difference is the file's, the runtime's, or no fault."""

import functools
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from msgspec.structs import replace

from suiterun.checks.feeds import Step
from suiterun.checks.judges import Verdict
from suiterun.checks.other_targets import OtherTargets
from suiterun.errors import InputError
from suiterun.graph.facts import Model
from suiterun.graph.weight_copies import DerivedModels
from suiterun.invariants.blame import broken, by_the_reference, reference_for
from suiterun.invariants.overlap import in_common
from suiterun.invariants.pairs import CannotCheck, Pair, Pairs, Run
from suiterun.invariants.sameness import Sameness, in_words, largest_error
from suiterun.results.records import Blame, Invariant
from suiterun.results.warnings import TypedWarning
from suiterun.spec.job import JobSpec
from suiterun.spec.loading import LoadSpec
from suiterun.tensors.raw import Values
from suiterun.workers.faults import Fault
from suiterun.workers.slot import WorkerSlot

_ALIKE = 4  # Times. Two runtimes whose differences are this near each other show the same thing.


class Compared(NamedTuple):
    """The outputs of a pair's two runs."""

    pair: Pair
    first: Values
    second: Values
    predicted: Values  # What the first run says that the second should give.

    @property
    def error(self) -> float:
        return max((largest_error(value, self.second[name]) for name, value in self.predicted.items()), default=0.0)


class Break(NamedTuple):
    verdict: Verdict
    load: LoadSpec  # The file and the runtime on which to look for its beginning.
    seen: Compared  # There.
    on_target: Compared


class Exact(NamedTuple):
    """The tested file on the reference, with its activations in fp32."""

    load: LoadSpec
    sameness: Sameness


class Checker:
    """Checks one job's invariants. `on_target` raises CannotCheck where the model refuses a run."""

    def __init__(self, spec: JobSpec, start: Step, on_target: Run, sameness: Sameness, slot: WorkerSlot) -> None:
        self._spec, self._pairs, self._on_target, self._sameness = spec, Pairs(spec, start), on_target, sameness
        self._slot, self._others, self._reference = slot, OtherTargets(slot), reference_for(spec)
        self._stack = ExitStack()
        self.close = self._stack.close
        self.warnings: list[TypedWarning] = []
        self.held: list[Invariant] = []

    def breaks(self, invariant: Invariant) -> list[Break]:
        """Returns the pairs that break the invariant, the plainest first. Raises Fault where the target fails."""
        found: list[Break] = []
        compared, outputs, problem = set[str](), set[str](), "no output follows it"
        try:
            for place, pair in enumerate(self._pairs.of(invariant, self._on_target)):
                if pair.is_spare and compared and compared == outputs and not found:
                    continue
                try:
                    seen = self._compared(pair, self._on_target)
                except CannotCheck as refusal:
                    problem = str(refusal)
                    continue
                compared, outputs = compared | seen.predicted.keys(), set(seen.second)
                if seen.error and (own := self._weighed(seen, place)):
                    found.append(own)
        except CannotCheck as reason:
            compared, problem = set(), str(reason)
        if not (compared or found):
            self.warnings.append(TypedWarning("coverage", f"the invariant `{invariant}` was not checked: {problem}"))
        elif not found:
            self.held.append(invariant)
        return sorted(found, key=lambda own: own.seen.pair.kind != "changed")

    def _compared(self, pair: Pair, run: Run) -> Compared:
        first, second = run(pair.first), run(pair.second)
        return Compared(pair, first, second, in_common(self._spec, pair, first, second))

    def _elsewhere(self, load: LoadSpec, invariant: Invariant, place: int) -> Compared | None:
        """Runs the same pair on another runtime or file. None means that it cannot be run there."""

        def run(step: Step) -> Values:
            return self._others.afresh(load, step)

        with suppress(Fault, InputError, CannotCheck):
            for number, pair in enumerate(self._pairs.of(invariant, run)):
                if number == place:
                    return self._compared(pair, run)
        return None

    def _weighed(self, seen: Compared, place: int) -> Break | None:
        """Weighs a pair whose bits differ on the target."""
        invariant, reference = seen.pair.invariant, self._reference
        # Coarse arithmetic widens the allowance, so a file's own fault is looked for where there is none.
        in_fp32, model = self._exact, self._spec.load.model
        exact = in_fp32 and self._elsewhere(in_fp32.load, invariant, place)
        if in_fp32 and exact and (wrong := self._wrong(in_fp32.sameness, exact)):
            why = f"it does the same on {reference.target.name}, even with its activations in fp32"
            return Break(_verdict(exact, wrong, "model", why), in_fp32.load, exact, seen)
        is_coupled = any(name.startswith("DynamicQuantize") for name in model.facts.operators)
        wrong = () if is_coupled else self._wrong(self._sameness, seen, warns=not exact)
        if not (wrong or is_coupled):
            return None
        theirs = self._elsewhere(reference, invariant, place)
        does_so_too = theirs.error * _ALIKE >= seen.error if theirs else None
        if is_coupled and not (wrong := self._wrong(self._sameness, seen, warns=False) if does_so_too is False else ()):
            self.warnings.append(_by_design(invariant, model, is_proved=exact is not None))
            return None
        if not does_so_too and self._sameness.suite_allows(seen.predicted, seen.second, wrong):
            return None
        verdict = _verdict(seen, wrong, *by_the_reference(reference.target.name, does_so_too))
        return Break(verdict, *((reference, theirs) if theirs and does_so_too else (self._spec.load, seen)), seen)

    def _wrong(self, sameness: Sameness, seen: Compared, warns: bool = True) -> tuple[str, ...]:
        difference = sameness.between(seen.pair.second, seen.predicted, seen.second)
        if difference.warning and warns:
            self.warnings.append(difference.warning)
        return difference.wrong

    @functools.cached_property
    def _exact(self) -> Exact | None:
        """The tested file as it computes in fp32, if the target computes it more coarsely than that."""
        model, stack = self._spec.load.model, self._stack
        if model.facts.narrow:
            from suiterun.conversion import narrow_weights, undoing  # They import onnx.

            try:
                files = stack.enter_context(closing(DerivedModels(model, self._slot.cache)))
                model = undoing.with_exact_activations(model, files, self._slot.cache)
            except narrow_weights.CannotUndo:
                return None
        elif self._spec.rounding.precision == "fp32":
            return None
        sameness = stack.enter_context(closing(Sameness(self._spec, self._slot, model=model)))
        return Exact(replace(self._reference, model=model), sameness)


def _verdict(seen: Compared, wrong: tuple[str, ...], blame: Blame | None, why: str) -> Verdict:
    symptom = f"{seen.pair.symptom}: {in_words(wrong[0], seen.predicted, seen.second)}"
    return replace(broken(seen.pair.invariant, [symptom], blame, why), wrong=wrong)


def _by_design(invariant: Invariant, model: Model, is_proved: bool) -> TypedWarning:
    from suiterun.conversion.undoing import first_dynamic_quantization  # It imports onnx.

    node = first_dynamic_quantization(model)
    what = {"batch": "the other rows of its batch", "padding": "its padding"}.get(invariant, "how it is decoded")
    words = f"an answer depends on {what}, because {node} takes one scale from a whole tensor"
    if is_proved:
        return TypedWarning("rounding", words)
    return TypedWarning("weak", f"{words}; the file does not run without that, so another cause could hide behind it")
