"""What a run prints: a live bar on a terminal, plain lines in a log, and the closing summary."""

import sys
import textwrap
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from suiterun.errors import UsageError, count, some
from suiterun.report import overview
from suiterun.report.text import duration, first_line, printable, shortened
from suiterun.results import Result, Run

if TYPE_CHECKING:
    from suiterun.schedule.batch import Shown

_EVERY_JOB_UP_TO = 300
_PROGRESS_SECONDS = 10
_MOST_LISTED = 20
_COLOURS = {"passed": "green", "failed": "red", "error": "red", "skipped": "yellow", "xfailed": "yellow"}


def say(text: str, colour: str | None = None, error: bool = False) -> None:
    with suppress(OSError):  # A closed pipe must not cost the reports.
        click.secho(printable(text), fg=colour, err=error) if colour else click.echo(printable(text), err=error)


def deliver(text: str, may_be_cut: bool = False) -> None:
    """Prints what a command is run for, or fails. A listing `may_be_cut` by its reader, as `head` does."""
    try:
        click.echo(printable(text))
    except OSError as error:
        if not (may_be_cut and isinstance(error, BrokenPipeError)):
            raise UsageError(f"cannot write to the standard output: {error.strerror}") from None


class Progress:
    def __init__(self, total: int) -> None:
        self.total, self.done, self.failing = total, 0, 0
        self.next_line = time.monotonic() + _PROGRESS_SECONDS
        self.bar: Any = None
        if sys.stdout.isatty():
            from tqdm import tqdm

            self.bar = tqdm(total=total, unit="job", leave=False, file=sys.stdout, dynamic_ncols=True)

    def __call__(self, item: "Result | Shown | str") -> None:
        if not isinstance(item, Result):
            self._line(item if isinstance(item, str) else f"{item.job}\n{item.text}")
            return
        self.done += 1
        self.failing += item.red
        quiet = self.bar is not None or self.total > _EVERY_JOB_UP_TO or item.cause == "unavailable"
        if not quiet or (item.red and self.failing <= _EVERY_JOB_UP_TO and item.cause != "unavailable"):
            why = f" ({item.cause}: {first_line(item.known or item.message, 160)})" if item.cause else ""
            self._line(f"[{self.done}/{self.total}] {item.status} {item.id}{why}", _COLOURS[item.status])
        if self.bar is not None:
            self.bar.set_postfix_str(f"{self.failing} failing" if self.failing else "", refresh=False)
            self.bar.update()
        elif quiet and time.monotonic() > self.next_line:
            self.next_line = time.monotonic() + _PROGRESS_SECONDS
            say(f"[{self.done}/{self.total}] {self.failing} failing so far")

    def _line(self, text: str, colour: str | None = None) -> None:
        if self.bar is not None:
            self.bar.clear()
        say(text, colour)
        if self.bar is not None:
            self.bar.refresh()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def summarize(run: Run) -> None:
    groups = overview.failure_groups(run)
    for group in groups[:_MOST_LISTED]:
        job = group.lead
        new = ", new" if group.new else ""
        say(
            f"\n{job.status.upper()} {overview.title(group)}: {job.cause} ({count(len(group.jobs), 'job')}{new})", "red"
        )
        lines = [job.triage.summary] if job.triage else []
        lines.append(f"{job.case}: {shortened(job.message, 1200)}")
        if job.since:
            lines.append(f"failing since {job.since.started}: {'; '.join(job.since.differences)}")
        if job.cause != "cancelled":
            lines.append(f"replay: {overview.replay_command(run, job)}")
        say(textwrap.indent("\n".join(lines), "  "))
    if len(groups) > _MOST_LISTED:
        say(f"\n...and {len(groups) - _MOST_LISTED:,} more groups of failures, in the reports", "red")
    for error in run.errors:
        say(f"\nERROR {error.message}", "red")
    say("")
    _latencies(run)
    for target in overview.skipped_targets(run):
        say(f"SKIPPED {target.name} ({count(target.jobs, 'job')}): {target.reason}", "yellow")
    _warnings(run)
    say(f"{run.suite}: {overview.totals(run)}, in {duration(run.seconds)}", "green" if run.green else "red")
    say(f"reports: {run.folder}/index.html, junit.xml, results.json")


def _latencies(run: Run) -> None:
    for job in [job for job in run.jobs if job.benchmark][: 2 * _MOST_LISTED]:
        timed, model = job.benchmark, run.models.get(job.model)
        assert timed
        graph = f"graph {shortened(model.graph, 80)}, version {model.version}, " if model else ""
        say(
            f"{job.id}: {graph}{count(timed.runs, 'run')} on "
            f"{count(timed.threads, 'thread')}, mean {timed.mean_ms:.4g} ms, median {timed.median_ms:.4g} ms, "
            f"p99 {timed.p99_ms:.4g} ms"
        )


def _warnings(run: Run) -> None:
    lines = list(run.warnings[:_MOST_LISTED])
    if len(run.warnings) > _MOST_LISTED:
        lines.append(f"and {len(run.warnings) - _MOST_LISTED:,} more about this run, in results.json")
    if uncompared := dict.fromkeys(job.model for job in run.jobs if job.reference == "none"):
        lines.append(f"run with no reference, so not compared: {some(uncompared)}")
    by_job = list(overview.job_warnings(run).items())
    lines += [f"{some(dict.fromkeys(job.model for job in jobs), 3)}: {text}" for text, jobs in by_job[:5]]
    lines += [f"and {len(by_job) - 5:,} more, in the reports"] if len(by_job) > 5 else []
    for line in lines:
        say(f"warning: {line}", "yellow")
