"""A place where work runs: one slot of the CPU or of a GPU, with the one worker that it keeps alive."""

import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from suiterun.backends.registry import USUAL_BACKEND
from suiterun.results.records import TargetInfo
from suiterun.storage.cache import Cache
from suiterun.suite.targets import Target
from suiterun.workers import spawn
from suiterun.workers.devices import Device
from suiterun.workers.environments import environment_of
from suiterun.workers.faults import Aborted, Fault
from suiterun.workers.programs import Ending, run_program
from suiterun.workers.turns import Turn
from suiterun.workers.worker import Worker

_START_TIMEOUT = 300
_SECONDS_TO_START, _SECONDS_TO_END = 1, 10


def worker_key(target: Target) -> tuple[object, ...]:
    """Returns a key that is equal for targets that can share a process."""
    return (
        target.backend,
        target.provider,
        target.python,
        target.packages,
        target.libraries,
        *_variables(target).items(),
    )


def _variables(target: Target) -> dict[str, str]:
    return target.runtime_spec.environment(target) | target.env


class WorkerSlot:
    def __init__(
        self, cache: Cache, device: Device | None = None, on_start: Callable[[int], None] | None = None
    ) -> None:
        """`on_start` gets each new worker's process id. It is for debugging, so it also lifts all deadlines."""
        self.cache, self.device, self.on_start = cache, device, on_start
        self.threads = 1
        self.host: str | None = None
        self.aborted = threading.Event()
        self.current: Worker | None = None
        self.probed: dict[str, TargetInfo] = {}  # What its work has learnt of targets, by their settings.
        self.common: WorkerSlot | None = None  # One that the slots of a pool take turns in.
        self.turn: Turn | None = None  # While its batch may share the GPU with another.
        self.was_stopped = False  # The batch before or after its own has killed its worker.
        self._lent = threading.Lock()
        self._companions: dict[tuple[str, object], WorkerSlot] = {}
        self._family = [self]  # A slot and its companions share this list.
        self._has_gpu = False  # The current worker uses the device.

    def worker(self, target: Target) -> tuple[Worker, int]:
        """An idle worker that has this target open, and the backend's number in it."""
        if self.aborted.is_set():
            raise Aborted
        if self.was_stopped:
            self.drop_worker()
        if self.current:
            self.current.settle()
        key = worker_key(target)
        if not (self.current and self.current.alive and self.current.key == key):
            self.drop_worker()
            self._take_turn(target)
            self.current, self._has_gpu = Worker(self._spawn(target), key), self.is_on_gpu(target)
            if self.aborted.is_set():
                self.drop_worker()
                raise Aborted
            if self.on_start:
                self.on_start(self.current.process.popen.pid)
        worker, settings = self.current, target.for_backend()
        if (name := msgspec.json.encode(settings)) not in worker.backends:
            worker.backends[name] = worker.open(settings, self.patience(_START_TIMEOUT))
        return worker, worker.backends[name]

    def is_on_gpu(self, target: Target) -> bool:
        return self.device is not None and self.device.vendor == target.vendor

    def takes_turns(self, *targets: Target) -> bool:
        """Whether only one process of these targets may live at a time, since the GPU is in exclusive mode."""
        return bool(self.device and self.device.is_exclusive and all(map(self.is_on_gpu, targets)))

    def _take_turn(self, target: Target) -> None:
        """Makes room on the GPU for a new worker. A session whose worker is ended loads again when it is next used."""
        if (first := self._family[0]) is not self and first.turn and self.is_on_gpu(target):
            first.turn.wait(self.aborted)
            first.turn.go_alone()
        for other in self._family if self.takes_turns(target) else ():
            if other.current and other._has_gpu:
                other.current.finish()

    def variables_for(self, target: Target) -> dict[str, str]:
        """What a process of this target gets beyond the inherited variables, the device's pin included."""
        if not (device := self.device) or not self.is_on_gpu(target):
            return _variables(target)
        # For a runtime that lists the machine's GPUs by itself, and so is not held by the pin.
        place = {"SUITERUN_GPU_VENDOR": device.vendor, "SUITERUN_GPU_BUS_ID": device.bus_id}
        return _variables(target) | device.pin | place

    def _spawn(self, target: Target) -> spawn.Process:
        python, variables = environment_of(target, self.cache, self.aborted)
        try:
            return spawn.start(python, variables | self.variables_for(target), usual=target.backend == USUAL_BACKEND)
        except (OSError, ValueError) as error:
            message = f"cannot start {python or 'a worker'}: {getattr(error, 'strerror', error)}"
            lacks = "runtime" if isinstance(error, FileNotFoundError) else ""
            raise Fault("unavailable", message, "start", lacks=lacks) from None

    def run_script(
        self, target: Target, arguments: tuple[str, ...], seconds: float, variables: dict[str, str]
    ) -> Ending:
        """Runs a script with the target's Python, variables and device. Raises OSError if it does not start."""
        python, own = environment_of(target, self.cache, self.aborted)
        self._take_turn(target)
        variables = own | variables | self.variables_for(target) | {"PYTHONDONTWRITEBYTECODE": "1"}
        return run_program(python, arguments, variables, seconds, self.aborted)

    def patience(self, seconds: float) -> float:
        return 1e9 if self.on_start else seconds

    def companion(self, target: Target, role: str = "") -> "WorkerSlot":
        """A further worker on this slot, for work that needs two targets at hand. Each `role` has its own."""
        key = role, worker_key(target)
        if key not in self._companions:
            self._companions[key] = made = WorkerSlot(self.cache, self.device)
            made.aborted, made._family = self.aborted, self._family
            self._family.append(made)
        self._companions[key].threads = self.threads
        return self._companions[key]

    @contextmanager
    def briefly(self, target: Target) -> Iterator["WorkerSlot"]:
        """Lends a slot for one run on the CPU: the common one, unless a companion would start sooner."""
        if not (self.common and self.common._lent.acquire(timeout=_SECONDS_TO_START)):
            yield self.companion(target)
            return
        try:
            yield self.common
        finally:
            self.common._lent.release()

    def close_companions(self, keep: Iterable[Target] = ()) -> None:
        kept = set(map(worker_key, keep)) if self._companions else ()
        for (_, key), companion in list(self._companions.items()):
            if key not in kept:
                companion.close()

    def live_workers(self) -> list[Worker]:
        own = [worker] if (worker := self.current) and worker.alive else []
        return own + [worker for companion in list(self._companions.values()) for worker in companion.live_workers()]

    def stop_worker(self) -> None:
        """Kills the worker, from another thread. The slot's own thread then starts another."""
        self.was_stopped = True
        if worker := self.current:
            worker.process.kill()
            with suppress(subprocess.TimeoutExpired):
                worker.process.popen.wait(_SECONDS_TO_END)
            self.was_stopped |= self.current is worker  # Its thread may have replaced the worker meanwhile.

    def drop_worker(self) -> None:
        self.was_stopped = False
        if self.current:
            self.current.close()
            self.current = None

    def close(self) -> None:
        self.drop_worker()
        self.close_companions()

    def abort(self) -> None:
        """Kills the workers, from another thread. The thread that is using a worker closes it."""
        self.aborted.set()
        for worker in self.live_workers():
            worker.process.kill()
