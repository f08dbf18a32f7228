"""`suiterun bisect`: finds the first release of a package on which some jobs are worse than on a good one."""

import dataclasses
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from suiterun.errors import Interrupted, Stop, UsageError, count, some
from suiterun.pools.choosing import PoolChoice
from suiterun.report.folder import OutputFolder
from suiterun.results.records import GRAPH_TARGET, Result, Run
from suiterun.run.coordinator import Coordinator
from suiterun.run.journal import Earlier
from suiterun.run.loading import Loaded, load_suites, plan_suites
from suiterun.run.phases import Options, Phases
from suiterun.run.request import Request
from suiterun.storage.cache import Cache
from suiterun.suite.packages import package_mistakes, with_release
from suiterun.text import telling_line
from suiterun.triage.searches import boundary
from suiterun.upgrades.worsening import has_verdict, worsening
from suiterun.workers.environments import Installer
from suiterun.workers.faults import Fault


class NotFound(Exception):
    """The two ends are not what the user took them for."""


class FirstBad(NamedTuple):
    version: str
    last_good: str
    passed_over: list[str]  # The releases between the two. Any of them may be the first bad one.


class Bisection:
    def __init__(self, request: Request, cache: Cache, stop: Stop, tell: Callable[[str], None]) -> None:
        """Raises UsageError for a mistake in the suite or the flags."""
        _check(request)
        self._request, self._cache, self._stop, self._tell = request, cache, stop, tell
        [self._loaded] = load_suites(request)
        [plan] = plan_suites(request, [self._loaded], cache)
        tested = {batch.target_name for batch in plan.batches} - {GRAPH_TARGET}
        self._varied = sorted(tested - set(plan.baselines.values()))
        if not self._varied:
            raise UsageError("no job on a target matches the filters; `suiterun list` shows the ids")
        self._on_good: dict[str, Result] = {}  # The jobs that are judged, with their results on the good release.

    def first_bad(self) -> FirstBad:
        """Raises NotFound."""
        request = self._request
        self._on_good = {job.id: job for job in self._end(request.good).jobs if has_verdict(job)}
        passes = sum(not job.cause for job in self._on_good.values())
        self._tell(f"{request.good} passes {passes:,} of {count(len(self._on_good), 'job')}")
        if not (worse := self._worse(request.bad, self._end(request.bad))):
            raise NotFound(f"no job is worse on {request.package} {request.bad} than on {request.good}")
        self._on_good = {job.id: self._on_good[job.id] for job in worse}
        versions = [request.good, *reversed(self._releases()), request.bad]
        self._tell(f"{count(len(versions) - 2, 'release')} to search")
        good, bad = boundary(0, len(versions) - 1, lambda at: self._is_bad(versions[at]), patience=len(versions))
        return FirstBad(versions[bad], versions[good], versions[good + 1 : bad])

    def _releases(self) -> list[str]:
        request, target = self._request, self._loaded.suite.targets[self._varied[0]]
        installer = Installer(dataclasses.replace(target, packages=(request.package,)), self._cache, threading.Event())
        try:
            return list(installer.releases(request.package, request.good, request.bad))
        except Fault as fault:
            raise NotFound(fault.message) from None

    def _end(self, version: str) -> Run:
        run = self._run_on(version)
        if not any(map(has_verdict, run.jobs)):
            raise NotFound(f"{self._request.package} {version} cannot be tested: {_obstacle(run.jobs)}")
        return run

    def _is_bad(self, version: str) -> bool | None:
        run = self._run_on(version)
        untested = [job for job in run.jobs if job.id in self._on_good and not has_verdict(job)]
        if self._worse(version, run):
            return True
        self._tell(f"{version} is passed over: {_obstacle(untested)}" if untested else f"{version} is good")
        return None if untested else False

    def _worse(self, version: str, run: Run) -> list[Result]:
        judged = (job for job in run.jobs if job.id in self._on_good and has_verdict(job))
        if worse := [job for job in judged if worsening(job, self._on_good[job.id])]:
            why = f"{worse[0].cause}: {telling_line(worse[0].message, 160)}"
            self._tell(f"{version} is bad: {some((job.id for job in worse), 2)} ({why})")
        return worse

    def _run_on(self, version: str) -> Run:
        request, (source, suite) = self._request, self._loaded
        targets = dict(suite.targets)
        for name in self._varied:
            packages = with_release(targets[name].packages, request.package, version)
            targets[name] = dataclasses.replace(targets[name], packages=packages, against="")
        loaded = Loaded(source, dataclasses.replace(suite, targets=targets))
        [plan] = plan_suites(request._replace(targets=tuple(self._varied)), [loaded], self._cache)
        with (
            OutputFolder(self._cache.new_folder()) as folder,
            closing(PoolChoice(request.workers).open(self._cache, self._stop)) as pool,
        ):
            coordinator = Coordinator(plan, folder, self._stop, lambda _: None)
            options = Options((), folder.path / "history.sqlite", time.monotonic(), triage=False)
            run = Phases(coordinator, options, pool, self._stop, self._cache.contents).run(Earlier(), lambda _: None)
        if self._stop.reason:
            raise Interrupted(self._stop)
        return run


def _check(request: Request) -> None:
    try:
        if Version(request.good) >= Version(request.bad):
            raise UsageError(f"--good {request.good} must be an earlier version than --bad {request.bad}")
    except InvalidVersion as error:
        raise UsageError(f"--good and --bad take versions such as 1.28.0. {error}") from None
    if any(package_mistakes([f"{request.package}=={request.good}"])) or not request.package[-1:].isalnum():
        raise UsageError(f"--package takes only a package's name, not '{request.package}'")


def _obstacle(jobs: list[Result]) -> str:
    return telling_line(jobs[0].message) if jobs else "it has no jobs"
