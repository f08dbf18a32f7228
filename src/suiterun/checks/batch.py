"""Runs a batch, here or on a cluster's node. It gives exactly one Result a case."""

import functools
import itertools
from collections.abc import Callable, Iterable
from contextlib import closing

from msgspec import Struct

from suiterun.checks.batch_checks import BatchChecks, BatchWork, Shown
from suiterun.checks.bulk import Made, run_in_bulk
from suiterun.checks.feeds import GeneratedFeeds
from suiterun.checks.passing import BulkJudge
from suiterun.checks.profiles import Remark, Trace, collect_profile
from suiterun.checks.runner import RecoveringRunner
from suiterun.checks.singles import Single, plain_passes
from suiterun.checks.streams.job import Advanced
from suiterun.errors import InputError
from suiterun.expressions import ExpressionError
from suiterun.results import Result
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot


class Results(Struct, frozen=True):
    """Several that came together."""

    jobs: list[Result]


BatchEvent = Result | Results | Trace | Remark | Shown | Advanced
_SMALL, _WORTH_ITS_OWN_LOOK = 1 << 20, 1 << 17  # Bytes.
_MOST_AT_ONCE = 192


def run_batch(work: BatchWork, slot: WorkerSlot, emit: Callable[[BatchEvent], None]) -> None:
    BatchRun(work, slot, emit).finish()


class BatchRun:
    def __init__(self, work: BatchWork, slot: WorkerSlot, emit: Callable[[BatchEvent], None]) -> None:
        self._work, self._slot, self._emit, spec = work, slot, emit, work.batch.spec
        self._session = RemoteSession(slot, spec.load, spec.name, work.profile, shares_cores=spec.inputs.is_streamed)
        self._checks = BatchChecks(work, slot, emit)
        self._was_looked_at = self._has_passed = False

    def send_ahead(self) -> bool:
        """Has the slot's worker do it after the batches that it has, if it is one run. True if it is small too."""
        spec, checks = self._work.batch.spec, self._checks
        if not checks.runs_once or spec.inputs.is_streamed or spec.retries:
            return False
        try:
            step = checks.first_step()
            return 0 < self._session.load_and_run_ahead(step.feeds, step.dims) < _SMALL
        except (InputError, ExpressionError):  # `finish` will say so.
            return False

    def look_ahead(self, behind: Iterable["BatchRun"]) -> None:
        """Waits for its own answer, and gives the results of all the plain passes that have come by then."""
        if self._was_looked_at:
            return
        self._session.await_early_run()
        singles: dict[BatchRun, Single] = {}
        for run in itertools.islice(itertools.chain([self], behind), _MOST_AT_ONCE):
            if not ((ticket := run._session.early_run) and ticket.has_ended):
                break
            run._was_looked_at = True
            if ticket.answer and ticket.size < _WORTH_ITS_OWN_LOOK and (oracle := run._checks.only_oracle()):
                singles[run] = Single(run._work.batch, run._session, run._checks.first_step(), oracle, ticket.answer[1])
        passes = plain_passes(list(singles.values()))
        for run, passed in zip(singles, passes, strict=True):
            run._has_passed = passed is not None
        if any(passes):
            self._emit(Results(list(filter(None, passes))))

    def finish(self) -> None:
        if self._has_passed:
            return
        work, slot, spec = self._work, self._slot, self._work.batch.spec
        if spec.inputs.is_streamed and slot.current and slot.current.served:
            slot.drop_worker()  # Or a crash would have to be confirmed in a fresh one, by running all draws again.
        runner = RecoveringRunner(self._session)
        with closing(self._checks) as checks:
            if made := checks.made_in_bulk():
                self._in_bulk(made, runner)
            else:
                for result in checks.results(runner):
                    self._emit(result)
            self._session.give_up_ahead()
        if work.profile and (found := collect_profile(self._session, spec.name)):
            self._emit(found)

    def _in_bulk(self, made: list[Made], runner: RecoveringRunner) -> None:
        checks, batch, slot = self._checks, self._work.batch, self._slot
        judge = BulkJudge(batch, checks.references, checks.coverage, runner, slot)
        source = functools.partial(GeneratedFeeds, batch.spec.inputs, contents=slot.cache.contents)
        for jobs in run_in_bulk(made, runner, source, judge.passes, lambda some: checks.results(runner, some)):
            if jobs:
                self._emit(Results(jobs) if len(jobs) > 1 else jobs[0])
