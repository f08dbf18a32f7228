"""The phases of a run, in order, and the order in which triage takes the failures."""

import functools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from suiterun.errors import Stop
from suiterun.history.database import HistoryError, append_bugs, append_run, latency_baselines
from suiterun.plan.jobs import Plan
from suiterun.pools.tasks import Pool
from suiterun.report.overview import failure_groups, group_key, with_bugs
from suiterun.report.writing import write_reports
from suiterun.results.bug_signature import kind_of
from suiterun.results.records import TRACEABLE, Result, Run, RunError
from suiterun.run.coordinator import Coordinator, Listener, Narrowing
from suiterun.run.journal import Earlier
from suiterun.run.tasks import TaskMaker, targets_of
from suiterun.storage.contents import Contents
from suiterun.structure.checks import WorkerlessJob, run_workerless

if TYPE_CHECKING:
    from suiterun.run.triage_tasks import TriageTasks

_ROUNDS = 3
_NARROWED = ("invariant", *TRACEABLE)


class Options(NamedTuple):
    command: tuple[str, ...]  # What replays a job, given its id.
    history: Path
    started: float  # On the monotonic clock.
    triage: bool = True
    triage_budget: float | None = None
    profile: bool = False
    show: bool = False
    filters: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    url: str = ""

    def elapsed(self) -> float:
        return round(time.monotonic() - self.started, 3)


@dataclass
class Phases:
    coordinator: Coordinator
    options: Options
    pool: Pool
    stop: Stop
    contents: Contents

    def run(self, earlier: Earlier, listener: Listener) -> Run:
        coordinator, options = self.coordinator, self.options
        coordinator.begin(self.pool.start(targets_of(coordinator.plan)), earlier)
        if not self.stop.reason:
            self._check()
        run = coordinator.close(options.command, options.elapsed(), self.pool.errors)
        run = replace(run, filters=options.filters, overrides=options.overrides, url=options.url)
        run = self._remembered(run, append_run)
        run = write_reports(replace(run, bugs=[]), coordinator.folder)  # The verdicts are safe before triage starts.
        if options.triage and not self.stop.reason and (groups := groups_to_narrow(run)):
            listener(Narrowing(len(groups)))
            coordinator.begin_triage(run)
            self._triage.begin_narrowing(len(groups))
            for chosen in in_rounds(groups, run, coordinator.plan):
                self.pool.run([self._triage.narrowing(jobs, position) for position, jobs in enumerate(chosen)])
            run = replace(with_bugs(coordinator.with_findings(run, groups)), seconds=options.elapsed())
            run = write_reports(self._remembered(run, append_bugs) if run.bugs else run, coordinator.folder)
        return run

    @functools.cached_property
    def _triage(self) -> "TriageTasks":
        from suiterun.run.triage_tasks import TriageTasks  # It imports onnx.

        return TriageTasks(self.coordinator, self.options.triage_budget, self.options.command)

    def _check(self) -> None:
        coordinator, plan = self.coordinator, self.coordinator.plan
        for unit in plan.units:
            if isinstance(unit, WorkerlessJob) and not self.stop.reason:
                coordinator.handle(run_workerless(unit, self.contents))
        maker = TaskMaker(
            coordinator, self.options.profile, self.options.show, lambda *work: self._triage.proving(*work)
        )
        tasks = maker.answer_tasks()
        self.pool.run(tasks)
        timed = [batch.job_id(case) for batch in plan.batches if batch.latency for case in batch.cases]
        if timed and not self.stop.reason:
            try:
                baselines = latency_baselines(self.options.history, plan.suite, timed)
            except HistoryError:  # It is reported when this run is appended.
                baselines = {}
            self.pool.run(maker.latency_tasks(baselines), alone=True)

    def _remembered(self, run: Run, append: Callable[[Path, Run, float], Run]) -> Run:
        try:
            return append(self.options.history, run, 1 if self.stop.reason else 60)
        except HistoryError as error:
            return replace(
                run, errors=tuple(dict.fromkeys([*run.errors, RunError(name="history", message=str(error))]))
            )


def groups_to_narrow(run: Run) -> list[list[Result]]:
    """Each version of a runtime is narrowed by itself, since one model may fail for another reason on each."""
    groups: dict[object, list[Result]] = {}
    for job in (job for group in failure_groups(run) for job in group.jobs):
        if job.cause in _NARROWED and not job.latency_job:
            groups.setdefault(group_key(job), []).append(job)
    return list(groups.values())


def in_rounds(groups: list[list[Result]], run: Run, plan: Plan) -> list[list[list[Result]]]:
    """Orders triage: one group of each likely bug, a second of each, and the rest.

    Regressions, wrong answers and small models lead.
    """
    operators = {(batch.spec.name, batch.target.name): batch.spec.load.model.facts.operators for batch in plan.batches}
    ran = {(job.model, job.target) for job in run.jobs if job.status != "skipped"} & operators.keys()
    used = Counter((target, op) for model, target in ran for op in operators[model, target])
    failed = Counter((job.target, job.cause, op) for job, *_ in groups for op in operators[job.model, job.target])

    def likely_bug(job: Result) -> tuple[object, ...]:
        """Guesses a failure's bug. The operator to suspect is the one whose models most often fail in this way."""

        def suspicion(op: str) -> tuple[float, str]:
            return failed[job.target, job.cause, op] / math.sqrt(used[job.target, op]), op

        suspect = max(operators[job.model, job.target], key=suspicion, default="")
        return job.target, job.cause, kind_of(job.cause, job.message), suspect

    def urgency(jobs: list[Result]) -> tuple[bool, int, int]:
        nodes = sum(operators[jobs[0].model, jobs[0].target].values())
        return not any(job.has_regressed for job in jobs), _NARROWED.index(str(jobs[0].cause)), nodes

    rounds: dict[int, list[list[Result]]] = defaultdict(list)
    seen: Counter[tuple[object, ...]] = Counter()
    for jobs in sorted(groups, key=urgency):
        rounds[min(seen[bug := likely_bug(jobs[0])], _ROUNDS - 1)].append(jobs)
        seen[bug] += 1
    return [rounds[number] for number in sorted(rounds)]
