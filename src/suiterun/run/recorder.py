"""Takes in whatever tasks emit, from any thread, and keeps exactly one result for each job."""

import threading
from collections.abc import Callable

from suiterun.files import Artifact, safe_name
from suiterun.plan.jobs import Plan
from suiterun.report.folder import OutputFolder
from suiterun.report.writing import unwritable
from suiterun.results import Profile, Result, RunError, TargetInfo
from suiterun.run.journal import Journal
from suiterun.schedule.batch import Shown
from suiterun.schedule.profiles import Remark, Trace
from suiterun.stop import Stop

Listener = Callable[[Result | Shown | str], None]


class Recorder:
    def __init__(self, plan: Plan, folder: OutputFolder, stop: Stop, listener: Listener, fail_fast: bool) -> None:
        self.results: dict[str, Result] = {}
        self.profiles: list[Profile] = []
        self.remarks: list[str] = []
        self.errors: list[RunError] = []
        self.targets: dict[str, TargetInfo] = {}
        self.journal: Journal | None = None
        self._plan, self._folder, self._stop, self._listener, self._fail_fast = plan, folder, stop, listener, fail_fast
        self._lock = threading.Lock()
        self._open = True

    def version(self, target: str) -> str:
        return self.targets[target].version if target in self.targets else ""

    def judged(self, result: Result) -> Result:
        return self._plan.known.judge(result, self.version(result.target))

    def is_due(self, job: str) -> bool:
        return job not in self.results

    def take(self, item: Result | Trace | Remark | Artifact | Shown) -> None:
        with self._lock:
            try:
                if isinstance(item, Result):
                    self._add(item)
                elif isinstance(item, Artifact):
                    self._folder.link(item.relative, item.file.path)
                elif isinstance(item, Trace):
                    name = self._folder.free_name("profiles", safe_name(f"{item.model}-{item.target}"), ".json")
                    self._folder.link(name, item.file.path)
                    self.profiles.append(
                        Profile(model=item.model, target=item.target, trace=name, operators=item.costs)
                    )
                elif isinstance(item, Remark):
                    self.remarks.append(item.text)
                else:
                    self._listener(item)
            except OSError as error:
                self.errors.append(unwritable(self._folder, error))
                self._stop.request(self.errors[-1].message)

    def _add(self, result: Result) -> None:
        if not self._open or result.id in self.results:
            return
        self.results[result.id] = judged = self.judged(result)
        self._listener(judged)
        if self._fail_fast and judged.red:
            self._stop.request(f"--fail-fast stopped the run after {result.id}")
        if self.journal:
            self.journal.add(result)

    def close(self) -> None:
        """No verdict changes after this."""
        with self._lock:
            self._open = False
            if self.journal:
                self.journal.close()
