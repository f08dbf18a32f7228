"""Proves that known failures with `op` explain a job: their nodes fail, and the model without them is right."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from suiterun.cautions import Caution, warned
from suiterun.checks.choosing import feeds_of
from suiterun.checks.feeds import Step
from suiterun.errors import InputError, some
from suiterun.plan.jobs import Batch, LoadSpec
from suiterun.results import KnownBug, Proof, Result
from suiterun.triage import streams
from suiterun.triage.account import Account
from suiterun.triage.lab import Lab, Observation, OutOfTime
from suiterun.triage.pieces import NOT_RUN, Pieces
from suiterun.triage.right_values import NoValues
from suiterun.triage.scene import Scene, as_judged
from suiterun.triage.suspects import suspects_of
from suiterun.values.tolerance import Tolerance
from suiterun.workers.slot import WorkerSlot


class ProofWork(Struct, frozen=True):
    batch: Batch
    failures: list[tuple[Result, list[KnownBug]]]
    budget: float  # For each.


def prove(work: ProofWork, slot: WorkerSlot, emit: Callable[[Result], None]) -> None:
    try:
        for failure, bugs in work.failures:
            emit(_with_proof(_Prover(work.batch, failure, slot, work.budget), bugs))
    finally:
        slot.close_companions(keep=work.batch.spec.rounding.runtimes)


def _with_proof(prover: "_Prover", bugs: list[KnownBug]) -> Result:
    failure = prover.failure
    try:
        proof = prover.prove(bugs)
    except (OutOfTime, NoValues, InputError) as error:
        why = "the time ran out; --triage-budget gives it more" if isinstance(error, OutOfTime) else error
        return warned(failure, Caution("known-failure", f"a known failure with `op` could not be proved: {why}"))
    if proof and proof.rest:
        words = f"a known failure explains {some(proof.nodes)}, but the rest fails too, with `{proof.rest}`"
        return replace(failure, proof=proof, message=f"{failure.message}\n{words}: {proof.message}")
    return replace(failure, proof=proof)


class _Prover:
    def __init__(self, batch: Batch, failure: Result, slot: WorkerSlot, budget: float) -> None:
        self.failure, self.lab = failure, Lab(as_judged(batch.spec, failure), failure, slot)
        self.lab.deadline = time.monotonic() + budget
        self._batch, self._scene = batch, Scene(self.lab, batch, Account(failure))

    def prove(self, bugs: list[KnownBug]) -> Proof | None:
        """None if none of them causes this failure."""
        problem = None
        for judge in self._judges():
            try:
                proof = self._prove(bugs, judge)
                if not proof and self.lab.mismatch:  # The fault may come and go. Then the rest gets more tries too.
                    self.lab.insists = True
                    proof = self._prove(bugs, judge)
                return proof
            except NoValues as error:
                problem = problem or error
        raise problem or NoValues("no reference reproduces the stored outputs")

    def _judges(self) -> list[LoadSpec | None]:
        if self._scene.case.has_outputs:
            return [self._scene.judge] if self._scene.confirm_stored() else []
        return [*self.lab.judges()] if self.lab.spec.reference else [None]

    def _prove(self, bugs: list[KnownBug], judge: LoadSpec | None) -> Proof | None:
        guilty: dict[int, list[int]] = {}  # By the bug's place.
        in_turn = sorted(range(len(bugs)), key=lambda place: bugs[place].together)
        for pieces in self._every_draw(judge):
            for place in [place for place in in_turn if place not in guilty]:
                alike = [other for other in guilty if set(bugs[other].causes) & set(bugs[place].causes)]
                taken = {index for other in alike for index in guilty[other]}
                if nodes := self._failing_nodes(pieces, bugs[place], taken):
                    guilty[place] = nodes
            if len(guilty) == len(bugs):
                break
        if not any(self.failure.cause in bugs[place].causes for place in guilty):
            return None
        known = sorted({index for nodes in guilty.values() for index in nodes})
        proof = Proof(
            tuple(bugs[place] for place in sorted(guilty)), tuple(pieces.graph.labels[index] for index in known)
        )
        for pieces in self._every_draw(judge):
            rest = [index for index in _computing(pieces) if index not in known]
            if (seen := _try(pieces, rest)).cause:
                return replace(proof, rest=seen.cause, message=seen.message.partition("\n")[0])
        return proof

    def _failing_nodes(self, pieces: Pieces, bug: KnownBug, taken: set[int]) -> list[int]:
        """Those that the entry is about, if they fail as it says."""
        nodes = suspects_of(
            bug, pieces, [index for index in _computing(pieces) if not (bug.together and index in taken)]
        )
        if not nodes or self._cause_in(pieces, nodes) not in bug.causes:
            return []
        apart = ([index for index in nodes if pieces.graph.nodes[index].op_type == op] for op in bug.ops)
        fails_apart = (
            bug.together and len(bug.ops) > 1 and any(self._cause_in(pieces, own) in bug.causes for own in apart)
        )
        return [] if fails_apart else nodes

    def _cause_in(self, pieces: Pieces, nodes: list[int]) -> str | None:
        with suppress(NoValues):
            return _try(pieces, nodes).cause
        return _try(Pieces(self.lab, pieces.steps, None), nodes).cause  # They may bring every reference down too.

    def _every_draw(self, judge: LoadSpec | None) -> Iterator[Pieces]:
        spec = self._batch.spec
        for draw, step in self._steps():
            is_further = spec.inputs.further_at(draw) is not None
            self.lab.spec = as_judged(spec, replace(self.failure, draw=draw if is_further else None))
            if is_further and judge and self.lab.on_reference(judge, step).fault:  # The job leaves such a draw out.
                continue
            pieces = Pieces(self.lab, [step], judge)
            if judge:
                pieces.prepare()
            yield pieces

    def _steps(self) -> Iterator[tuple[int, Step]]:
        inputs, case = self._batch.spec.inputs, self._scene.case
        if not inputs.steps:
            yield from enumerate(map(feeds_of(inputs, case, self.lab.slot.cache.contents).step, range(inputs.draws)))
            return
        for first in range(0, inputs.draws, inputs.steps.count):
            steps = streams.on_the_reference(self.lab, case, first)
            yield from zip(range(first, first + inputs.steps.count), steps, strict=False)


def _computing(pieces: Pieces) -> list[int]:
    graph = pieces.graph
    return [index for index in graph.needed_for(graph.model.facts.outputs) if not graph.is_constant(index)]


def _try(pieces: Pieces, nodes: list[int]) -> Observation:
    """Everything that leaves these nodes is compared."""
    graph, inside = pieces.graph, set(nodes)
    others = [index for index in _computing(pieces) if index not in inside]
    compared = [
        name for name in graph.model.facts.outputs if pieces.spec.tolerances.get(name, Tolerance()).mode != "ignore"
    ]
    outputs = graph.leaving(nodes, others, compared)
    return pieces.attempt(nodes, outputs).seen if outputs else NOT_RUN
