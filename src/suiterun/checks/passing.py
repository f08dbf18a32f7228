"""The results of the jobs of a sweep that plainly pass. They differ only in their names, times and margins."""

import functools
import math
from collections.abc import Iterable

from msgspec.structs import replace

from suiterun.checks.bulk import Made
from suiterun.checks.check import Check, Outcome
from suiterun.checks.coverage import Coverage
from suiterun.checks.feeds import GivenFeeds
from suiterun.checks.judges import as_margin
from suiterun.checks.reference_store import ReferenceReader
from suiterun.checks.runner import Runner
from suiterun.checks.summing_up import result_of
from suiterun.plan.jobs import Batch, Case
from suiterun.results import Result
from suiterun.suite.keys import NO_REFERENCE
from suiterun.tensors import wire
from suiterun.tensors.dtypes import from_bits
from suiterun.tensors.raw import Values
from suiterun.values.clear_passes import clear_margins
from suiterun.values.properties import broken_checks
from suiterun.workers.slot import WorkerSlot
from suiterun.workers.worker import Ticket


@functools.lru_cache(maxsize=4096)
def _shared(figure: float) -> float:
    """One object for all the jobs that have it."""
    return figure


_shared_margin = functools.lru_cache(maxsize=4096)(lambda margin: _shared(as_margin(margin)))


class BulkJudge:
    def __init__(
        self, batch: Batch, references: ReferenceReader, coverage: Coverage, runner: Runner, slot: WorkerSlot
    ) -> None:
        self._batch, self._references, self._coverage = batch, references, coverage
        self._runner, self._slot = runner, slot

    def passes(self, some: list[Made], tickets: list[Ticket]) -> list[Result | None]:
        """None for each job that needs a look of its own."""
        if self._coverage.gaps():
            return [None] * len(some)
        batch, checks, cases = self._batch, self._batch.spec.checks, [made.case for made in some]
        answers = [ticket.answer for ticket in tickets if ticket.answer]
        usual, found = self._usual(cases[0]), list[Result | None]()
        margins = self._margins(cases, [outputs for _, outputs in answers])
        for case, (reply, outputs), margin in zip(cases, answers, margins, strict=True):
            if (margin and math.isnan(margin)) or (checks and any(broken_checks(outputs, checks, case.dims))):
                found.append(None)
                continue
            name, short = batch.job_id(case), None if margin is None else _shared_margin(margin)
            seconds = _shared(round(reply["seconds"], 6))
            found.append(replace(usual, id=name, case=case.name, dims=case.dims, seconds=seconds, margin=short))
        return found

    def _usual(self, case: Case) -> Result:
        session, reference = self._runner.session, self._batch.spec.reference
        outcome = Outcome(Check(GivenFeeds([])), placement=session.placement, warnings=list(session.warnings()))
        result = result_of(outcome, self._batch, case, self._slot, "")
        return replace(result, reference=reference.target.name if reference else NO_REFERENCE)

    def _margins(self, cases: list[Case], answers: list[Values]) -> Iterable[float | None]:
        spec = self._batch.spec
        if not spec.reference:
            return [None] * len(cases)
        return map(float, clear_margins(answers, list(map(self._expected, cases)), [spec.tolerances] * len(cases)))

    def _expected(self, case: Case) -> Values:
        draws = self._references.of(case.name).draws
        content = self._references.read(draws[0]) if draws else None
        return wire.decode(content, from_bits)[1] if content else {}
