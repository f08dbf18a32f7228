"""What changed since the last run, in sentences."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from suiterun.errors import count, some
from suiterun.history.changes import NEVER_RAN
from suiterun.report.overview import models_of, was_timed_before
from suiterun.results.records import GRAPH_TARGET, Result, Run
from suiterun.text import agreeing

# By tag: what is said of one job, and of several.
_PREDICATES = {
    "new": ("began to fail",) * 2,
    "added": ("ran for the first time, and failed",) * 2,
    "changed": ("fails in another way", "fail in another way"),
    "relaxed": ("passes now, but is held to less", "pass now, but are held to less"),
    "known": ("began to fail, in a way that the suite lists as known",) * 2,
    "accepted": ("still fails, and is now listed as known", "still fail, and are now listed as known"),
    "untested": ("was tested last time, and is skipped now", "were tested last time, and are skipped now"),
    "fixed": ("is fixed", "are fixed"),
}


class News(NamedTuple):
    tag: str
    sentence: str
    jobs: Sequence[Result] = ()
    lines: Sequence[str] = ()  # What changed, or the ids of jobs that are gone.


def _tag_of(job: Result) -> str:
    if job.change == "new":
        is_first = job.before is None and job.since is not None and NEVER_RAN in job.since.differences
        is_first = is_first and not was_timed_before(job)
        return "added" if is_first else "changed" if job.before and job.before.cause else "new"
    if job.change == "same":
        return "accepted"
    return job.change or "untested"


def news(run: Run) -> Iterator[News]:
    by_tag: dict[str, list[Result]] = {}
    for job in run.jobs:
        if job.before or job.change not in (None, "same"):
            by_tag.setdefault(_tag_of(job), []).append(job)
    for tag, predicates in _PREDICATES.items():
        if jobs := by_tag.get(tag):
            targets = some(dict.fromkeys(job.target for job in jobs if job.target != GRAPH_TARGET), 3)
            subject = f"{count(len(jobs), 'job')} of {models_of(jobs)}{targets and f' on {targets}'}"
            why = dict.fromkeys(words for job in jobs if job.before for words in job.before.differences)
            yield News(tag, f"{subject} {agreeing(len(jobs), *predicates)}", jobs, list(why))
    if not (changes := run.changes):
        return
    if changes.vanished:
        models = some(dict.fromkeys(job.partition("::")[0] for job in changes.listed), 3)
        words = f"{count(changes.vanished, 'job')} of {models} vanished from the suite"
        failing = "it" if changes.vanished == 1 else f"{changes.vanished_failing:,} of them"
        words += f"; {failing} had been failing" if changes.vanished_failing else ""
        yield News("gone", words, lines=changes.listed)
    red_at_once = sum(job.before is None for tag in ("added", "new") for job in by_tag.get(tag, ()))
    if (others := changes.added - red_at_once) > 0:
        yield News(
            "first",
            f"{count(others, 'job')} got a verdict for the first time, and {agreeing(others, 'is', 'are')} not red",
        )
