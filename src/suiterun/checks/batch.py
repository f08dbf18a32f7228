"""Runs a batch, here or on a cluster's node. It gives exactly one Result a case."""

from collections.abc import Callable
from contextlib import closing

from msgspec import Struct
from msgspec.structs import replace

from suiterun.checks.check import Check, Outcome, Retries, run_checks
from suiterun.checks.feeds import feeds_of
from suiterun.checks.judges import Answer, HasProperties, Judge, MatchesExpected, Observer
from suiterun.checks.oracles import NO_ORACLE, Expected, Oracle, ReferenceOutputs, StoredOutputs
from suiterun.checks.profiles import Remark, Trace, collect_profile
from suiterun.checks.rounding.judge import WithinRounding
from suiterun.checks.rounding.measurer import Measurer
from suiterun.checks.runner import RecoveringRunner
from suiterun.plan.jobs import Batch, Case
from suiterun.results import Result
from suiterun.storage.contents import Contents
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot


class BatchWork(Struct, frozen=True):
    batch: Batch
    expected: dict[str, Expected] = {}  # By case name.
    profile: bool = False
    show: bool = False


class Shown(Struct, frozen=True):
    """A job's values as text, for `--print`."""

    job: str
    text: str


def run_batch(work: BatchWork, slot: WorkerSlot, emit: Callable[[Result | Trace | Remark | Shown], None]) -> None:
    batch, spec = work.batch, work.batch.spec
    session = RemoteSession(slot, spec.load, spec.name, work.profile)
    runs_once = len(batch.cases) * spec.inputs.repeats == 1 and not (work.profile or spec.load.limits.memory)
    with closing(Measurer(spec.rounding, spec.load, slot, runs_once=runs_once)) as measurer:
        checks = (_check_of(work, case, slot.cache.contents, measurer, emit) for case in batch.cases)
        outcomes = run_checks(checks, RecoveringRunner(session), Retries(spec.retries, spec.retry_on))
        for case, outcome in zip(batch.cases, outcomes, strict=True):
            emit(result_of(outcome, batch, case, slot))
    if work.profile and (found := collect_profile(session, spec.name)):
        emit(found)


def _check_of(
    work: BatchWork, case: Case, contents: Contents, measurer: Measurer, emit: Callable[[Shown], None]
) -> Check:
    spec = work.batch.spec
    feeds, oracle = feeds_of(spec.inputs, case, contents), _oracle_of(work, case, contents)
    judges: list[Judge] = []
    if work.show:
        judges.append(Observer(lambda answer: emit(Shown(work.batch.job_id(case), _as_text(answer)))))
    finite_from = None if case.data else oracle.name
    fixed = MatchesExpected(spec.tolerances, spec.variant, finite_from, not spec.checks, spec.inputs.facts.unordered)
    judges.append(WithinRounding(fixed, measurer, None if case.data else lambda draw: feeds.step(draw + 1)))
    if spec.checks:
        judges.append(HasProperties(spec.checks))
    return Check(feeds, oracle, judges, range(spec.inputs.repeats))


def _oracle_of(work: BatchWork, case: Case, contents: Contents) -> Oracle:
    spec = work.batch.spec
    if case.data and case.has_outputs:
        return StoredOutputs(case.data, spec.inputs.facts, contents)
    return ReferenceOutputs(spec.reference.target.name, work.expected[case.name]) if spec.reference else NO_ORACLE


def _as_text(answer: Answer) -> str:
    sides = ("input", answer.step.feeds), ("output", answer.outputs)
    return "\n".join(f"{role} {name}:\n{value}" for role, values in sides for name, value in values.items())


def result_of(outcome: Outcome, batch: Batch, case: Case, slot: WorkerSlot) -> Result:
    spec, message = batch.spec, outcome.verdict.message if outcome.cause else outcome.note
    if outcome.draw is not None and spec.inputs.repeats > 1:
        message += f" (draw {outcome.draw + 1} of {spec.inputs.repeats})"
    result = replace(
        batch.result(case, outcome.cause, message),
        reference=outcome.check.oracle.name if outcome.had_inputs else None,
        margin=outcome.margin,
        rounding=outcome.rounding,
        excused=outcome.excused and not outcome.cause,
        histogram=outcome.verdict.histogram,
        log=outcome.log if outcome.cause else "",
        warnings=(*spec.warnings, *dict.fromkeys(outcome.warnings)),
        retries=outcome.earlier_tries,
        flaky=bool(outcome.earlier_tries) and not outcome.cause,
    )
    if (fault := outcome.fault) and fault.cause != "cancelled":
        result = replace(result, phase=fault.phase, signal=fault.signal)
    if outcome.placement is None:
        return result
    return replace(
        result,
        seconds=round(outcome.seconds, 6),
        compiled=outcome.load_seconds is not None,
        load_seconds=round(outcome.load_seconds or 0.0, 6),
        nodes=outcome.placement.nodes,
        shapes=spec.load.shapes,
        shapes_reason=spec.load.shapes_reason,
        host=slot.host,
        device=slot.device.label if slot.device else None,
    )
