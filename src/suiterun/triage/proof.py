"""Proves that known failures with `op` explain a job: their nodes fail, and the model without them is right.

The job's `checks` and `stable` must hold too, since the failure kept them from being judged.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

from msgspec import Struct
from msgspec.structs import replace

from suiterun.checks.check import Check, run_check
from suiterun.checks.feeds import Step
from suiterun.checks.judges import NO_OBJECTION, HasProperties, MatchesExpected, Verdict
from suiterun.checks.runner import Runner
from suiterun.checks.stability import with_reruns
from suiterun.compare.properties import broken_checks
from suiterun.compare.tolerance import Tolerance
from suiterun.errors import InputError, some
from suiterun.feeds import feeds_of
from suiterun.graph.nodes import ANY, formal_of, main_operand, opsets_of, schema_of, settings_of
from suiterun.results.records import ANY_OPERATOR, Condition, KnownBug, Proof, Result, traced_cause
from suiterun.results.warnings import TypedWarning, warned
from suiterun.rounding.judge import WithinRounding
from suiterun.rounding.measurer import Measurer
from suiterun.spec.job import Batch
from suiterun.spec.loading import LoadSpec
from suiterun.tensors.protos import DTYPE_NAMES
from suiterun.tensors.raw import Values
from suiterun.tensors.types import name_of
from suiterun.triage.experiments import Experiments, Observation, OutOfTime
from suiterun.triage.finding import Clues
from suiterun.triage.inner_tensors import NoValues
from suiterun.triage.pieces import NOT_RUN, Pieces
from suiterun.triage.reproduce import Reproduction, as_judged, on_the_reference
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

_TYPE_KEYS = ("type", "dtype")
_ALIASES = {"float": "float32", "double": "float64", "half": "float16"}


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
    failure = prover.reported
    try:
        proof = prover.prove(bugs)
    except (OutOfTime, NoValues, InputError) as error:
        why = "the time ran out; --triage-budget gives it more" if isinstance(error, OutOfTime) else error
        return warned(failure, TypedWarning("known-failure", f"a known failure with `op` could not be proved: {why}"))
    if proof and proof.rest:
        words = f"a known failure explains {some(proof.nodes)}, but the rest fails too, with `{proof.rest}`"
        return replace(failure, proof=proof, message=f"{failure.message}\n{words}: {proof.message}")
    return replace(failure, proof=proof)


class _Prover:
    def __init__(self, batch: Batch, failure: Result, slot: WorkerSlot, budget: float) -> None:
        self.reported = failure
        self.failure = failure = replace(failure, cause=traced_cause(failure))
        self.experiments = Experiments(as_judged(batch, failure), failure, slot)
        self.experiments.deadline = time.monotonic() + budget
        self._earlier: list[Step] = []  # The runs of its session without which the failure does not show.
        self._batch, self._reproduction = batch, Reproduction(self.experiments, batch, Clues.about(failure))

    def prove(self, bugs: list[KnownBug]) -> Proof | None:
        """Returns the proof, or None if none of the bugs causes this failure."""
        problem = None
        for judge in self._judges():
            try:
                proof = self._prove(bugs, judge)
                if not proof and self._needs_earlier_runs():
                    proof = self._prove(bugs, judge)
                # The fault may come and go. Then the rest gets more tries too.
                if not proof and self.experiments.mismatch:
                    self.experiments.insists = True
                    proof = self._prove(bugs, judge)
                return proof
            except NoValues as error:
                problem = problem or error
        raise problem or NoValues("no reference reproduces the stored outputs")

    def _needs_earlier_runs(self) -> bool:
        if not self._batch.spec.inputs.is_streamed and self._reproduction.reproduce():
            self._earlier = self._reproduction.steps[:-1]
        return bool(self._earlier)

    def _judges(self) -> list[LoadSpec | None]:
        if self._batch.target.compile_only:
            return [None]
        if self._reproduction.case.has_outputs:
            return [self._reproduction.judge] if self._reproduction.confirm_stored() else []
        return [*self.experiments.judges()] if self.experiments.spec.reference else [None]

    def _prove(self, bugs: list[KnownBug], judge: LoadSpec | None) -> Proof | None:
        guilty: dict[int, list[int]] = {}  # By the bug's place.
        in_turn = sorted(range(len(bugs)), key=lambda place: bugs[place].together)
        for pieces, _ in self._every_draw(judge):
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
        for pieces, is_further in self._every_draw(judge):
            rest = [index for index in _computing(pieces) if index not in known]
            if (seen := _try(pieces, rest)).cause:
                return replace(proof, rest=seen.cause, message=seen.message.partition("\n")[0])
            if not is_further and (broken := self._broken_check(pieces, seen.outputs)):
                return replace(proof, rest="check", message=broken)
        verdict = self._unjudged(pieces, known) if self.experiments.mismatch else NO_OBJECTION
        return replace(proof, rest=verdict.cause, message=verdict.message.partition("\n")[0])

    def _broken_check(self, pieces: Pieces, of_the_rest: Values) -> str:
        """Returns the first of `checks` that the outputs would break without the known fault."""
        checks, step = self.experiments.spec.checks, pieces.steps[-1]
        missing = [name for name in checks if name not in of_the_rest and pieces.judge and pieces.knows(name)]
        outputs = pieces.right.fetch(missing)[-1] | of_the_rest if missing else of_the_rest
        return next(broken_checks(outputs, {name: checks[name] for name in checks.keys() & outputs}, step.dims), "")

    def _unjudged(self, pieces: Pieces, known: list[int]) -> Verdict:
        """Runs the whole model again: for `stable`, and for the checks of outputs that no known node reaches."""
        experiments, spec, case = self.experiments, self.experiments.spec, self._reproduction.case
        reached = {name for name in spec.tolerances if not set(known).isdisjoint(pieces.graph.needed_for([name]))}
        checks = HasProperties({name: own for name, own in spec.checks.items() if name not in reached})
        if not (checks.wanted or spec.stable):
            return NO_OBJECTION
        feeds = feeds_of(spec.inputs, case, experiments.slot.cache.contents)
        check = Check(feeds, judges=[checks], draws=range(1 if spec.inputs.is_streamed else spec.inputs.repeats))
        # Where the experiments insist, the known fault is a race.
        ignored = dict.fromkeys(reached if experiments.insists else (), Tolerance(mode="ignore"))
        fixed = MatchesExpected(spec.tolerances | ignored, unordered=spec.inputs.facts.unordered)
        session = RemoteSession(experiments.slot, spec.load, may_fall_back=True)
        session.deadline = experiments.deadline
        with closing(Measurer(replace(spec.rounding, gives_expected=False), spec.load, experiments.slot)) as measurer:
            if spec.stable:
                stable = replace(spec.stable, exact=spec.stable.exact and not experiments.insists)
                has_no_others = bool(case.data) or spec.inputs.is_streamed
                check = with_reruns(check, stable, spec.inputs, has_no_others, [WithinRounding(fixed, measurer)])
            verdict = run_check(check, Runner(session)).verdict
        experiments.time_left()
        return verdict if verdict.cause else NO_OBJECTION

    def _failing_nodes(self, pieces: Pieces, bug: KnownBug, taken: set[int]) -> list[int]:
        """Returns the nodes that the entry is about, if they fail as it says."""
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
        # No reference runs, since these nodes may bring every reference down too.
        return _try(Pieces(self.experiments, pieces.steps, None), nodes).cause

    def _every_draw(self, judge: LoadSpec | None) -> Iterator[tuple[Pieces, bool]]:
        """Yields the pieces of each draw, and whether it is a further draw."""
        spec = self._batch.spec
        for draw, step in self._steps():
            is_further = spec.inputs.further_at(draw) is not None
            # The job leaves out a further draw that the reference refuses.
            if is_further and judge and self.experiments.on_reference(judge, step).fault:
                continue
            pieces = Pieces(self.experiments, [*self._earlier, step], judge)
            if judge:
                pieces.prepare()
            yield pieces, is_further

    def _steps(self) -> Iterator[tuple[int, Step]]:
        inputs, case = self._batch.spec.inputs, self._reproduction.case
        if not inputs.steps:
            yield from enumerate(
                map(feeds_of(inputs, case, self.experiments.slot.cache.contents).step, range(inputs.draws))
            )
            return
        for first in range(0, inputs.draws, inputs.steps.count):
            steps = on_the_reference(self.experiments, case, first)
            yield from zip(range(first, first + inputs.steps.count), steps, strict=False)


def _computing(pieces: Pieces) -> list[int]:
    graph = pieces.graph
    return [index for index in graph.needed_for(graph.model.facts.outputs) if not graph.is_constant(index)]


def _try(pieces: Pieces, nodes: list[int]) -> Observation:
    """Runs these nodes, and compares every tensor that leaves them."""
    graph, inside = pieces.graph, set(nodes)
    others = [index for index in _computing(pieces) if index not in inside]
    compared = [
        name for name in graph.model.facts.outputs if pieces.spec.tolerances.get(name, Tolerance()).mode != "ignore"
    ]
    outputs = graph.leaving(nodes, others, compared)
    return pieces.attempt(nodes, outputs).seen if outputs else NOT_RUN


def suspects_of(bug: KnownBug, pieces: Pieces, among: list[int]) -> list[int]:
    """Returns the nodes that a known failure is about. A key of `when` holds for the nodes whose operator has it."""
    found: dict[int, dict[str, bool]] = {}
    for index in among:
        if bug.names(pieces.graph.nodes[index].op_type):
            met = dict(_conditions(bug, pieces, index))
            # Of nodes that fail together, only one need have the type.
            if all(holds or (bug.together and name in _TYPE_KEYS) for name, holds in met.items()):
                found[index] = met
    has_every_key = all(any(met.get(name) for met in found.values()) for name in bug.when)
    has_every_op = {pieces.graph.nodes[index].op_type for index in found} == set(bug.ops)
    return list(found) if has_every_key and (has_every_op or not bug.together) else []


def _conditions(bug: KnownBug, pieces: Pieces, index: int) -> Iterator[tuple[str, bool]]:
    node = pieces.graph.nodes[index]
    schema = schema_of(node, opsets_of(pieces.graph.proto))
    given, defaults = settings_of(node, schema)
    formals = [formal_of(schema, position) for position in range(len(node.input))] if schema else []
    typed = {formal.type_str: name for formal, name in zip(formals, node.input, strict=False) if name}
    typed |= dict.fromkeys(_TYPE_KEYS, node.input[main_operand(node)]) if node.input else {}
    if ANY_OPERATOR in bug.ops and "type" in bug.when:  # It is about the values of a type, wherever a node gives one.
        made = [name for name in node.output if name and _type_of(name, pieces) in _alternatives(bug.when["type"])]
        typed |= {"type": made[0]} if made else {}
    possible = {*schema.attributes, *(formal.name for formal in schema.inputs)} if schema else set(bug.when)
    for name, wanted in bug.when.items():
        if name in typed and name not in given:
            spelt = [str(item).removeprefix("tensor(").removesuffix(")") for item in _alternatives(wanted)]
            yield name, _type_of(typed[name], pieces) in [_ALIASES.get(item, item) for item in spelt]
        elif (name, wanted) == ("pads", ANY) and str(given.get("auto_pad")).startswith("SAME"):
            yield name, True
        elif (name, node.op_type) == ("to", "CastLike"):
            yield (
                name,
                _type_of(node.input[1], pieces)
                in [own for code, own in DTYPE_NAMES.items() if code in _alternatives(wanted)],
            )
        elif name in possible:
            value = given.get(name, defaults.get(name))
            yield (
                name,
                value != defaults.get(name) if wanted == ANY else value == wanted or value in _alternatives(wanted),
            )


def _alternatives(wanted: Condition) -> list[str | int | float]:
    return wanted if isinstance(wanted, list) else [wanted]


def _type_of(name: str, pieces: Pieces) -> str | None:
    graph = pieces.graph
    if name in graph.model.facts.inputs:
        return graph.model.facts.inputs[name].dtype
    if name not in graph.producer:
        return next((DTYPE_NAMES.get(own.data_type) for own in graph.proto.graph.initializer if own.name == name), None)
    value = (pieces.right if pieces.judged_graph is graph else pieces.own).fetch([name])[-1][name]
    return name_of(value.dtype) if hasattr(value, "dtype") else None
