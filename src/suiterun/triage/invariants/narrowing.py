"""Brings a broken invariant about again, names the node at which it begins, and has its reproducer written."""

from collections.abc import Callable
from contextlib import closing, suppress

from msgspec.structs import replace

from suiterun.checks.feeds import Step
from suiterun.checks.runner import Runner
from suiterun.errors import InputError
from suiterun.graph.cutting import Graph
from suiterun.invariants.blame import reference_for
from suiterun.invariants.checking import Checker
from suiterun.invariants.job import FirstInputs, TargetRuns
from suiterun.invariants.sameness import Sameness
from suiterun.invariants.shapes import DeclaredShapes
from suiterun.results.records import Origin
from suiterun.rounding.measurer import Measurer
from suiterun.spec.loading import LoadSpec
from suiterun.storage.files import Artifact
from suiterun.triage import reproducer
from suiterun.triage.experiments import Experiments
from suiterun.triage.finding import Clues, Culprit, Recurrence
from suiterun.triage.inner_tensors import InnerTensors, NoValues
from suiterun.triage.invariants.beginning import where_pair_parts, where_shape_arises
from suiterun.triage.invariants.folder import Shown, write_folder
from suiterun.triage.reproduce import Reproduction
from suiterun.triage.work import TriageWork
from suiterun.workers.faults import Fault
from suiterun.workers.session import RemoteSession


def narrow_invariant(
    work: TriageWork, experiments: Experiments, clues: Clues, emit: Callable[[Artifact], None]
) -> None:
    """Fills in the clues. Raises OutOfTime."""
    failure, search = work.failure, _Search(work, experiments, clues)
    assert failure.invariant
    clues.note(origin=Origin("invariant", (), failure.invariant, 0))
    shown = None
    with suppress(Fault, InputError):
        shown = {"shapes": search.of_shapes, "memory": search.of_memory}.get(failure.invariant, search.of_pairs)()
    experiments.time_left()
    if shown is None:
        clues.recurrence = Recurrence("never")
    elif experiments.spec.inputs.has_private_samples:
        clues.note(repro_command=work.repro_command)
        clues.reproducer = "private"
    else:
        _write_reproducer(work, experiments, clues, shown, emit)


class _WrongShapes(Reproduction):
    """The search for the smallest sizes at which an output has another shape than its file declares."""

    def fails(self, steps: list[Step]) -> bool | None:
        seen = self.experiments.on_target(self.spec.load, steps)
        return None if seen.fault else bool(DeclaredShapes(self.spec).failures(steps[-1].feeds, seen.outputs))


class _Search:
    def __init__(self, work: TriageWork, experiments: Experiments, clues: Clues) -> None:
        self._work, self._experiments, self._clues, self._spec = work, experiments, clues, experiments.spec
        self._case = next(case for case in work.batch.cases if case.name == work.failure.case)

    def _start(self) -> Step:
        return FirstInputs(self._spec, self._case, self._experiments.slot.cache.contents).step(0)

    def of_memory(self) -> Shown:
        return Shown(self._start(), [])

    def of_shapes(self) -> Shown | None:
        reproduction, experiments = _WrongShapes(self._experiments, self._work.batch, self._clues), self._experiments
        if self._case.is_invariants:
            reproduction.steps = [self._start()]
        elif not reproduction.reproduce():
            return None
        reproduction.shrink_shape(self._work.passed)
        step = reproduction.steps[-1]
        outputs = experiments.on_target(self._spec.load, reproduction.steps).outputs
        if not (misfits := DeclaredShapes(self._spec).failures(step.feeds, outputs)):
            return None
        load = reference_for(self._spec) if self._work.failure.blame == "model" else self._spec.load
        self._locate(load, [step], lambda inner: where_shape_arises(inner, misfits[0]))
        return Shown(step, [(step, outputs)])

    def of_pairs(self) -> Shown | None:
        spec, slot, start, invariant = self._spec, self._experiments.slot, self._start(), self._work.failure.invariant
        assert invariant
        session = RemoteSession(slot, spec.load, may_fall_back=True)
        session.deadline = self._experiments.deadline
        with (
            closing(Measurer(spec.rounding, spec.load, slot, session.deadline)) as measurer,
            closing(Sameness(spec, slot, measurer)) as sameness,
            closing(Checker(spec, start, TargetRuns(spec, Runner(session)), sameness, slot)) as checker,
        ):
            if not (breaks := checker.breaks(invariant)):
                return None
            # Where one run is a part of the other, their sizes tell which values inside the graph belong together.
            found = next((own for own in breaks if own.seen.pair.kind == "cut"), breaks[0])
            pair = found.seen.pair
            steps = [pair.first, pair.second]
            self._locate(found.load, steps, lambda inner: where_pair_parts(inner, pair, found.verdict.wrong))
        seen = breaks[0].on_target
        return Shown(start, [(seen.pair.first, seen.first), (seen.pair.second, seen.second)])

    def _locate(self, load: LoadSpec, steps: list[Step], find: Callable[[InnerTensors], int | None]) -> None:
        clues, graph = self._clues, Graph(load.model)
        clues.graph, clues.cause = graph, "invariant"
        try:
            node = find(InnerTensors(self._experiments, graph, steps, [load]))
        except NoValues as error:
            clues.culprit = Culprit(problem=str(error))
            return
        clues.culprit = Culprit(is_lost_by_cutting=True) if node is None else Culprit([node])
        if node is not None and clues.finding.origin:
            label, op = graph.labels[node], graph.nodes[node].op_type
            clues.note(node=label, op=op, nodes=(label,), origin=replace(clues.finding.origin, ops=(op,)))


def _write_reproducer(
    work: TriageWork, experiments: Experiments, clues: Clues, shown: Shown, emit: Callable[[Artifact], None]
) -> None:
    folder = experiments.slot.cache.new_folder() / "reproducer"
    write_folder(experiments, clues, shown, folder)
    if not reproducer.failure_of(experiments, folder):
        experiments.time_left()
        clues.reproducer = "passes"
        return
    for artifact in reproducer.artifacts(folder, work.folder):
        emit(artifact)
    clues.note(repro=work.folder)
    clues.reproducer = "both runs" if len(shown.runs) > 1 else "whole"
