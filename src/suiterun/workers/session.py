"""One model on one target, as seen from outside the worker. It loads when it must, and again after a fault."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from suiterun.backends.api import Runtime
from suiterun.cautions import Caution, of_kind
from suiterun.plan.jobs import LoadSpec, Ranges
from suiterun.storage.files import digest_of
from suiterun.tensors.dtypes import cast_floats
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Shape
from suiterun.workers.faults import Aborted, Fault, Phase
from suiterun.workers.offload import Placement, offload_problem
from suiterun.workers.slot import WorkerSlot
from suiterun.workers.unsupported import means_unsupported
from suiterun.workers.worker import Worker


class Timing(NamedTuple):
    samples: list[float]
    wall: float
    peak_bytes: int


def cast_for(load: LoadSpec, feeds: Values) -> Values:
    """Those that this model takes, in its float widths: they may have been made for the reference's model."""
    declared = load.model.facts.inputs
    return {name: cast_floats(value, declared[name].dtype) for name, value in feeds.items() if name in declared}


def load_request(
    spec: LoadSpec, shapes: dict[str, tuple[int, ...]], dims: dict[str, int], threads: int
) -> dict[str, Any]:
    """The fields of a `LoadRequest`. `shapes` and `dims` count only under `shapes: static`."""
    facts, target, static = spec.model.facts, spec.target, spec.shapes == "static"
    return {
        "path": spec.model.file.path,
        "outputs": {name: None if kind.shape is None else len(kind.shape) for name, kind in facts.outputs.items()},
        "threads": threads,
        "ranges": _exact_ranges(spec, shapes, dims) if static and target.runtime_spec.compiles(target) else spec.ranges,
        "dims": dims if static else {},
        "fed_initializers": spec.fed_initializers,
        "open_loops": facts.open_loops,
        "open_scans": facts.open_scans,
        "fixed_inputs": [name for name in spec.ranges if name in facts.inputs and _is_fixed(facts.inputs[name].shape)],
    }


def _is_fixed(shape: Shape | None) -> bool:
    return shape is not None and all(isinstance(axis, int) for axis in shape)


def _exact_ranges(spec: LoadSpec, shapes: dict[str, tuple[int, ...]], dims: dict[str, int]) -> Ranges:
    """Subgraphs' inputs are bound too, or a compiler would take their named dimensions for 1."""

    def size_of(axis: int | str | None) -> int:
        return axis if isinstance(axis, int) else dims.get(axis or "", 1)

    inner = {name: tuple(map(size_of, shape)) for name, shape in spec.model.facts.inner_inputs.items()}
    return {name: [(size, size, []) for size in shape] for name, shape in (inner | shapes).items()}


class RemoteSession:
    def __init__(
        self,
        slot: WorkerSlot,
        spec: LoadSpec,
        label: str = "",
        profile: bool = False,
        may_fall_back: bool = False,
        shares_cores: bool = False,
    ) -> None:
        self.slot, self.spec, self.label = slot, spec, label
        self.worker: Worker | None = None
        self.earlier_models: list[str] = []  # What the worker had loaded before this session.
        self.deadline: float | None = None  # On the monotonic clock. It cuts every limit short.
        self.confirms_memory = False  # Its runner tries again in a fresh worker, if a used one goes over the limit.
        self.loads = 0
        self.placement = Placement()  # Of the last load.
        self.load_seconds = self.run_seconds = 0.0
        self._profile, self._may_fall_back, self._shares_cores = profile, may_fall_back, shares_cores
        self._fallback: str | None = None
        self._load_warnings: Sequence[str] = ()
        self._unread: Sequence[str] = ()  # The target's keys that a plugin has not looked at.
        self._loaded_for: object = None

    def _shapes(self, feeds: Values) -> dict[str, tuple[int, ...]]:
        """Those that the loaded model is tied to."""
        if self.spec.shapes != "static":
            return {}
        return {
            name: getattr(value, "shape", ()) for name, value in feeds.items() if name in self.spec.model.facts.inputs
        }

    def is_loaded_for(self, feeds: Values) -> bool:
        worker = self.worker
        return bool(
            worker and worker.alive and worker.loaded is self._loaded_for and worker.loaded == self._shapes(feeds)
        )

    def load(self, feeds: Values, dims: dict[str, int]) -> bool:
        """Make ready for these inputs, and say whether that took a load."""
        if self.is_loaded_for(feeds):
            return False
        shapes = self._shapes(feeds)
        request = {"op": "load", "backend": self._take_worker(), "model": self._load_request(shapes, dims)}
        assert self.worker
        self.worker.loaded = None
        if not self._load_unchanged(request):  # It may have read other bytes in between.
            self._load_unchanged(request)
        self.worker.loaded = self._loaded_for = shapes
        self.loads += 1
        return True

    def send(self, feeds: Values) -> None:
        """Starts a run of the loaded model. `receive` must follow."""
        if self._fallback:
            raise Fault("fallback", self._fallback, "load")
        self._send("run", {"op": "run"}, self.spec.limits.timeout, cast_for(self.spec, feeds))

    def receive(self) -> Values:
        reply, outputs = self._receive()
        self.run_seconds, self._unread = reply["seconds"], reply.get("unread", ())
        if self.spec.model.file.companions:  # Runtimes map the weights, and read them late.
            self.slot.cache.contents.confirm(self.spec.model.file.companion_paths())
        return outputs

    def run(self, feeds: Values, dims: dict[str, int]) -> Values:
        self.load(feeds, dims)
        self.send(feeds)
        return self.receive()

    def time(self, feeds: Values, runs: int, warmup: int, threads: int) -> Timing:
        request = {"op": "time", "runs": runs, "warmup": warmup, "threads": threads, "peak": True}
        timeout = self.spec.limits.timeout + (runs + warmup) * self.run_seconds * 10 * threads
        self._send("run", request, timeout, cast_for(self.spec, feeds))
        reply, _ = self._receive()
        return Timing(reply["samples"], reply["wall"], reply["peak"])

    def describe(self) -> Runtime:
        self._send("start", {"op": "describe", "backend": self._take_worker()}, self.spec.limits.timeout)
        return Runtime(**self._receive()[0]["runtime"])

    def end_profile(self) -> str | None:
        self._send("run", {"op": "end_profile"}, self.spec.limits.load_timeout)
        trace: str | None = self._receive()[0]["trace"]
        return trace

    def resident_bytes(self) -> int:
        return self.worker.resident_bytes() if self.worker else 0

    def take_log(self) -> str:
        return self.worker.take_log() if self.worker else ""

    def warnings(self) -> Iterator[Caution]:
        yield from of_kind("runtime", self._load_warnings)
        target = self.spec.target
        idle = [key for key in self._unread if key.startswith("options.") or key in target.written]
        if self._unread and target.min_offload and not self.placement.provider:
            idle.append("min_offload")
        for key in idle:
            yield Caution("unused", f"the backend {target.backend} makes no use of `{key}` in the target {target.name}")
        if self.placement.provider and not self.placement.nodes:
            yield Caution("weak", "the graph was folded to no nodes, so the provider ran nothing")

    def _take_worker(self) -> int:
        """Returns the backend's number in it."""
        if self.spec.limits.memory and not self.confirms_memory and self.slot.current is not self.worker:
            self.slot.drop_worker()  # Earlier models' memory must not count against this one.
        try:
            worker, backend = self.slot.worker(self.spec.target)
        except Fault as fault:
            raise self._understood(fault) from None
        if worker is not self.worker:
            self.worker, self.earlier_models = worker, worker.served[-3:]
            worker.served.append(self.label)
            worker.take_log()
        return backend

    def _load_unchanged(self, request: dict[str, Any]) -> bool:
        """Raises FileChanged unless the files are those that were planned. False if they were touched meanwhile."""
        contents, paths = self.slot.cache.contents, self.spec.model.file.paths()
        stamps = contents.stamps(paths)
        try:
            self._send("load", request, self.spec.limits.load_timeout)
            reply, _ = self._receive()
        except Fault:
            contents.confirm(paths)
            raise
        self.load_seconds, self._load_warnings = reply["seconds"], reply["warnings"]
        self.placement = Placement(reply.get("nodes"), reply.get("provider"), tuple(reply.get("left", ())))
        if not self._may_fall_back:
            self._fallback = offload_problem(self.placement, self.spec.target.min_offload)
        return contents.confirm(paths) == stamps

    def _load_request(self, shapes: dict[str, tuple[int, ...]], dims: dict[str, int]) -> dict[str, Any]:
        spec, cache, device = self.spec, self.slot.cache, self.slot.device
        request = load_request(spec, shapes, dims, self.slot.threads) | {"shares_cores": self._shares_cores}
        if spec.target.engine_cache:  # A runtime's own key may ignore the weights.
            hardware = device and (device.name, device.driver)
            key = digest_of(spec.model.digest, spec.target.for_backend(), request["ranges"], hardware)
            request["engine_folder"] = cache.workspace(key)
        if self._profile:
            request["profile_prefix"] = str(cache.new_folder() / "trace")
        return request

    def _send(self, phase: Phase, request: dict[str, Any], timeout: float, values: Values | None = None) -> None:
        assert self.worker
        if self.deadline is not None:
            timeout = min(timeout, self.deadline - time.monotonic())
        try:
            self.worker.send(phase, request, self.slot.patience(timeout), values, self.spec.limits.memory)
        except Fault as fault:
            raise self._understood(fault) from None

    def _receive(self) -> tuple[dict[str, Any], Values]:
        assert self.worker
        try:
            return self.worker.receive()
        except Fault as fault:
            raise self._understood(fault) from None

    def _understood(self, fault: Fault) -> Fault | Aborted:
        # An aborted Jenkins build signals the workers too, and they may get it before we do.
        if self.slot.aborted.wait(0.5 if fault.from_outside and fault.signal != "SIGKILL" else 0):
            return Aborted()
        if fault.cause in ("load", "run") and (
            fault.lacks in ("unsupported", "carrier") or means_unsupported(str(fault), self.spec)
        ):
            fault.cause = "unsupported"
        return fault
