"""Finds the runs that show a streamed job's failure again: its worst sample, or the step at which it went wrong."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from suiterun.checks.choosing import feeds_of
from suiterun.checks.feeds import Step
from suiterun.checks.sample_feeds import SampleFeeds
from suiterun.checks.stepped_feeds import SteppedFeeds
from suiterun.plan.jobs import Case
from suiterun.triage.finding import Recurrence
from suiterun.triage.lab import Experiments
from suiterun.triage.shapes import fewest_earlier

_WORST_TRIED = 3
_EARLIER_BATCHES, _EARLIER_STEPS = 8, 64

Fails = Callable[[list[Step]], bool | None]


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
    """Each step is given the reference's state, so that one that fails is wrong on its own."""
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
