"""JUnit as Jenkins reads it, valid against the xunit plugin's stricter junit-10.xsd.

It is written as text, since a template or a tree of elements takes several times as long for each job.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from suiterun.cautions import cautions_of
from suiterun.job_names import class_names
from suiterun.report.layout import Layout, chunks
from suiterun.report.overview import onset, replay_command, sample_lines
from suiterun.report.text import escaped, first_line, printable_bytes
from suiterun.results import Result, RunError

_SAMPLES, _AT_A_TIME = 10, 2000
_CLOSING = b"</testsuite>\n</testsuites>\n"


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
    yield _opening(run.suite, run.jobs, run.errors, run.seconds, run.started)
    names = class_names(run.suite, {*run.models, *(job.model for job in run.jobs)})
    classes = {model: escaped(name) for model, name in names.items()}
    for jobs in chunks(run.jobs, _AT_A_TIME):
        yield printable_bytes("".join([_test_case(job, classes[job.model], site, folder) for job in jobs]))
    yield _CLOSING


def render_refusal(suite: str, message: str) -> Iterator[bytes]:
    yield _opening(suite, [], [RunError(name="suite", message=message)], 0) + _CLOSING


def _opening(suite: str, jobs: list[Result], errors: Sequence[RunError], seconds: float, started: str = "") -> bytes:
    statuses, name = Counter([job.status for job in jobs]), escaped(suite)
    counts = f'name="{name}" tests="{len(jobs) + len(errors)}" failures="{statuses["failed"]}"'
    counts += f' errors="{statuses["error"] + len(errors)}" time="{seconds:.3f}"'
    timestamp = f' timestamp="{escaped(started)}"' if started else ""
    lines = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        f"<testsuites {counts}>",
        f'<testsuite {counts} skipped="{statuses["skipped"] + statuses["xfailed"]}"{timestamp}>',
    ]
    for error in errors:
        element = _reason("error", "run", first_line(error.message), escaped(error.message)).rstrip()
        lines.append(f'<testcase classname="{name}.(run)" name="{escaped(error.name)}" time="0">{element}</testcase>')
    return printable_bytes("\n".join([*lines, ""]))


def _reason(tag: str, kind: str, message: str, xml: str) -> str:
    return f'<{tag} type="{kind}" message="{escaped(message)}">{xml}</{tag}>\n'


def _test_case(job: Result, escaped_class: str, site: Layout, folder: Path) -> str:
    name = escaped(f"{job.target}[{job.case}{'::latency' if job.latency_job else ''}]")
    xml = f'<testcase classname="{escaped_class}" name="{name}" time="{job.seconds + job.load_seconds:.4f}">'
    if job.cause:
        xml += _why_not_passed(job, job.cause, site)
    for attempt in job.retries:
        inner = f"<stackTrace>{escaped(attempt.message)}</stackTrace>"
        inner += f"<system-err>{escaped(_inert(attempt.log))}</system-err>"
        xml += _reason(
            "flakyFailure" if job.flaky else "rerunFailure", attempt.cause, first_line(attempt.message), inner
        )
    if _has_output(job):
        xml += f"<system-out>{escaped(_output(job, folder))}</system-out>\n"
    if job.log:
        xml += f"<system-err>{escaped(_inert(job.log))}</system-err>\n"
    return f"{xml}</testcase>\n"


def _why_not_passed(job: Result, cause: str, site: Layout) -> str:
    if cause == "cancelled":
        return _reason("error", cause, f"cancelled: {first_line(job.message)}", escaped(job.message))
    if job.red:
        tag, summary = (
            "failure" if job.status == "failed" else "error",
            job.triage.summary if job.triage else job.message,
        )
        return _reason(tag, cause, f"{cause}: {first_line(summary)}", escaped(_failure_text(site, job)))
    reason = f"known failure ({cause}): {job.known}" if job.known else job.message
    more = f"\n{job.message}" if job.known and job.message else ""
    return _reason("skipped", cause, first_line(reason), escaped(reason + more))


def _has_output(job: Result) -> bool:
    if job.warnings or job.benchmark or job.samples or job.triage or job.before or (job.message and not job.cause):
        return True
    return job.reference == "none" or job.rounding is not None or job.judged is not None
