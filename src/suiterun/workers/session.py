"""One model on one target, as seen from outside the worker. It loads when it must, and again after a fault."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from suiterun.backends.api import Runtime
from suiterun.backends.nvidia import GPU_IS_TAKEN
from suiterun.backends.registry import BUILT_IN
from suiterun.graph.weight_copies import loadable_path
from suiterun.redaction import keep_secret
from suiterun.results.warnings import TypedWarning, of_kind
from suiterun.spec.loading import LoadSpec
from suiterun.storage.files import digest_of
from suiterun.tensors.raw import Values
from suiterun.workers.faults import Aborted, Fault, Phase, means_unsupported
from suiterun.workers.log import KEPT_BYTES, readable
from suiterun.workers.offload import Placement, offload_problem
from suiterun.workers.requests import cast_for, load_request, shapes_of
from suiterun.workers.slot import WorkerSlot
from suiterun.workers.turns import Turn, may_come_from_company, remarks_on
from suiterun.workers.worker import Ticket, Worker


class Timing(NamedTuple):
    samples: list[float]
    wall: float
    peak_bytes: int


class Memory(NamedTuple):
    """The bytes that a worker holds."""

    on_host: int = 0
    on_gpu: int | None = None


class Changed(NamedTuple):
    """The inputs that a run has changed, and the outputs of the run before, if there was one."""

    inputs: list[str]
    outputs: list[str] | None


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
        if spec.target.secrets:  # This may be a cluster's node, which has read no suite.
            keep_secret(spec.target.secrets)
        self.worker: Worker | None = None
        self.earlier_models: list[str] = []  # What the worker had loaded before this session.
        self.deadline: float | None = None  # On the monotonic clock. It cuts every limit short.
        self.confirms_memory = False  # Its runner tries again in a fresh worker, if a used one goes over the limit.
        self.changes: list[Changed] | None = None  # Given a list, it has its runs watched, and adds to that.
        self.least_threads = 1
        self.saves_memory = False
        self.loads = 0
        self.placement = Placement()  # Of the last load.
        self.load_seconds = self.run_seconds = 0.0
        self._profile, self._may_fall_back, self._shares_cores = profile, may_fall_back, shares_cores
        self._fallback: str | None = None
        self._load_warnings: Sequence[str] = ()
        self._unread: Sequence[str] = ()  # The target's keys that a plugin has not looked at.
        self._loaded_for: object = None
        self._tied_to: Sequence[str] = ()  # The inputs whose values the last load compiled in.
        self.run_bytes = 0  # Of the last run's inputs and outputs.
        self.ahead: deque[tuple[Values, Ticket]] = deque()  # The runs that were sent before their turn.
        self._running: Ticket | None = None
        self._printed = b""

    @property
    def is_tied_to_inputs(self) -> bool:
        """Whether other inputs may take another load."""
        return self.spec.shapes == "static" or bool(self._tied_to)

    def _compiled_in(self, feeds: Values) -> list[object]:
        """Returns what the loaded model is tied to, of these inputs. Each call gives a new object."""
        values = [np.asarray(feeds[name]).tolist() for name in self._tied_to]
        return [shapes_of(self.spec, feeds), values] if self.is_tied_to_inputs else []

    def is_loaded_for(self, feeds: Values) -> bool:
        worker = self.worker
        return bool(
            worker and worker.alive and worker.loaded is self._loaded_for and worker.loaded == self._compiled_in(feeds)
        )

    def load(self, feeds: Values, dims: dict[str, int]) -> bool:
        """Gets ready for these inputs, and returns whether that took a load."""
        self.give_up_ahead(until=feeds)
        if self.ahead or self.is_loaded_for(feeds):
            return False
        if self.slot.turn and self.slot.turn.is_waiting:
            self._load_early(self.slot.turn, feeds, dims)
        else:
            self._load_for(feeds, dims)
        return True

    def _load_early(self, turn: Turn, feeds: Values, dims: dict[str, int]) -> None:
        """Loads while the batch before this one runs, and then waits for that to end."""
        failed = None
        try:
            self._take_worker()  # First, so that the other batch can stop it, if it wants the GPU for itself later.
            if turn.may_load_early:
                self._load_for(feeds, dims)
        except Fault as fault:
            if not may_come_from_company(fault):
                raise
            failed = None if self.slot.was_stopped else fault
            self.drop_worker()
        turn.wait(self.slot.aborted)
        if failed:
            turn.go_alone()
        if self.slot.was_stopped or not self.is_loaded_for(feeds):
            self._load_for(feeds, dims)
            self._load_warnings = [*self._load_warnings, *(remarks_on(failed) if failed else ())]

    def _load_for(self, feeds: Values, dims: dict[str, int]) -> None:
        request = {"op": "load", "backend": self._take_worker(), "model": self._load_request(feeds, dims)}
        assert self.worker
        self.worker.loaded = None
        if not self._load(request):  # It may have read other bytes in between.
            self._load(request)
        self.worker.loaded = self._loaded_for = self._compiled_in(feeds)
        self.loads += 1

    def send_ahead(self, feeds: Values) -> int:
        """Sends a run before its turn, and returns its bytes.

        `load` and `send` take it up when given the same object.
        """
        ticket = self._send("run", {"op": "run"}, self.spec.limits.timeout, cast_for(self.spec, feeds), ahead=True)
        self.ahead.append((feeds, ticket))
        return ticket.size

    def may_send_ahead(self, feeds: Values) -> bool:
        """Whether a run may be sent before its turn. A limit on memory is watched for only one run at a time."""
        return not (self._fallback or self.spec.limits.memory or self.deadline) and self.is_loaded_for(feeds)

    def give_up_ahead(self, until: Values | None = None) -> None:
        """Drops the runs that were sent ahead of these inputs, since their job has ended without them."""
        while self.worker and self.ahead and (self.ahead[0][0] is not until or self.ahead[0][1].is_lost):
            _, ticket = self.ahead.popleft()
            self.worker.await_answer(ticket)
            if ticket.fault:  # It may have left the device in a state for which the next run would be blamed.
                self.drop_worker()

    def unload(self) -> None:
        """Frees the model's memory, if the worker still holds it."""
        if self.worker and self.worker.alive and self.loads and self.worker.loaded is self._loaded_for:
            self.worker.loaded = None
            self.worker.send("load", {"op": "unload"}, self.spec.limits.load_timeout, ahead=True)
            self.worker.flush()

    def drop_worker(self) -> None:
        """Drops the worker, and the answers that it gave ahead, which are no longer to be trusted."""
        self.ahead.clear()
        self.slot.drop_worker()

    def send(self, feeds: Values) -> None:
        """Starts a run of the loaded model. `receive` must follow."""
        if self._fallback:
            raise Fault("fallback", self._fallback, "load")
        if self.ahead and self.ahead[0][0] is feeds:
            self._running = self.ahead.popleft()[1]
        elif self.spec.target.compile_only:
            self._running = self._send("run", {"op": "run", "compile_only": True}, self.spec.limits.timeout)
        else:
            request = {"op": "run"} if self.changes is None else {"op": "run", "watch": True}
            self._running = self._send("run", request, self.spec.limits.timeout, cast_for(self.spec, feeds))

    def receive(self) -> Values:
        ticket, self._running = self._running, None
        assert ticket
        reply, outputs = self._receive(ticket)
        self.run_seconds, self.run_bytes, self._unread = reply["seconds"], ticket.size, reply.get("unread", ())
        if self.changes is not None and "changed" in reply:
            self.changes.append(Changed(**reply["changed"]))
        self._confirm_weights()
        return outputs

    def run(self, feeds: Values, dims: dict[str, int]) -> Values:
        self.load(feeds, dims)
        self.send(feeds)
        return self.receive()

    def time(self, feeds: Values, runs: int, warmup: int, threads: int) -> Timing:
        request = {"op": "time", "runs": runs, "warmup": warmup, "threads": threads, "peak": True}
        timeout = self.spec.limits.timeout + (runs + warmup) * self.run_seconds * 10 * threads
        reply, _ = self._receive(self._send("run", request, timeout, cast_for(self.spec, feeds)))
        return Timing(reply["samples"], reply["wall"], reply["peak"])

    def call_together(self, feeds: list[Values], runs: int) -> list[list[Values]]:
        """Has one thread for each of the feeds make so many runs, all at once. Returns each thread's answers."""
        timeout = self.spec.limits.timeout + runs * self.run_seconds * 10 * len(feeds)
        values = {"feeds": [cast_for(self.spec, own) for own in feeds]}
        ticket = self._send("run", {"op": "call_together", "runs": runs}, timeout, values)
        answers: list[list[Values]] = self._receive(ticket)[1]["answers"]
        return answers

    def describe(self) -> Runtime:
        ticket = self._send("start", {"op": "describe", "backend": self._take_worker()}, self.spec.limits.timeout)
        return Runtime(**self._receive(ticket)[0]["runtime"])

    def end_profile(self) -> str | None:
        ticket = self._send("run", {"op": "end_profile"}, self.spec.limits.load_timeout)
        trace: str | None = self._receive(ticket)[0]["trace"]
        return trace

    def memory(self) -> Memory:
        """Returns what the worker holds now. It must be idle."""
        return Memory(self.worker.resident_bytes() if self.worker else 0, self.gpu_bytes())

    def gpu_bytes(self) -> int | None:
        """Returns what the idle worker holds of its GPU's memory, if it has a GPU whose driver says so."""
        if not (self.slot.is_on_gpu(self.spec.target) and self.worker and self.worker.alive):
            return None
        held: int | None = self._receive(self._send("run", {"op": "gpu_memory"}, self.spec.limits.timeout))[0]["bytes"]
        return held

    def take_log(self) -> str:
        """The end of what was printed for this session since the last call."""
        printed, self._printed = self._printed, b""
        return readable(printed)

    def warnings(self) -> Iterator[TypedWarning]:
        yield from of_kind("runtime", self._load_warnings)
        target = self.spec.target
        idle = [key for key in self._unread if key.startswith("options.") or key in target.written]
        if self._unread and target.min_offload and not self.placement.provider:
            idle.append("min_offload")
        for key in idle:
            yield TypedWarning(
                "unused", f"the backend {target.backend} makes no use of `{key}` in the target {target.name}"
            )
        if self.placement.provider and not self.placement.nodes:
            yield TypedWarning("weak", "the graph was folded to no nodes, so the provider ran nothing")

    def _take_worker(self) -> int:
        """Returns the backend's number in it."""
        if self.spec.limits.memory and not self.confirms_memory and self.slot.current is not self.worker:
            self.slot.drop_worker()  # Earlier models' memory must not count against this one.
        try:
            worker, backend = self.slot.worker(self.spec.target)
        except Fault as fault:
            raise self._understood(fault) from None
        self._adopt(worker)
        return backend

    def _adopt(self, worker: Worker) -> None:
        if worker is not self.worker:
            self.worker, self.earlier_models, self._printed = worker, worker.served[-3:], b""
            worker.served.append(self.label)

    def _confirm_weights(self) -> None:
        """Confirms the weights after a run, since runtimes map them and read them late. Raises FileChanged."""
        if self.spec.model.file.companions:
            self.slot.cache.contents.confirm(self.spec.model.file.companion_paths())

    def _load(self, request: dict[str, Any]) -> bool:
        """Loads the model, and returns False if its files were touched meanwhile. Raises FileChanged if they differ."""
        contents, paths = self.slot.cache.contents, self.spec.model.file.paths()
        stamps = contents.stamps(paths)
        try:
            reply, _ = self._receive(self._send("load", request, self.spec.limits.load_timeout))
        except Fault:
            contents.confirm(paths)
            raise
        self.load_seconds, self._load_warnings = reply["seconds"], reply["warnings"]
        self._tied_to = reply.get("tied_to", ())
        self.placement = Placement(reply.get("nodes"), reply.get("provider"), tuple(reply.get("left", ())))
        if not self._may_fall_back:
            self._fallback = offload_problem(self.placement, self.spec.target.min_offload)
        return contents.confirm(paths) == stamps

    def _load_request(self, feeds: Values, dims: dict[str, int]) -> dict[str, Any]:
        spec, cache, device = self.spec, self.slot.cache, self.slot.device
        request = load_request(spec, feeds, dims, max(self.slot.threads, self.least_threads))
        runtime = BUILT_IN.get(spec.target.backend)
        request["path"] = loadable_path(spec.model, cache, runtime is None or runtime.follows_linked_model)
        if self._shares_cores:
            request["shares_cores"] = True
        if self.saves_memory:
            request["saves_memory"] = True
        if spec.target.engine_cache:  # A runtime's own key may ignore the weights.
            hardware = device and (device.name, device.driver)
            plugins = [cache.contents.digest(path) for path in spec.target.libraries]
            key = digest_of(spec.model.digest, spec.target.for_backend(), request.get("ranges", {}), hardware, plugins)
            request["engine_folder"] = cache.workspace(key)
        if self._profile:
            request["profile_prefix"] = str(cache.new_folder() / "trace")
        return request

    def _send(
        self, phase: Phase, request: dict[str, Any], timeout: float, values: Values | None = None, ahead: bool = False
    ) -> Ticket:
        assert self.worker
        if self.deadline is not None:
            timeout = min(timeout, self.deadline - time.monotonic())
        return self.worker.send(phase, request, self.slot.patience(timeout), values, self.spec.limits.memory, ahead)

    def _receive(self, ticket: Ticket) -> tuple[dict[str, Any], Values]:
        assert self.worker
        try:
            answer = self.worker.receive(ticket)
        except Fault as fault:
            fault.log = "\n".join(filter(None, [self.take_log(), fault.log]))[-KEPT_BYTES:]
            raise self._understood(fault) from None
        if ticket.printed:
            self._printed = (self._printed + ticket.printed)[-KEPT_BYTES:]
        return answer

    def _understood(self, fault: Fault) -> Fault | Aborted:
        # An aborted Jenkins build signals the workers too, and they may get it before we do.
        if self.slot.aborted.wait(0.5 if fault.from_outside and fault.signal != "SIGKILL" else 0):
            return Aborted()
        if fault.cause in ("load", "run") and (
            fault.lacks in ("unsupported", "carrier") or means_unsupported(str(fault), self.spec)
        ):
            fault.cause = "unsupported"
        if GPU_IS_TAKEN.search(fault.message):
            fault.message += "; another process has this GPU, which may be in exclusive mode (`nvidia-smi -q` says)"
        return fault
