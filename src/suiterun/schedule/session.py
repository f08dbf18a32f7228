"""One model on one target, as seen from outside the worker. It loads when it must, and again after a fault."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from suiterun.backends.wire import Values
from suiterun.files import digest_of
from suiterun.plan.jobs import Ranges, Setup
from suiterun.plan.shape_mode import compiles
from suiterun.schedule.station import Aborted, Station
from suiterun.schedule.worker import Fault, Phase, Worker, says_unsupported


class Session:
    def __init__(self, station: Station, setup: Setup, label: str = "", profile: bool = False) -> None:
        self.station, self.setup, self.label, self.profile = station, setup, label, profile
        self.worker: Worker | None = None
        self.earlier_models: list[str] = []  # What the worker had loaded before this session.
        self.loaded: dict[str, Any] = {}  # The reply to the last load.
        self.loads = 0
        self.seconds = 0.0  # Of the last run.
        self._unread: Sequence[str] = ()  # The target's keys that a plugin has not looked at.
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
        if not self._load_unchanged(request, meanwhile):  # It may have read other bytes in between.
            self._load_unchanged(request, None)
        self._compiled = shapes
        self.loads += 1
        return True

    def _load_unchanged(self, request: dict[str, Any], meanwhile: Callable[[], None] | None) -> bool:
        """Raises FileChanged unless the files are those that were planned. False if they were touched meanwhile."""
        contents, paths = self.station.cache.contents, self.setup.model.file.paths()
        stamps = contents.confirm(paths)
        try:
            self.loaded, _ = self.call("load", request, self.setup.limits.load_timeout, None, meanwhile)
        except Fault:
            contents.confirm(paths)
            raise
        return contents.confirm(paths) == stamps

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
            request["engine_folder"] = cache.workspace(key)
        if self.profile:
            request["profile_prefix"] = str(cache.new_folder() / "trace")
        return request

    def run(self, feeds: Values, dims: dict[str, int], meanwhile: Callable[[], None] | None = None) -> Values:
        self.load(feeds, dims)
        reply, outputs = self.call("run", {"op": "run"}, self.setup.limits.timeout, feeds, meanwhile)
        self.seconds, self._unread = reply["seconds"], reply.get("unread", ())
        self.station.cache.contents.confirm(
            self.setup.model.file.companion_paths()
        )  # Runtimes map them, and read late.
        return outputs

    def idle_keys(self) -> Iterator[str]:
        """Warnings about the keys of a plugin's target that have had no effect."""
        target = self.setup.target
        idle = [key for key in self._unread if key.startswith("options.") or key in target.written]
        if self._unread and target.min_offload and "provider" not in self.loaded:
            idle.append("min_offload")
        for key in idle:
            yield f"the backend {target.backend} makes no use of `{key}` in the target {target.name}"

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
            if fault.cause == "unsupported" and fault.lacks != "unsupported" and not self._says_unsupported(fault):
                fault.cause = "load" if phase == "load" else "run"
            raise

    def _says_unsupported(self, fault: Fault) -> bool:
        """Whether the runtime says so in its own words, and not by quoting a name out of the model."""
        from suiterun.models.reading import names_in_model

        message, file = str(fault), self.setup.model.file
        quotable = [*file.paths(), *file.companions, os.path.dirname(file.path), *names_in_model(file.path)]
        for name in sorted(filter(says_unsupported, quotable), key=len, reverse=True):
            message = message.replace(name, "")
        return says_unsupported(message)

    def _unless_aborted(self, fault: Fault) -> None:
        # An aborted Jenkins build signals the workers too, and they may get it before we do.
        if self.station.aborted.wait(0.5 if fault.from_outside and fault.signal != "SIGKILL" else 0):
            raise Aborted from None

    def take_log(self) -> str:
        return self.worker.take_log() if self.worker else ""
