"""What every report says first: the totals, the failures in groups, and how to replay each."""

import glob
import os
import shlex
from collections import Counter
from typing import NamedTuple

from suiterun.errors import count, percent
from suiterun.report.text import shortened
from suiterun.results import Result, Run, Samples


class Group(NamedTuple):
    """Failures with one model, target and cause."""

    lead: Result  # The one that was narrowed, else the first.
    jobs: list[Result]
    new: int


class SkippedTarget(NamedTuple):
    name: str
    reason: str
    jobs: int


def failure_groups(run: Run) -> list[Group]:
    """New ones first, and cancelled ones last."""
    grouped: dict[tuple[str, str, str | None], list[Result]] = {}
    for job in run.jobs:
        if job.red:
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
    return sorted(groups, key=lambda group: (not group.new, group.lead.cause == "cancelled"))


def title(group: Group) -> str:
    models = {job.model for job in group.jobs}
    return f"{group.lead.model if len(models) == 1 else count(len(models), 'model')} on {group.lead.target}"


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
