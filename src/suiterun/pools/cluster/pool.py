"""The pool that hands tasks to Ray. Ray places and carries them; this says where each may run."""

import logging
import math
import os
import signal
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import ray

from suiterun import __version__
from suiterun.errors import Stop, UsageError
from suiterun.pools.cluster import node
from suiterun.pools.cluster.bundling import Waiting
from suiterun.pools.cluster.shipping import Handle, Sender, Shipment, unpack
from suiterun.pools.tasks import NO_DEVICE_LEFT, Task, probe_task
from suiterun.results.identity import mixed_versions
from suiterun.results.records import RunError, TargetInfo, combine_targets
from suiterun.storage.cache import Cache
from suiterun.storage.contents import FileChanged
from suiterun.storage.files import own_build
from suiterun.suite.targets import Target

_RETRIES = 3
_WORTH_AN_OBJECT = 16 << 10
_CENSUS_SECONDS = 1.0
_SURVEY_SECONDS = 120
_SECOND_PROBE_SECONDS = 300  # Another user of the cluster may never free all of a node's GPUs.

#: What a task takes: its share of a GPU; a GPU or every CPU, with nothing else running; or all GPUs of a node.
_Claim = Literal["shared", "alone", "node"]


@dataclass(frozen=True)
class _Node:
    name: str
    cpus: int
    gpus: int


@dataclass
class _Flight:
    """A bundle that Ray has."""

    tasks: list[Task]
    keys: list[str]  # The nodes that it may run on.
    handles: list[Handle]
    unfinished: set[int]

    def rest(self) -> list[Task]:
        return [self.tasks[position] for position in sorted(self.unfinished)]


class RayPool:
    def __init__(self, address: str, cache: Cache, stop: Stop, workers: int | None) -> None:
        self.errors: list[RunError] = []
        self._cache, self._stop = cache, stop
        _connect(address, workers)
        root = str(cache.root) if address == "local" else None
        self._site = node.Site(os.urandom(8).hex(), cache.temporary, root, cache.size)
        self._sender = Sender(cache, lambda block: ray.put(block) if len(block) > _WORTH_AN_OBJECT else block)
        self._perform = ray.remote(max_calls=0)(node.perform)  # 0: keep processes for reuse.
        self._configured: dict[object, Any] = {}  # That function, by its options.
        self._tries: Counter[Task] = Counter()
        self._retired_gpus: dict[str, set[str]] = defaultdict(set)  # By node.
        self._holders: list[Any] = []  # The tasks that keep those from being given out again.
        self._usable: dict[str, list[str]] = {}  # Target name to node ids.
        self._nodes = _living_nodes()
        self._refuse_other_versions()

    def _on_each_node(self, function: Callable[..., Any], timeout: float, *arguments: Any) -> dict[str, Any]:
        remote = ray.remote(num_cpus=0, max_retries=0)(function)
        asked = {key: remote.options(label_selector=_among([key])).remote(*arguments) for key in self._nodes}
        pending, deadline = list(asked.values()), time.monotonic() + timeout
        while pending and time.monotonic() < deadline and not self._stop.reason:
            pending = ray.wait(pending, num_returns=len(pending), timeout=0.1)[1]
        answers = {}
        for key, answer in asked.items():
            try:
                answers[key] = ray.get(answer, timeout=0)
            except ray.exceptions.RayError as error:
                answers[key] = f"no answer ({type(error).__name__})"
        return answers

    def _refuse_other_versions(self) -> None:
        def installed() -> str:  # Nested, so that it travels by value and runs where suiterun is absent.
            try:
                version = __import__("suiterun").__version__
            except ImportError:
                return "no suiterun"
            try:
                return f"suiterun {version}, build {__import__('suiterun.storage.files').storage.files.own_build()}"
            except (ImportError, AttributeError):
                return f"suiterun {version}"

        needed = f"suiterun {__version__}, build {own_build()}"
        for key, found in self._on_each_node(installed, _SURVEY_SECONDS).items():
            if found != needed and not self._stop.reason:
                self._retire(key, f"it has {found}, but this run needs {needed}; install that there")

    def _retire(self, key: str, reason: str) -> None:
        if retired := self._nodes.pop(key, None):
            self.errors.append(
                RunError(name=f"node {retired.name}", message=f"node {retired.name} is not used: {reason}")
            )

    def _retire_gpu(self, key: str, gpu: node.BrokenGpu) -> None:
        if key in self._nodes and gpu.id not in self._retired_gpus[key]:
            self._retired_gpus[key].add(gpu.id)
            name = f"GPU {gpu.id} of node {self._nodes[key].name}"
            self.errors.append(RunError(name=name, message=f"{name} was retired: {gpu.reason}"))

    def start(self, targets: list[Target]) -> dict[str, TargetInfo]:
        found: dict[str, dict[str, TargetInfo]] = {target.name: {} for target in targets}
        tasks = []
        for target in targets:
            needs_gpu = target.vendor in ("nvidia", "amd")
            keys = [key for key, host in self._nodes.items() if (host.gpus if needs_gpu else host.cpus)]
            self._usable[target.name] = [] if target.unset else keys
            tasks += [probe_task(target, key, found[target.name]) for key in self._usable[target.name]]
            if not self._usable[target.name]:
                reason = target.unset or f"no node of the cluster has a {'GPU' if needs_gpu else 'CPU'}"
                found[target.name][""] = TargetInfo(name=target.name, state="absent", reason=reason)
        self.run(tasks)
        self._probe_every_gpu(targets, found)
        for target in targets:
            infos = found[target.name]
            if not infos and not self._stop.reason:
                infos[""] = TargetInfo(name=target.name, state="broken", reason="its nodes were lost as it started")
            ready = [key for key, info in infos.items() if info.state == "ready" and key in self._nodes]
            self.errors += mixed_versions({f"node {self._nodes[key].name}": infos[key] for key in ready})
            with_gpu = [key for key in ready if self._nodes[key].gpus and target.vendor == "any"]
            self._usable[target.name] = sorted(with_gpu or ready, key=lambda key: self._nodes[key].name)
            for key, info in infos.items():
                if ready and info.state == "broken" and key in self._nodes:
                    name = f"{target.name} on node {self._nodes[key].name}"
                    self.errors.append(RunError(name=name, message=f"{name} does not start: {info.reason}"))
        return {name: combine_targets(list(infos.values())) for name, infos in found.items() if infos}

    def _probe_every_gpu(self, targets: list[Target], found: dict[str, dict[str, TargetInfo]]) -> None:
        """Tries every GPU, where a target did not start on the one that Ray chose. That one alone may be broken."""
        tasks = [
            probe_task(target, key, found[target.name])
            for target in targets
            for key, info in found[target.name].items()
            if info.state == "broken" and target.vendor != "none" and key in self._nodes and self._nodes[key].gpus > 1
        ]
        self._run(tasks, "node", time.monotonic() + _SECOND_PROBE_SECONDS)

    def _nodes_for(self, task: Task) -> list[str]:
        keys = [key for key in self._usable[task.target.name] if task.device in (None, key)]
        return [key for key in keys if self._still_serves(key, task.target)]

    def _still_serves(self, key: str, target: Target) -> bool:
        if not (host := self._nodes.get(key)):
            return False
        return target.vendor == "none" or not host.gpus or len(self._retired_gpus[key]) < host.gpus

    def run(self, tasks: list[Task], alone: bool = False) -> None:
        self._run(tasks, "alone" if alone else "shared")

    def _run(self, tasks: list[Task], claim: _Claim, deadline: float = math.inf) -> None:
        waiting, flying, census = Waiting(), dict[Any, _Flight](), time.monotonic()
        waiting.add(tasks)
        while (waiting or flying) and not self._stop.reason and time.monotonic() < deadline:
            self._submit(waiting, flying, claim)
            if flying and ray.wait(list(flying), timeout=0.1, fetch_local=False)[0]:
                self._take_news(waiting, flying)
            if time.monotonic() > census + _CENSUS_SECONDS:
                census = time.monotonic()
                self._recall_stranded(waiting, flying)
        self._take_news(waiting, flying)
        for unfinished in flying:
            ray.cancel(unfinished, force=True)

    def _recall_stranded(self, waiting: Waiting, flying: dict[Any, _Flight]) -> None:
        """Takes back the tasks whose nodes are gone, since Ray would wait for them for ever."""
        living = _living_nodes()
        self._nodes = {key: host for key, host in self._nodes.items() if key in living}
        for stream, flight in list(flying.items()):
            can_run = any(self._still_serves(key, flight.tasks[0].target) for key in flight.keys)
            if not (can_run and all(map(self._can_be_had, flight.handles))):
                ray.cancel(stream, force=True)
                waiting.add(flying.pop(stream).rest())

    def _can_be_had(self, handle: Handle) -> bool:
        return any(key in self._nodes for key in handle.nodes)

    def _submit(self, waiting: Waiting, flying: dict[Any, _Flight], claim: _Claim) -> None:
        """Submits tasks only a little ahead of the cluster, so that a large zoo is not read before anything runs."""
        alone = claim == "alone"
        submitted = Counter(flight.tasks[0].target.name for flight in flying.values())
        for name, queue in list(waiting.by_target.items()):
            slots = sum(max(host.cpus, host.gpus) for key in self._usable[name] if (host := self._nodes.get(key)))
            while queue and submitted[name] < 2 * slots + 4 and not (alone and flying):
                tasks = waiting.take(name, slots, may_bundle=claim == "shared")
                keys = self._nodes_for(tasks[0])[: 1 if alone else None]
                for flight, shipment in self._packed(tasks, keys, waiting):
                    flying[self._launch(flight, shipment, claim)] = flight
                    submitted[name] += 1

    def _packed(self, tasks: list[Task], keys: list[str], waiting: Waiting) -> Iterator[tuple[_Flight, Shipment]]:
        """Packs tasks together if that is possible. A task that cannot be packed is ended."""
        flight, failure = _Flight(tasks, keys, [], set(range(len(tasks)))), ""
        try:
            shipment = self._sender.pack([(task.function, task.work()) for task in tasks], flight.handles)
        except FileChanged as change:
            failure = str(change)
        if not all(map(self._can_be_had, flight.handles)):
            failure = "the nodes that held its reference's outputs are gone"
        if not keys:
            failure = f"{NO_DEVICE_LEFT}: its nodes or their GPUs are gone"
        if not failure:
            yield flight, shipment
        elif len(tasks) == 1:
            waiting.add(tasks[0].then(failure))
        else:
            for task in tasks:
                yield from self._packed([task], keys, waiting)

    def _launch(self, flight: _Flight, shipment: Shipment, claim: _Claim) -> Any:
        host, first = self._nodes[flight.keys[0]], flight.tasks[0]
        on_gpu = first.target.vendor != "none" and host.gpus > 0
        if on_gpu:  # No CPU is reserved, so that references cannot keep a GPU waiting.
            share = {"shared": 10_000 // first.target.jobs_per_device / 10_000, "alone": 1, "node": host.gpus}[claim]
            threads, cpus = max(1, host.cpus // host.gpus), 0
        else:
            threads = cpus = host.cpus if claim == "alone" else 1
            share = 0
        # Ray's own retry skips as many news as it has delivered, so it suits only a bundle that always sends the same.
        delivery: Any = "relayed" if first.is_relayed else "at the end" if first.device else "as they come"
        retries = 0 if delivery == "as they come" else _RETRIES
        if (key := (cpus, share, retries, *flight.keys)) not in self._configured:
            options = {"label_selector": _among(flight.keys), "num_cpus": cpus, "num_gpus": share}
            self._configured[key] = self._perform.options(**options, max_retries=retries)
        stores = list(dict.fromkeys(handle.store for handle in flight.handles))
        places = [(stores.index(handle.store), handle.position) for handle in flight.handles]
        retired = self._retired_gpus if on_gpu else None
        bundle = node.Bundle(self._site, first.target, shipment, len(flight.tasks), places, threads, retired, delivery)
        return self._configured[key].remote(bundle, *stores)

    def _take_news(self, waiting: Waiting, flying: dict[Any, _Flight]) -> None:
        for stream in (
            ray.wait(list(flying), num_returns=len(flying), timeout=0, fetch_local=False)[0] if flying else ()
        ):
            flight = flying[stream]
            try:
                news: node.NodeNews = ray.get(next(stream))
                store = next(stream) if flight.tasks[0].is_relayed else None
            except (ray.exceptions.RayError, StopIteration) as error:
                self._try_again(flying.pop(stream), str(error).strip().rpartition("\n")[2], waiting)
                continue
            for position, event in unpack(news.events, self._cache, bytes):
                flight.tasks[position].emit(event)
            for position, failure in news.ended:
                flight.unfinished.remove(position)
                if store and not failure:
                    flight.tasks[position].emit(Handle(store, position, flight.keys))
                waiting.add(flight.tasks[position].then(failure))
            for gpu in news.broken:
                self._retire_gpu(news.node, gpu)
            if news.must_move:
                self._holders.append(stream)
                waiting.add(flying.pop(stream).rest())
            elif news.seconds is not None:
                waiting.note(flight.tasks[0], news.seconds / (len(flight.tasks) - len(flight.unfinished)))
                waiting.add(flying.pop(stream).rest())

    def _try_again(self, flight: _Flight, why: str, waiting: Waiting) -> None:
        """Queues a lost probe again, since a node that has gone says nothing of the target."""
        for task in flight.rest():
            self._tries[task] += 1
            if not task.device:
                is_spent = self._tries[task] > _RETRIES
                waiting.add(task.then(f"Ray could not finish it: {why}") if is_spent else [task])

    def close(self) -> None:
        for holder in self._holders:
            ray.cancel(holder, force=True)
        with suppress(ray.exceptions.RayError):
            self._on_each_node(node.tidy, 10, self._site)
        ray.shutdown()


def _connect(address: str, workers: int | None) -> None:
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    local = {"include_dashboard": False, "num_cpus": workers} if address == "local" else {}
    host, _, port = address.removeprefix("ray://").rpartition(":")
    try:
        if port.isdecimal():  # Ray itself would keep trying for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
    except (OSError, ValueError, RuntimeError, OverflowError) as error:
        raise UsageError(f"cannot use the Ray cluster at {address}: {error}") from None
    for number, handler in handlers.items():  # Ray's own would exit without the reports.
        signal.signal(number, handler)


def _living_nodes() -> dict[str, _Node]:
    return {
        entry["NodeID"]: _Node(
            f"{entry['NodeManagerHostname']} ({entry['NodeID'][:8]})",
            int(entry["Resources"].get("CPU", 0)),
            int(entry["Resources"].get("GPU", 0)),
        )
        for entry in ray.nodes()
        if entry["Alive"] and (entry["Resources"].get("CPU") or entry["Resources"].get("GPU"))
    }


def _among(keys: list[str]) -> dict[str, str]:
    return {"ray.io/node-id": f"in({','.join(keys)})"}
