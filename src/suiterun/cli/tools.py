"""The commands that read a suite and run no jobs: list, validate, targets and record."""

from contextlib import closing

from suiterun.cli.console import deliver, say
from suiterun.cli.request import Request
from suiterun.cli.signals import Signals
from suiterun.errors import COMMAND_LINE, Place, Problem, SuiteError, count
from suiterun.plan.planner import make_plan
from suiterun.results import TargetInfo
from suiterun.schedule.pool import LocalPool
from suiterun.stop import Stop
from suiterun.suite.document import placed
from suiterun.suite.loader import build_suite
from suiterun.suite.targets import unchecked_keys

__all__ = ["Request", "list_jobs", "record_data", "show_targets", "validate"]


def list_jobs(request: Request) -> int:
    with request.open_cache() as cache:
        for plan in [make_plan(suite, request.selection(suite), cache) for _, suite in request.suites()]:
            if ids := "\n".join(plan.job_ids()):
                deliver(ids, may_be_cut=True)
    return 0


def validate(request: Request) -> int:
    problems: list[Problem] = []
    with request.open_cache() as cache:
        for source, suite in request.suites():
            try:
                plan = make_plan(suite, request.selection(suite), cache)
            except SuiteError as error:
                problems += error.problems
                continue
            sets = {
                (batch.subject.name, case.data.problem) for batch in plan.batches for case in batch.cases if case.data
            }
            unreadable = plan.unreadable + [Problem(Place(source, 0), f"{name}: {why}") for name, why in sets if why]
            problems += unreadable
            warned = (f"{batch.subject.name}: {text}" for batch in plan.batches for text in batch.subject.warnings)
            unchecked = (unchecked_keys(suite.targets[name]) for name in suite.declared)
            for warning in dict.fromkeys(filter(None, [*plan.warnings, *warned, *unchecked])):
                say(f"warning: {warning}", "yellow")
            if not unreadable:
                say(f"{source} is valid: {count(len(plan.models), 'model')}, {count(len([*plan.job_ids()]), 'job')}")
    if problems:
        raise SuiteError(problems)
    return 0


def show_targets(request: Request) -> int:
    suites = [suite for _, suite in request.suites()] if request.sources else []
    if problems := [problem for suite in suites for problem in suite.problems]:
        raise SuiteError(problems)
    suites = suites or [build_suite(placed({}, COMMAND_LINE), COMMAND_LINE, "", [])]
    targets = {name: target for suite in suites for name, target in suite.targets.items()}
    with request.open_cache() as cache, closing(LocalPool(cache, Stop(), request.cpu_workers)) as pool:
        found = pool.start(list(targets.values()))
    width = max(map(len, found))
    for name, info in found.items():
        say(f"{name:<{width}}  {info.state:<6}  {_account(info)}", {"ready": "green", "broken": "red"}.get(info.state))
    for error in pool.errors:
        say(error.message, "red")
    return 0


def _account(info: TargetInfo) -> str:
    if info.state != "ready":
        return " ".join(info.reason.split())
    binding, driver = f" ({info.binding})" if info.binding else "", f", driver {info.driver}" if info.driver else ""
    return f"{info.runtime} {info.version}{binding} on {', '.join(info.devices)}{driver}"


def record_data(request: Request, force: bool) -> int:
    from suiterun.run.record import record

    status = 0
    with request.open_cache() as cache:
        plans = [make_plan(suite, request.selection(suite, recording=True), cache) for _, suite in request.suites()]
        if unreadable := [problem for plan in plans for problem in plan.unreadable]:
            raise SuiteError(unreadable)
        with Signals() as signals:
            for plan in plans:
                with closing(LocalPool(cache, signals.stop, request.cpu_workers)) as pool:
                    for recorded, message in record(plan, pool, signals.stop, force, cache.contents):
                        say(message, None if recorded else "red")
                        status = status if recorded else 1
    return signals.stop.exit_status(status)
