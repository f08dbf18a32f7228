"""Narrows one failure within a time budget, and says what was found however far it got."""

import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from suiterun.backends.registry import EVALUATOR
from suiterun.checks.choosing import feeds_of
from suiterun.checks.feeds import Step
from suiterun.checks.witnesses import on_another
from suiterun.errors import InputError, count, some
from suiterun.models.baked import baked_batch_in
from suiterun.models.stored import read_stored
from suiterun.plan.jobs import Batch, Case, JobSpec, LoadSpec
from suiterun.results import Finding, Result
from suiterun.storage.files import Artifact
from suiterun.suite.targets import Target, as_reference
from suiterun.tensors.raw import Values
from suiterun.triage import quantized, reproducer, streams, variants
from suiterun.triage.lab import Expectation, Lab, OutOfTime
from suiterun.triage.nodes import Culprit, NodeSearch
from suiterun.triage.pieces import NoValues, Pieces, Trial
from suiterun.triage.shapes import ShapeSearch, fewest_earlier
from suiterun.workers.slot import WorkerSlot

# Each stage must end by this share of the budget, so that the later ones always get theirs.
_SHAPES_BY, _NODES_BY = 0.3, 0.85
_EVALUATOR = as_reference(Target(name=EVALUATOR, backend=EVALUATOR))


class TriageWork(Struct, frozen=True):
    batch: Batch
    failure: Result
    budget: float
    passed: list[dict[str, int]]  # The batch's shapes that passed.
    folder: str  # For the reproducer, within the output folder.


def narrow(work: TriageWork, slot: WorkerSlot, emit: Callable[[Finding | Artifact], None]) -> None:
    triage = _Triage(work, slot)
    try:
        triage.run(emit)
    except OutOfTime:
        triage.note(out_of_time=True)
    finally:
        slot.close_companions()
    emit(triage.finding())


def _as_judged(spec: JobSpec, failure: Result) -> JobSpec:
    """With the reference and the tolerances that held for this failure."""
    if spec.reference and spec.stand_in and failure.reference == spec.stand_in.name:
        spec = replace(spec, reference=on_another(spec.reference, spec.stand_in))
    if spec.ranked and spec.inputs.is_streamed and spec.tolerances[spec.ranked].by_rank:  # Any miss is a share of it.
        each = replace(spec.tolerances[spec.ranked], agree=1, accuracy=None)
        spec = replace(spec, tolerances=spec.tolerances | {spec.ranked: each})
    further = None if failure.draw is None else spec.inputs.further_at(failure.draw)
    if not (further and further.style):
        return spec
    tolerances = {name: own.for_further_draws() for name, own in spec.tolerances.items()}
    return replace(spec, tolerances=tolerances, general_tolerance=spec.general_tolerance.for_further_draws())


class _Triage:
    def __init__(self, work: TriageWork, slot: WorkerSlot) -> None:
        self.work, self.started = work, time.monotonic()
        self.lab = Lab(_as_judged(work.batch.spec, work.failure), work.failure, slot)
        self.case = next(case for case in work.batch.cases if case.name == work.failure.case)
        self.judge = self.spec.reference
        self.stored: Values | None = None
        self.draw = 0
        self.steps: list[Step] = []
        self.wrong: list[str] = []
        self.sentences: list[str] = []
        self.found = Finding(job=work.failure.id, summary="", dims=self.case.dims, node=None, op=None, repro=None)

    @property
    def spec(self) -> JobSpec:
        return self.lab.spec

    def note(self, **learnt: object) -> None:
        self.found = replace(self.found, **learnt)

    def finding(self) -> Finding:
        if self.found.out_of_time:
            spent = f"its {self.work.budget:.3g} s" if self.work.budget > 0 else "the time for the whole run"
            self.sentences.append(f"Triage used up {spent}; --triage-budget gives it more")
        summary = " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in self.sentences)
        seconds = round(time.monotonic() - self.started, 2)
        return replace(self.found, summary=summary, compiles=self.lab.compiles, seconds=seconds)

    def allow(self, share: float) -> None:
        self.lab.deadline = self.started + share * self.work.budget

    def run(self, emit: Callable[[Artifact], None]) -> None:
        self.allow(_NODES_BY)
        if self.lab.mismatch and self.case.has_outputs and not self._confirm_stored():
            return
        if not (self._reproduce_in_stream() if self.spec.inputs.is_streamed else self._reproduce()):
            self.sentences.append("the failure did not come back in a new session, so it was not narrowed")
            return
        if not self.steps:
            return
        self.allow(_SHAPES_BY)
        self._shrink_shape()
        self._name_baked_batch()
        self.allow(_NODES_BY)
        pieces = Pieces(self.lab, self.steps, self.judge)
        culprit = self._find_node(pieces)
        self.allow(1)
        if trial := (culprit.trial if culprit.nodes else None) or pieces.best or culprit.trial:
            self._write_reproducer(pieces, trial, emit)

    def _judges(self) -> list[LoadSpec]:
        """The reference and then, since it may share the target's fault, onnx's own evaluator."""
        reference = self.spec.reference
        evaluator = on_another(reference or self.spec.load, _EVALUATOR)
        return [reference, evaluator] if reference else [evaluator]

    def _confirm_stored(self) -> bool:
        assert self.case.data
        self.stored = read_stored(self.case.data, "output", self.spec.inputs.facts, self.lab.slot.cache.contents)
        tried: list[str] = []
        if self._finds_judge(self._judges(), tried):
            return True
        if not self.spec.changed_since_recording:
            self.sentences.append(
                f"no reference reproduces the stored outputs ({', '.join(dict.fromkeys(tried))}), so no node is "
                "named: they may be stale, or the tolerance too tight"
            )
            return False
        copy, words = self.spec.rounding.model, "the model file has changed since its data was recorded"
        if copy and self._finds_judge([replace(judge, model=copy) for judge in self._judges()], []):
            self.sentences.append(f"{words}; the copy that was recorded still gives the stored outputs")
            self.lab.spec = replace(self.spec, variant=True)
            return True
        self.sentences.append(f"{words}, and now gives other outputs; with no copy that runs, no node is named")
        return False

    def _finds_judge(self, candidates: list[LoadSpec], tried: list[str]) -> bool:
        """One that reproduces the stored outputs."""
        step = self._step(self.case)
        for judge in candidates:
            seen = self.lab.on_reference(judge, step, self._expectation(self.stored or {}))
            if not seen.fault and not seen.wrong:
                self.judge = judge
                return True
            tried.append(f"{judge.target.name} {'cannot run it' if seen.fault else 'differs from them too'}")
        return False

    def _step(self, case: Case, draw: int = 0) -> Step:
        return feeds_of(self.spec.inputs, case, self.lab.slot.cache.contents).step(draw)

    def _expectation(self, outputs: Values) -> Expectation:
        return Expectation(outputs, self.spec.tolerances, self.spec.rounding.model)

    def _fails(self, steps: list[Step]) -> bool | None:
        right = self.stored
        if right is None and self.judge and not self.case.has_outputs:
            judged = self.lab.on_reference(self.judge, steps[-1])
            if judged.fault and (self.lab.mismatch or steps[-1].dims != self.case.dims):  # It is not meant for them.
                return None
            right = judged.outputs
        if not self.lab.mismatch:
            return self.lab.shows_failure(self.lab.on_target(self.spec.load, steps))
        if right is None:
            return None
        seen = self.lab.on_target(self.spec.load, steps, self._expectation(right))
        self.wrong = seen.wrong or self.wrong
        return self.lab.shows_failure(seen)

    def _reproduce_in_stream(self) -> bool:
        if shown := streams.show_again(self.lab, self.case, self._fails):
            self.steps = shown.steps
            self.sentences.append(shown.words)
            self.note(after=tuple(step.name for step in shown.steps[:-1]))
        return shown is not None

    def _name_baked_batch(self) -> None:
        """A wrong value in a file that the reference runs too is the target's doing."""
        if (self.spec.variant or not self.lab.mismatch) and self.work.failure.cause != "crash":
            self.sentences += filter(None, [baked_batch_in(self.spec.load.model, self.steps[-1].feeds)])

    def _reproduce(self) -> bool:
        draws, failed = range(self.spec.inputs.draws), self.work.failure.draw
        suspects = range(self.spec.inputs.repeats) if failed is None else [failed]
        for self.draw in suspects:
            self.steps = [self._step(self.case, self.draw)]
            if self._fails(self.steps):
                return True
        cases, before = self.work.batch.cases, []
        for case in cases[: cases.index(self.case)]:
            with suppress(InputError):
                before += [self._step(case, draw) for draw in draws]
        if failed is not None:
            before += [self._step(self.case, draw) for draw in range(failed)]
        for self.draw in suspects:
            last = self._step(self.case, self.draw)
            if earlier := fewest_earlier(before, last, self._fails):
                self.steps = [*earlier, last]
                self.note(after=tuple(step.name for step in earlier))
                self.sentences.append(f"it fails only after {some(self.found.after)} in the same session")
                return True
            before.append(last)
        return False

    def _shrink_shape(self) -> None:
        space = self.spec.space
        if space is None or not self.case.dims:
            return
        *earlier, _ = self.steps

        def step_at(sizes: dict[str, int]) -> Step:
            return self._step(Case(space.case_name(sizes), sizes), self.draw)

        def fails(sizes: dict[str, int]) -> bool | None:
            try:
                return self._fails([*earlier, step_at(sizes)])
            except InputError:
                return None

        search, finished = ShapeSearch(space, self.case.dims, fails), False
        with suppress(OutOfTime):
            search.run()
            finished = True
        self.steps = [*earlier, step_at(search.smallest)]
        neighbours, name = search.passing_neighbours(), self.steps[-1].name
        self.note(dims=search.smallest, passes=tuple(sizes for _, sizes in neighbours))
        if neighbours:
            words = ", and ".join(f"{words} passes" for words, _ in neighbours)
            self.sentences.append(f"fails {words}" + (f" (smallest: {name})" if "," in name else ""))
        elif search.at_minimum():
            self.sentences.append(f"fails even at the smallest shape, {name}")
        else:
            self.sentences.append(f"the smallest failing shape{'' if finished else ' found in time'} is {name}")
        larger = (dims for dims in self.work.passed if all(dims[axis] >= search.smallest[axis] for axis in dims))
        if not earlier and (healthy := next(larger, None)):
            self.sentences[-1] += (
                f", and so does the larger {space.case_name(healthy)}"
                if neighbours
                else f", but {space.case_name(healthy)} passes"
            )

    def _find_node(self, pieces: Pieces) -> Culprit:
        search = NodeSearch(pieces)
        try:
            if not self.lab.mismatch or self._learn_right_values(pieces):
                search.run(self.wrong or list(pieces.graph.model.facts.outputs))
        except OutOfTime:
            self.note(out_of_time=True)
        except NoValues as error:
            search.culprit.note = str(error)
        self._describe(pieces, search.culprit)
        return search.culprit

    def _learn_right_values(self, pieces: Pieces) -> bool:
        """False if the two models differ too widely for one node to be blamed."""
        assert self.judge
        ours, theirs = pieces.graph, pieces.judged_graph
        right = pieces.expose(theirs, theirs.needed_for(theirs.model.facts.outputs), self.judge, as_target=False)
        if theirs is ours:
            pieces.learn(right)
            return True
        own = pieces.expose(ours, ours.needed_for(ours.model.facts.outputs), self.spec.load, as_target=True)[-1]
        pieces.learn(right, like=own)
        if quantized.is_quantized(ours) and not quantized.is_quantized(theirs):
            jumps = quantized.largest_losses(pieces, own, right[-1])
            listed = ", ".join(f"{jump.node} ({jump.op}, {jump.loss:.1%})" for jump in jumps[:3])
            self.sentences.append(
                f"of the float model's layers, quantization loses most in {listed or 'none that it shares'}"
            )
        elif words := variants.widely_different(ours, theirs):
            jumps = variants.largest_jumps(ours, own, pieces.truth[-1])
            listed = ", ".join(f"{jump.node} ({jump.op}, {jump.before:.2g} to {jump.after:.2g})" for jump in jumps[:3])
            self.sentences.append(
                f"{words}, so no one node is to blame; the relative error jumps most at {listed or 'no shared tensor'}"
            )
        else:
            return True
        self.note(jumps=jumps)
        if outputs := [name for name in self.wrong if pieces.knows(name)]:
            pieces.attempt(ours.needed_for(outputs), outputs)
        return False

    def _describe(self, pieces: Pieces, culprit: Culprit) -> None:
        graph = pieces.graph

        def named(index: int) -> str:
            return f"{graph.labels[index]} ({graph.nodes[index].op_type})"

        if culprit.nodes:
            first = culprit.nodes[0]
            labels = tuple(graph.labels[index] for index in culprit.nodes)
            self.note(node=labels[0], op=graph.nodes[first].op_type, nodes=labels)
            role = {"mismatch": "the first wrong node", "crash": "the node that kills the runtime"}
            if len(culprit.nodes) == 1:
                self.sentences.append(
                    f"{role.get(str(self.work.failure.cause), 'the node that fails')} is {named(first)}"
                )
            else:
                self.sentences.append(
                    f"it takes {len(culprit.nodes)} nodes together: {some(map(named, culprit.nodes), 8)}"
                )
        elif culprit.amplifier is not None:
            self.note(amplified_at=graph.labels[culprit.amplifier])
            self.sentences.append(
                f"no node was found wrong on its own: {named(culprit.amplifier)} amplifies differences in its inputs "
                "that are within the tolerance"
            )
        elif self.found.out_of_time and pieces.best:
            self.sentences.append(
                f"it still shows in {pieces.size(pieces.best)} nodes, ending at {named(pieces.best.nodes[-1])}"
            )
        if culprit.note:
            self.sentences.append(culprit.note)

    def _write_reproducer(self, pieces: Pieces, trial: Trial, emit: Callable[[Artifact], None]) -> None:
        folder = self.lab.slot.cache.new_folder() / "reproducer"
        reproducer.write_reproducer(pieces, trial, self._judges(), folder)
        if not reproducer.fails_again(self.lab, folder):
            self.lab.time_left()
            self.sentences.append("the cut-out model did not fail again on its own, so there is no reproducer")
            return
        for artifact in reproducer.artifacts(folder, self.work.folder):
            emit(artifact)
        self.note(repro=self.work.folder)
        self.sentences.append(f"the reproducer has {count(pieces.size(trial), 'node')}")
