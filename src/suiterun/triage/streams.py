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
from suiterun.errors import some
from suiterun.plan.jobs import Case
from suiterun.triage.lab import Lab
from suiterun.triage.shapes import fewest_earlier

_WORST_TRIED = 3
_EARLIER_BATCHES, _EARLIER_STEPS = 8, 64

Fails = Callable[[list[Step]], bool | None]


class Shown(NamedTuple):
    steps: list[Step]  # The last one fails.
    words: str


def show_again(lab: Lab, case: Case, fails: Fails) -> Shown | None:
    return _at_a_step(lab, case, fails) if lab.spec.inputs.steps else _in_a_sample(lab, fails)


def _in_a_sample(lab: Lab, fails: Fails) -> Shown | None:
    inputs, worst = lab.spec.inputs, lab.failure.samples.worst if lab.failure.samples else ()
    assert inputs.samples
    feeds = SampleFeeds(inputs, lab.slot.cache.contents)
    for sample in worst[:_WORST_TRIED] if lab.mismatch else worst:
        if fails([alone := feeds.alone(sample.number)]):
            return Shown([alone], f"{alone.name} fails on its own")
    draw = (worst[0].number - 1) // inputs.samples.batch if worst else 0
    *earlier, last = map(feeds.step, range(max(draw - _EARLIER_BATCHES, 0), draw + 1))
    if inputs.samples.batch > 1 and fails([last]):
        return Shown([last], f"it fails with {last.name} in one batch, and with none that was tried alone")
    return _after_others(earlier, last, fails)


def _after_others(earlier: list[Step], last: Step, fails: Fails) -> Shown | None:
    needed = fewest_earlier(earlier, last, fails)
    if not needed:
        return None
    return Shown(
        [*needed, last], f"{last.name} fails only after {some(step.name for step in needed)} in the same session"
    )


def _at_a_step(lab: Lab, case: Case, fails: Fails) -> Shown | None:
    """Each step is given the reference's state, so that one that fails is wrong on its own."""
    spec, stepped = lab.spec, lab.failure.steps
    assert spec.inputs.steps
    wrong = stepped.wrong or 1 if stepped else 1
    first_draw = (stepped.start if stepped else 0) * spec.inputs.steps.count
    *earlier, last = deque(itertools.islice(on_the_reference(lab, case, first_draw), wrong), _EARLIER_STEPS)
    if fails([last]):
        return Shown([last], f"{last.name} fails on its own, given the reference's state")
    if shown := _after_others(earlier, last, fails):
        return shown
    if not lab.mismatch:
        return None
    carried = spec.inputs.steps.carry
    measured = {
        name: own.as_measured() for name, own in spec.tolerances.items() if own.mode == "values" or name in carried
    }
    lab.spec = replace(
        spec, tolerances=spec.tolerances | measured, general_tolerance=spec.general_tolerance.as_measured()
    )
    for step in itertools.islice(on_the_reference(lab, case, first_draw), wrong):
        if fails([step]):
            words = f"{step.name} is the first that is off by more than rounding explains, its state included"
            return Shown([step], f"the error builds up in the state: {words}")
    return Shown([], "no step is wrong on its own: rounding builds up in the state, beyond the tolerance")


def on_the_reference(lab: Lab, case: Case, first_draw: int) -> Iterator[Step]:
    feeds = feeds_of(lab.spec.inputs, case, lab.slot.cache.contents)
    assert isinstance(feeds, SteppedFeeds)
    for index in itertools.count():
        step = feeds.step(first_draw + index)
        yield step._replace(name=f"step {index + 1}")
        seen = lab.on_reference(lab.spec.reference or lab.spec.load, step)
        if seen.fault:
            return
        feeds.advance(step, seen.outputs, None)
