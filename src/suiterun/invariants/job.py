"""The job `MODEL::TARGET::invariants`. It runs in the session of the model's other jobs, after them."""

from collections.abc import Sequence
from contextlib import closing, suppress

import numpy as np
from msgspec.structs import replace

from suiterun.checks.check import Check, Outcome, Retries, run_checks
from suiterun.checks.feeds import GivenFeeds, Step
from suiterun.checks.judges import Answer, Judge, Observer, Verdict
from suiterun.checks.runner import Runner
from suiterun.checks.stability import other_values
from suiterun.errors import InputError, some
from suiterun.expressions import ExpressionError
from suiterun.feeds import feeds_of
from suiterun.invariants.blame import broken
from suiterun.invariants.checking import Checker
from suiterun.invariants.pairs import CannotCheck
from suiterun.invariants.planning import ROWS
from suiterun.invariants.sameness import Sameness
from suiterun.results.records import Invariant
from suiterun.spec.job import Case, JobSpec
from suiterun.storage.contents import Contents
from suiterun.tensors.raw import Values
from suiterun.text import agreeing, first_line, joined, shortened
from suiterun.workers.faults import Fault
from suiterun.workers.session import Changed, RemoteSession


class FirstInputs:
    """The feeds of this job: the first generated inputs at its sizes, or the first samples."""

    def __init__(self, spec: JobSpec, case: Case, contents: Contents) -> None:
        self._spec, self._case, self._contents = spec, case, contents

    def step(self, draw: int) -> Step:
        inputs, invariants = self._spec.inputs, self._spec.invariants
        samples = inputs.samples
        if samples and samples.batch == 1 and "batch" in invariants.checked and not invariants.has_one_row:
            try:
                several = replace(inputs, samples=replace(samples, batch=ROWS))
                return feeds_of(several, self._case, self._contents).step(draw)
            except (InputError, ExpressionError):  # They cannot share a batch.
                pass
        return feeds_of(inputs, self._case, self._contents).step(draw)


class TargetRuns:
    """Runs the steps of pairs on the target, each only once."""

    def __init__(self, spec: JobSpec, runner: Runner) -> None:
        self._spec, self._runner, self._retries = spec, runner, Retries(spec.retries, spec.retry_on)
        self._static: Runner | None = None
        self._latest: list[tuple[Values, Values]] = []
        self.start: Step | None = None
        self.seconds = 0.0
        self.changes: list[Changed] = []

    def _runner_for(self, step: Step) -> Runner:
        """Returns the job's own runner, unless its model was compiled for ranges that leave out these shapes."""
        load, session = self._spec.load, self._runner.session
        shapes = {name: np.shape(value) for name, value in step.feeds.items() if name in load.ranges}
        pairs = (pair for name, shape in shapes.items() for pair in zip(shape, load.ranges[name], strict=False))
        if all(low <= size <= high for size, (low, high, _) in pairs):
            return self._runner
        if self._static is None:
            static = replace(load, shapes="static", ranges={})
            self._static = type(self._runner)(RemoteSession(session.slot, static, session.label))
        return self._static

    def first(self, feeds: FirstInputs, judges: Sequence[Judge]) -> Outcome:
        """Runs the job's first inputs, and keeps them as `start`."""
        try:
            self.start = feeds.step(0)
        except (InputError, ExpressionError):  # The check meets the same error, and reports it.
            return next(run_checks([Check(feeds)], self._runner))
        return self._check(self.start, judges)

    def __call__(self, step: Step) -> Values:
        """Returns a step's outputs. Raises CannotCheck where the model refuses it, and else Fault or InputError."""
        if not any(feeds is step.feeds for feeds, _ in self._latest):
            outcome = self._check(step, ())
            if outcome.fault and outcome.cause in ("run", "load", "unsupported"):
                raise CannotCheck(self._refusal(step, outcome.fault))  # The suite has not asked for this run.
            if outcome.error:
                raise outcome.error
        return next(outputs for feeds, outputs in self._latest if feeds is step.feeds)

    def _refusal(self, step: Step, fault: Fault) -> str:
        message = self.start.publishable(fault.message) if self.start else fault.message
        return f"{self._spec.load.target.name} refuses {step.name} ({shortened(first_line(message), 200)})"

    def _check(self, step: Step, judges: Sequence[Judge]) -> Outcome:
        def keep(answer: Answer) -> None:
            self._latest = [*self._latest[-3:], (step.feeds, answer.outputs)]

        check = Check(GivenFeeds([step]), judges=[Observer(keep), *judges])
        runner = self._runner_for(step)
        runner.session.changes = self.changes if "memory" in self._spec.invariants.checked else None
        [outcome] = run_checks([check], runner, self._retries)
        self.seconds += outcome.seconds
        return outcome


def check_invariants(spec: JobSpec, case: Case, runner: Runner, sameness: Sameness, judges: Sequence[Judge]) -> Outcome:
    """Checks a model's invariants. The `judges` get the answer for the first inputs."""
    slot, runs = runner.session.slot, TargetRuns(spec, runner)
    outcome = runs.first(FirstInputs(spec, case, slot.cache.contents), judges)
    outcome.draw = None
    if outcome.cause or not runs.start:
        return outcome
    with closing(Checker(spec, runs.start, runs, sameness, slot)) as checker:
        try:
            outcome.verdict = _first_break(spec, checker, runs) or outcome.verdict
        except Fault as fault:
            fault.reword(runs.start.publishable)
            outcome.error, outcome.verdict, outcome.log = fault, Verdict(fault.cause, fault.message), fault.log
        except InputError as error:
            outcome.verdict = Verdict("input", str(error))
    outcome.warn(checker.warnings)
    outcome.note, outcome.seconds = _what_held(spec, checker.held), runs.seconds
    return outcome


def _first_break(spec: JobSpec, checker: Checker, runs: TargetRuns) -> Verdict | None:
    for invariant in spec.invariants.checked:
        if invariant in ("shapes", "memory") or (invariant == "batch" and spec.invariants.has_one_row):
            continue
        if found := checker.breaks(invariant):
            return _misused_memory(runs.changes) or found[0].verdict
    if "memory" not in spec.invariants.checked:
        return None
    assert runs.start
    for distance in (1, 2):  # It takes two runs in one session, which those so far may not have been.
        if all(own.outputs is None for own in runs.changes):
            with suppress(CannotCheck):
                runs(other_values(runs.start, distance))
    if not (verdict := _misused_memory(runs.changes)):
        checker.held.append("memory")
    return verdict


def _misused_memory(changes: list[Changed]) -> Verdict | None:
    inputs = dict.fromkeys(name for own in changes for name in own.inputs)
    outputs = dict.fromkeys(name for own in changes for name in own.outputs or ())
    symptoms = [f"a run changes its own input {some(inputs)}"] if inputs else []
    if outputs:
        symptoms.append(f"the output {some(outputs)} of one run changes when the next one is made")
    return broken("memory", symptoms, "runtime", "no file can do this") if symptoms else None


def _what_held(spec: JobSpec, held: list[Invariant]) -> str:
    names = [name for name in spec.invariants.checked if name in held]
    words = [f"{joined(names)} {agreeing(len(names), 'holds', 'hold')}"] if names else []
    if "batch" in spec.invariants.checked and spec.invariants.has_one_row:
        words.append("no rows were compared, since the suite fixes the batch at 1")
    return "; ".join(words)
