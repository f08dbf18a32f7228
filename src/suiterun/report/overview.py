"""What every report says first: the totals, the failures in groups, and how to replay each."""

import glob
import os
import shlex
from collections import Counter
from typing import NamedTuple

from suiterun.errors import count, percent, some
from suiterun.origins import described
from suiterun.report.text import shortened
from suiterun.results import Bug, Result, Run, Samples


class Group(NamedTuple):
    """The failures of one bug, or else those with one model, target and cause."""

    lead: Result  # The one that was narrowed, else the first.
    jobs: list[Result]
    new: int
    bug: Bug | None = None


class SkippedTarget(NamedTuple):
    name: str
    reason: str
    jobs: int


def failure_groups(run: Run) -> list[Group]:
    """Bugs, with most jobs first. Of the others, new ones come first and cancelled ones last."""
    red = {job.id: job for job in run.jobs if job.red}
    bugs = [
        Group(red[bug.lead], [red[job] for job in bug.jobs], len(bug.jobs) * (bug.change == "new"), bug)
        for bug in run.bugs or ()
        if red.keys() >= {bug.lead, *bug.jobs}
    ]
    traced = {job.id for group in bugs for job in group.jobs}
    grouped: dict[tuple[str, str, str | None], list[Result]] = {}
    for job in red.values():
        if job.id not in traced:
            # One stop or one missing runtime is one matter, however many models it touches.
            model = "" if job.cause in ("cancelled", "unavailable") else job.model
            grouped.setdefault((model, job.target, job.cause), []).append(job)
    groups = [
        Group(
            next((job for job in jobs if job.triage and job.triage.job == job.id), jobs[0]),
            jobs,
            sum(job.change == "new" for job in jobs),
        )
        for jobs in grouped.values()
    ]
    return bugs + sorted(groups, key=lambda group: (not group.new, group.lead.cause == "cancelled"))


def bug_name(bug: Bug) -> str:
    return (some(bug.ops, 4, " + ") or "any graph") + (f" ({described(bug.when)})" if bug.when else "")


def title(group: Group) -> str:
    models = {job.model for job in group.jobs}
    where = f"{group.lead.model if len(models) == 1 else count(len(models), 'model')} on {group.lead.target}"
    return f"{bug_name(group.bug)} in {where}" if group.bug else where


def bug_totals(run: Run) -> str:
    bugs = run.bugs or []
    causes = ", ".join(f"{number:,} {cause}" for cause, number in Counter(bug.cause for bug in bugs).most_common())
    new = sum(bug.change == "new" for bug in bugs)
    jobs = count(sum(len(bug.jobs) for bug in bugs), "job")
    return f"{count(len(bugs), 'bug')} in {jobs} ({causes})" + (f", {new:,} new" if new else "")


def skipped_targets(run: Run) -> list[SkippedTarget]:
    skipped = Counter(
        (job.target, job.message) for job in run.jobs if job.status == "skipped" and job.cause == "unavailable"
    )
    return [SkippedTarget(name, reason, jobs) for (name, reason), jobs in skipped.items()]


def totals(run: Run) -> str:
    statuses = Counter(job.status for job in run.jobs)
    parts = [
        f"{statuses[status]:,} {status}" for status in ("failed", "passed", "xfailed", "skipped") if statuses[status]
    ]
    if errors := statuses["error"] + len(run.errors):
        parts.insert(bool(statuses["failed"]), count(errors, "error"))
    if flaky := sum(job.flaky for job in run.jobs):
        parts.append(f"{flaky:,} flaky")
    return ", ".join(parts) or "no jobs"


def job_warnings(run: Run) -> dict[str, list[Result]]:
    found: dict[str, list[Result]] = {}
    for job in run.jobs:
        for warning in job.warnings:
            found.setdefault(warning, []).append(job)
    return found


def replay_command(run: Run, job: Result) -> str:
    """It writes elsewhere, so that replaying leaves these reports and their history alone."""
    if job.triage and job.triage.repro:
        words = ["suiterun", os.path.join(run.folder, job.triage.repro, "suite.yaml")]
    else:
        words = [*run.command, "-k", glob.escape(job.id)]
    return shlex.join([*words, "--out", "reports/replay"])


def sample_figures(samples: Samples) -> str:
    top = f"top-{samples.top} " if samples.top > 1 else ""
    parts = [count(samples.count, "sample")]
    if samples.agree is not None:
        parts.append(f"{top}agreement {percent(samples.agree)}")
    if samples.accuracy is not None and samples.reference_accuracy is not None:
        parts.append(
            f"{top}accuracy {percent(samples.accuracy)} (the reference's: {percent(samples.reference_accuracy)})"
        )
    return ", ".join(parts)


def sample_lines(job: Result, most: int) -> list[str]:
    """The figures, and then the worst samples."""
    if not job.samples:
        return []
    if job.cause not in (None, "mismatch"):  # Its message names the samples at which it ended.
        return [f"judged by then: {sample_figures(job.samples)}"] if job.samples.count else []
    worst = job.samples.worst[:most]
    lines = [f"  sample {own.number}, {shortened(own.name, 100)}{own.note and f': {own.note}'}" for own in worst]
    return [sample_figures(job.samples) + ("; the worst:" if worst else ""), *lines]
