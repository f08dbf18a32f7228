"""Runs experiments for one failure, each in a new session, until the time is up."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from msgspec.structs import replace

from suiterun.backends.registry import EVALUATOR
from suiterun.checks.check import Check, run_check
from suiterun.checks.feeds import GivenFeeds, Step
from suiterun.checks.judges import Answer, Judge, MatchesExpected, Observer, lacks_rank_0
from suiterun.checks.oracles import GivenOutputs, ReferenceFailed
from suiterun.checks.runner import Runner
from suiterun.compare.tolerance import Tolerance
from suiterun.graph.facts import Model
from suiterun.results.bug_signature import WORDLESS, gist
from suiterun.results.records import Cause, Result
from suiterun.rounding.judge import WithinRounding
from suiterun.rounding.measurer import Measurer
from suiterun.spec.job import JobSpec
from suiterun.spec.loading import LoadSpec, on_another
from suiterun.suite.targets import Target, as_reference
from suiterun.tensors.raw import Values
from suiterun.text import telling_line
from suiterun.workers.faults import Fault
from suiterun.workers.offload import leaves_as_in
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

_EVALUATOR = as_reference(Target(name=EVALUATOR, backend=EVALUATOR))
_WORDS_COMPARED = 14
_TRIES, _SECONDS_OF_TRIES = 100, 3


class OutOfTime(Exception):
    pass


class Expectation(NamedTuple):
    """What the last step of an experiment should give."""

    outputs: Values
    tolerances: dict[str, Tolerance]
    model: Model | None  # The graph that gave them, on which rounding is measured.
    only_guides: bool = False  # No node is blamed on its word, so an error beyond the fixed default is not measured.


class Observation(NamedTuple):
    fault: Fault | None
    outputs: Values  # Of the last step.
    wrong: list[str]
    sizes: dict[str, tuple[float, float]]  # Of each wrong output that was measured: its largest allowance and error.
    message: str = ""
    is_no_regression: bool = False  # The baseline does not pass this experiment either.

    @property
    def cause(self) -> Cause | None:
        return self.fault.cause if self.fault else "mismatch" if self.wrong else None


def several_tries() -> Iterator[int]:
    """Counts the tries for a failure that comes and goes, as a race does. A slow experiment gets fewer."""
    end = time.monotonic() + _SECONDS_OF_TRIES
    for number in range(_TRIES):
        if number and time.monotonic() > end:
            return
        yield number


class Experiments:
    def __init__(self, spec: JobSpec, failure: Result, slot: WorkerSlot, baseline: Target | None = None) -> None:
        """With a `baseline`, on which the job passes, only an experiment that passes there shows the failure."""
        self.spec, self.slot, self.baseline = spec, slot, baseline
        slot.threads = failure.threads or slot.threads
        self.deadline = 0.0
        self.compiles = 0
        self.insists = False  # An answer is right only if it is so in several tries.
        self._reference: RemoteSession | None = None
        self.seek(failure)

    def seek(self, failure: Result) -> None:
        """Sets the failure that an experiment may show from now on."""
        self.failure, self.mismatch = failure, failure.cause == "mismatch"
        further = None if failure.draw is None else self.spec.inputs.further_at(failure.draw)
        where = f"step {failure.steps.wrong}: " if failure.steps else f"with {further}: "
        self.error = telling_line(failure.message.removeprefix(where), 4000)

    def judges(self) -> list[LoadSpec]:
        """The reference and then, since it may share the target's fault, onnx's own evaluator."""
        reference = self.spec.reference
        evaluator = on_another(reference or self.spec.load, _EVALUATOR)
        return [reference, evaluator] if reference else [evaluator]

    def on_target(self, load: LoadSpec, steps: list[Step], right: Expectation | None = None) -> Observation:
        for _ in several_tries():
            seen = self._once_on_target(load, steps, right)
            if seen.cause or not (self.insists and right):
                break
        if self.baseline and self.shows_failure(seen):
            there = replace(load, target=self.baseline)
            if self.baseline.backend != load.target.backend:
                there = on_another(load, self.baseline)
            session = RemoteSession(self.slot.companion(self.baseline, "baseline"), there, may_fall_back=True)
            return seen._replace(is_no_regression=self._observe(session, steps, right).cause is not None)
        return seen

    def _once_on_target(self, load: LoadSpec, steps: list[Step], right: Expectation | None) -> Observation:
        self.compiles += 1
        if self.failure.cause == "crash" or (self.slot.device and self.failure.cause == "run"):
            self.slot.drop_worker()  # What one experiment damaged must not be blamed on the next.
        session = RemoteSession(self.slot, load, may_fall_back=True)
        seen = self._observe(session, steps, right)
        if self.failure.cause == "fallback" and not seen.fault and leaves_as_in(session.placement, self.error):
            return seen._replace(fault=Fault("fallback", self.error, "load"))
        return seen

    def on_reference(self, load: LoadSpec, step: Step, right: Expectation | None = None) -> Observation:
        session = self._reference
        if session is None or session.spec.model is not load.model or session.spec.target is not load.target:
            session = self._reference = RemoteSession(self.slot.companion(load.target), load, may_fall_back=True)
        return self._observe(session, [step], right)

    def differing(self, outputs: Values, right: Expectation, step: Step) -> list[str]:
        """Returns the outputs that are beyond their fixed tolerances, with no new run."""
        return list(self._fixed(right).judge(Answer(0, step, outputs, right.outputs)).wrong)

    def _fixed(self, right: Expectation) -> MatchesExpected:
        spec = self.spec
        return MatchesExpected(right.tolerances, spec.variant, lacks_rank_0=lacks_rank_0(spec.load, spec.reference))

    def _observe(self, session: RemoteSession, steps: list[Step], right: Expectation | None) -> Observation:
        self.time_left()
        session.deadline, session.confirms_memory = self.deadline, True
        outputs: Values = {}
        judges: list[Judge] = [Observer(lambda answer: outputs.update(answer.outputs))]
        check = Check(GivenFeeds(steps), judges=judges, draws=range(len(steps)))
        rounding = replace(self.spec.rounding, model=right.model if right else None, gives_expected=False)
        with closing(Measurer(rounding, session.spec, self.slot, self.deadline)) as measurer:
            if right:
                check.oracle = GivenOutputs({len(steps) - 1: right.outputs})
                fixed = self._fixed(right)._replace(unordered=session.spec.model.facts.unordered)
                judges += [fixed.in_numbers()] if right.only_guides else []
                judges.append(WithinRounding(fixed, measurer, explains=False))
            outcome = run_check(check, Runner(session))
        if (
            outcome.cause == "memory" and session.earlier_models
        ):  # That worker is gone, with the earlier models' memory.
            return self._observe(session, steps, right)
        if outcome.error or outcome.cause:  # Measuring that was cut short must not count as a failure.
            self.time_left()
        if isinstance(outcome.error, ReferenceFailed):
            return Observation(Fault("reference", str(outcome.error), "run"), {}, [], {})
        if outcome.error and not outcome.fault:
            raise outcome.error
        verdict, outputs = outcome.verdict, {} if outcome.fault else outputs
        return Observation(outcome.fault, outputs, list(verdict.wrong), verdict.sizes, verdict.message)

    def time_left(self) -> float:
        """Returns the seconds that are left, or raises OutOfTime."""
        if (left := self.deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return left

    def shows_failure(self, seen: Observation) -> bool | None:
        """Whether an experiment shows the failure. None means that it ended in some other fault."""
        if seen.is_no_regression:
            return None
        if not seen.fault:
            return self.mismatch and bool(seen.wrong)
        if seen.fault.cause != self.failure.cause:
            return None
        has_no_words = seen.fault.cause in WORDLESS
        return has_no_words or gist(seen.fault.message)[:_WORDS_COMPARED] == gist(self.error)[:_WORDS_COMPARED] or None
