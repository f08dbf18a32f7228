"""The tasks that cut graphs: proofs of known failures, and triage. Importing this imports onnx."""

import math
import time

from suiterun.pools.tasks import Task
from suiterun.report.overview import command_for
from suiterun.results.records import INVARIANTS_JOB, Finding, KnownBug, Result
from suiterun.run.coordinator import Coordinator
from suiterun.spec.job import Batch
from suiterun.storage.files import safe_name
from suiterun.suite.targets import Target
from suiterun.triage.narrow import HANGS_IN_BUDGET, narrow
from suiterun.triage.proof import ProofWork, prove
from suiterun.triage.work import TriageWork

_LEAST_BUDGET, _MOST_FOR_HANGS = 60.0, 300.0
_LOADS_IN_BUDGET = 12
_WHOLE_BUDGET = 15 * 60.0
_GROUPS_WITH_OWN_REPRODUCERS = 50


class TriageTasks:
    def __init__(self, coordinator: Coordinator, budget: float | None, command: tuple[str, ...]) -> None:
        self._coordinator, self._budget, self._command = coordinator, budget, command
        self._deadline = math.inf
        self._may_share = False
        self._batches: dict[tuple[str, str], list[Batch]] = {}

    def proving(self, batch: Batch, failures: list[tuple[Result, list[KnownBug]]]) -> Task:
        coordinator, limits = self._coordinator, batch.spec.load.limits
        slowest = max(limits.timeout if job.cause == "timeout" else job.load_seconds for job, _ in failures)
        budget = max(self._budget or 0, _MOST_FOR_HANGS, _LOADS_IN_BUDGET * slowest)

        def work() -> ProofWork:
            return ProofWork(batch, [item for item in failures if coordinator.is_due(item[0].id)], budget)

        def then(_: str | None) -> list[Task]:
            for job, _bugs in failures:  # One that was not proved stays as it is.
                coordinator.handle(job)
            return []

        return Task(batch.target, prove, work, coordinator.handle, then, urgent=True)

    def begin_narrowing(self, groups: int) -> None:
        self._deadline = time.monotonic() + max(_WHOLE_BUDGET, self._budget or 0)
        self._may_share = groups > _GROUPS_WITH_OWN_REPRODUCERS
        for batch in self._coordinator.plan.batches:
            if not (batch.latency or batch.is_conversion):
                self._batches.setdefault((batch.spec.name, batch.target.name), []).append(batch)

    def _passing_baseline(self, batch: Batch, failure: Result) -> Target | None:
        """Returns the target on which a regression's file passes, if that can run in the failure's own slot."""
        against = failure.against
        if not (against and against.target) or against.cause or failure.cause in ("fallback", "invariant"):
            return None
        there = self._batches[failure.model, against.target][0].spec.load
        is_same_file = there.model.digest == batch.spec.load.model.digest
        return there.target if is_same_file and there.target.vendor in ("none", batch.target.vendor) else None

    def narrowing(self, jobs: list[Result], position: int) -> Task:
        coordinator, shard = self._coordinator, self._coordinator.plan.shard
        lead = min(jobs, key=lambda job: (job.case == INVARIANTS_JOB, math.prod(filter(None, job.dims.values()))))
        siblings = self._batches[lead.model, lead.target]
        batch = next(batch for batch in siblings if any(case.name == lead.case for case in batch.cases))
        results = [coordinator.results[job] for job in map(batch.job_id, batch.cases) if not coordinator.is_due(job)]
        passed = [job.dims for job in results if not job.cause and job.case != INVARIANTS_JOB]
        hangs = min(HANGS_IN_BUDGET * batch.spec.load.limits.timeout, _MOST_FOR_HANGS) if lead.cause == "timeout" else 0
        loads = _LOADS_IN_BUDGET * max(job.load_seconds for job in (lead, *results))
        allowed = self._budget or max(_LEAST_BUDGET, loads, hangs)
        name = safe_name(f"{lead.model}-{lead.target}-{lead.invariant or lead.cause}") + (
            f"-shard{shard.index}" if shard else ""
        )
        folder = coordinator.folder.free_name("repro", name)

        def work() -> TriageWork:
            shared = coordinator.reproduced(lead.target) if self._may_share else []
            budget = min(allowed, self._deadline - time.monotonic())
            publishing = command_for([*self._command, "--publish-samples"], lead.id)
            return TriageWork(
                batch, lead, budget, passed, folder, shared, publishing, self._passing_baseline(batch, lead)
            )

        def then(failure: str | None) -> list[Task]:
            if failure and lead.id not in coordinator.findings:
                summary = f"Triage did not finish: {failure}"
                coordinator.handle(
                    Finding(job=lead.id, summary=summary, dims=lead.dims, node=None, op=None, repro=None)
                )
            return []

        return Task(batch.target, narrow, work, coordinator.handle, then, weight=-position)
