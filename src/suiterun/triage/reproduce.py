"""Brings a failure about again: with the fewest runs, at the smallest shape, or in its worst sample or step."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from suiterun.checks.feeds import Step
from suiterun.errors import InputError
from suiterun.feeds import feeds_of
from suiterun.graph.baked_batch import baked_batch_in
from suiterun.results.records import Result
from suiterun.samples.feeds import SampleFeeds
from suiterun.sources.stored_values import read_stored
from suiterun.spec.job import Batch, Case, JobSpec
from suiterun.spec.loading import LoadSpec, on_another
from suiterun.steps.feeds import SteppedFeeds
from suiterun.tensors.raw import Values
from suiterun.triage.experiments import Expectation, Experiments, OutOfTime, several_tries
from suiterun.triage.finding import Clues, Recurrence, SmallestShape, StoredData
from suiterun.triage.searches import ShapeSearch, fewest_earlier

_WORST_TRIED = 3
_EARLIER_BATCHES, _EARLIER_STEPS = 8, 64
Fails = Callable[[list[Step]], bool | None]


def as_judged(batch: Batch, failure: Result) -> JobSpec:
    """Returns the job's spec with the reference and the tolerances that held for this failure."""
    spec = batch.spec.as_judged(batch.case_of(failure))
    if spec.reference and spec.stand_in and failure.reference == spec.stand_in.name:
        spec = replace(spec, reference=on_another(spec.reference, spec.stand_in))
    if spec.conversion and failure.blame == "runtime" and failure.cause == "mismatch":
        return spec.on_new_file()
    # A loss is a mean over many answers, so any one that is off has its share in it.
    lossy = [name for name, own in spec.tolerances.items() if own.by_rank and not own.counts_classes]
    lossy = lossy or [name for name, own in spec.tolerances.items() if own.is_unjudged and not spec.ranked]
    spec = replace(spec, tolerances=spec.tolerances | {name: spec.tolerances[name].default() for name in lossy})
    if spec.ranked and spec.inputs.is_streamed and spec.tolerances[spec.ranked].by_rank:  # So has any miss.
        each = replace(spec.tolerances[spec.ranked], agree=1, accuracy=None)
        spec = replace(spec, tolerances=spec.tolerances | {spec.ranked: each})
    return spec


class Reproduction:
    def __init__(self, experiments: Experiments, batch: Batch, clues: Clues) -> None:
        self.experiments, self.batch, self.clues = experiments, batch, clues
        self.case = batch.case_of(experiments.failure)
        self.judge = self.spec.reference  # What gives the right values.
        self.stored: Values | None = None
        self.draw = 0
        self.steps: list[Step] = []  # The last one fails.
        self.wrong: list[str] = []

    @property
    def spec(self) -> JobSpec:
        return self.experiments.spec

    def reproduce(self) -> bool:
        """Whether there are `steps` that fail. If not, the clues say why."""
        if self.experiments.mismatch and self.case.has_outputs and not self.confirm_stored():
            return False
        if not (self._reproduce_in_stream() if self.spec.inputs.is_streamed else self._reproduce_case()):
            self.clues.recurrence = Recurrence("never")
            return False
        return bool(self.steps)

    def confirm_stored(self) -> bool:
        assert self.case.data
        self.stored = read_stored(
            self.case.data, "output", self.spec.inputs.facts, self.experiments.slot.cache.contents
        )
        ran: dict[str, bool] = {}
        if self._finds_judge(self.experiments.judges(), ran):
            return True
        if not self.spec.changed_since_recording:
            self.clues.stored_data = StoredData("stale", ran)
            return False
        copy = self.spec.rounding.model
        if copy and self._finds_judge([replace(judge, model=copy) for judge in self.experiments.judges()], {}):
            self.clues.stored_data = StoredData("model changed", ran)
            self.experiments.spec = replace(self.spec, variant=True)
            return True
        self.clues.stored_data = StoredData("model changed, with no copy", ran)
        return False

    def _finds_judge(self, candidates: list[LoadSpec], ran: dict[str, bool]) -> bool:
        """Looks for a runtime that reproduces the stored outputs, and returns whether there is one."""
        step = self._step(self.case)
        for judge in candidates:
            seen = self.experiments.on_reference(judge, step, self._expectation(self.stored or {}))
            if not seen.fault and not seen.wrong:
                self.judge = judge
                return True
            ran[judge.target.name] = not seen.fault
        return False

    def _step(self, case: Case, draw: int = 0) -> Step:
        return feeds_of(self.spec.inputs, case, self.experiments.slot.cache.contents).step(draw)

    def _expectation(self, outputs: Values) -> Expectation:
        return Expectation(outputs, self.spec.tolerances, self.spec.rounding.model)

    def fails(self, steps: list[Step]) -> bool | None:
        right = self.stored
        may_be_invalid = self.experiments.mismatch or (
            steps[-1].dims != self.case.dims and not self.spec.inputs.is_streamed
        )
        if right is None and self.judge and not self.case.has_outputs and may_be_invalid:
            judged = self.experiments.on_reference(self.judge, steps[-1])
            if judged.fault and (self.experiments.mismatch or judged.fault.cause == "run"):  # It is not meant for them.
                return None
            right = judged.outputs
        if not self.experiments.mismatch:
            return self.experiments.shows_failure(self.experiments.on_target(self.spec.load, steps))
        if right is None:
            return None
        seen = self.experiments.on_target(self.spec.load, steps, self._expectation(right))
        self.wrong = seen.wrong or self.wrong
        return self.experiments.shows_failure(seen)

    def comes_and_goes(self) -> bool:
        verdicts = set()
        with suppress(OutOfTime):
            for _ in several_tries():
                verdicts.add(self.fails(self.steps))
                if {True, False} <= verdicts:
                    return True
        return False

    def _reproduce_in_stream(self) -> bool:
        if shown := show_again(self.experiments, self.case, self.fails):
            self.steps, self.clues.recurrence = shown
            self.clues.note(after=tuple(step.name for step in shown.steps[:-1]))
        return shown is not None

    def name_baked_batch(self) -> None:
        """Notes a baked batch size, unless the reference runs the same file and only the values are wrong."""
        if self.experiments.failure.cause == "run" or (self.spec.variant and self.experiments.mismatch):
            self.clues.baked_batch = baked_batch_in(self.spec.load.model, self.steps[-1].feeds)

    def _reproduce_case(self) -> bool:
        draws, failed = range(self.spec.inputs.draws), self.experiments.failure.draw
        suspects = range(self.spec.inputs.repeats) if failed is None else [failed]
        for self.draw in suspects:
            self.steps = [self._step(self.case, self.draw)]
            if self.fails(self.steps):
                return True
        cases, before = self.batch.cases[0].builds or self.batch.cases, []
        for case in cases[: cases.index(self.case)]:
            with suppress(InputError):
                before += [self._step(case, draw) for draw in draws]
        if failed is not None:
            before += [self._step(self.case, draw) for draw in range(failed)]
        for self.draw in suspects:
            last = self._step(self.case, self.draw)
            if earlier := fewest_earlier(before, last, self.fails):
                self.steps = [*earlier, last]
                self.clues.note(after=tuple(step.name for step in earlier))
                self.clues.recurrence = Recurrence("earlier runs")
                return True
            before.append(last)
        return False

    def shrink_shape(self, passed: list[dict[str, int]]) -> None:
        space = self.spec.space
        if space is None or not self.case.dims:
            return
        *earlier, _ = self.steps

        def step_at(sizes: dict[str, int]) -> Step:
            return self._step(Case(space.case_name(sizes), sizes), self.draw)

        def fails(sizes: dict[str, int]) -> bool | None:
            try:
                return self.fails([*earlier, step_at(sizes)])
            except InputError:
                return None

        search, finished = ShapeSearch(space, self.case.dims, fails), False
        with suppress(OutOfTime):
            search.run()
            finished = True
        self.steps = [*earlier, step_at(search.smallest)]
        passing = search.passing_neighbours()
        larger = (dims for dims in passed if all(dims[axis] >= search.smallest[axis] for axis in dims))
        larger_pass = None if earlier else next(larger, None) or None
        self.clues.note(dims=search.smallest, passes=tuple(sizes for _, sizes in passing))
        self.clues.shape = SmallestShape(space, passing, search.at_minimum(), finished, larger_pass)


class FailingRuns(NamedTuple):
    steps: list[Step]  # The last one fails.
    recurrence: Recurrence


def show_again(experiments: Experiments, case: Case, fails: Fails) -> FailingRuns | None:
    return _at_a_step(experiments, case, fails) if experiments.spec.inputs.steps else _in_a_sample(experiments, fails)


def _in_a_sample(experiments: Experiments, fails: Fails) -> FailingRuns | None:
    inputs, worst = experiments.spec.inputs, experiments.failure.samples.worst if experiments.failure.samples else ()
    assert inputs.samples
    feeds = SampleFeeds(inputs, experiments.slot.cache.contents)
    for sample in worst[:_WORST_TRIED] if experiments.mismatch else worst:
        if fails([alone := feeds.alone(sample.number)]):
            return FailingRuns([alone], Recurrence("one sample", alone.name))
    draw = (worst[0].number - 1) // inputs.samples.batch if worst else 0
    *earlier, last = map(feeds.step, range(max(draw - _EARLIER_BATCHES, 0), draw + 1))
    if inputs.samples.batch > 1 and fails([last]):
        return FailingRuns([last], Recurrence("its batch", last.name))
    return _after_others(earlier, last, fails)


def _after_others(earlier: list[Step], last: Step, fails: Fails) -> FailingRuns | None:
    needed = fewest_earlier(earlier, last, fails)
    if not needed:
        return None
    return FailingRuns([*needed, last], Recurrence("earlier runs", last.name))


def _at_a_step(experiments: Experiments, case: Case, fails: Fails) -> FailingRuns | None:
    """Finds the step that fails. Each gets the reference's state, so a step that fails is wrong on its own."""
    spec, stepped = experiments.spec, experiments.failure.steps
    assert spec.inputs.steps
    wrong = stepped.wrong or 1 if stepped else 1
    first_draw = (stepped.start if stepped else 0) * spec.inputs.steps.count
    *earlier, last = deque(itertools.islice(on_the_reference(experiments, case, first_draw), wrong), _EARLIER_STEPS)
    if fails([last]):
        return FailingRuns([last], Recurrence("one step", last.name))
    if shown := _after_others(earlier, last, fails):
        return shown
    if not experiments.mismatch:
        return None
    carried = spec.inputs.steps.carry
    measured = {
        name: own.as_measured() for name, own in spec.tolerances.items() if own.mode == "values" or name in carried
    }
    experiments.spec = replace(
        spec, tolerances=spec.tolerances | measured, general_tolerance=spec.general_tolerance.as_measured()
    )
    for step in itertools.islice(on_the_reference(experiments, case, first_draw), wrong):
        if fails([step]):
            return FailingRuns([step], Recurrence("the state", step.name))
    return FailingRuns([], Recurrence("only drift"))


def on_the_reference(experiments: Experiments, case: Case, first_draw: int) -> Iterator[Step]:
    feeds = feeds_of(experiments.spec.inputs, case, experiments.slot.cache.contents)
    assert isinstance(feeds, SteppedFeeds)
    for index in itertools.count():
        step = feeds.step(first_draw + index)
        yield step._replace(name=f"step {index + 1}")
        seen = experiments.on_reference(experiments.spec.reference or experiments.spec.load, step)
        if seen.fault:
            return
        feeds.advance(step, seen.outputs, None)
