"""The one function that runs a batch, here or on a cluster's node. It yields exactly one Result a case."""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from suiterun.backends.wire import Values
from suiterun.errors import InputError
from suiterun.plan.jobs import Batch, Case
from suiterun.results import Attempt, Cause, Result
from suiterun.schedule.profiles import Remark, Trace, collect_profile
from suiterun.schedule.references import Expected, ReferenceFailed, read_expected
from suiterun.schedule.runner import Runner
from suiterun.schedule.station import Station
from suiterun.schedule.worker import Fault
from suiterun.suite.expressions import ExpressionError
from suiterun.values.checks import broken_checks
from suiterun.values.compare import compare

STORED = "stored data"
NO_REFERENCE = "none"


class BatchWork(Struct, frozen=True):
    batch: Batch
    expected: dict[str, Expected] = {}  # By case name.
    profile: bool = False
    show: bool = False


class Shown(Struct, frozen=True):
    """A job's values as text, for `--print`."""

    job: str
    text: str


Emit = Callable[[Result | Trace | Remark | Shown], None]


@dataclass
class _Job:
    case: Case
    cause: Cause | None = None
    message: str = ""
    fault: Fault | None = None
    details: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def run_batch(work: BatchWork, station: Station, emit: Emit) -> None:
    _Batch(work, station, emit).run()


class _Batch:
    """While the worker computes one case, this judges the one before and makes the inputs of the one after."""

    def __init__(self, work: BatchWork, station: Station, emit: Emit) -> None:
        self.work, self.station, self.emit = work, station, emit
        self.batch, self.subject = work.batch, work.batch.subject
        self.runner = Runner(station, self.subject.setup, self.subject.recipe, self.subject.name, work.profile)
        self.unjudged: Callable[[], None] | None = None
        self.upcoming: Case | None = None
        self.prepared: dict[str, Values] = {}

    def run(self) -> None:
        cases = self.batch.cases
        try:
            for index, case in enumerate(cases):
                self.upcoming = cases[index + 1] if index + 1 < len(cases) else None
                self._case(case)
        finally:  # Whatever ends the batch, an answer that has come is judged.
            self._catch_up()
        if self.work.profile:
            for item in collect_profile(self.runner.session, self.subject.name):
                self.emit(item)

    def _catch_up(self) -> None:
        judge, self.unjudged = self.unjudged, None
        if judge:
            judge()

    def _meanwhile(self) -> None:
        self._catch_up()
        if self.upcoming and self.upcoming.name not in self.prepared:
            with suppress(InputError):  # It is raised again in its own turn.
                self.prepared[self.upcoming.name] = self.runner.feeds(self.upcoming, 0)

    def _case(self, case: Case) -> None:
        attempts: list[Attempt] = []
        while True:
            job = _Job(case)
            judge_last_draw = self._attempt(job)
            if not self.subject.retries:
                self._catch_up()
                self.unjudged = functools.partial(self._finish, job, judge_last_draw, attempts)
                return
            judge_last_draw()
            again = job.cause in self.subject.retry_on and len(attempts) < self.subject.retries
            if not (again and job.cause and self.runner.may_retry(job.fault)):
                self._finish(job, _nothing, attempts)
                return
            attempts.append(Attempt(cause=job.cause, message=job.message, log=job.details.get("log", "")))

    def _finish(self, job: _Job, judge: Callable[[], None], attempts: list[Attempt]) -> None:
        judge()
        details = job.details
        if not job.cause:
            details.pop("log", None)
        if attempts:
            details |= {"retries": tuple(attempts), "flaky": not job.cause}
        warnings = tuple(dict.fromkeys(job.warnings))
        self.emit(self.batch.result(job.case, job.cause, job.message, warnings=warnings, **details))

    def _attempt(self, job: _Job) -> Callable[[], None]:
        """Runs every draw, and returns the judging of the last."""
        case, judge = job.case, _nothing
        for draw in range(self.subject.recipe.repeats):
            judge()
            if job.cause:
                return _nothing
            judge = _nothing
            try:
                feeds = self.prepared.pop(case.name, None) if draw == 0 else None
                feeds = self.runner.feeds(case, draw) if feeds is None else feeds
                expect = self._expectation(job, draw)
                judge = functools.partial(self._judge, job, draw, feeds, self._infer(job, draw, feeds), expect)
            except (Fault, InputError, ReferenceFailed) as error:
                _blame(job, error)
        return judge

    def _expectation(self, job: _Job, draw: int) -> Callable[[], Values] | None:
        """Stored outputs are read before the run, so that broken data never blames the target."""
        case, subject = job.case, self.subject
        if case.data and case.has_outputs:
            from suiterun.models.pairing import read_outputs

            job.details["reference"] = STORED
            stored = read_outputs(case.data, subject.recipe.facts)
            self.station.cache.contents.confirm(case.data.paths("output"))
            return lambda: stored
        job.details["reference"] = subject.reference.target.name if subject.reference else NO_REFERENCE
        if not subject.reference:
            return None
        expected = self.work.expected[case.name]
        if expected.problem:
            raise ReferenceFailed(expected.problem, expected.log)
        return functools.partial(read_expected, expected, draw)

    def _infer(self, job: _Job, draw: int, feeds: Values) -> Values:
        session, setup, details = self.runner.session, self.subject.setup, job.details
        loads, device = session.loads, self.station.device
        try:
            outputs = self.runner.infer(job.case, draw, feeds, self._meanwhile)
            details["seconds"] = round(details.get("seconds", 0) + session.seconds, 6)
            details["log"] = session.take_log()
            return outputs
        finally:
            details.update(shapes=setup.shapes, shapes_reason=setup.shapes_reason, host=self.station.host)
            details.update(nodes=session.loaded.get("nodes"), device=device.label if device else None)
            if session.loads > loads:
                details.update(compiled=True, load_seconds=round(session.loaded["seconds"], 6))
            job.warnings += [*self.runner.notes, *session.loaded.get("warnings", ()), *session.idle_keys()]
            self.runner.notes.clear()
            if "provider" in session.loaded and not session.loaded["nodes"]:
                job.warnings.append("the graph was folded to no nodes, so the provider ran nothing")

    def _judge(self, job: _Job, draw: int, feeds: Values, outputs: Values, expect: Callable[[], Values] | None) -> None:
        subject = self.subject
        if self.work.show:
            lines = [
                f"{role} {name}:\n{value}"
                for role, side in (("input", feeds), ("output", outputs))
                for name, value in side.items()
            ]
            self.emit(Shown(self.batch.job_id(job.case), "\n".join(lines)))
        try:
            if expect:
                self._compare(job, feeds, outputs, expect())
            if (
                subject.checks
                and not job.cause
                and (broken := [*broken_checks(outputs, subject.checks, job.case.dims)])
            ):
                job.cause, job.message = "check", "\n".join(broken[:5])
        except (InputError, ReferenceFailed, ExpressionError) as error:
            _blame(job, error)
        if job.cause and subject.recipe.repeats > 1:
            job.message += f" (draw {draw + 1} of {subject.recipe.repeats})"

    def _compare(self, job: _Job, feeds: Values, outputs: Values, expected: Values) -> None:
        subject = self.subject
        found = compare(outputs, expected, subject.tolerances, feeds, subject.variant)
        if found.nothing_finite and job.case.data is None:
            raise ReferenceFailed(
                f"the reference ({job.details['reference']}) gave nothing finite, so nothing was tested; "
                "set `inputs` to values that the model is meant for"
            )
        if not found.compared and not found.wrong and not subject.checks:
            raise InputError("every output is ignored and there are no `checks`; say `reference: none` to only run it")
        job.warnings += found.warnings[:3]
        job.details["margin"] = max(job.details.get("margin", 0), float(f"{min(found.margin, 1e300):.3g}"))
        if found.wrong:
            job.cause, job.message = "mismatch", found.message
            job.details["histogram"] = tuple(found.histogram)


def _nothing() -> None:
    pass


def _blame(job: _Job, error: Exception) -> None:
    if isinstance(error, Fault):
        job.cause, job.message, job.fault = error.cause, error.message, error
        job.details |= error.details() if error.cause != "cancelled" else {}
    elif isinstance(error, ReferenceFailed):
        job.cause, job.message, job.details["log"] = "reference", str(error), error.log
    else:
        job.cause, job.message = "input", str(error).encode(errors="backslashreplace").decode()
