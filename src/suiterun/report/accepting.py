"""A run's failures as a list of known ones."""

import glob
import json
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from suiterun.backends.registry import BUILT_IN
from suiterun.errors import count, some
from suiterun.results.records import ANY_OPERATOR, TRACEABLE, Bug, KnownAs, KnownBug, Result, Run
from suiterun.text import shortened

_NEVER_LISTED = {
    "unavailable": "their target did not start",
    "cancelled": "they did not run",
    "input": "their model or its data is at fault",
    "reference": "their reference is at fault, so the target was not tested",
    "unexpected-pass": "they pass now",
    "warning": "only `fail_on` or --strict makes them red",
}
# What differs between machines, or stands before every reason.
_NOISE = re.compile("|".join([r"(?<![\w.])/[^\s:]+/", *(spec.error_preamble for spec in BUILT_IN.values())]))
_CAUSE_OF_UNRUN = "timeout"  # What `run: false` is for.


def known_failures(jobs: list[Result], keep_patterns: bool = False) -> str:
    listed = [job for job in jobs if _is_to_list(job) and job.cause not in _NEVER_LISTED]
    entries = [entry for job in listed for entry in _entries_for(job, keep_patterns)]
    return "\n".join(dict.fromkeys(entries)) or "[]"


def _is_to_list(job: Result) -> bool:
    """Whether a job needs an entry. One that fails as its baseline does is not red without one."""
    return job.red or bool(job.known and not job.is_excused_by_baseline)


def known_bugs(run: Run, jobs: list[Result]) -> str:
    """An entry with `op` for each bug. A failure that was traced to no operator gets one for its job."""
    chosen, entries = {job.id: job for job in jobs}, []
    for bug in run.bugs or ():
        is_listable = (bug.ops or bug.when) and bug.cause in TRACEABLE
        own = [chosen.pop(job) for job in bug.jobs if job in chosen] if is_listable else []
        entries += [_entry_with_op(_as_known(part, alike, run)) for part, alike in _parts_of(bug, own)]
        entries += [_entry_with_op(known) for job in own if job.proof for known in job.proof.bugs]
    rest = known_failures(list(chosen.values()), keep_patterns=True)
    return "\n".join(dict.fromkeys([*entries, *(rest.splitlines() if rest != "[]" else ())])) or "[]"


def _parts_of(bug: Bug, jobs: list[Result]) -> Iterator[tuple[Bug, list[Result]]]:
    """Splits a bug by target and by operators, since an entry is proved on just the nodes that it names."""
    parts: dict[tuple[str, tuple[str, ...], bool], list[Result]] = {}
    for job in jobs:
        assert job.triage
        origin = job.triage.origin
        assert origin
        has_twins = origin.size > len(origin.ops) > 0  # Two nodes of one operator, of which `when` may fit only one.
        parts.setdefault((job.target, origin.ops, has_twins), []).append(job)
    for (target, ops, has_twins), own in parts.items():
        yield replace(bug, target=target, ops=ops, when={} if has_twins else bug.when), own


def _as_known(bug: Bug, jobs: list[Result], run: Run) -> KnownBug:
    lead = next((job for job in jobs if job.id == bug.lead), jobs[0])
    causes = dict.fromkeys([bug.cause, *(job.cause for job in jobs if job.cause and not job.proof)])
    version = run.targets[bug.target].version if bug.target in run.targets else ""
    return KnownBug(
        match=f"*::{glob.escape(bug.target)}::*",
        ops=bug.ops or (ANY_OPERATOR,),
        causes=tuple(causes),
        reason=bug.kind if bug.cause == "mismatch" or lead.proof else _reason(lead),
        when=bug.when,
        together=len(bug.ops) > 1,
        versions=tuple(version.split(", ")) if version not in ("", "unknown") else (),
    )


def _entries_for(job: Result, keep_patterns: bool) -> Iterator[str]:
    yield from map(_entry_with_op, job.proof.bugs if job.proof else ())
    if not job.proof or job.red or job.known_as:
        yield _entry(job, job.known_as.match if keep_patterns and job.known_as else "")
    elif job.proof.rest:
        yield _entry(
            replace(
                job,
                cause=job.proof.rest,
                known=None,
                message=job.proof.message,
                known_as=KnownAs((job.proof.rest,), strict=False),
            )
        )


def _entry_with_op(bug: KnownBug) -> str:
    keys = [f"match: {_quoted(bug.match)}", f"op: {_quoted(bug.ops[0] if len(bug.ops) == 1 else bug.ops)}"]
    keys += ["together: true"] * bug.together + [f"when: {_quoted(bug.when)}"] * bool(bug.when)
    keys += [_causes(bug.causes), f"reason: {_quoted(bug.reason)}"]
    keys += [f"versions: {_quoted(bug.versions)}"] * bool(bug.versions)
    return f"- {{{', '.join(keys)}}}"


def _causes(causes: Sequence[str]) -> str:
    return f"cause: {causes[0]}" if len(causes) == 1 else f"cause: [{', '.join(causes)}]"


def _reason(job: Result) -> str:
    return shortened(" ".join(_NOISE.sub("", job.message).split()), 120) or str(job.cause)


def _entry(job: Result, pattern: str = "") -> str:
    assert job.cause
    unrun = job.cause == "known"
    earlier = job.known_as or KnownAs(causes=(_CAUSE_OF_UNRUN if unrun else job.cause,))
    causes = [cause for cause in earlier.causes if unrun or cause not in _NEVER_LISTED]
    reason = job.known or _reason(job)
    keys = [
        f"match: {_quoted(pattern or glob.escape(job.id))}",
        _causes(causes),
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
        if ids := [job.id for job in jobs if job.cause == cause and _is_to_list(job)]:
            yield f"left out {count(len(ids), 'job')} with `{cause}`, since {why}: {some(ids, 3)}"
    if ids := [job.id for job in jobs if job.cause == "known" and job.known and not job.known_as]:
        yield f"these results do not say why {some(ids, 3)} has `run: false`, so its cause is `{_CAUSE_OF_UNRUN}`"
