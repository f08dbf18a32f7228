"""A run's failures as a list of known ones."""

import glob
import json
import re
from collections.abc import Iterator

from suiterun.backends.registry import BUILT_IN
from suiterun.errors import count, some
from suiterun.report.text import shortened
from suiterun.results import KnownAs, Result

_NEVER_LISTED = {
    "unavailable": "their target did not start",
    "cancelled": "they did not run",
    "input": "their model or its data is at fault",
    "reference": "their reference is at fault, so the target was not tested",
    "unexpected-pass": "they pass now",
}
# What differs between machines, or stands before every reason.
_NOISE = re.compile("|".join([r"(?<![\w.])/[^\s:]+/", *(spec.error_preamble for spec in BUILT_IN.values())]))
_CAUSE_OF_UNRUN = "timeout"  # What `run: false` is for.


def known_failures(jobs: list[Result]) -> str:
    listed = [job for job in jobs if (job.red or job.known) and not _is_left_out(job)]
    return "\n".join(map(_entry, listed)) or "[]"


def _is_left_out(job: Result) -> bool:
    """An entry that holds by the job's earlier cause is kept."""
    return job.cause in _NEVER_LISTED and not (job.known_as and job.earlier_cause in job.known_as.causes)


def _entry(job: Result) -> str:
    assert job.cause
    unrun = job.cause == "known"
    earlier = job.known_as or KnownAs(causes=(_CAUSE_OF_UNRUN if unrun else job.cause,))
    causes = [cause for cause in earlier.causes if unrun or cause not in _NEVER_LISTED]
    reason = job.known or shortened(" ".join(_NOISE.sub("", job.message).split()), 120) or job.cause
    keys = [
        f"match: {_quoted(glob.escape(job.id))}",
        f"cause: {causes[0]}" if len(causes) == 1 else f"cause: [{', '.join(causes)}]",
        f"reason: {_quoted(reason)}",
    ]
    if unrun:
        keys.append("run: false")
    if not earlier.strict:
        keys.append("strict: false")
    if earlier.versions:
        keys.append(f"versions: {_quoted(earlier.versions)}")
    return f"- {{{', '.join(keys)}}}"


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def remarks(jobs: list[Result]) -> Iterator[str]:
    """What the list leaves out, and why."""
    for cause, why in _NEVER_LISTED.items():
        if ids := [job.id for job in jobs if job.cause == cause and (job.red or job.known) and _is_left_out(job)]:
            yield f"left out {count(len(ids), 'job')} with `{cause}`, since {why}: {some(ids, 3)}"
    if ids := [job.id for job in jobs if job.cause == "known" and job.known and not job.known_as]:
        yield f"these results do not say why {some(ids, 3)} has `run: false`, so its cause is `{_CAUSE_OF_UNRUN}`"
