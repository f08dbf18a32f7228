"""junit.xml: what each test case says. `templates/junit.xml` has the markup."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from suiterun.report.layout import SiteLayout
from suiterun.report.overview import onset, replay_command, sample_lines
from suiterun.report.strength import under
from suiterun.report.templating import environment
from suiterun.report.upgrades import regression
from suiterun.report.wording import share_of_limit, whose_fault
from suiterun.results.job_names import class_names
from suiterun.results.records import Result, RunError
from suiterun.results.warnings import warnings_of
from suiterun.text import first_line, printable, telling_line, with_quotes

_SAMPLES = 10
_PARTS_AT_A_TIME = 20_000


class _Reason(NamedTuple):
    """Why a job did not pass."""

    tag: str
    message: str
    text: str


def _failure_text(site: SiteLayout, job: Result) -> str:
    group = site.group_of(job)
    lines = list(filter(None, [whose_fault(site.run, job), regression(site.run, job), group.versions if group else ""]))
    lines += [job.triage.summary] if job.triage else []
    if job.triage and job.triage.job != job.id:
        lines.append(f"(narrowed from {job.triage.job})")
    lines += filter(None, [job.message, *sample_lines(site.run, job, _SAMPLES), onset(job)])
    lines = list(map(with_quotes, lines))
    lines += ["", f"In the report: {site.published(site.of_job(job))}"]
    if group:
        lines.append(f"{'Its bug' if group.bug else 'The failure'}: {site.published(site.of_group(group))}")
    if job.triage and job.triage.repro:
        lines.append(f"Reproducer: {job.triage.repro}.zip. Replay it in the report's folder, or get it from that page.")
    return "\n".join([*lines, f"Replay: {replay_command(site.run, job)}"])


def _inert(text: str) -> str:
    """Defuses a log, since Jenkins' attachments plugin would publish any file that a line names."""
    return text.replace("[[ATTACHMENT|", "[[ ATTACHMENT|")


def _output(site: SiteLayout, job: Result, folder: Path) -> str:
    lines = [_inert(f"warning: {text} [{kind}]") for kind, text in warnings_of(job)]
    if job.change == "relaxed" and job.before:
        lines += [_inert(f"it passes now, but is held to less. {words}") for words in job.before.differences]
    if job.against and job.against.change == "fixed":
        lines.append(_inert(f"it is fixed: {job.against.target or 'the earlier run'} had `{job.against.cause}`"))
    if job.reference == "none":
        lines.append("reference: none, so the outputs were not compared")
    if not job.cause and job.message:
        lines.append(_inert(job.message))
    if not job.red:
        lines += map(_inert, sample_lines(site.run, job, _SAMPLES))
    if job.rounding is not None and job.rounding < 1e6:
        of = "of " * (job.rounding <= 1)
        lines.append(f"its error is {share_of_limit(job.rounding)} {of}what rounding alone can cause")
    if job.judged == 1:  # Otherwise a warning says what was left out.
        lines.append("all of its wide and special values were judged")
    if job.status == "passed" and (limit := site.strength.loose_limit(job)):
        lines.append(_inert(f"it passed {under(limit)}"))
    if figures := job.benchmark:
        lines.append(f"median {figures.median_ms:.4g} ms, p90 {figures.p90_ms:.4g} ms, p99 {figures.p99_ms:.4g} ms")
    lines = list(map(with_quotes, lines))
    if job.triage and job.triage.repro and job.triage.job == job.id:
        lines.append(f"[[ATTACHMENT|{folder.absolute() / job.triage.repro}.zip]]")
    return "\n".join(lines)


def render(site: SiteLayout, folder: Path) -> Iterator[bytes]:
    run = site.run
    classes = class_names(run.suite, {*run.models, *(job.model for job in run.jobs)})
    jobs = sorted(run.jobs, key=lambda job: not job.has_regressed) if run.comparison else run.jobs
    cases = ((job, classes[job.model], _reason(job, site), _output(site, job, folder)) for job in jobs)
    statuses = Counter([job.status for job in run.jobs])
    return _rendered(
        cases, suite=run.suite, statuses=statuses, errors=run.errors, seconds=run.seconds, started=run.started
    )


def render_refusal(suite: str, message: str) -> Iterator[bytes]:
    errors = [RunError(name="suite", message=message)]
    return _rendered([], suite=suite, statuses=Counter(), errors=errors, seconds=0, started="")


def _rendered(cases: Iterable[object], **run: object) -> Iterator[bytes]:
    """Renders the file in pieces, since a million jobs would not fit in memory as one string."""
    stream = environment().get_template("junit.xml").stream(run, cases=cases, inert=_inert)
    stream.enable_buffering(_PARTS_AT_A_TIME)
    return (printable(piece).encode() for piece in stream)


def _reason(job: Result, site: SiteLayout) -> _Reason | None:
    if not job.cause:
        return None
    if job.cause == "cancelled":
        return _Reason("error", f"cancelled: {first_line(job.message)}", job.message)
    if job.red:
        summary = first_line(job.triage.summary) if job.triage else telling_line(job.message)
        summary = f"{regression(site.run, job)} {summary}".lstrip()
        tag = "failure" if job.status == "failed" else "error"
        return _Reason(tag, with_quotes(f"{job.cause}: {summary}"), _failure_text(site, job))
    reason = f"known failure ({job.cause}): {job.known}" if job.known else job.message
    text = reason + (f"\n{job.message}" if job.known and job.message else "")
    return _Reason("skipped", with_quotes(first_line(reason)), with_quotes(text))
