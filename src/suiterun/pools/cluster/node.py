"""What runs on a cluster's node: a bundle of tasks, on the GPUs that Ray has given it.

The slot and its worker are kept for the next bundle.
"""

import os
import queue
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import ray
from platformdirs import user_cache_path
from ray._private.accelerators import get_accelerator_manager_for_resource

from suiterun.pools.cluster.shipping import Sender, Shipment, unpack
from suiterun.pools.tasks import explain
from suiterun.results.records import TargetInfo, combine_targets
from suiterun.storage.cache import Cache
from suiterun.suite.targets import Target
from suiterun.workers import devices, probe
from suiterun.workers.faults import DeviceLost, Fault
from suiterun.workers.slot import WorkerSlot

_LINGER = 2.0  # An idle worker holds a GPU that Ray may have given to another.
_NEWS_SECONDS = 0.5
_LONGEST_BUNDLE = 4.0  # Seconds. Its tasks were longer than the driver guessed, so it gets the rest back.
_VENDORS = {"CUDA_VISIBLE_DEVICES": "nvidia", "HIP_VISIBLE_DEVICES": "amd"}


class Site(NamedTuple):
    """Where a node keeps its cache for this run."""

    run: str
    temporary: bool
    root: str | None  # None for the node's own default.
    size: int

    def open(self) -> Cache:
        return Cache(self.folder(), self.size)

    def folder(self) -> Path:
        if self.temporary:
            return Path(tempfile.gettempdir()) / f"suiterun-{self.run}"
        return Path(self.root or os.environ.get("SUITERUN_CACHE_DIR") or user_cache_path("suiterun"))


class BrokenGpu(NamedTuple):
    id: str  # Ray's name for it on its node.
    reason: str


class Bundle(NamedTuple):
    """Tasks for one target, which run in turn."""

    site: Site
    target: Target
    tasks: Shipment  # Each is a function and its work.
    length: int
    handles: list[tuple[int, int]]  # For each, which of the stores holds its value, and where.
    threads: int
    retired: dict[str, set[str]] | None  # On a GPU: the ids of those that are known to be broken, by node.
    delivery: Literal["as they come", "at the end", "relayed"]


class NodeNews(NamedTuple):
    """What has happened since the last news. A task is known by its position in the bundle."""

    node: str
    events: Shipment  # Pairs of a task and an event.
    ended: list[tuple[int, str | None]]  # Each with its failure.
    seconds: float | None = None  # For the whole bundle, in the last news.
    broken: tuple[BrokenGpu, ...] = ()
    must_move: bool = False  # Its GPU is broken, so what is left of the bundle belongs on another.


class _Kept:
    """What this Ray worker process keeps between tasks."""

    lock = threading.Lock()
    site: Site | None = None
    cache: Cache
    slot: WorkerSlot | None = None
    proven: set[tuple[str, str]]  # Targets' names, each with a GPU on which it has run the test model.
    uses = 0


def perform(bundle: Bundle, *stores: list[Shipment]) -> Iterator[NodeNews | list[Shipment]]:
    """What is `relayed` follows the news as an object of its own, which the driver hands on without fetching it.

    Ray cannot be told to avoid one GPU. So a bundle that gets a broken one reports, and keeps it to the run's end.
    """
    with _Kept.lock:
        if _Kept.site != bundle.site:
            _Kept.site, _Kept.cache, _Kept.proven = bundle.site, bundle.site.open(), set()
        _Kept.uses += 1
        attempt, started = _Attempt(bundle), time.monotonic()
        working = threading.Thread(target=attempt.run_all, args=[[stores[n][at] for n, at in bundle.handles]])
        working.start()
        while working.is_alive():
            working.join(_NEWS_SECONDS)
            if bundle.delivery == "as they come" and working.is_alive() and not attempt.happened.empty():
                yield attempt.news()
        timer = threading.Timer(_LINGER, _release_if_idle, [_Kept.uses])
        timer.daemon = True
        timer.start()
        seconds = time.monotonic() - started
        news = attempt.news()._replace(seconds=seconds, broken=tuple(attempt.broken), must_move=attempt.must_move)
    yield news
    if bundle.delivery == "relayed":
        yield attempt.relayed
    if attempt.must_move:
        threading.Event().wait()


class _Ended(NamedTuple):
    failure: str | None


class _Attempt:
    """One bundle on this node, and what has come of it."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.target, self.threads = bundle, bundle.target, bundle.threads
        self.node: str = ray.get_runtime_context().get_node_id()
        self.gpu_ids = given_ids() if bundle.retired is not None else []
        self.happened: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self.relayed = [Shipment(b"", {})] * bundle.length
        self.broken: list[BrokenGpu] = []
        self.must_move = False
        self._position = 0

    def news(self) -> NodeNews:
        happened = [self.happened.get() for _ in range(self.happened.qsize())]
        events = [(task, event) for task, event in happened if not isinstance(event, _Ended)]
        ended = [(task, event.failure) for task, event in happened if isinstance(event, _Ended)]
        return NodeNews(self.node, Sender(_Kept.cache, bytes).pack(events), ended)

    def emit(self, event: object) -> None:
        if self.bundle.delivery == "relayed":
            self.relayed[self._position] = Sender(_Kept.cache, bytes).pack(event)
        else:
            self.happened.put((self._position, event))

    def run_all(self, relayed: list[Shipment]) -> None:
        tasks, deadline = None, time.monotonic() + _LONGEST_BUNDLE
        for position in range(self.bundle.length):
            self._position, failure = position, None
            try:
                tasks = tasks or unpack(self.bundle.tasks, _Kept.cache, _fetched, relayed)
                function, work = tasks[position]
                if function is probe.probe and self.gpu_ids:
                    self.probe_gpus()
                elif (self.bundle.retired or {}).get(self.node, set()).intersection(self.gpu_ids):
                    self.must_move = True
                else:
                    self.run(function, work)
            except Exception as error:
                failure = explain(error)
                _release(_Kept.uses)
            if self.must_move:
                return
            self.happened.put((self._position, _Ended(failure)))
            if self.bundle.delivery == "as they come" and time.monotonic() > deadline:
                return

    def probe_gpus(self) -> None:
        """Tries a target on each GPU. If it starts on some of them, the others are broken."""
        try:
            require_counted_vendor(self.target, _Kept.cache)
            found: list[devices.Device | None] = [*given_devices(self.target)]
        except devices.NoDevice as none:
            self.emit(none.info(self.target))
            return
        infos: list[TargetInfo] = []
        for device in found[: len(self.gpu_ids)] or [None]:
            probe.probe(self.target, self._slot(device), infos.append)
        self.emit(combined := combine_targets(infos))
        for gpu, info in zip(self.gpu_ids, infos, strict=False):
            if combined.state == "ready" and info.state != "ready":
                reason = f"{self.target.name} starts on other GPUs, but not on this one: {info.reason}"
                self.broken.append(BrokenGpu(gpu, reason))

    def run(self, function: Callable[[Any, WorkerSlot, Any], None], work: object) -> None:
        try:
            slot = self._slot(next(iter(given_devices(self.target)), None) if self.gpu_ids else None)
            if slot.device:
                self._prove(slot)
            function(work, slot, self.emit)
        except (DeviceLost, devices.NoDevice) as error:  # The node has served this target, so the GPU is at fault.
            self.broken, self.must_move = [BrokenGpu(gpu, str(error)) for gpu in self.gpu_ids], True
            _release(_Kept.uses)

    def _prove(self, slot: WorkerSlot) -> None:
        """Tries the target on this GPU first, since the run began by trying only one GPU of this node."""
        if (pair := (self.target.name, self.gpu_ids[0])) not in _Kept.proven:
            try:
                probe.check(self.target, slot)
            except Fault as fault:
                raise DeviceLost(f"{self.target.name} does not run the test model on it: {fault.message}") from None
            _Kept.proven.add(pair)

    def _slot(self, device: devices.Device | None) -> WorkerSlot:
        if _Kept.slot is None or _Kept.slot.device != device or _Kept.slot.cache is not _Kept.cache:
            _release(_Kept.uses)
            _Kept.slot = WorkerSlot(_Kept.cache, device)
        _Kept.slot.threads, _Kept.slot.host = self.threads, f"{socket.gethostname()} ({self.node[:8]})"
        return _Kept.slot


def _fetched(block: Any) -> bytes:
    return block if isinstance(block, bytes) else ray.get(block)


def _release(uses: int) -> None:
    if _Kept.slot and _Kept.uses == uses:
        _Kept.slot.close()


def _release_if_idle(uses: int) -> None:
    with _Kept.lock:
        _release(uses)


def tidy(site: Site) -> None:
    if site.temporary:
        shutil.rmtree(site.folder(), ignore_errors=True)
    else:
        with site.open() as cache:
            cache.evict()


def given_ids() -> list[str]:
    """Returns Ray's names for the GPUs that it has given this task."""
    return list(ray.get_runtime_context().get_accelerator_ids()["GPU"])


def given_devices(target: Target) -> list[devices.Device]:
    """Returns those GPUs in the same order.

    Discovery finds only them, since Ray has set the variable that hides others.
    """
    return devices.devices_for(replace(target, devices=None))


def require_counted_vendor(target: Target, cache: Cache) -> None:
    """Raises NoDevice on a node of two vendors where Ray hands out the other vendor's GPUs.

    Nothing would then keep this target's batches apart, and all would run on its first GPU.
    """
    variable = get_accelerator_manager_for_resource("GPU").get_visible_accelerator_ids_env_var()
    counted = _VENDORS.get(variable)
    variables = {name: value for name, value in os.environ.items() if name != variable}
    if counted == "nvidia" and not _has_gpus("nvidia", variables):
        return  # Ray takes declared GPUs for NVIDIA's, and AMD's obey that variable too.
    if target.vendor in ("any", counted):
        return
    devices.visible(target.vendor, variables | target.env)
    with closing(WorkerSlot(cache)) as slot:
        try:
            slot.worker(target)
        except Fault as fault:
            if fault.lacks == "runtime":  # As for a processor's own graphics, which nobody means to test.
                raise devices.NoDevice(fault.message) from None
    raise devices.NoDevice(
        f"the node has GPUs of two vendors, and Ray hands out only those that {variable} chooses; "
        "start a node for each vendor, in a container that has only its GPUs",
        broken=True,
    )


def _has_gpus(vendor: str, variables: dict[str, str]) -> bool:
    with suppress(devices.NoDevice):
        return bool(devices.visible(vendor, variables))
    return False
