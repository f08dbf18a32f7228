"""Each command: one call into the rest of suiterun, and the printing of what comes back."""

import json
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from suiterun.cli.console import deliver, say
from suiterun.cli.progress import Progress
from suiterun.cli.signals import Signals
from suiterun.cli.summary import summarize
from suiterun.errors import Problem, Stop, SuiteError, UsageError, count, some
from suiterun.graph.facts import Facts, free_dimensions
from suiterun.history.database import accept_as_baseline
from suiterun.init.starter import initial_suite
from suiterun.plan.validation import all_warnings, unreadable_inputs
from suiterun.pools.choosing import PoolChoice
from suiterun.report import accepting
from suiterun.report.folder import as_path
from suiterun.report.merging import folder_of, rewrite
from suiterun.report.writing import read_results
from suiterun.results import job_names
from suiterun.results.records import TRACEABLE, Result, Run, TargetInfo
from suiterun.run.loading import load_suites, open_cache, plan_suites
from suiterun.run.request import Request
from suiterun.run.suites import SuiteRuns
from suiterun.sources.finding import model_at
from suiterun.suite.loader import suite_of_models

_CANNOT_BE_TESTED = 125  # As `git bisect run` reads it.


def perform(request: Request, signals: Signals) -> int:
    """Returns the exit status."""
    if request.command == "run":
        return _run(request, signals)
    if request.command == "record":
        return _record(request, signals)
    if request.command == "bisect":
        return _bisect(request, signals)
    with signals.interrupting():
        return _ENDING_AT_ONCE[request.command](request) or 0


def _run(request: Request, signals: Signals) -> int:
    pools = PoolChoice(request.workers, request.ray, _wait_for_debugger if request.debug else None)
    with closing(Progress(request.verbose)) as progress:
        runs = SuiteRuns(request, pools, signals.stop, progress.show)
        green = runs.run(signals.interrupting)
    if request.skip_status and runs.unstarted:
        say(f"{some(runs.unstarted)} did not start, so the exit status is {_CANNOT_BE_TESTED}", "yellow")
        return signals.stop.exit_status(_CANNOT_BE_TESTED)
    return signals.stop.exit_status(0 if green else 1)


def _bisect(request: Request, signals: Signals) -> int:
    from suiterun.bisecting import Bisection, NotFound

    with open_cache(request) as cache:
        try:
            found = Bisection(request, cache, signals.stop, say).first_bad()
        except NotFound as reason:
            say(str(reason), "red", error=True)
            return 1
    if found.passed_over:
        say(f"It may have begun in {some(found.passed_over, 12)}, which could not be tested.", "yellow")
    say(f"The last good release of {request.package} is {found.last_good}, and the first bad one is:")
    deliver(found.version)
    return 0


def _wait_for_debugger(pid: int) -> None:
    say(f"worker process id: {pid}. Attach a debugger, then press Enter.")
    sys.stdin.readline()


def _record(request: Request, signals: Signals) -> int:
    from suiterun.record.recording import record  # It imports onnx.

    all_recorded = True
    with open_cache(request) as cache:
        with signals.interrupting():
            plans = plan_suites(request, load_suites(request), cache)
        if unreadable := [problem for plan in plans for problem in plan.unreadable]:
            raise SuiteError(unreadable)
        for plan in plans:
            with closing(PoolChoice(request.workers).open(cache, signals.stop)) as pool:
                for recorded, message in record(plan, pool, signals.stop, request.force, cache):
                    say(message, None if recorded else "red")
                    all_recorded &= recorded
    return signals.stop.exit_status(0 if all_recorded else 1)


def _list(request: Request) -> None:
    with open_cache(request) as cache:
        for plan in plan_suites(request, load_suites(request), cache):
            if plan.units:
                deliver("\n".join(plan.job_ids()), may_be_cut=True)


def _validate(request: Request) -> None:
    problems: list[Problem] = []
    with open_cache(request) as cache:
        for loaded in load_suites(request):
            try:
                [plan] = plan_suites(request, [loaded], cache)
            except SuiteError as error:
                problems += error.problems
                continue
            for warning in all_warnings(plan, loaded.suite):
                say(f"warning: {warning}", "yellow")
            if unreadable := unreadable_inputs(plan, loaded.source):
                problems += unreadable
            else:
                say(f"{loaded.source} is valid: {count(len(plan.models), 'model')}, {count(plan.job_count, 'job')}")
    if problems:
        raise SuiteError(problems)


def _targets(request: Request) -> None:
    suites = [suite for _, suite in load_suites(request)] if request.sources else []
    if problems := [problem for suite in suites for problem in suite.problems]:
        raise SuiteError(problems)
    targets = {name: target for suite in suites or [suite_of_models([], [])] for name, target in suite.targets.items()}
    with open_cache(request) as cache, closing(PoolChoice().open(cache, Stop())) as pool:
        found = pool.start(list(targets.values()))
    width = max(map(len, found))
    for name, info in found.items():
        say(f"{name:<{width}}  {info.state:<6}  {_account(info)}", {"ready": "green", "broken": "red"}.get(info.state))
    for error in pool.errors:
        say(error.message, "red")


def _account(info: TargetInfo) -> str:
    if info.state != "ready":
        return " ".join(info.reason.split())
    binding = f" ({info.binding})" if info.binding else ""
    driver = f", driver {info.driver}" if info.driver else ""
    only = "; it only compiles" if info.compile_only else ""
    return f"{info.runtime} {info.version}{binding} on {', '.join(info.devices)}{driver}{only}"


def _inspect(request: Request) -> None:
    with open_cache(request) as cache:
        about = describe_model(model_at(request.sources[0], cache).facts)
    deliver(json.dumps(about, indent=2) if request.as_json else "\n".join(as_lines(about)), may_be_cut=True)


def _init(request: Request) -> None:
    with open_cache(request) as cache:
        deliver(initial_suite(request.sources, cache, request.previous))


def _chosen(run: Run, patterns: tuple[str, ...]) -> list[Result]:
    wanted = job_names.matcher(patterns or ["*"], run.suite, {*run.models, *(job.model for job in run.jobs)})
    return [job for job in run.jobs if wanted(job.id)]


def _accept(request: Request) -> None:
    run = read_results(Path(request.results[0]))
    jobs = _chosen(run, request.patterns)
    deliver(accepting.known_bugs(run, jobs) if request.by_bug else accepting.known_failures(jobs))
    if request.by_bug and (
        untraced := [
            job.id for job in jobs if job.red and job.cause in TRACEABLE and not (job.triage and job.triage.origin)
        ]
    ):
        say(
            f"warning: triage traced {some(untraced, 3)} to no operator, so each is listed by its id",
            "yellow",
            error=True,
        )
    for remark in accepting.remarks(jobs):
        say(f"warning: {remark}", "yellow", error=True)


def _baseline(request: Request) -> None:
    [results] = map(Path, request.results)
    run, path = read_results(results), as_path(request.history) or folder_of(results) / "history.sqlite"
    timed = [job for job in _chosen(run, request.patterns) if job.benchmark]
    if not timed:
        raise UsageError(f"{results} has no latency figures{' for those jobs' if request.patterns else ''}")
    if not path.exists():
        raise UsageError(f"there is no history at {path}; name it with --history")
    accept_as_baseline(path, run.suite, timed)
    say(f"this run's latency is now the baseline of {count(len(timed), 'job')}, in {path}")


def _report(request: Request) -> int:
    results = tuple(map(Path, request.results))
    against = read_results(Path(request.against)) if request.against else None
    run = rewrite(results, as_path(request.out), as_path(request.history), request.strict, request.report_url, against)
    summarize(run)
    return 0 if run.green else 1


#: The commands that a signal ends at once, since they have no jobs to cancel.
_ENDING_AT_ONCE: dict[str, Callable[[Request], int | None]] = {
    "list": _list,
    "validate": _validate,
    "targets": _targets,
    "inspect": _inspect,
    "init": _init,
    "accept": _accept,
    "baseline": _baseline,
    "report": _report,
}


def describe_model(facts: Facts) -> dict[str, Any]:
    return {
        "producer": facts.producer,
        "graph": facts.graph,
        "version": facts.version,
        "domain": facts.domain,
        "description": facts.description,
        "ir_version": facts.ir_version,
        "opsets": facts.opsets,
        "inputs": {name: str(facts.inputs[name]) for name in facts.required},
        "overridable_inputs": {name: str(facts.inputs[name]) for name in facts.feedable if name in facts.initialized},
        "outputs": {name: str(kind) for name, kind in facts.outputs.items()},
        "free_dimensions": free_dimensions(facts),
        "operators": dict(sorted(facts.operators.items(), key=lambda item: -item[1])),
        "external_weights": list(facts.external),
    }


def as_lines(description: dict[str, Any]) -> list[str]:
    lines = []
    for key, value in description.items():
        label = key.replace("_", " ")
        if isinstance(value, dict):
            lines += [f"{label}:", *(f"  {name}: {item}" for name, item in value.items())] if value else []
        else:
            shown = ", ".join(value) if isinstance(value, list) else value
            lines.append(f"{label}: {shown}".rstrip())
    return lines
