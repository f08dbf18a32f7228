"""Warns of what none of a model's jobs tested."""

from suiterun.cautions import of_kind, warned
from suiterun.results import ANSWERED, Result

_MOST_NAMED = 5


def with_gaps_as_warnings(jobs: list[Result]) -> list[Result]:
    gaps = {job.model: job.gaps for job in jobs if job.gaps}
    answered = [job for job in jobs if job.model in gaps and job.cause in ANSWERED and not job.latency_job]
    for job in answered:
        if job.reference is not None and job.gaps != gaps[job.model]:
            gaps[job.model] = tuple(gap for gap in gaps[job.model] if gap in job.gaps)
    return [warned(job, *of_kind("coverage", _listed(gaps[job.model]))) if job.gaps else job for job in jobs]


def _listed(gaps: tuple[str, ...]) -> tuple[str, ...]:
    more = len(gaps) - _MOST_NAMED
    return (*gaps[:_MOST_NAMED], f"{more:,} more branches or outputs went untested") if more > 0 else gaps
