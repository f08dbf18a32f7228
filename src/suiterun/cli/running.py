"""`suiterun run`: wires the suites, the pool, the signals and the output folders together."""

import dataclasses
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

from suiterun.cache import Cache
from suiterun.cli.console import Progress, say, summarize
from suiterun.cli.refusal import note_sources, output_folder
from suiterun.cli.request import Request
from suiterun.cli.signals import Signals
from suiterun.errors import SuiteError, UsageError
from suiterun.plan.jobs import Batch, Plan
from suiterun.plan.planner import make_plan
from suiterun.report.folder import REPORTS, OutputFolder
from suiterun.report.writing import unwritable
from suiterun.run import journal
from suiterun.run.execute import Execution, Options, earlier_results
from suiterun.schedule.pool import LocalPool
from suiterun.schedule.tasks import Pool
from suiterun.stop import Stop
from suiterun.suite.loader import Suite
from suiterun.suite.targets import GPU_TARGETS


class _Prepared(NamedTuple):
    plan: Plan
    options: Options
    folder: OutputFolder
    earlier: journal.Earlier


def run_request(request: Request, signals: Signals) -> int:
    started, stop = time.monotonic(), signals.stop
    if request.resume and request.rerun_failed:
        raise UsageError("give --resume or --rerun-failed, not both; the second also runs what is missing")
    with ExitStack() as stack:
        cache = stack.enter_context(request.open_cache())
        suites = request.suites()
        folders = [stack.enter_context(folder) for folder in _folders(request, suites)]
        notes: list[str] = []
        if request.bare_models and not request.targets:
            suites = request.suites(_targets_that_start(suites[0][1], request, cache, stop, notes))
        with signals.interrupting():
            prepared = _prepare(request, suites, folders, cache, started, notes)
        for folder in folders:
            folder.clear(in_use=[*cache.contents.pinned(), *(os.path.abspath(source) for source, _ in suites)])
        green = [_run(item, request, cache, stop) for item in prepared]
    return stop.exit_status(0 if all(green) else 1)


def _folders(request: Request, suites: list[tuple[str, Suite]]) -> Iterator[OutputFolder]:
    """The last reports go at once, so that a kill leaves no stale green. The rest waits: the suite may need it."""
    paths = [output_folder(suite.name, request.out, len(suites) > 1) for _, suite in suites]
    if len(set(paths)) < len(paths):
        raise UsageError("two of these suites have one name, and would share a report; give each a `name`")
    for (source, _), path in zip(suites, paths, strict=True):
        folder = OutputFolder(path)
        yield folder
        folder.withdraw(REPORTS)
        if not (request.resume or request.rerun_failed):
            folder.withdraw([folder.journal])
        note_sources(folder, [source])


def _targets_that_start(suite: Suite, request: Request, cache: Cache, stop: Stop, notes: list[str]) -> tuple[str, ...]:
    with closing(_pool(dataclasses.replace(request, debug=False), cache, stop)) as pool:
        found = pool.start([suite.targets[name] for name in GPU_TARGETS])
    notes += [f"{name} was left out: {info.reason}" for name, info in found.items() if info.state == "broken"]
    return "cpu", *(name for name, info in found.items() if info.state == "ready" or name in request.required)


def _prepare(
    request: Request,
    suites: list[tuple[str, Suite]],
    folders: list[OutputFolder],
    cache: Cache,
    started: float,
    notes: list[str],
) -> list[_Prepared]:
    """Every suite is planned before any runs, so that exit status 2 always means that nothing ran."""
    prepared, problems = [], []
    for (source, suite), folder in zip(suites, folders, strict=True):
        try:
            plan = make_plan(suite, request.selection(suite), cache)
        except SuiteError as error:
            problems += error.problems
            continue
        plan.warnings.extend(notes)
        options = Options(
            command=request.replay_prefix(source),
            history=request.history or folder.path / "history.sqlite",
            started=started,
            resume=request.resume,
            rerun_failed=request.rerun_failed,
            fail_fast=request.fail_fast,
            triage=not request.no_triage and not request.debug,
            triage_budget=request.triage_budget,
            profile=request.profile,
            show=request.show,
        )
        prepared.append(_Prepared(plan, options, folder, earlier_results(plan, folder, options)))
    if problems:
        raise SuiteError(problems)
    return prepared


def _run(item: _Prepared, request: Request, cache: Cache, stop: Stop) -> bool:
    total = sum(len(unit.cases) if isinstance(unit, Batch) else 1 for unit in item.plan.units)
    with closing(_pool(request, cache, stop)) as pool, closing(Progress(total)) as progress:
        try:
            run = Execution(item.plan, item.options, item.folder, pool, stop, progress).execute(item.earlier)
        except OSError as error:
            say(unwritable(item.folder, error).message, "red", error=True)
            return False
    summarize(run)
    return run.green


def _pool(request: Request, cache: Cache, stop: Stop) -> Pool:
    if not request.ray:
        return LocalPool(cache, stop, request.cpu_workers, _wait_for_debugger if request.debug else None)
    if request.debug:
        raise UsageError("--debug needs the workers on this machine; leave out --ray")
    from suiterun.cluster import connect

    return connect(request.ray, cache, stop, request.workers)


def _wait_for_debugger(pid: int) -> None:
    say(f"worker process id: {pid}. Attach a debugger, then press Enter.")
    sys.stdin.readline()
