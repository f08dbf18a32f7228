"""Runs the suites of a request, each into its own output folder."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from urllib.parse import quote

from suiterun.backends.registry import DEFAULT_TARGET
from suiterun.errors import Stop, UsageError
from suiterun.globs import is_glob
from suiterun.plan.jobs import Plan
from suiterun.pools.choosing import PoolChoice
from suiterun.report.folder import OutputFolder, as_path, note_sources, output_folder
from suiterun.report.writing import read_results, unwritable
from suiterun.results.records import Run
from suiterun.results.warnings import of_kind
from suiterun.run import journal
from suiterun.run.coordinator import Began, Coordinator, Ended, Listener, Unreported
from suiterun.run.loading import Loaded, load_suites, open_cache, plan_suites
from suiterun.run.phases import Options, Phases
from suiterun.run.request import Request
from suiterun.sources.datasets import MODEL_SUFFIXES
from suiterun.storage.cache import Cache
from suiterun.suite.loader import Suite
from suiterun.workers import spawn


class SuiteRuns:
    def __init__(self, request: Request, pools: PoolChoice, stop: Stop, listener: Listener) -> None:
        self.request, self.pools, self.stop, self.listener = request, pools, stop, listener
        self.started = time.monotonic()
        self.unstarted: list[str] = []  # The targets that did not start.
        self._against: Run | None = None

    def run(self, interruptible: Callable[[], AbstractContextManager[None]]) -> bool:
        """Whether all were green. Every suite is planned before any runs, so that a refusal means that no job did.

        Planning happens within `interruptible`, since it has no jobs that a stop could cancel.
        """
        request = self.request
        if request.resume and request.rerun_failed:
            raise UsageError("give --resume or --rerun-failed, not both; the second also runs what is missing")
        with ExitStack() as stack:
            cache = stack.enter_context(open_cache(request))
            suites = load_suites(request)
            if request.against and len(suites) > 1:
                raise UsageError("--against names the run of one suite; run the suites one at a time")
            if request.against:  # Before its folder is cleared, since it may be last night's.
                self._against = read_results(Path(request.against))
            if request.workers != 1 and not _is_one_file(suites):
                spawn.start_another_early()
            folders = [stack.enter_context(OutputFolder(path)) for path in self._output_paths(suites)]
            for loaded, folder in zip(suites, folders, strict=True):
                self._withdraw_last_run(folder, loaded.source)
            notes: list[str] = []
            if request.bare_models and not request.targets:
                targets, notes = self._targets_that_start(suites[0].suite, cache)
                suites = load_suites(request, targets)
            with interruptible():
                plans = plan_suites(request, suites, cache)
                earlier = [self._earlier(plan, folder) for plan, folder in zip(plans, folders, strict=True)]
            in_use = [*cache.contents.pinned(), *(os.path.abspath(loaded.source) for loaded in suites)]
            green = True
            for loaded, plan, folder, before in zip(suites, plans, folders, earlier, strict=True):
                plan.warnings.extend(of_kind("runtime", notes))
                folder.clear(in_use)
                green &= self._run_one(loaded.source, plan, folder, before, cache)
        return green

    def _output_paths(self, suites: list[Loaded]) -> list[Path]:
        paths = [output_folder(suite.name, as_path(self.request.out), len(suites) > 1) for _, suite in suites]
        if len(set(paths)) < len(paths):
            raise UsageError("two of these suites have one name, and would share a report; give each a `name`")
        return paths

    def _withdraw_last_run(self, folder: OutputFolder, source: str) -> None:
        """Removes the last reports at once, so that a kill leaves no stale green.

        A suite may still need the other files.
        """
        against = Path(self.request.against or os.devnull)
        folder.withdraw_reports(keep_results=folder.path.resolve() in (against.resolve(), against.resolve().parent))
        if not (self.request.resume or self.request.rerun_failed):
            folder.withdraw([folder.journal])
        note_sources(folder, [source])

    def _targets_that_start(self, suite: Suite, cache: Cache) -> tuple[list[str], list[str]]:
        """The default one and those for GPUs, with a note on each that is broken."""
        with closing(self.pools._replace(on_start=None).open(cache, self.stop)) as pool:
            found = pool.start([target for target in suite.targets.values() if target.vendor != "none"])
        names = [name for name, info in found.items() if info.state == "ready" or name in self.request.required]
        notes = [f"{name} was left out: {info.reason}" for name, info in found.items() if info.state == "broken"]
        return [DEFAULT_TARGET, *names], notes

    def _earlier(self, plan: Plan, folder: OutputFolder) -> journal.Earlier:
        """Returns what the last run leaves to this one. Raises UsageError if that run cannot be continued."""
        if self.request.rerun_failed:
            return journal.to_keep_on_rerun(folder)
        return journal.to_resume(folder, plan) if self.request.resume else journal.Earlier()

    def _url_of(self, folder: OutputFolder) -> str:
        """Returns the URL of a suite's folder. With several suites, each has a folder inside the published one."""
        url, is_one = self.request.report_url, len(set(self.request.sources)) <= 1 or self.request.bare_models
        return url if is_one or not url else f"{url.rstrip('/')}/{quote(folder.path.name)}"

    def _run_one(self, source: str, plan: Plan, folder: OutputFolder, earlier: journal.Earlier, cache: Cache) -> bool:
        request = self.request
        options = Options(
            command=request.replay_prefix(source),
            history=as_path(request.history) or folder.path / "history.sqlite",
            started=self.started,
            triage=not request.no_triage and not request.debug,
            triage_budget=request.triage_budget,
            profile=request.profile,
            show=request.show,
            filters=request.filters(),
            overrides=request.overrides(),
            url=self._url_of(folder),
        )
        coordinator = Coordinator(plan, folder, self.stop, self.listener, request.fail_fast, self._against)
        with closing(self.pools.open(cache, self.stop)) as pool:
            self.listener(Began(plan.job_count))
            try:
                run = Phases(coordinator, options, pool, self.stop, cache.contents).run(earlier, self.listener)
            except OSError as error:
                self.listener(Unreported(unwritable(folder, error).message))
                return False
        self.unstarted += [name for name, info in run.targets.items() if info.state != "ready"]
        self.listener(Ended(run))
        return run.green


def _is_one_file(suites: list[Loaded]) -> bool:
    """Whether the run has a single model file. Such a run seldom needs a second worker at once."""
    paths = [keys.path.value for _, suite in suites for layers in suite.models.values() for keys in layers if keys.path]
    return len(paths) == 1 and paths[0].endswith(MODEL_SUFFIXES) and not is_glob(paths[0])
