"""The job `MODEL::TARGET::compile`. It makes the compiles that the model's other jobs would, and runs nothing."""

from msgspec.structs import replace

from suiterun.checks.check import Check, Retries, run_checks
from suiterun.checks.runner import RecoveringRunner
from suiterun.errors import count, some
from suiterun.feeds import feeds_of
from suiterun.jobs.result import result_of
from suiterun.results.records import Result
from suiterun.spec.job import Batch, JobSpec
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot


def compile_job(batch: Batch, slot: WorkerSlot) -> Result:
    spec, [job] = batch.spec, batch.cases
    session = RemoteSession(slot, spec.load, spec.name)
    runner, seconds = RecoveringRunner(session), 0.0
    for case in job.builds:
        check = Check(feeds_of(spec.inputs, case, slot.cache.contents))
        [outcome] = run_checks([check], runner, Retries(spec.retries, spec.retry_on))
        seconds += outcome.load_seconds or 0
        if outcome.cause or not session.is_tied_to_inputs:
            break
    result = replace(result_of(outcome, batch, job, slot, ""), reference=None, seconds=round(seconds, 6))
    if not outcome.cause:
        return replace(result, message=f"compiled {_what_for(spec, session, len(job.builds))}, and never run")
    where = f"\nit was being compiled for {case.name}" if case is not job.builds[0] else ""
    return replace(result, dims=case.dims, message=result.message + where)


def _what_for(spec: JobSpec, session: RemoteSession, cases: int) -> str:
    if session.is_tied_to_inputs:
        return f"for {'its first inputs' if spec.inputs.is_streamed else count(cases, 'case')}"
    named = {
        axis: f"{axis} {low}..{high}"
        for name, rule in spec.inputs.rules.items()
        for axis, (low, high, _) in zip(rule.shape, spec.load.ranges.get(name, ()), strict=False)
        if low < high
    }
    return f"for {some(named.values(), 6)}"
