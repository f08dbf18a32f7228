"""What runs on a cluster's node: one task on a station, which is kept for the next task."""

import os
import shutil
import socket
import tempfile
import threading
from pathlib import Path
from typing import Any, NamedTuple

import ray
from msgspec.structs import replace
from platformdirs import user_cache_path

from suiterun.cache import Cache
from suiterun.cluster.shipping import Sender, Shipment, unpack
from suiterun.schedule import devices
from suiterun.schedule.station import DeviceLost, Station
from suiterun.schedule.tasks import explain
from suiterun.suite.targets import Target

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
    station: Station | None = None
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
            station = _station(target, on_gpu)
            station.threads, station.host = threads, f"{socket.gethostname()} ({node[:8]})"
            function(work, station, items.append)
        except devices.NoDevice as none:
            items, failure = [none.info(target)] if work is target else [], str(none)
        except Exception as error:
            failure, lost = explain(error), isinstance(error, DeviceLost)
            _release(_Kept.uses)
        timer = threading.Timer(_LINGER, _release_if_idle, [_Kept.uses])
        timer.daemon = True
        timer.start()
        return Outcome(node, Sender(cache, bytes).pack(items), failure, lost)


def _station(target: Target, on_gpu: bool) -> Station:
    """Ray has set the variables that leave this task its one GPU, so discovery finds just that one."""
    found = devices.devices_for(replace(target, devices=None)) if on_gpu else []
    device = found[0] if found else None
    if _Kept.station is None or _Kept.station.device != device or _Kept.station.cache is not _Kept.cache:
        _release(_Kept.uses)
        _Kept.station = Station(_Kept.cache, device)
    return _Kept.station


def _release(uses: int) -> None:
    if _Kept.station and _Kept.uses == uses:
        _Kept.station.close()


def _release_if_idle(uses: int) -> None:
    with _Kept.lock:
        _release(uses)


def tidy(site: Site) -> None:
    if site.temporary:
        shutil.rmtree(site.folder(), ignore_errors=True)
    else:
        with site.open() as cache:
            cache.evict()
