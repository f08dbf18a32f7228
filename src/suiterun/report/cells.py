"""The matrix of models by targets."""

import heapq
from collections import Counter

from msgspec import Struct

from suiterun.report.overview import WORST_FIRST
from suiterun.results import Profile, Result, Run

_LONG_SWEEP, _NARROWEST = 2000, 200
_STATUS_WORDS = {"error": "in error", "xfailed": "known to fail"}


class Cell(Struct):
    """One model on one target."""

    jobs: list[Result] = []
    profile: Profile | None = None
    margins: tuple[float, ...] = ()  # Over the past nights.
    status: str = ""
    label: str = ""
    note: str = ""
    closest: Result | None = None  # The pass that used most of its tolerance.

    @property
    def is_red(self) -> bool:
        return self.status in ("failed", "error")

    @property
    def has_not_started(self) -> bool:
        return self.status == "skipped" and all(job.cause == "unavailable" for job in self.jobs)

    def summarize(self) -> None:
        first = self.jobs[0]
        if len(self.jobs) == 1:
            self.status, self.label = first.status, first.cause if first.red and first.cause else first.status
            if first.known:
                self.label, self.note = f"known: {first.cause}", first.known
            self.closest = None if first.cause or first.margin is None else first
            return
        statuses: Counter[str] = Counter([job.status for job in self.jobs])
        self.status = next(status for status in WORST_FIRST if statuses[status])
        share, words = statuses[self.status], _STATUS_WORDS.get(self.status, self.status)
        self.label = f"{share:,}{'' if share == len(self.jobs) else f' of {len(self.jobs):,}'} {words}"
        passes = [job for job in self.jobs if job.margin is not None and not job.cause]
        self.closest = max(passes, key=_margin, default=None)

    def worth_listing(self) -> list[Result]:
        """Of a very long sweep: what did not pass, and the passes that came nearest to their tolerance."""
        if len(self.jobs) <= _LONG_SWEEP:
            return self.jobs
        passes = heapq.nlargest(_NARROWEST, [job for job in self.jobs if not job.cause], key=_margin)
        return [job for job in self.jobs if job.cause not in (None, "cancelled", "unavailable")] + passes


def _margin(job: Result) -> float:
    return job.margin or 0


Matrix = dict[str, dict[str, Cell]]


def matrix_of(run: Run) -> Matrix:
    matrix: Matrix = {}
    for job in run.jobs:
        row = matrix.get(job.model) or matrix.setdefault(job.model, {})
        (row.get(job.target) or row.setdefault(job.target, Cell())).jobs.append(job)
    for profile in run.profiles:
        if cell := matrix.get(profile.model, {}).get(profile.target):
            cell.profile = profile
    for trend in run.trends:
        if cell := matrix.get(trend.model, {}).get(trend.target):
            cell.margins = trend.margins
    for row in matrix.values():
        for cell in row.values():
            cell.summarize()
    return matrix
