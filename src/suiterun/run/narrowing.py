"""Chooses the failures to narrow, one for each model, target and cause, and shares out the time."""

import math
import time

from msgspec.structs import replace

from suiterun.files import Artifact, safe_name
from suiterun.plan.jobs import Batch, Plan
from suiterun.report.folder import OutputFolder
from suiterun.report.overview import failure_groups
from suiterun.results import Finding, Result, Run
from suiterun.run.recorder import Recorder
from suiterun.schedule.tasks import Pool, Task

_CAUSES = ("mismatch", "crash", "run")
_LEAST_BUDGET = 60.0
_LOADS_IN_BUDGET = 12
WHOLE_BUDGET = 15 * 60.0


def groups_to_narrow(run: Run) -> list[list[Result]]:
    groups = ([job for job in group.jobs if not job.latency_job] for group in failure_groups(run))
    return [jobs for jobs in groups if jobs and jobs[0].cause in _CAUSES]


def narrow_failures(
    run: Run, plan: Plan, pool: Pool, recorder: Recorder, output: OutputFolder, budget: float | None
) -> Run:
    from suiterun.triage.narrow import TriageWork, narrow

    batches: dict[tuple[str, str], list[Batch]] = {}
    for batch in plan.batches:
        if not batch.latency:
            batches.setdefault((batch.subject.name, batch.target.name), []).append(batch)
    findings: dict[str, Finding] = {}
    deadline = time.monotonic() + max(WHOLE_BUDGET, budget or 0)

    def task(jobs: list[Result]) -> Task:
        lead = min(jobs, key=lambda job: math.prod(job.dims.values()))
        siblings = batches[lead.model, lead.target]
        batch = next(batch for batch in siblings if any(case.name == lead.case for case in batch.cases))
        results = [recorder.results[batch.job_id(case)] for case in batch.cases]
        load, passed = max(job.load_seconds for job in results), [job.dims for job in results if not job.cause]
        allowed = budget or max(_LEAST_BUDGET, _LOADS_IN_BUDGET * load)
        shard = f"-shard{plan.shard.index}" if plan.shard else ""
        folder = output.free_name("repro", safe_name(f"{lead.model}-{lead.target}-{lead.cause}") + shard)

        def work() -> TriageWork:
            return TriageWork(batch, lead, min(allowed, deadline - time.monotonic()), passed, folder)

        def keep(item: Finding | Artifact) -> None:
            if isinstance(item, Artifact):
                recorder.take(item)
            else:
                findings.update(dict.fromkeys([job.id for job in jobs], item))

        def then(failure: str | None) -> list[Task]:
            if failure and lead.id not in findings:
                summary = f"Triage did not finish: {failure}"
                keep(Finding(job=lead.id, summary=summary, dims=lead.dims, node=None, op=None, repro=None))
            return []

        return Task(batch.target, narrow, work, keep, then)

    pool.run([task(jobs) for jobs in groups_to_narrow(run)])
    found = dict(findings)
    return replace(run, jobs=[replace(job, triage=found[job.id]) if job.id in found else job for job in run.jobs])
