"""The lines that close a run."""

import textwrap

from suiterun.cli.console import say
from suiterun.errors import count, some
from suiterun.report import overview, wording
from suiterun.report.coverage import coverage
from suiterun.report.gates import gate_tables
from suiterun.report.news import News, news
from suiterun.report.upgrades import upgrades
from suiterun.results.records import GRAPH_TARGET, INVARIANTS_JOB, Run
from suiterun.results.warnings import warnings_of
from suiterun.text import duration, first_line, shortened

_MOST_LISTED = 20
_WORST_SAMPLES = 5
_NEUTRAL_LABELS = ("Ran", "Checked", "Changed", "Note", "With")
_ONLY_CASES = ("default", INVARIANTS_JOB)


def summarize(run: Run) -> None:
    _gates(run)
    compared = upgrades(run)
    for upgrade in compared:
        say(f"\n{upgrade.title}: {upgrade.counts}", "red" if upgrade.regressed else "green")
        for remark in upgrade.remarks:
            say(f"  {remark}.")
    groups = overview.failure_groups(run)
    for group in groups[:_MOST_LISTED]:
        job = group.lead
        new = ", new" if group.new else ""
        say(
            f"\n{job.status.upper()} {overview.title(run, group)}: {job.cause} ({count(len(group.jobs), 'job')}{new})",
            "red",
        )
        lines = [wording.whose_fault(run, job), *overview.against_others(run, group)]
        is_one_model = all(other.model == job.model for other in group.jobs)
        has_one_case = job.samples or job.compile_only or job.target == GRAPH_TARGET or job.case in _ONLY_CASES
        which = "" if has_one_case and is_one_model else f"{job.case if is_one_model else job.id}: "
        lines += [which + shortened(job.message, 1200), job.triage.summary if job.triage else ""]
        lines += overview.sample_lines(run, job, _WORST_SAMPLES)
        if job.since:
            lines.append(overview.onset(job))
        if job.cause != "cancelled":
            lines.append(f"replay: {overview.replay_command(run, job, run.folder)}")
        say(textwrap.indent("\n".join(filter(None, lines)), "  "))
    if len(groups) > _MOST_LISTED:
        say(f"\n...and {len(groups) - _MOST_LISTED:,} more problems, in the reports", "red")
    for upgrade in [own for own in compared if own.fixed]:
        where = f" on {upgrade.fixed[0].target}" if len(compared) > 1 else ""
        say("".join(f"\nFIXED{where}: {line}" for line in upgrade.fixed_lines()), "green")
    for error in run.errors:
        say(f"\nERROR {error.message}", "red")
    say("")
    for job in [job for job in run.jobs if job.samples and not job.red][:_MOST_LISTED]:
        say(f"{job.id}: " + "\n".join(overview.sample_lines(run, job, 1)))
    _latencies(run)
    _rounding(run)
    _warnings(run)
    facts = [("Changed", _in_one_line(item)) for item in news(run)] + [line[:2] for line in coverage(run)]
    _labelled([*facts, ("Found", problems)] if (problems := overview.problems(run, groups)) else facts)
    say(f"{run.suite}: {overview.totals(run)}, in {duration(run.seconds)}", "green" if run.green else "red")
    say(f"reports: {run.folder}/index.html, junit.xml, results.json, summary.md")


def _gates(run: Run) -> None:
    for gate in gate_tables(run):
        cells = [[shortened(cell, 70) for cell in row] for row in gate.cells()]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        say(f"\n{gate.title}")
        for row in cells:
            say("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _in_one_line(item: News) -> str:
    return f"{item.sentence}. {some(item.lines, 2, '. ')}" if item.tag == "relaxed" else item.sentence


def _labelled(lines: list[tuple[str, str]]) -> None:
    width = max(len(label) for label, _ in lines) + 1
    for label, text in lines:
        colour = "red" if label == "Found" else None if label in _NEUTRAL_LABELS else "yellow"
        say(f"{label + ':':<{width}} {text}", colour)


def _latencies(run: Run) -> None:
    for job in [job for job in run.jobs if job.benchmark][: 2 * _MOST_LISTED]:
        timed, model = job.benchmark, run.models.get(job.model)
        assert timed
        version = f", version {model.version}" if model and model.version else ""
        graph = f" (the file calls its graph {shortened(model.graph, 80)}{version})" if model and model.graph else ""
        ratio = f"; {wording.slowdown(timed)}" if timed.slowdown else ""
        on_gpu = f", {timed.peak_gpu_bytes >> 20:,} MiB on the GPU" if timed.peak_gpu_bytes else ""
        say(
            f"{job.id}{graph}: {count(timed.runs, 'run')} on "
            f"{count(timed.threads, 'thread')}, mean {timed.mean_ms:.4g} ms, median {timed.median_ms:.4g} ms, "
            f"p99 {timed.p99_ms:.4g} ms{on_gpu}{ratio}"
        )


def _rounding(run: Run) -> None:
    passes = [job for job in run.jobs if job.status == "passed"]
    if measured := [job for job in passes if job.rounding is not None and job.rounding <= 1]:
        most = max(measured, key=lambda job: job.rounding or 0)
        used = f"{most.id} comes nearest, with at most {wording.share_of_limit(most.rounding or 0)} of it"
        say(f"{count(len(measured), 'job')} had no more error than rounding alone can cause; {used}")
    if shares := [job.judged for job in passes if job.judged is not None]:
        left_out = 1 - int(sum(shares) / len(shares) * 1000) / 1000
        but = f"; {left_out:.1%} of those values were left out, as the warnings say" if left_out else ""
        say(f"{count(len(shares), 'job')} also passed with very large, very small or special values{but}")
    if noted := [job for job in passes if job.message and job.case != INVARIANTS_JOB and not job.compile_only]:
        more = f" (and {len(noted) - 1:,} more with a note, in the reports)" if len(noted) > 1 else ""
        say(f"note: {noted[0].id}: {first_line(noted[0].message)}{more}")


def _warnings(run: Run) -> None:
    own = [f"{text} [{kind}]" for kind, text in warnings_of(run) if kind != "note"]
    lines = own[:_MOST_LISTED]
    if len(own) > _MOST_LISTED:
        lines.append(f"and {len(own) - _MOST_LISTED:,} more about this run, in results.json")
    baselines = set(run.comparison.baselines.values()) if run.comparison else set()
    # A warning that a baseline has too is no news.
    by_job = [own for own in overview.job_warnings(run).items() if baselines.isdisjoint(job.target for job in own[1])]
    lines += [f"{overview.models_of(jobs)}: {text} [{kind}]" for (kind, text), jobs in by_job[:5]]
    lines += [f"and {len(by_job) - 5:,} more, in the reports"] if len(by_job) > 5 else []
    for line in lines:
        say(f"warning: {line}", "yellow")
