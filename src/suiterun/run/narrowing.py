"""Chooses the failures to narrow, one for each model, target and cause, and shares out the time."""

import math
import time

from suiterun.plan.jobs import Batch
from suiterun.pools.tasks import Task
from suiterun.report.overview import failure_groups
from suiterun.results import Finding, Result, Run
from suiterun.run.coordinator import Coordinator
from suiterun.storage.files import safe_name

_CAUSES = ("mismatch", "crash", "run")
_LEAST_BUDGET = 60.0
_LOADS_IN_BUDGET = 12
_WHOLE_BUDGET = 15 * 60.0


def groups_to_narrow(run: Run) -> list[list[Result]]:
    groups = ([job for job in group.jobs if not job.latency_job] for group in failure_groups(run))
    return [jobs for jobs in groups if jobs and jobs[0].cause in _CAUSES]


def triage_tasks(groups: list[list[Result]], coordinator: Coordinator, budget: float | None) -> list[Task]:
    from suiterun.triage.narrow import TriageWork, narrow  # It imports onnx.

    plan = coordinator.plan
    batches: dict[tuple[str, str], list[Batch]] = {}
    for batch in plan.batches:
        if not batch.latency:
            batches.setdefault((batch.spec.name, batch.target.name), []).append(batch)
    deadline = time.monotonic() + max(_WHOLE_BUDGET, budget or 0)

    def task(jobs: list[Result]) -> Task:
        lead = min(jobs, key=lambda job: math.prod(job.dims.values()))
        siblings = batches[lead.model, lead.target]
        batch = next(batch for batch in siblings if any(case.name == lead.case for case in batch.cases))
        results = [coordinator.results[job] for job in map(batch.job_id, batch.cases) if not coordinator.is_due(job)]
        passed = [job.dims for job in results if not job.cause]
        allowed = budget or max(_LEAST_BUDGET, _LOADS_IN_BUDGET * max(job.load_seconds for job in results))
        shard = f"-shard{plan.shard.index}" if plan.shard else ""
        folder = coordinator.folder.free_name("repro", safe_name(f"{lead.model}-{lead.target}-{lead.cause}") + shard)

        def work() -> TriageWork:
            return TriageWork(batch, lead, min(allowed, deadline - time.monotonic()), passed, folder)

        def then(failure: str | None) -> list[Task]:
            if failure and lead.id not in coordinator.findings:
                summary = f"Triage did not finish: {failure}"
                coordinator.handle(
                    Finding(job=lead.id, summary=summary, dims=lead.dims, node=None, op=None, repro=None)
                )
            return []

        return Task(batch.target, narrow, work, coordinator.handle, then)

    return [task(jobs) for jobs in groups]
