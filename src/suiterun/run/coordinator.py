"""Owns the state of one suite's run. Tasks send it events from any thread, and it keeps one result for each job.

Whatever it takes in is masked first, so the journal and the history hold no secret.
"""

import os
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from suiterun import __version__
from suiterun.errors import Stop, count
from suiterun.inputs.coverage import with_gaps_as_warnings
from suiterun.jobs.batch import BatchEvent, Shown
from suiterun.jobs.streaming import Advanced
from suiterun.latency.profiles import Remark, Trace
from suiterun.plan.jobs import Plan
from suiterun.report.folder import OutputFolder
from suiterun.report.masking import redacted
from suiterun.report.writing import unwritable
from suiterun.results.identity import Circumstances
from suiterun.results.records import FORMAT, Finding, Origin, Profile, Result, Run, RunError, TargetInfo, nothing_ran
from suiterun.results.warnings import TypedWarning, failed_if_warned, of_kind, warned
from suiterun.run.journal import Earlier, Header, Journal
from suiterun.spec.job import Batch
from suiterun.storage.files import Artifact, own_build, safe_name
from suiterun.upgrades.comparing import Comparer, compared

TaskEvent = BatchEvent | Artifact | Finding


class Began(Struct, frozen=True):
    jobs: int


class Narrowing(Struct, frozen=True):
    groups: int


class Ended(Struct, frozen=True):
    run: Run


class Unreported(Struct, frozen=True):
    """A run has ended, but its reports could not be written."""

    message: str


RunEvent = Began | Result | Shown | Advanced | Narrowing | Ended | Unreported
Listener = Callable[[RunEvent], None]


class Coordinator:
    def __init__(
        self,
        plan: Plan,
        folder: OutputFolder,
        stop: Stop,
        listener: Listener,
        fail_fast: bool = False,
        against: Run | None = None,
    ) -> None:
        """`against` is an earlier run, whose failures are not red in this one."""
        self.plan, self.folder, self.against = plan, folder, against
        self._comparer = Comparer(plan.baselines, set(plan.job_ids()) if plan.baselines else (), against)
        self._waiting: dict[str, list[Result]] = {}  # Failures that are not yet announced, by their baseline's id.
        self._models = redacted(plan.models)
        self.results: dict[str, Result] = {}
        self.targets: dict[str, TargetInfo] = {}
        self.findings: dict[str, Finding] = {}  # By the job that was narrowed.
        self._stop, self._listener, self._fail_fast = stop, listener, fail_fast
        self._run_id, self._started = os.urandom(16).hex(), datetime.now(UTC).isoformat(timespec="seconds")
        self._unproved: dict[str, Result] = {}  # Failures that a known one may yet be shown to explain.
        self._profiles: list[Profile] = []
        self._remarks: list[TypedWarning] = []
        self._write_error: RunError | None = None
        self._unconfirmed = False  # Results were kept although their runtimes were not seen again.
        self._journal: Journal | None = None
        self._lock = threading.Lock()

    def begin(self, targets: dict[str, TargetInfo], earlier: Earlier) -> None:
        """Takes in what an earlier run leaves to this one, and opens the journal."""
        plan, before = self.plan, earlier.header
        self.targets = targets = redacted(targets)
        if before and self._stop.reason:
            untried = {name: info for name, info in before.circumstances.targets.items() if name not in targets}
            self.targets, self._unconfirmed = targets | untried, bool(untried)
        if before and not earlier.without_failures:
            self._run_id, self._started = before.run, before.started
        now = Circumstances(self.targets, self._models, own_build())
        kept = self._keep(earlier.still_valid(now), earlier.without_failures)
        if before and kept:
            words = f"{count(len(kept), 'result')} kept from the run that started at {before.started}"
            self._remarks.append(TypedWarning("note", words))
        settings = {name: model.settings for name, model in plan.models.items()}
        header = Header(self._run_id, self._started, plan.digest, plan.shard, settings, now)
        self._journal = Journal(self.folder, header, kept)

    def _keep(self, valid: list[Result], without_failures: bool) -> list[Result]:
        kept = []
        planned = set(self.plan.job_ids()) if valid else set()
        for job in valid:
            lost_its_check = job.latency_job and self.is_due(job.id.removesuffix("::latency"))
            forbidden = self.plan.known.forbidding(job.id, job.latency_job, self.version(job.target))
            if job.id not in planned or not self.is_due(job.id) or lost_its_check or forbidden:
                continue
            judged = self._as_the_suite_judges(job)
            if not (without_failures and judged.red):
                self._take(judged)
                kept.append(job)
        return kept

    def version(self, target: str) -> str:
        return self.targets[target].version if target in self.targets else ""

    def is_due(self, job: str) -> bool:
        return job not in self.results

    def await_proof(self, failure: Result) -> None:
        """Holds back a failure that a known one may explain.

        It stands only if the run ends before its job has a result.
        """
        self._unproved[failure.id] = failure

    def reproduced(self, target: str) -> list[tuple[Origin, str]]:
        """What has been traced on this target so far, each with its reproducer."""
        with self._lock:
            own = [found for job, found in self.findings.items() if self.results[job].target == target]
        return [(found.origin, found.repro) for found in own if found.origin and found.repro and not found.shares_repro]

    def handle(self, event: TaskEvent) -> None:
        with self._lock:
            try:
                match event:
                    case Result():
                        self._add_result(event)
                    case Finding():
                        self.findings[event.job] = redacted(event)
                    case Artifact():
                        self.folder.copy_in(event.relative, event.file.path)
                    case Trace():
                        self._add_trace(event)
                    case Remark():
                        self._remarks.append(TypedWarning("other", event.text))
                    case Shown() | Advanced():
                        self._listener(event)
            except OSError as error:
                self._write_error = self._write_error or unwritable(self.folder, error)
                self._stop.request(self._write_error.message)

    def _as_the_suite_judges(self, result: Result) -> Result:
        return self._with_fail_on(self.plan.known.judge(result, self.version(result.target)))

    def _with_fail_on(self, job: Result) -> Result:
        return failed_if_warned(job, self.plan.jobs_fail_on.get((job.model, job.target), ())) if job.warnings else job

    def _add_result(self, result: Result) -> None:
        if not (self._journal and self.is_due(result.id)):
            return
        result = redacted(result)
        for judged in self._take(self._as_the_suite_judges(result)):
            if self._fail_fast and judged.red:
                self._stop.request(f"--fail-fast stopped the run after {judged.id}")
        self._journal.add(result)

    def _take(self, job: Result) -> list[Result]:
        """Keeps a result. Returns those that it announces, since a failure waits for the result of its baseline."""
        self.results[job.id] = job
        baseline = self._comparer.baseline_of(job) if job.red else None
        is_waiting = baseline is not None and self.is_due(baseline)
        if baseline and is_waiting:
            self._waiting.setdefault(baseline, []).append(job)
        ready = [*([] if is_waiting else [job]), *self._waiting.pop(job.id, ())]
        announced = [self._comparer.judged(own, self.results) if own.red else own for own in ready]
        for judged in announced:
            self.results[judged.id] = judged
            self._listener(judged)
        return announced

    def _add_trace(self, trace: Trace) -> None:
        name = self.folder.free_name("profiles", safe_name(f"{trace.model}-{trace.target}"), ".json")
        self.folder.copy_in(name, trace.file.path)
        self._profiles.append(Profile(model=trace.model, target=trace.target, trace=name, operators=trace.costs))

    def close(self, command: tuple[str, ...], seconds: float, pool_errors: list[RunError]) -> Run:
        """Ends the run's jobs, and returns the run. No verdict changes after this."""
        with self._lock:
            for failure in self._unproved.values():
                self.results.setdefault(failure.id, failure)
            journal, self._journal = self._journal, None
            if journal:
                journal.close()
        plan, jobs = self.plan, with_gaps_as_warnings(list(self._every_result()))
        self.results = {}  # Otherwise they would stay beside the history's copies of them.
        jobs = [self._with_fail_on(job) if job.gaps else job for job in jobs]
        run = Run(
            format=FORMAT,
            suiterun=__version__,
            suite=plan.suite,
            run=self._run_id,
            plan=plan.digest,
            shard=plan.shard,
            started=self._started,
            seconds=seconds,
            command=command,
            folder=os.fsencode(self.folder.path).decode(errors="replace"),
            targets=self.targets,
            models=self._models,
            errors=(*pool_errors, *self._errors(jobs)),
            warnings=(),
            profiles=tuple(self._profiles),
            jobs=jobs,
            build=own_build(),
            fail_on=plan.fail_on,
        )
        found = of_kind("note", self._same_builds(jobs)) + of_kind("known-failure", self._never_hit(jobs))
        return warned(compared(run, plan.baselines, self.against), *plan.warnings, *self._remarks, *found)

    def begin_triage(self, run: Run) -> None:
        failing = {(job.model, job.target) for job in run.jobs if job.red}
        self.results = {job.id: job for job in run.jobs if (job.model, job.target) in failing}

    def with_findings(self, run: Run, groups: list[list[Result]]) -> Run:
        """Gives each failure the finding about whichever of its group was narrowed."""
        with self._lock:
            shared: dict[str, Finding] = {}
            for jobs in groups:
                if finding := next((self.findings[job.id] for job in jobs if job.id in self.findings), None):
                    shared |= dict.fromkeys([job.id for job in jobs], finding)
        jobs = [replace(job, triage=shared[job.id]) if job.id in shared else job for job in run.jobs]
        late = [self._write_error] if self._write_error and self._write_error not in run.errors else []
        return replace(run, jobs=jobs, errors=(*run.errors, *late))

    def _every_result(self) -> Iterator[Result]:
        why = f"not run: {self._stop.reason or 'its task ended without it'}"
        for unit in self.plan.units:
            if isinstance(unit, Batch):
                for case in unit.cases:
                    yield self.results.get(unit.job_id(case)) or unit.result(case, "cancelled", why)
            else:
                yield self.results.get(unit.id) or unit.result("cancelled", why)

    def _errors(self, jobs: list[Result]) -> Iterator[RunError]:
        if self._write_error:
            yield self._write_error
        if jobs or not self.plan.shard:
            yield from nothing_ran(jobs)
        if self._unconfirmed and not any(job.red for job in jobs):
            yield RunError(name="stopped", message=f"{self._stop.reason}, before its targets had started")

    def _same_builds(self, jobs: list[Result]) -> Iterator[str]:
        variants = {batch.spec.name for batch in self.plan.batches if batch.spec.variant}
        pairs = dict.fromkeys((job.target, job.reference) for job in jobs if job.model not in variants)
        for target, reference in pairs:
            if reference in self.targets and (info := self.targets[target]).build == self.targets[reference].build:
                yield (
                    f"{target} and its reference {reference} are the same build of {info.runtime} {info.version}, "
                    "so a fault in a kernel that they share would pass"
                )

    def _never_hit(self, jobs: list[Result]) -> Iterator[str]:
        if not (self.plan.known.by_op and self.plan.is_whole) or self._stop.reason:
            return
        versions = {name: info.version for name, info in self.targets.items()}
        for bug, place in self.plan.known.never_hit(jobs, versions):
            yield f"{place}: no job hit the known failure of {', '.join(bug.ops)} ({bug.reason}); it may be fixed"
