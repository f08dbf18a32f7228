"""The phases of a run, in order."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from suiterun import __version__
from suiterun.errors import count
from suiterun.files import own_build
from suiterun.identity import Circumstances
from suiterun.plan.jobs import Batch, Direct, Plan
from suiterun.report import history
from suiterun.report.folder import OutputFolder
from suiterun.report.writing import write_reports
from suiterun.results import FORMAT, Result, Run, RunError, nothing_ran
from suiterun.run import journal, narrowing
from suiterun.run.checking import Checking, targets_of
from suiterun.run.recorder import Listener, Recorder
from suiterun.schedule.tasks import Pool
from suiterun.stop import Stop


@dataclass(frozen=True)
class Options:
    command: tuple[str, ...]  # What replays a job, given its id.
    history: Path
    started: float  # On the monotonic clock.
    resume: bool = False
    rerun_failed: bool = False
    fail_fast: bool = False
    triage: bool = True
    triage_budget: float | None = None
    profile: bool = False
    show: bool = False


def earlier_results(plan: Plan, folder: OutputFolder, options: Options) -> journal.Earlier:
    """Raises UsageError if the run that is to be continued cannot be."""
    if options.rerun_failed:
        return journal.to_keep_on_rerun(folder)
    return journal.to_resume(folder, plan) if options.resume else journal.Earlier()


class Execution:
    def __init__(
        self, plan: Plan, options: Options, folder: OutputFolder, pool: Pool, stop: Stop, listener: Listener
    ) -> None:
        self.plan, self.options, self.folder, self.pool, self.stop = plan, options, folder, pool, stop
        self.listener = listener
        self.recorder = Recorder(plan, folder, stop, listener, options.fail_fast)
        self.run_id, self.started = os.urandom(16).hex(), datetime.now(UTC).isoformat(timespec="seconds")
        self.unconfirmed = False  # Results were kept although their runtimes were not seen again.

    def execute(self, earlier: journal.Earlier) -> Run:
        recorder, options = self.recorder, self.options
        recorder.targets = self.pool.start(targets_of(self.plan))
        self._begin(earlier)
        if not self.stop.reason:
            self._check()
        recorder.close()
        run = self._remembered(self._finished())
        run = write_reports(run, self.folder)  # The verdicts are safe before triage starts.
        if options.triage and not self.stop.reason and (groups := narrowing.groups_to_narrow(run)):
            self.listener(f"narrowing {count(len(groups), 'group')} of failures")
            run = narrowing.narrow_failures(run, self.plan, self.pool, recorder, self.folder, options.triage_budget)
            errors = tuple(dict.fromkeys([*run.errors, *recorder.errors[:1]]))
            run = write_reports(replace(run, seconds=self._elapsed(), errors=errors), self.folder)
        return run

    def _elapsed(self) -> float:
        return round(time.monotonic() - self.options.started, 3)

    def _begin(self, earlier: journal.Earlier) -> None:
        plan, recorder = self.plan, self.recorder
        if earlier.header and not self.options.rerun_failed:
            self.run_id, self.started = earlier.header.run, earlier.header.started
        if self.stop.reason and earlier.header:  # Some targets were never tried.
            before = earlier.header.circumstances.targets
            untried = [target.name for target in targets_of(plan) if target.name not in recorder.targets]
            recorder.targets |= {name: before[name] for name in untried if name in before}
            self.unconfirmed = bool(untried)
        now = Circumstances(recorder.targets, plan.models, own_build())
        kept = self._kept(earlier.still_valid(now))
        if earlier.header and kept:
            plan.warnings.append(
                f"{count(len(kept), 'result')} kept from the run that started at {earlier.header.started}"
            )
        settings = {name: model.settings for name, model in plan.models.items()}
        header = journal.Header(self.run_id, self.started, plan.digest, plan.shard, settings, now)
        recorder.journal = journal.Journal(self.folder, header, kept)

    def _kept(self, valid: list[Result]) -> list[Result]:
        """Takes in the earlier results that this run need not make again."""
        recorder, kept = self.recorder, []
        planned = set(self.plan.job_ids()) if valid else set()
        for job in valid:
            judged = recorder.judged(job)
            checked = recorder.results.get(job.id.removesuffix("::latency"))
            if job.id not in planned or not recorder.is_due(job.id) or (job.latency_job and not checked):
                continue
            if self.plan.known.forbidding(job.id, job.latency_job, recorder.version(job.target)):
                continue
            if not (self.options.rerun_failed and judged.red):
                recorder.results[job.id] = judged
                self.listener(judged)
                kept.append(job)
        return kept

    def _check(self) -> None:
        plan, recorder = self.plan, self.recorder
        for unit in plan.units:
            if isinstance(unit, Direct) and recorder.is_due(unit.id) and not self.stop.reason:
                recorder.take(unit.result(*unit.judge()))
        checking = Checking(plan, recorder, self.options.profile, self.options.show)
        self.pool.run(checking.tasks())
        timed = [batch.job_id(case) for batch in plan.batches if batch.latency for case in batch.cases]
        if timed and not self.stop.reason:
            try:
                baselines = history.baselines(self.options.history, plan.suite, timed)
            except history.HistoryError:  # It is reported when this run is appended.
                baselines = {}
            self.pool.run(checking.latency_tasks(baselines), alone=True)

    def _results(self) -> Iterator[Result]:
        done, why = self.recorder.results, f"not run: {self.stop.reason or 'its task ended without it'}"
        for unit in self.plan.units:
            if isinstance(unit, Batch):
                for case in unit.cases:
                    yield done.get(unit.job_id(case)) or unit.result(case, "cancelled", why)
            else:
                yield done.get(unit.id) or unit.result("cancelled", why)

    def _finished(self) -> Run:
        plan, recorder, jobs = self.plan, self.recorder, list(self._results())
        idle = [] if plan.shard and not jobs else nothing_ran(jobs)
        if self.unconfirmed and not any(job.red for job in jobs):
            idle.append(RunError(name="stopped", message=f"{self.stop.reason}, before its targets had started"))
        return Run(
            format=FORMAT,
            suiterun=__version__,
            suite=plan.suite,
            run=self.run_id,
            plan=plan.digest,
            shard=plan.shard,
            started=self.started,
            seconds=self._elapsed(),
            command=self.options.command,
            folder=os.fsencode(self.folder.path).decode(errors="replace"),
            targets=recorder.targets,
            models=plan.models,
            errors=(*self.pool.errors, *recorder.errors[:1], *idle),
            warnings=(*plan.warnings, *recorder.remarks, *self._same_builds(jobs)),
            profiles=tuple(recorder.profiles),
            jobs=jobs,
            build=own_build(),
        )

    def _same_builds(self, jobs: list[Result]) -> Iterator[str]:
        targets = self.recorder.targets
        variants = {batch.subject.name for batch in self.plan.batches if batch.subject.variant}
        for target, reference in dict.fromkeys(
            (job.target, job.reference) for job in jobs if job.model not in variants
        ):
            if reference in targets and targets[target].build == targets[reference].build:
                info = targets[target]
                yield (
                    f"{target} and its reference {reference} are the same build of {info.runtime} {info.version}, "
                    "so a fault in a kernel that they share would pass"
                )

    def _remembered(self, run: Run) -> Run:
        try:
            return history.append(self.options.history, run, patience=1 if self.stop.reason else 60)
        except history.HistoryError as error:
            return replace(run, errors=(*run.errors, RunError(name="history", message=str(error))))
