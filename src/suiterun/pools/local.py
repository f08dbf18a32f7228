"""The local scheduler: one thread for each slot, each taking the best task that its slot can run."""

import heapq
import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from suiterun.errors import Stop
from suiterun.pools.tasks import NO_DEVICE_LEFT, Task, explain, in_turn, probe_task
from suiterun.results.records import RunError, TargetInfo, combine_targets
from suiterun.storage.cache import Cache
from suiterun.suite.targets import Target
from suiterun.workers import spawn
from suiterun.workers.cpu import cores
from suiterun.workers.devices import Device, NoDevice, devices_for
from suiterun.workers.faults import Aborted, DeviceLost
from suiterun.workers.slot import WorkerSlot, worker_key
from suiterun.workers.turns import Turn

_CPU = "cpu"
_LAST_WORDS = 2  # Seconds, after a stop, for judging the answers that have come.


class _PoolSlot(WorkerSlot):
    """A slot, with what the scheduler knows of it."""

    def __init__(self, cache: Cache, device: Device | None, on_start: Callable[[int], None] | None) -> None:
        super().__init__(cache, device, on_start)
        self.device_key = device.key if device else _CPU
        self.task: Task | None = None


class _Queued(NamedTuple):
    """A task in a queue. The least one is taken first."""

    can_wait: bool
    lightness: float
    number: int
    task: Task


class LocalPool:
    def __init__(self, cache: Cache, stop: Stop, workers: int, on_start: Callable[[int], None] | None = None) -> None:
        self.errors: list[RunError] = []
        self._cache, self._stop, self._on_start = cache, stop, on_start
        self._common = WorkerSlot(cache)
        self._slots = [self._new_slot(None) for _ in range(workers)]
        self._cpu_slots, self._cores = workers, cores()
        self._usable: dict[str, list[str]] = {}  # Target name to device keys.
        self._queues: dict[tuple[str, str | None], list[_Queued]] = defaultdict(list)
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._unfinished = 0
        self._alone = False

    def start(self, targets: list[Target]) -> dict[str, TargetInfo]:
        found: dict[str, dict[str, TargetInfo]] = {target.name: {} for target in targets}
        probes: dict[object, list[Task]] = defaultdict(list)  # Those that can share a worker need not wait for two.
        for target in targets:
            try:
                gpus = devices_for(target)
                self._usable[target.name] = [self._add_slots(gpu, target) for gpu in gpus] or [_CPU]
            except NoDevice as none:
                found[target.name][""] = none.info(target)
            for key in self._usable.get(target.name, ()):
                probes[key, worker_key(target)].append(probe_task(target, key, found[target.name]))
        self.run([first for tasks in probes.values() for first in in_turn(tasks)])
        for name, infos in found.items():
            self._usable[name] = [
                key for key in self._usable.get(name, ()) if key in infos and infos[key].state == "ready"
            ]
            for key, info in infos.items():
                if self._usable[name] and info.state != "ready":
                    self._report(key, f"{name} starts on other GPUs, but not on this one: {info.reason}")
        return {name: combine_targets([infos[key] for key in sorted(infos)]) for name, infos in found.items() if infos}

    def _add_slots(self, gpu: Device, target: Target) -> str:
        present = sum(slot.device_key == gpu.key for slot in self._slots)
        wanted = 1 if gpu.is_exclusive else 2 if target.may_load_early else target.jobs_per_device
        missing = range(wanted - present)
        self._slots += [self._new_slot(gpu) for _ in missing]
        return gpu.key

    def _new_slot(self, device: Device | None) -> _PoolSlot:
        slot = _PoolSlot(self._cache, device, self._on_start)
        slot.common = self._common
        return slot

    def _report(self, key: str, reason: str) -> None:
        label = next(slot.device.label for slot in self._slots if slot.device_key == key and slot.device)
        if all(error.name != f"device {label}" for error in self.errors):
            self.errors.append(RunError(name=f"device {label}", message=f"{label} was retired: {reason}"))

    def run(self, tasks: list[Task], alone: bool = False) -> None:
        if not tasks or self._stop.reason:
            return
        self._alone = alone
        if alone:
            self.close()
            spawn.stop_early()
        with self._changed:
            self._add(tasks)
        threads = [threading.Thread(target=self._serve, args=[slot], daemon=True) for slot in self._slots]
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive() and not self._stop.reason:
                thread.join(0.05)
        if self._stop.reason:
            for slot in (*self._slots, self._common):
                slot.abort()
            with self._changed:
                self._changed.notify_all()
            deadline = time.monotonic() + _LAST_WORDS
            for thread in threads:
                thread.join(max(0, deadline - time.monotonic()))

    def close(self) -> None:
        with self._changed:
            for own in (*self._slots, self._common):
                for worker in own.live_workers():
                    worker.process.kill()  # All at once; closing waits for each.
            for slot in self._slots:
                if not slot.task:
                    slot.close()
            if not any(slot.task for slot in self._slots):
                self._common.close()

    def _add(self, tasks: list[Task]) -> None:
        for task in tasks:
            if self._usable[task.target.name]:
                self._unfinished += 1
                entry = _Queued(not task.urgent, -task.weight, next(self._order), task)
                heapq.heappush(self._queues[task.target.name, task.device], entry)
            else:
                self._add(task.then(NO_DEVICE_LEFT))

    def _serve(self, slot: _PoolSlot) -> None:
        task = None
        while True:
            with self._changed:
                while not (task := task or self._take(slot)):
                    if not self._unfinished or self._stop.reason:
                        return
                    self._changed.wait()
                if slot.turn:
                    self._changed.notify_all()
            following: list[Task] = []
            lost = None
            try:
                following = task.then(self._attempt(task, slot))
            except DeviceLost as error:
                following, lost = [task], str(error)
            except Aborted:
                slot.close()
            except Exception as error:
                self._stop.request(f"internal error: {error!r}")
                raise
            with self._changed:
                if slot.turn:
                    slot.turn.end()
                slot.task = slot.turn = None
                self._unfinished -= 1
                if lost:
                    self._retire(slot.device_key, lost)
                self._add(following)
                task = self._take(slot)  # Before the others wake: what follows often suits this slot's worker.
                self._changed.notify_all()

    def _attempt(self, task: Task, slot: _PoolSlot) -> str | None:
        try:
            task.function(task.work(), slot, task.emit)
        except (Aborted, DeviceLost):
            raise
        except Exception as error:  # A full disk, or a bug of ours: it must cost this task, not the night.
            slot.close()
            return explain(error)
        return None

    def _retire(self, key: str, reason: str) -> None:
        self._report(key, reason)
        self._usable = {name: [other for other in keys if other != key] for name, keys in self._usable.items()}
        for (name, _), queue in list(self._queues.items()):
            while queue and not self._usable[name]:
                self._unfinished -= 1
                self._add(queue.pop().task.then(NO_DEVICE_LEFT))

    def _take(self, slot: _PoolSlot) -> Task | None:
        if self._stop.reason or (self._alone and any(other.task for other in self._slots)):
            return None
        neighbours = [other for other in self._slots if other.device_key == slot.device_key and other is not slot]
        running = [other.task for other in neighbours if other.task]
        if slot.device_key != _CPU and not (running or slot.current) and any(other.current for other in neighbours):
            return None  # An idle neighbour has a worker already.
        queues = [queue for queue in self._queues.values() if queue and self._fits(queue, slot, running)]
        if not queues:
            return None
        live = slot.current.key if slot.current else None

        def rank(queue: list[_Queued]) -> tuple[bool, bool, float, int]:
            first = queue[0]
            needs_new_worker = worker_key(first.task.target) != live
            return first.can_wait, needs_new_worker, first.lightness, first.number

        best = min(queues, key=rank) if len(queues) > 1 else queues[0]
        slot.task = task = heapq.heappop(best).task
        if slot.device_key != _CPU and task.target.jobs_per_device == 1:
            self._make_room(slot, task, neighbours)
        slots = self._cpu_slots if slot.device_key == _CPU else len(self._slots)
        busy = min(slots, len(running) + 1 + sum(map(len, queues)))
        slot.threads = self._cores if self._alone else max(1, self._cores // busy)
        return task

    def _make_room(self, slot: _PoolSlot, task: Task, neighbours: list[_PoolSlot]) -> None:
        for other in neighbours:
            if not other.task:  # An idle worker holds the device's memory.
                other.close()

        def stop_neighbours() -> None:
            for other in neighbours:
                other.stop_worker()

        if task.may_overlap:
            slot.turn = Turn(next((other.turn for other in neighbours if other.turn), None), stop_neighbours)

    def _fits(self, queue: list[_Queued], slot: _PoolSlot, running: list[Task]) -> bool:
        task = queue[0].task
        usable = self._usable[task.target.name]
        if slot.device_key not in (usable[:1] if self._alone else usable) or task.device not in (None, slot.device_key):
            return False
        if slot.device_key != _CPU and len(running) == 1 and task.may_overlap and running[0].may_overlap:
            return len(queue) >= len(usable)  # The last few go to whichever GPU is free first.
        return slot.device_key == _CPU or all(len(running) < other.target.jobs_per_device for other in (task, *running))
