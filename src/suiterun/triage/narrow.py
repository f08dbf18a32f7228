"""Narrows one failure within a time budget, and says what was found however far it got."""

import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from suiterun.backends.weights import all_nodes, subgraphs
from suiterun.results.bug_signature import is_same_bug, kind_of, place_in
from suiterun.results.records import TRACEABLE, Finding, Origin
from suiterun.spec.job import JobSpec
from suiterun.spec.loading import LoadSpec
from suiterun.storage.files import Artifact
from suiterun.triage import reproducer
from suiterun.triage.bystanders import needed_operators
from suiterun.triage.error_growth import growth, is_quantized, largest_jumps, largest_losses, wide_difference
from suiterun.triage.experiments import Experiments, OutOfTime, several_tries
from suiterun.triage.finding import Clues, Culprit, finished, summary_of
from suiterun.triage.inner_tensors import NoValues
from suiterun.triage.invariants import narrow_invariant
from suiterun.triage.nodes import NodeSearch
from suiterun.triage.pieces import Pieces
from suiterun.triage.reproduce import Reproduction, as_judged
from suiterun.triage.settings import needed_settings
from suiterun.triage.shrinking import Shrinker
from suiterun.triage.submodel import Submodel, only_identities, submodel_of, tried
from suiterun.triage.upstream import Evidence, write_report
from suiterun.triage.wide_types import lost_by_copying
from suiterun.triage.work import TriageWork
from suiterun.workers.slot import WorkerSlot

# Each stage must end by this share of the budget, so that the later ones always get theirs.
_SHAPES_BY, _NODES_BY, _ATTRIBUTES_BY, _SETTINGS_BY = 0.3, 0.65, 0.75, 0.85
HANGS_IN_BUDGET = 16


def narrow(work: TriageWork, slot: WorkerSlot, emit: Callable[[Finding | Artifact], None]) -> None:
    triage = _Triage(work, slot)
    try:
        triage.run(emit)
        if triage.may_come_and_go():
            triage.start_again_insisting()
            triage.run(emit)
    except OutOfTime:
        triage.clues.note(out_of_time=True)
    finally:
        slot.close_companions(keep=work.batch.spec.rounding.runtimes)
    emit(triage.finding())


def _less_patient(spec: JobSpec, seconds: float) -> JobSpec:
    """Returns the spec with shorter time limits, since each experiment that hangs costs its whole limit."""

    def limited(load: LoadSpec) -> LoadSpec:
        limits = load.limits
        return replace(
            load,
            limits=replace(
                limits, timeout=min(limits.timeout, seconds), load_timeout=min(limits.load_timeout, seconds)
            ),
        )

    return replace(spec, load=limited(spec.load), reference=spec.reference and limited(spec.reference))


def _inner_operators(submodel: Submodel) -> set[str]:
    return {own.op_type for node in submodel.nodes for graph in subgraphs(node) for own in all_nodes(graph.node)}


class _Triage:
    def __init__(self, work: TriageWork, slot: WorkerSlot) -> None:
        self.work, self.started, self.clues = work, time.monotonic(), Clues.about(work.failure, work.budget)
        spec = as_judged(work.batch, work.failure)
        if work.failure.cause == "timeout":
            spec = _less_patient(spec, round(max(work.budget / HANGS_IN_BUDGET, 1), 1))
        self.experiments = Experiments(spec, work.failure, slot, work.baseline)
        self.reproduction = Reproduction(self.experiments, work.batch, self.clues)

    def may_come_and_go(self) -> bool:
        """Whether a wrong answer went missing along the way, and is not simply there every time."""
        found, reproduction = self.clues.finding, self.reproduction
        if (
            not self.experiments.mismatch
            or found.repro
            or found.out_of_time
            or self.experiments.spec.inputs.is_streamed
        ):
            return False
        self.allow(1)
        return bool(reproduction.steps) and reproduction.comes_and_goes()

    def start_again_insisting(self) -> None:
        self.clues = Clues.about(self.work.failure, self.work.budget)
        self.clues.is_intermittent = True
        self.experiments.seek(self.work.failure)
        self.experiments.insists, self.reproduction = True, Reproduction(self.experiments, self.work.batch, self.clues)

    def finding(self) -> Finding:
        seconds = round(time.monotonic() - self.started, 2)
        return replace(finished(self.clues), compiles=self.experiments.compiles, seconds=seconds)

    def allow(self, share: float) -> None:
        self.experiments.deadline = self.started + share * self.work.budget

    def run(self, emit: Callable[[Artifact], None]) -> None:
        if self.work.failure.cause == "invariant":
            self.allow(1)
            narrow_invariant(self.work, self.experiments, self.clues, emit)
            return
        reproduction, proof = self.reproduction, self.work.failure.proof
        self.allow(_NODES_BY)
        if not reproduction.reproduce():
            return
        if proof and proof.rest:
            self.clues.known_nodes = proof.nodes
            if proof.rest not in TRACEABLE:
                return
            self.experiments.seek(
                replace(self.work.failure, cause=proof.rest, message=proof.message, draw=None, steps=None)
            )
            reproduction.wrong = []
        elif self.experiments.failure.cause != "timeout" and not self._is_for_any_shape():
            self.allow(_SHAPES_BY)
            reproduction.shrink_shape(self.work.passed)
            reproduction.name_baked_batch()
        self.allow(_NODES_BY)
        pieces = self._pieces()
        if not (submodel := self._without_operators(pieces)):
            pieces, submodel = self._trace(pieces)
        if submodel and self.experiments.shows_failure(submodel.seen):
            self._note_settings(pieces, submodel)
        self.allow(1)
        if submodel:
            self._write_reproducer(pieces, submodel, emit)
        if pieces.judge:
            found = self.clues.finding
            with suppress(OutOfTime, NoValues):
                self.clues.note(
                    growth=growth(
                        pieces, {*found.nodes, found.amplified_at or "", *(jump.node for jump in found.jumps)}
                    )
                )

    def _is_for_any_shape(self) -> bool:
        """Whether the failure is in one compile for all the shapes, so that no shape is smaller."""
        return self.work.failure.phase == "load" and bool(self.experiments.spec.load.ranges)

    def _pieces(self) -> Pieces:
        return Pieces(
            self.experiments,
            self.reproduction.steps,
            self.reproduction.judge or self.experiments.judges()[0] if self.experiments.mismatch else None,
        )

    def _without_operators(self, pieces: Pieces) -> Submodel | None:
        if self.experiments.failure.cause in ("mismatch", "fallback") or not self.reproduction.steps[-1].feeds:
            return None
        submodel = tried(pieces, only_identities(pieces))
        if not self.experiments.shows_failure(submodel.seen):
            return None
        self.clues.needs_no_node = True
        self._note_origin((), submodel)
        return submodel

    def _trace(self, pieces: Pieces) -> tuple[Pieces, Submodel | None]:
        culprit = self._find_node(pieces, self.reproduction.wrong)
        if len(culprit.nodes) > 1 and not self.experiments.mismatch:
            pieces, culprit = self._wrong_upstream(pieces, culprit)
        self._note_culprit(pieces, culprit)
        trial = (culprit.trial if culprit.nodes else None) or pieces.best or culprit.trial
        submodel = submodel_of(pieces, trial) if trial else None
        if not (submodel and culprit.nodes):
            return pieces, submodel
        ops = tuple(dict.fromkeys(pieces.graph.nodes[index].op_type for index in culprit.nodes))
        self._note_origin(ops, submodel)
        can_change = pieces.judged_graph is pieces.graph and self.experiments.failure.cause != "timeout"
        if not can_change:
            return pieces, submodel
        self._note_core(pieces, submodel)
        submodel = self._shrunk(pieces, submodel)
        with suppress(OutOfTime):
            submodel = self._without_its_operator(pieces, submodel)
        return pieces, submodel

    def _note_core(self, pieces: Pieces, submodel: Submodel) -> None:
        origin = self.clues.finding.origin
        assert origin
        with suppress(OutOfTime, NoValues):
            if (core := needed_operators(pieces, submodel)) != origin.ops:
                self.clues.note(origin=replace(origin, core=core))

    def _without_its_operator(self, pieces: Pieces, submodel: Submodel) -> Submodel:
        origin = self.clues.finding.origin
        assert origin
        if not (self.experiments.mismatch and (found := lost_by_copying(pieces, submodel, origin.when.get("type")))):
            return submodel
        self.clues.narrowed_type, self.clues.needless = found[0], []
        self.clues.note(origin=Origin("mismatch", (), "wrong values", size=1, when={"type": found[0]}))
        return found[1]

    def _find_node(self, pieces: Pieces, outputs: list[str]) -> Culprit:
        search, proof, graph = NodeSearch(pieces), self.work.failure.proof, pieces.graph
        known = [index for index, label in enumerate(graph.labels) if proof and label in proof.nodes]
        try:
            if pieces.judge:
                pieces.prepare()
            if pieces.judged_graph is graph or not self._differs_widely(pieces):
                search.run(outputs or list(graph.model.facts.outputs), known)
        except OutOfTime:
            self.clues.note(out_of_time=True)
        except NoValues as error:
            search.culprit.problem = str(error)
        return search.culprit

    def _wrong_upstream(self, pieces: Pieces, culprit: Culprit) -> tuple[Pieces, Culprit]:
        """Looks for a wrong node before a group that fails. The last node may just have been given a wrong value."""
        graph, failure, last = pieces.graph, self.experiments.failure, culprit.nodes[-1]
        spec = self.experiments.spec
        if spec.variant or spec.load.target.compile_only or failure.cause in ("timeout", "fallback"):
            return pieces, culprit
        self.experiments.seek(replace(failure, cause="mismatch"))
        compared = self._pieces()
        search = NodeSearch(compared)
        with suppress(OutOfTime, NoValues):
            search.among(culprit.nodes[:-1], graph.leaving(culprit.nodes[:-1], [last], ()))
        if not search.culprit.nodes:
            self.experiments.seek(failure)
            return pieces, culprit
        self.clues.misled_node = last
        return compared, search.culprit

    def _differs_widely(self, pieces: Pieces) -> bool:
        """Whether the two files differ too widely for one node to be blamed."""
        ours, theirs = pieces.graph, pieces.judged_graph
        if is_quantized(ours) and not is_quantized(theirs):
            jumps = largest_losses(pieces)
            self.clues.is_quantized = True
        elif difference := wide_difference(ours, theirs):
            jumps = largest_jumps(pieces)
            self.clues.file_difference = difference
        else:
            return False
        self.clues.note(jumps=jumps)
        if outputs := [name for name in self.reproduction.wrong if pieces.knows(name)]:
            pieces.attempt(ours.needed_for(outputs), outputs)
        return True

    def _note_culprit(self, pieces: Pieces, culprit: Culprit) -> None:
        clues, graph = self.clues, pieces.graph
        clues.graph, clues.culprit, clues.cause = graph, culprit, self.experiments.failure.cause
        if culprit.nodes:
            labels = tuple(graph.labels[index] for index in culprit.nodes)
            clues.note(node=labels[0], op=graph.nodes[culprit.nodes[0]].op_type, nodes=labels)
        elif culprit.amplifier is not None:
            clues.note(amplified_at=graph.labels[culprit.amplifier])
        elif clues.finding.out_of_time and pieces.best:
            clues.smallest_piece = pieces.size(pieces.best), pieces.best.nodes[-1]

    def _note_origin(self, ops: tuple[str, ...], submodel: Submodel) -> None:
        cause = self.experiments.failure.cause
        assert cause
        message = submodel.seen.message
        kind, inner = kind_of(cause, message), _inner_operators(submodel)
        named = inner.intersection(kind.split())  # The runtime says which node of a subgraph it refuses.
        core = tuple(named) if len(named) == len(ops) == 1 and ops[0] not in kind.split() else ()
        self.clues.note(origin=Origin(cause, ops, kind, len(submodel.nodes), place=place_in(message), core=core))

    def _shrunk(self, pieces: Pieces, submodel: Submodel) -> Submodel:
        self.allow(_ATTRIBUTES_BY)
        shrinker, origin = Shrinker(pieces, submodel), self.clues.finding.origin
        assert origin
        with suppress(OutOfTime):
            shrinker.run()
        origin = replace(origin, when=shrinker.needed, simplest_type=shrinker.simplest_type)
        self.clues.note(origin=replace(origin, untested=tuple(sorted(shrinker.untested))))
        self.clues.needless = shrinker.needless
        return shrinker.smallest

    def _note_settings(self, pieces: Pieces, submodel: Submodel) -> None:
        self.clues.baseline = self.work.baseline.name if self.work.baseline else ""
        if self.experiments.failure.cause == "fallback" or self.work.failure.blame == "model":
            return
        self.allow(_SETTINGS_BY)
        with suppress(OutOfTime):
            for name, value in needed_settings(pieces, submodel):
                self.clues.note(settings=self.clues.finding.settings | {name: value})
                if name == "optimizer" and (origin := self.clues.finding.origin):
                    self.clues.note(origin=replace(origin, optimizer=value))

    def _write_reproducer(self, pieces: Pieces, submodel: Submodel, emit: Callable[[Artifact], None]) -> None:
        clues, origin = self.clues, self.clues.finding.origin
        for other, shared in self.work.reproduced if origin else ():
            if origin and other.size <= origin.size and is_same_bug(origin, other):
                clues.note(repro=shared, shares_repro=True)
                clues.reproducer = "shared"
                return
        if self.experiments.spec.inputs.has_private_samples:
            clues.note(repro_command=self.work.repro_command)
            clues.reproducer = "private"
            return
        folder = self.experiments.slot.cache.new_folder() / "reproducer"
        load, runs = reproducer.write_reproducer(pieces, submodel, folder)
        tries = (
            reproducer.failure_of(self.experiments, folder)
            for _ in (several_tries() if self.experiments.insists else [0])
        )
        if not (failure := next(filter(None, tries), None)):
            self.experiments.time_left()
            clues.reproducer = "passes"
            return
        judge = pieces.judge.target if pieces.judge else None
        got, files = submodel.seen.outputs, self.work.failure.files
        evidence = Evidence(folder, load, failure, runs, got, summary_of(clues), judge, self.experiments.insists, files)
        write_report(evidence, self.experiments.slot, max(self.experiments.deadline - time.monotonic(), 0))
        for artifact in reproducer.artifacts(folder, self.work.folder):
            emit(artifact)
        clues.note(repro=self.work.folder)
        clues.reproducer, clues.reproducer_nodes = "written", len(submodel.nodes)
