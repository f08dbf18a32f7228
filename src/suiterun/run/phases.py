"""The phases of a run, in order."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from suiterun.checks.workerless import run_workerless
from suiterun.plan.jobs import WorkerlessJob
from suiterun.pools.tasks import Pool
from suiterun.report import history
from suiterun.report.bugs import with_bugs
from suiterun.report.writing import write_reports
from suiterun.results import Run, RunError
from suiterun.run import narrowing
from suiterun.run.coordinator import Coordinator
from suiterun.run.events import Listener, Narrowing
from suiterun.run.journal import Earlier
from suiterun.run.tasks import TaskMaker, targets_of
from suiterun.stop import Stop
from suiterun.storage.contents import Contents

if TYPE_CHECKING:
    from suiterun.run.triage_tasks import TriageTasks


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
        run = self._remembered(run, history.append)
        run = write_reports(replace(run, bugs=[]), coordinator.folder)  # The verdicts are safe before triage starts.
        if options.triage and not self.stop.reason and (groups := narrowing.groups_to_narrow(run)):
            listener(Narrowing(len(groups)))
            coordinator.begin_triage(run)
            self._triage.begin_narrowing(len(groups))
            for chosen in narrowing.in_rounds(groups, run, coordinator.plan):
                self.pool.run([self._triage.narrowing(jobs, position) for position, jobs in enumerate(chosen)])
            run = replace(with_bugs(coordinator.with_findings(run, groups)), seconds=options.elapsed())
            run = write_reports(self._remembered(run, history.append_bugs) if run.bugs else run, coordinator.folder)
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
                baselines = history.baselines(self.options.history, plan.suite, timed)
            except history.HistoryError:  # It is reported when this run is appended.
                baselines = {}
            self.pool.run(maker.latency_tasks(baselines), alone=True)

    def _remembered(self, run: Run, append: Callable[[Path, Run, float], Run]) -> Run:
        try:
            return append(self.options.history, run, 1 if self.stop.reason else 60)
        except history.HistoryError as error:
            return replace(
                run, errors=tuple(dict.fromkeys([*run.errors, RunError(name="history", message=str(error))]))
            )
