"""Narrows one failure within a time budget, and says what was found however far it got."""

import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from suiterun.errors import count, some
from suiterun.origins import described, is_same_bug, kind_of, place_in
from suiterun.plan.jobs import Batch, JobSpec, LoadSpec
from suiterun.results import TRACEABLE, Finding, Origin, Result
from suiterun.storage.files import Artifact
from suiterun.triage import quantized, reproducer, variants
from suiterun.triage.account import Account
from suiterun.triage.growth import growth
from suiterun.triage.lab import Lab, OutOfTime, several_tries
from suiterun.triage.nodes import Culprit, NodeSearch
from suiterun.triage.pieces import Pieces
from suiterun.triage.right_values import NoValues
from suiterun.triage.scene import Scene, as_judged
from suiterun.triage.shrinking import Shrinker
from suiterun.triage.specimen import Specimen, only_identities, specimen_of, tried
from suiterun.triage.upstream import Evidence, write_report
from suiterun.workers.slot import WorkerSlot

# Each stage must end by this share of the budget, so that the later ones always get theirs.
_SHAPES_BY, _NODES_BY, _SETTINGS_BY = 0.3, 0.7, 0.8
HANGS_IN_BUDGET = 16
_ROLES = {
    "mismatch": "the first wrong node",
    "crash": "the node that kills the runtime",
    "timeout": "the node that does not finish",
    "unsupported": "the node that the runtime does not support",
    "fallback": "the node that the provider leaves to the CPU",
}


class TriageWork(Struct, frozen=True):
    batch: Batch
    failure: Result
    budget: float
    passed: list[dict[str, int]]  # The batch's shapes that passed.
    folder: str  # For the reproducer, within the output folder.
    reproduced: list[tuple[Origin, str]] = []  # Bugs of this target, each with a reproducer that may be shared.
    repro_command: str = ""  # It runs the job again with its samples published.


def narrow(work: TriageWork, slot: WorkerSlot, emit: Callable[[Finding | Artifact], None]) -> None:
    triage = _Triage(work, slot)
    try:
        triage.run(emit)
        if triage.may_come_and_go():
            triage.start_again_insisting()
            triage.run(emit)
    except OutOfTime:
        triage.account.note(out_of_time=True)
    finally:
        slot.close_companions(keep=work.batch.spec.rounding.runtimes)
    emit(triage.finding())


def _less_patient(spec: JobSpec, seconds: float) -> JobSpec:
    """Each experiment that hangs costs its whole limit."""

    def limited(load: LoadSpec) -> LoadSpec:
        limits = load.limits
        return replace(
            load,
            limits=replace(
                limits, timeout=min(limits.timeout, seconds), load_timeout=min(limits.load_timeout, seconds)
            ),
        )

    return replace(spec, load=limited(spec.load), reference=spec.reference and limited(spec.reference))


class _Triage:
    def __init__(self, work: TriageWork, slot: WorkerSlot) -> None:
        self.work, self.started, self.account = work, time.monotonic(), Account(work.failure)
        spec = as_judged(work.batch, work.failure)
        if work.failure.cause == "timeout":
            spec = _less_patient(spec, round(max(work.budget / HANGS_IN_BUDGET, 1), 1))
        self.lab = Lab(spec, work.failure, slot)
        self.scene = Scene(self.lab, work.batch, self.account)

    def may_come_and_go(self) -> bool:
        """Whether a wrong answer went missing along the way, and is not simply there every time."""
        found, scene = self.account.found, self.scene
        if not self.lab.mismatch or found.repro or found.out_of_time or self.lab.spec.inputs.is_streamed:
            return False
        self.allow(1)
        return bool(scene.steps) and scene.comes_and_goes()

    def start_again_insisting(self) -> None:
        self.account = Account(self.work.failure)
        self.account.sentences.append("it comes and goes with the same inputs, so each experiment had several tries")
        self.lab.seek(self.work.failure)
        self.lab.insists, self.scene = True, Scene(self.lab, self.work.batch, self.account)

    def finding(self) -> Finding:
        account = self.account
        if account.found.out_of_time:
            spent = f"its {self.work.budget:.3g} s" if self.work.budget > 0 else "the time for the whole run"
            account.sentences.append(f"Triage used up {spent}; --triage-budget gives it more")
        seconds = round(time.monotonic() - self.started, 2)
        return replace(account.found, summary=account.summary, compiles=self.lab.compiles, seconds=seconds)

    def allow(self, share: float) -> None:
        self.lab.deadline = self.started + share * self.work.budget

    def run(self, emit: Callable[[Artifact], None]) -> None:
        scene, proof = self.scene, self.work.failure.proof
        self.allow(_NODES_BY)
        if not scene.reproduce():
            return
        if proof and proof.rest:
            self.account.sentences.append(f"a known failure explains {some(proof.nodes)}, but the rest fails too")
            if proof.rest not in TRACEABLE:
                return
            self.lab.seek(replace(self.work.failure, cause=proof.rest, message=proof.message, draw=None, steps=None))
            scene.wrong = []
        elif self.lab.failure.cause != "timeout":
            self.allow(_SHAPES_BY)
            scene.shrink_shape(self.work.passed)
            scene.name_baked_batch()
        self.allow(_NODES_BY)
        pieces = self._pieces()
        if not (specimen := self._without_operators(pieces)):
            pieces, specimen = self._trace(pieces)
        self.allow(1)
        if specimen:
            self._write_reproducer(pieces, specimen, emit)
        if pieces.judge:
            found = self.account.found
            with suppress(OutOfTime, NoValues):
                self.account.note(
                    growth=growth(
                        pieces, {*found.nodes, found.amplified_at or "", *(jump.node for jump in found.jumps)}
                    )
                )

    def _pieces(self) -> Pieces:
        return Pieces(
            self.lab, self.scene.steps, self.scene.judge or self.lab.judges()[0] if self.lab.mismatch else None
        )

    def _without_operators(self, pieces: Pieces) -> Specimen | None:
        if self.lab.failure.cause in ("mismatch", "fallback") or not self.scene.steps[-1].feeds:
            return None
        specimen = tried(pieces, only_identities(pieces))
        if not self.lab.shows_failure(specimen.seen):
            return None
        self.account.sentences.append(
            "no node is to blame: a graph that only hands on its inputs fails in the same way"
        )
        self._note_origin((), specimen)
        return specimen

    def _trace(self, pieces: Pieces) -> tuple[Pieces, Specimen | None]:
        culprit = self._find_node(pieces, self.scene.wrong)
        if len(culprit.nodes) > 1 and not self.lab.mismatch:
            pieces, culprit = self._wrong_upstream(pieces, culprit)
        self._describe(pieces, culprit)
        trial = (culprit.trial if culprit.nodes else None) or pieces.best or culprit.trial
        specimen = specimen_of(pieces, trial) if trial else None
        if not (specimen and culprit.nodes):
            return pieces, specimen
        ops = tuple(dict.fromkeys(pieces.graph.nodes[index].op_type for index in culprit.nodes))
        self._note_origin(ops, specimen)
        can_change = pieces.judged_graph is pieces.graph and self.lab.failure.cause != "timeout"
        return pieces, self._shrunk(pieces, specimen) if can_change else specimen

    def _find_node(self, pieces: Pieces, outputs: list[str]) -> Culprit:
        search, proof, graph = NodeSearch(pieces), self.work.failure.proof, pieces.graph
        known = [index for index, label in enumerate(graph.labels) if proof and label in proof.nodes]
        try:
            if pieces.judge:
                pieces.prepare()
            if pieces.judged_graph is graph or not self._differs_widely(pieces):
                search.run(outputs or list(graph.model.facts.outputs), known)
        except OutOfTime:
            self.account.note(out_of_time=True)
        except NoValues as error:
            search.culprit.note = str(error)
        return search.culprit

    def _wrong_upstream(self, pieces: Pieces, culprit: Culprit) -> tuple[Pieces, Culprit]:
        """A node that fails only after others may just have been given a wrong shape or value."""
        graph, failure, last = pieces.graph, self.lab.failure, culprit.nodes[-1]
        if self.lab.spec.variant or failure.cause in ("timeout", "fallback"):
            return pieces, culprit
        self.lab.seek(replace(failure, cause="mismatch"))
        compared = self._pieces()
        search = NodeSearch(compared)
        with suppress(OutOfTime, NoValues):
            search.among(culprit.nodes[:-1], graph.leaving(culprit.nodes[:-1], [last], ()))
        if not search.culprit.nodes:
            self.lab.seek(failure)
            return pieces, culprit
        self.account.sentences.append(f"{graph.labels[last]} fails because what it is given is wrong")
        return compared, search.culprit

    def _differs_widely(self, pieces: Pieces) -> bool:
        """Whether the two files differ too widely for one node to be blamed."""
        ours, theirs, sentences = pieces.graph, pieces.judged_graph, self.account.sentences
        if quantized.is_quantized(ours) and not quantized.is_quantized(theirs):
            jumps = quantized.largest_losses(pieces)
            listed = ", ".join(f"{jump.node} ({jump.op}, {jump.loss:.1%})" for jump in jumps[:3])
            sentences.append(
                f"of the float model's layers, quantization loses most in {listed or 'none that it shares'}"
            )
        elif words := variants.widely_different(ours, theirs):
            jumps = variants.largest_jumps(pieces)
            listed = ", ".join(f"{jump.node} ({jump.op}, {jump.before:.2g} to {jump.after:.2g})" for jump in jumps[:3])
            sentences.append(
                f"{words}, so no one node is to blame; the relative error jumps most at {listed or 'no shared tensor'}"
            )
        else:
            return False
        self.account.note(jumps=jumps)
        if outputs := [name for name in self.scene.wrong if pieces.knows(name)]:
            pieces.attempt(ours.needed_for(outputs), outputs)
        return True

    def _describe(self, pieces: Pieces, culprit: Culprit) -> None:
        graph = pieces.graph

        def named(index: int) -> str:
            return f"{graph.labels[index]} ({graph.nodes[index].op_type})"

        if culprit.nodes:
            first = culprit.nodes[0]
            labels = tuple(graph.labels[index] for index in culprit.nodes)
            self.account.note(node=labels[0], op=graph.nodes[first].op_type, nodes=labels)
            if len(culprit.nodes) == 1:
                self.account.sentences.append(
                    f"{_ROLES.get(str(self.lab.failure.cause), 'the node that fails')} is {named(first)}"
                )
            else:
                self.account.sentences.append(
                    f"it takes {len(culprit.nodes)} nodes together: {some(map(named, culprit.nodes), 8)}"
                )
        elif culprit.amplifier is not None:
            self.account.note(amplified_at=graph.labels[culprit.amplifier])
            self.account.sentences.append(
                f"no node was found wrong on its own: {named(culprit.amplifier)} amplifies differences in its inputs "
                "that are within the tolerance"
            )
        elif self.account.found.out_of_time and pieces.best:
            self.account.sentences.append(
                f"it still shows in {pieces.size(pieces.best)} nodes, ending at {named(pieces.best.nodes[-1])}"
            )
        if culprit.note:
            self.account.sentences.append(culprit.note)

    def _note_origin(self, ops: tuple[str, ...], specimen: Specimen) -> None:
        cause = self.lab.failure.cause
        assert cause
        message = specimen.seen.message
        self.account.note(
            origin=Origin(cause, ops, kind_of(cause, message), len(specimen.nodes), place=place_in(message))
        )

    def _shrunk(self, pieces: Pieces, specimen: Specimen) -> Specimen:
        self.allow(_SETTINGS_BY)
        shrinker, origin = Shrinker(pieces, specimen), self.account.found.origin
        assert origin
        with suppress(OutOfTime):
            shrinker.run()
        origin = replace(origin, when=shrinker.needed, simplest_type=shrinker.simplest_type)
        self.account.note(origin=replace(origin, untested=tuple(sorted(shrinker.untested))))
        needs = f"it needs {described(shrinker.needed)}" if shrinker.needed else ""
        needless = f"it fails without {some(dict.fromkeys(shrinker.needless), 8)} too" if shrinker.needless else ""
        self.account.sentences += filter(None, ["; ".join(filter(None, [needs, needless]))])
        return shrinker.smallest

    def _write_reproducer(self, pieces: Pieces, specimen: Specimen, emit: Callable[[Artifact], None]) -> None:
        account, origin = self.account, self.account.found.origin
        for other, shared in self.work.reproduced if origin else ():
            if origin and other.size <= origin.size and is_same_bug(origin, other):
                account.note(repro=shared, shares_repro=True)
                account.sentences.append("it shares the reproducer of another model")
                return
        if self.lab.spec.inputs.has_private_samples:
            account.note(repro_command=self.work.repro_command)
            account.sentences.append("a reproducer would hold the sample, so only the replay command writes one")
            return
        folder = self.lab.slot.cache.new_folder() / "reproducer"
        load, runs = reproducer.write_reproducer(pieces, specimen, folder)
        tries = (reproducer.failure_of(self.lab, folder) for _ in (several_tries() if self.lab.insists else [0]))
        if not (failure := next(filter(None, tries), None)):
            self.lab.time_left()
            account.sentences.append("the cut-out model did not fail again on its own, so there is no reproducer")
            return
        judge = pieces.judge.target if pieces.judge else None
        got, files = specimen.seen.outputs, self.work.failure.files
        evidence = Evidence(folder, load, failure, runs, got, account.summary, judge, self.lab.insists, files)
        write_report(evidence, self.lab.slot, max(self.lab.deadline - time.monotonic(), 0))
        for artifact in reproducer.artifacts(folder, self.work.folder):
            emit(artifact)
        account.note(repro=self.work.folder)
        account.sentences.append(f"the reproducer has {count(len(specimen.nodes), 'node')}")
