"""What runs on a cluster's node: one task on a slot, which is kept for the next task."""

import os
import shutil
import socket
import tempfile
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import ray
from platformdirs import user_cache_path

from suiterun.pools.cluster.shipping import Sender, Shipment, unpack
from suiterun.pools.tasks import explain
from suiterun.storage.cache import Cache
from suiterun.suite.targets import Target
from suiterun.workers import devices
from suiterun.workers.faults import DeviceLost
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


class Outcome(NamedTuple):
    node: str
    items: Shipment
    failure: str | None = None
    device_lost: bool = False


class _Kept:
    """What this Ray worker process keeps between tasks."""

    lock = threading.Lock()
    site: Site | None = None
    cache: Cache
    slot: WorkerSlot | None = None
    uses = 0


def perform(site: Site, shipment: Shipment, threads: int, on_gpu: bool) -> Outcome:
    node = ray.get_runtime_context().get_node_id()
    items: list[Any] = []
    failure, lost = None, False
    with _Kept.lock:
        if _Kept.site != site:
            _Kept.site, _Kept.cache = site, site.open()
        _Kept.uses += 1
        cache = _Kept.cache
        target, function, work = unpack(shipment, cache, ray.get)
        try:
            slot = _slot_for(target, on_gpu)
            slot.threads, slot.host = threads, f"{socket.gethostname()} ({node[:8]})"
            function(work, slot, items.append)
        except devices.NoDevice as none:
            items, failure = [none.info(target)] if work is target else [], str(none)
        except Exception as error:
            failure, lost = explain(error), isinstance(error, DeviceLost)
            _release(_Kept.uses)
        timer = threading.Timer(_LINGER, _release_if_idle, [_Kept.uses])
        timer.daemon = True
        timer.start()
        return Outcome(node, Sender(cache, bytes).pack(items), failure, lost)


def _slot_for(target: Target, on_gpu: bool) -> WorkerSlot:
    """Ray has set the variables that leave this task its one GPU, so discovery finds just that one."""
    found = devices.devices_for(replace(target, devices=None)) if on_gpu else []
    device = found[0] if found else None
    if _Kept.slot is None or _Kept.slot.device != device or _Kept.slot.cache is not _Kept.cache:
        _release(_Kept.uses)
        _Kept.slot = WorkerSlot(_Kept.cache, device)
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
