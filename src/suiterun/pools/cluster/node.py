"""What runs on a cluster's node: one task on a slot, which is kept for the next task."""

import os
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ray
from platformdirs import user_cache_path

from suiterun.pools.cluster import gpus
from suiterun.pools.cluster.shipping import Sender, Shipment, unpack
from suiterun.pools.tasks import explain
from suiterun.results import TargetInfo, combine_targets
from suiterun.storage.cache import Cache
from suiterun.suite.targets import Target
from suiterun.workers import devices, probe
from suiterun.workers.faults import DeviceLost, Fault
from suiterun.workers.slot import WorkerSlot

_LINGER = 2.0  # An idle worker holds a GPU that Ray may have given to another.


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


class Outcome(NamedTuple):
    node: str
    items: Shipment
    failure: str | None = None
    broken: tuple[BrokenGpu, ...] = ()
    must_move: bool = False  # Its GPU is broken, so what is left of the task belongs on another.


class _Kept:
    """What this Ray worker process keeps between tasks."""

    lock = threading.Lock()
    site: Site | None = None
    cache: Cache
    slot: WorkerSlot | None = None
    proven: set[tuple[str, str]]  # Targets' names, each with a GPU on which it has run the test model.
    uses = 0


def perform_on_gpu(site: Site, shipment: Shipment, threads: int, retired: dict[str, set[str]]) -> Iterator[Outcome]:
    """Ray cannot be told to avoid one GPU. So a task that gets a broken one reports, and keeps it to the run's end.

    `retired` has the ids of those that are known to be broken, by node.
    """
    outcome = perform(site, shipment, threads, retired)
    yield outcome
    if outcome.must_move:
        threading.Event().wait()


def perform(site: Site, shipment: Shipment, threads: int, retired: dict[str, set[str]] | None = None) -> Outcome:
    with _Kept.lock:
        if _Kept.site != site:
            _Kept.site, _Kept.cache, _Kept.proven = site, site.open(), set()
        _Kept.uses += 1
        target, function, work = unpack(shipment, _Kept.cache, ray.get)
        attempt = _Attempt(target, threads, on_gpu=retired is not None)
        try:
            if function is probe.probe and attempt.gpu_ids:
                attempt.probe_gpus()
            elif (retired or {}).get(attempt.node, set()).intersection(attempt.gpu_ids):
                attempt.must_move = True
            else:
                attempt.run(function, work)
        except Exception as error:
            attempt.failure = explain(error)
            _release(_Kept.uses)
        timer = threading.Timer(_LINGER, _release_if_idle, [_Kept.uses])
        timer.daemon = True
        timer.start()
        items = Sender(_Kept.cache, bytes).pack(attempt.items)
        return Outcome(attempt.node, items, attempt.failure, tuple(attempt.broken), attempt.must_move)


class _Attempt:
    """One task on this node, and what has come of it."""

    def __init__(self, target: Target, threads: int, on_gpu: bool) -> None:
        self.target, self.threads = target, threads
        self.node: str = ray.get_runtime_context().get_node_id()
        self.gpu_ids = gpus.given_ids() if on_gpu else []
        self.items: list[Any] = []
        self.failure: str | None = None
        self.broken: list[BrokenGpu] = []
        self.must_move = False

    def probe_gpus(self) -> None:
        """Where the target starts on some of them, it is the others that are broken."""
        try:
            gpus.require_counted_vendor(self.target, _Kept.cache)
            found: list[devices.Device | None] = [*gpus.given_devices(self.target)]
        except devices.NoDevice as none:
            self.items.append(none.info(self.target))
            return
        infos: list[TargetInfo] = []
        for device in found[: len(self.gpu_ids)] or [None]:
            probe.probe(self.target, self._slot(device), infos.append)
        self.items.append(combined := combine_targets(infos))
        for gpu, info in zip(self.gpu_ids, infos, strict=False):
            if combined.state == "ready" and info.state != "ready":
                reason = f"{self.target.name} starts on other GPUs, but not on this one: {info.reason}"
                self.broken.append(BrokenGpu(gpu, reason))

    def run(self, function: Callable[[Any, WorkerSlot, Any], None], work: object) -> None:
        try:
            slot = self._slot(next(iter(gpus.given_devices(self.target)), None) if self.gpu_ids else None)
            if slot.device:
                self._prove(slot)
            function(work, slot, self.items.append)
        except (DeviceLost, devices.NoDevice) as error:  # The node has served this target, so the GPU is at fault.
            self.broken, self.must_move = [BrokenGpu(gpu, str(error)) for gpu in self.gpu_ids], True
            _release(_Kept.uses)

    def _prove(self, slot: WorkerSlot) -> None:
        """As the run started, the target was tried on only one of this node's GPUs."""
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
