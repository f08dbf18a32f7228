"""One model on one target, as seen from outside the worker. It loads when it must, and again after a fault."""

import os
from collections.abc import Callable
from typing import Any

from suiterun.backends.wire import Values
from suiterun.files import digest_of
from suiterun.plan.jobs import Ranges, Setup
from suiterun.plan.shape_mode import compiles
from suiterun.schedule.station import Aborted, Station
from suiterun.schedule.worker import Fault, Phase, Worker


class Session:
    def __init__(self, station: Station, setup: Setup, label: str = "", profile: bool = False) -> None:
        self.station, self.setup, self.label, self.profile = station, setup, label, profile
        self.worker: Worker | None = None
        self.earlier_models: list[str] = []  # What the worker had loaded before this session.
        self.loaded: dict[str, Any] = {}  # The reply to the last load.
        self.loads = 0
        self.seconds = 0.0  # Of the last run.
        self._compiled: object = None  # What is loaded; None for nothing.

    def load(self, feeds: Values, dims: dict[str, int], meanwhile: Callable[[], None] | None = None) -> bool:
        """Make ready for these inputs, and say whether that took a load."""
        setup, static = self.setup, self.setup.shapes == "static"
        shapes = {name: getattr(value, "shape", ()) for name, value in feeds.items()} if static else {}
        if self.worker is not None and self.worker.alive and self._compiled == shapes:
            return False
        self._compiled = None
        if setup.limits.memory and self.station.current is not self.worker:
            self.station.drop_worker()  # Earlier models' memory must not count against this one.
        try:
            worker, backend = self.station.worker(setup.target)
        except Fault as fault:
            self._unless_aborted(fault)
            raise
        if worker is not self.worker:
            self.worker, self.earlier_models = worker, worker.served[-3:]
            worker.served.append(self.label)
            worker.take_log()
        ranges = self._exact_ranges(shapes, dims) if static and compiles(setup.target) else setup.ranges
        model = self._request(ranges, dims if static else {})
        request = {"op": "load", "backend": backend, "model": model}
        self.loaded, _ = self.call("load", request, setup.limits.load_timeout, None, meanwhile)
        self._compiled = shapes
        self.loads += 1
        return True

    def _exact_ranges(self, shapes: dict[str, tuple[int, ...]], dims: dict[str, int]) -> Ranges:
        """Subgraphs' inputs are bound too, or MIGraphX would take their named dimensions for 1."""
        inner = {
            name: [dims.get(axis, 1) if isinstance(axis, str) else 1 if axis is None else axis for axis in shape]
            for name, shape in self.setup.model.facts.inner_inputs.items()
        }
        return {name: [(size, size, []) for size in shape] for name, shape in (inner | shapes).items()}

    def _request(self, ranges: Ranges, dims: dict[str, int]) -> dict[str, Any]:
        setup, cache = self.setup, self.station.cache
        facts = setup.model.facts
        request = {
            "path": setup.model.file.path,
            "outputs": {name: None if kind.shape is None else len(kind.shape) for name, kind in facts.outputs.items()},
            "threads": self.station.threads,
            "ranges": ranges,
            "dims": dims,
            "fed_initializers": setup.fed_initializers,
            "open_loops": facts.open_loops,
            "open_scans": facts.open_scans,
        }
        if setup.target.engine_cache:  # TensorRT's own key ignores the weights.
            device = self.station.device
            key = digest_of(
                setup.model.digest, setup.target.settings(), ranges, device and (device.name, device.driver)
            )
            request["engine_folder"] = cache.path(key)
            os.makedirs(cache.path(key), exist_ok=True)
            cache.claim(key)
        if self.profile:
            request["profile_prefix"] = str(cache.new_folder() / "trace")
        return request

    def run(self, feeds: Values, dims: dict[str, int], meanwhile: Callable[[], None] | None = None) -> Values:
        self.load(feeds, dims)
        reply, outputs = self.call("run", {"op": "run"}, self.setup.limits.timeout, feeds, meanwhile)
        self.seconds = reply["seconds"]
        return outputs

    def call(
        self,
        phase: Phase,
        request: dict[str, Any],
        timeout: float,
        values: Values | None = None,
        meanwhile: Callable[[], None] | None = None,
    ) -> tuple[dict[str, Any], Values]:
        assert self.worker
        try:
            memory = self.setup.limits.memory
            return self.worker.call(phase, request, self.station.patience(timeout), values, memory, meanwhile)
        except Fault as fault:
            self._unless_aborted(fault)
            raise

    def _unless_aborted(self, fault: Fault) -> None:
        # An aborted Jenkins build signals the workers too, and they may get it before we do.
        if self.station.aborted.wait(0.5 if fault.from_outside and fault.signal != "SIGKILL" else 0):
            raise Aborted from None

    def take_log(self) -> str:
        return self.worker.take_log() if self.worker else ""
