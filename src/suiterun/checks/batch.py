"""Runs a batch, here or on a cluster's node. It gives exactly one Result a case."""

from collections.abc import Callable
from contextlib import closing

from suiterun.checks.batch_checks import BatchChecks, BatchWork, Shown
from suiterun.checks.profiles import Remark, Trace, collect_profile
from suiterun.checks.runner import RecoveringRunner
from suiterun.checks.streams.job import Advanced
from suiterun.results import Result
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

BatchEvent = Result | Trace | Remark | Shown | Advanced


def run_batch(work: BatchWork, slot: WorkerSlot, emit: Callable[[BatchEvent], None]) -> None:
    spec = work.batch.spec
    if spec.inputs.is_streamed and slot.current and slot.current.served:
        slot.drop_worker()  # Or a crash would have to be confirmed in a fresh one, by running all draws again.
    session = RemoteSession(slot, spec.load, spec.name, work.profile, shares_cores=spec.inputs.is_streamed)
    with closing(BatchChecks(work, slot, emit)) as checks:
        for result in checks.results(RecoveringRunner(session)):
            emit(result)
        session.give_up_ahead()
    if work.profile and (found := collect_profile(session, spec.name)):
        emit(found)
