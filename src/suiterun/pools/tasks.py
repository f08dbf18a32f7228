"""What a pool runs, and what every kind of pool offers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from suiterun.errors import InputError
from suiterun.results.records import RunError, TargetInfo
from suiterun.suite.targets import Target
from suiterun.workers.faults import DeviceLost
from suiterun.workers.probe import probe
from suiterun.workers.slot import WorkerSlot


def _no_more(_: str | None) -> list["Task"]:
    return []


@dataclass(eq=False)
class Task:
    """A pool calls `function(work(), slot, emit)` on a slot that suits `target`.

    `work` is asked again if the task must move to another device, and leaves out what is done.
    `then` is called once at the end, with the reason if the task could not finish, and gives what can now run.
    """

    target: Target
    function: Callable[[Any, WorkerSlot, Any], None]
    work: Callable[[], Any]
    emit: Callable[[Any], None]
    then: Callable[[str | None], list["Task"]] = _no_more
    weight: float = 0.0  # Heavier tasks start first...
    urgent: bool = False  # ...after those that others wait for.
    device: str | None = None  # The key of the one device that it must run on.
    may_overlap: bool = False  # On a GPU, it may load while another such task runs, and the reverse.
    is_relayed: bool = False  # It emits one thing, which only goes into later tasks' work, and may be a handle for it.


def in_turn(tasks: list[Task]) -> list[Task]:
    """The first, which gives the next when it ends."""
    return [replace(tasks[0], then=lambda failure: tasks[0].then(failure) + in_turn(tasks[1:]))] if tasks else []


def explain(error: Exception) -> str:
    """Why a task could not finish."""
    return str(error) if isinstance(error, OSError | InputError | DeviceLost) else f"internal error: {error!r}"


class Pool(Protocol):
    errors: list[RunError]

    def start(self, targets: list[Target]) -> dict[str, TargetInfo]:
        """Tries each target wherever it might run."""

    def run(self, tasks: list[Task], alone: bool = False) -> None:
        """Runs tasks until all are done or the run is stopped. With `alone`, no task shares its hardware."""

    def close(self) -> None: ...


NO_DEVICE_LEFT = "no working device is left for this target"


def probe_task(target: Target, key: str, infos: dict[str, TargetInfo]) -> Task:
    def then(failure: str | None) -> list[Task]:
        infos.setdefault(key, TargetInfo(name=target.name, state="broken", reason=failure or ""))
        return []

    return Task(target, probe, lambda: target, lambda info: infos.update({key: info}), then, device=key)
