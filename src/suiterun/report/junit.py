"""JUnit as Jenkins reads it, valid against the xunit plugin's stricter junit-10.xsd."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from suiterun.cautions import cautions_of
from suiterun.job_names import class_names
from suiterun.report.layout import Layout
from suiterun.report.overview import onset, replay_command, sample_lines
from suiterun.report.templating import environment
from suiterun.report.text import printable
from suiterun.results import Result, RunError

_SAMPLES = 10


def _failure_text(site: Layout, job: Result) -> str:
    lines = [job.triage.summary] if job.triage else []
    if job.triage and job.triage.job != job.id:
        lines.append(f"(narrowed from {job.triage.job})")
    lines += filter(None, [job.message, *sample_lines(job, _SAMPLES), onset(job)])
    lines += ["", f"In the report: {site.published(site.of_job(job))}"]
    if group := site.group_of(job):
        lines.append(f"{'Its bug' if group.bug else 'The failure'}: {site.published(site.of_group(group))}")
    if job.triage and job.triage.repro:
        lines.append(f"Reproducer: {job.triage.repro}.zip. Replay it in the report's folder, or get it from that page.")
    return "\n".join([*lines, f"Replay: {replay_command(site.run, job)}"])


def _inert(text: str) -> str:
    """The attachments plugin would publish any file that a log line names."""
    return text.replace("[[ATTACHMENT|", "[[ ATTACHMENT|")


def _output(job: Result, folder: Path) -> str:
    lines = [_inert(f"warning: {text} [{kind}]") for kind, text in cautions_of(job)]
    if job.change == "relaxed" and job.before:
        lines += [_inert(f"it passes now, but is held to less. {words}") for words in job.before.differences]
    if job.reference == "none":
        lines.append("reference: none, so the outputs were not compared")
    if not job.cause and job.message:
        lines.append(_inert(job.message))
    if not job.red:
        lines += map(_inert, sample_lines(job, _SAMPLES))
    if job.rounding is not None and job.rounding < 1e99:
        lines.append(f"used {job.rounding:.3g} of the measured allowance")
    if job.judged is not None:
        lines.append(f"{job.judged:.1%} of the further values were judged")
    if figures := job.benchmark:
        lines.append(f"median {figures.median_ms:.4g} ms, p90 {figures.p90_ms:.4g} ms, p99 {figures.p99_ms:.4g} ms")
    if job.triage and job.triage.repro and job.triage.job == job.id:
        lines.append(f"[[ATTACHMENT|{folder.absolute() / job.triage.repro}.zip]]")
    return "\n".join(lines)


def render(site: Layout, folder: Path) -> Iterator[bytes]:
    run = site.run
    return _stream(
        suite=run.suite,
        jobs=run.jobs,
        errors=run.errors,
        seconds=run.seconds,
        started=run.started,
        classes=class_names(run.suite, {*run.models, *(job.model for job in run.jobs)}),
        failure_text=lambda job: _failure_text(site, job),
        output=lambda job: _output(job, folder),
    )


def render_refusal(suite: str, message: str) -> Iterator[bytes]:
    return _stream(suite=suite, jobs=[], errors=[RunError(name="suite", message=message)], seconds=0, started=None)


def _stream(jobs: list[Result], **context: object) -> Iterator[bytes]:
    statuses = Counter(job.status for job in jobs)
    stream = environment().get_template("junit.xml").stream(jobs=jobs, statuses=statuses, inert=_inert, **context)
    stream.enable_buffering(5000)
    return (printable(chunk).encode() for chunk in stream)
