"""Takes in whatever tasks emit, from any thread, and keeps exactly one result for each job."""

import threading
from collections.abc import Callable

from suiterun.files import Artifact
from suiterun.plan.jobs import Plan
from suiterun.report.folder import OutputFolder
from suiterun.results import Profile, Result, RunError, TargetInfo
from suiterun.run.journal import Journal
from suiterun.schedule.batch import Shown
from suiterun.schedule.tasks import Stop

Listener = Callable[[Result | Shown | str], None]


class Recorder:
    def __init__(self, plan: Plan, folder: OutputFolder, stop: Stop, listener: Listener, fail_fast: bool) -> None:
        self.results: dict[str, Result] = {}
        self.profiles: list[Profile] = []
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

    def take(self, item: Result | Profile | Artifact | Shown) -> None:
        with self._lock:
            try:
                if isinstance(item, Result):
                    self._add(item)
                elif isinstance(item, Artifact):
                    self._folder.adopt(item)
                elif isinstance(item, Profile):
                    self.profiles.append(item)
                else:
                    self._listener(item)
            except OSError as error:
                message = f"cannot write to the output folder {self._folder.path}: {error.strerror}"
                self.errors.append(RunError(name="output folder", message=message))
                self._stop.request(message)

    def _add(self, result: Result) -> None:
        if not self._open or result.id in self.results:
            return
        self.results[result.id] = result = self.judged(result)
        self._listener(result)
        if self._fail_fast and result.red:
            self._stop.request(f"--fail-fast stopped the run after {result.id}")
        if self.journal:
            self.journal.add(result)

    def close(self) -> None:
        """No verdict changes after this."""
        with self._lock:
            self._open = False
            if self.journal:
                self.journal.close()
