"""Has a worker run small stored cases while the rest of the suite is being planned.

The answers wait, unjudged, for their batches' turn. So a plan that is refused leaves nothing of them.
"""

import itertools
from collections.abc import Callable

from suiterun.checks.batch import BatchEvent, BatchRun
from suiterun.checks.batch_checks import BatchWork
from suiterun.errors import InputError
from suiterun.plan.jobs import Batch
from suiterun.pools.local import MOST_BEHIND, LocalPool, leaves_no_trace
from suiterun.pools.tasks import Begun
from suiterun.suite.known import KnownFailures
from suiterun.workers.faults import Fault


class HeadStart:
    def __init__(self, pool: LocalPool, known: KnownFailures) -> None:
        self.pool, self._known = pool, known
        self._slot = pool.lend_slot()
        self._has_ended = False
        self._runs: dict[int, BatchRun] = {}  # These two by the id of a batch's spec, which its run keeps alive.
        self._listeners: dict[int, Callable[[BatchEvent], None]] = {}

    def offer(self, batches: list[Batch]) -> None:
        """It takes as many as keep the worker busy."""
        if self._has_ended:
            return
        in_hand = self._slot.current.take_in_arrived() // 2 if self._slot.current else 0  # A load and a run each.
        try:
            for batch in itertools.islice(filter(self._suits, batches), MOST_BEHIND - in_hand):
                self._send(batch)
        except (Fault, InputError, OSError):  # The run will meet that again, and say so.
            self._has_ended = True
        if self._slot.current:
            self._slot.current.flush()

    def claim(self, batch: Batch, emit: Callable[[BatchEvent], None]) -> Begun | None:
        """The batch's run, if it has been sent."""
        if run := self._runs.pop(id(batch.spec), None):
            self._listeners[id(batch.spec)] = emit
        return run

    def _suits(self, batch: Batch) -> bool:
        """It is one small run, which cannot write a file or harm a device, and which the suite does not forbid."""
        target, case, contents = batch.target, batch.cases[0], self._slot.cache.contents
        if len(batch.cases) > 1 or not (case.data and case.has_outputs):
            return False
        if not leaves_no_trace(target) or target.python or target.session or target.unset:
            return False
        if not all(entry.run for entry in self._known.matching(batch.job_id(case))):
            return False
        return all(map(contents.is_held, case.data.paths()))

    def _send(self, batch: Batch) -> None:
        slot, key = self._slot, id(batch.spec)
        if not slot.current:
            slot.worker(batch.target)
        if slot.worker_behind(batch.target):
            self._runs[key] = BatchRun(BatchWork(batch), slot, lambda event: self._listeners[key](event))
            self._runs[key].send_ahead()
