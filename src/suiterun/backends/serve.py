"""The worker's loop: a thin inference server on the socket that is its standard input."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import os
import resource
import socket
import sys
import time
import weakref
from collections import Counter
from collections.abc import Iterator
from concurrent import futures
from contextlib import suppress
from typing import Any

import numpy as np

from suiterun.backends import callers, gpu_memory, registry
from suiterun.backends.api import (
    Backend,
    CannotCarry,
    LoadRequest,
    NoAdapter,
    NotInstalled,
    Session,
    Signature,
    Unsupported,
)
from suiterun.tensors import shared, wire
from suiterun.tensors.copying import Copier
from suiterun.tensors.raw import Values

Reply = tuple[dict[str, Any], Values]
#: Printed before a request that was sent behind others, so that each gets its own part of the log.
LOG_MARK = b"\0suiterun %d\0"
_LARGE_FILE = 32 << 20
# The others take effect in suiterun itself.
_PLUGINS_OWN = ("provider", "device", "precision", "optimization", "session", "libraries")


class Server:
    def __init__(self) -> None:
        self.backends: list[Backend] = []
        self.targets: list[dict[str, Any]] = []  # For each backend.
        self.session: Session | None = None
        self.watch: callers.MemoryWatch | None = None
        self.session_target: dict[str, Any] = {}
        self.buffers: shared.SharedBuffers | None = None
        self.copier = Copier()

    def open(self, request: dict[str, Any], _: Values) -> Reply:
        name = request["target"]["backend"]
        target = request["target"] if name in registry.BUILT_IN else PluginTarget(request["target"])
        self.backends.append(registry.backend_class(name)(target))
        self.targets.append(target)
        self.buffers = self.buffers or shared.SharedBuffers.at(request["buffers"])
        return {"backend": len(self.backends) - 1, "has_buffers": self.buffers is not None}, {}

    def describe(self, request: dict[str, Any], _: Values) -> Reply:
        backend = self.backends[request["backend"]]
        runtime = dataclasses.asdict(backend.describe())
        code = getattr(sys.modules.get(type(backend).__module__), "__file__", None)
        if isinstance(self.targets[request["backend"]], PluginTarget) and code and os.path.isfile(code):
            runtime["files"] = sorted({*runtime["files"], code})
        return {"runtime": runtime}, {}

    def load(self, request: dict[str, Any], _: Values) -> Reply:
        self.watch = self.session = None  # First, so that two models never share the device's memory.
        fields = request["model"]
        for side in fields.keys() & {"input_signatures", "output_signatures"}:
            fields[side] = {name: Signature(*own) for name, own in fields[side].items()}
        self.session = session = self.backends[request["backend"]].load(LoadRequest(**fields))
        self.session_target = self.targets[request["backend"]]
        if os.path.getsize(fields["path"]) > _LARGE_FILE:
            _return_free_memory()
        reply: dict[str, Any] = {"warnings": list(session.warnings)}
        if session.tied_to:
            reply["tied_to"] = list(session.tied_to)
        if session.placement is not None:
            reply["nodes"] = Counter(provider for provider, _, _ in session.placement)
            if session.provider:
                reply["provider"] = session.provider
                reply["left"] = [node for node in session.placement if node[0] != session.provider]
        return reply, {}

    def unload(self, _: dict[str, Any], __: Values) -> Reply:
        self.watch = self.session = None
        return {}, {}

    def run(self, request: dict[str, Any], feeds: Values) -> Reply:
        assert self.session
        if "compile_only" in request:  # So one loop serves the jobs, triage and proofs of such a target.
            return {"unread": self._unread_keys()}, {}
        if "watch" in request:
            self.watch = self.watch or callers.MemoryWatch(self.session)
            changed, outputs = self.watch.run(feeds)
            return {"changed": changed}, outputs
        outputs, unread = self.session.run(feeds), self._unread_keys()
        return {"unread": unread} if unread else {}, outputs

    def _unread_keys(self) -> list[str]:
        return self.session_target.unread_keys() if isinstance(self.session_target, PluginTarget) else []

    def time(self, request: dict[str, Any], feeds: Values) -> Reply:
        session, threads = self.session, request["threads"]
        assert session

        def timed(runs: int) -> list[float]:
            samples = []
            for _ in range(runs):
                start = time.perf_counter()
                session.run(feeds)
                samples.append(time.perf_counter() - start)
            return samples

        timed(request["warmup"])
        start = time.perf_counter()
        if threads == 1:
            samples = timed(request["runs"])
        else:
            shares = [len(range(caller, request["runs"], threads)) for caller in range(threads)]
            with futures.ThreadPoolExecutor(threads) as pool:
                samples = [sample for share in pool.map(timed, shares) for sample in share]
        return {"samples": samples, "wall": time.perf_counter() - start}, {}

    def gpu_memory(self, _: dict[str, Any], __: Values) -> Reply:
        return {"bytes": gpu_memory.held_bytes()}, {}

    def call_together(self, request: dict[str, Any], values: Values) -> Reply:
        assert self.session
        return {}, {"answers": callers.answers_of_callers(self.session, values["feeds"], request["runs"])}

    def end_profile(self, _: dict[str, Any], __: Values) -> Reply:
        return {"trace": self.session.end_profile() if self.session else None}, {}

    def answer(self, message: memoryview) -> list[bytes | memoryview]:
        request, values = wire.decode(message)
        if "mark" in request:
            _mark_log(request["mark"])
        return self._with_buffer(request, values) if "buffer" in request else self._perform(request, values)

    def _with_buffer(self, request: dict[str, Any], values: Values) -> list[bytes | memoryview]:
        """Serves a request from a shared buffer.

        A backend that keeps its inputs keeps the buffer, or they would change.
        """
        assert self.buffers
        in_use = None
        if request["in_buffer"]:
            inputs = np.frombuffer(self.buffers.view(request["buffer"], shared.REQUEST, request["in_buffer"]), np.uint8)
            in_use, values = weakref.ref(inputs), wire.decode(inputs.data)[1]
            del inputs
        reply = self._perform(request, values)
        size = self.buffers.put(request["buffer"], shared.REPLY, reply, self.copier.copy)
        rest = [] if size else reply
        del values, reply
        return [*_buffer_note(size, keeps_buffer=in_use is not None and in_use() is not None), *rest]

    def _perform(self, request: dict[str, Any], values: Values) -> list[bytes | memoryview]:
        start = time.perf_counter_ns()
        try:
            reply, outputs = getattr(self, request["op"])(request, values)
            reply["seconds"] = (time.perf_counter_ns() - start) // 100 / 1e7  # Each digit costs, on both sides.
            if request.get("peak"):
                reply["peak"] = _peak_resident_bytes()
            return wire.encode(reply, outputs)
        except Exception as error:  # Runtimes raise types with no common base.
            return wire.encode(_failure(error))


@functools.lru_cache(maxsize=16)  # The device is idle while this is made.
def _buffer_note(size: int, keeps_buffer: bool) -> list[bytes | memoryview]:
    return wire.encode({"in_buffer": size, "keeps_buffer": keeps_buffer})


def _return_free_memory() -> None:
    """Gives the system back what a runtime has freed while it loaded, which glibc would keep."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _mark_log(request: int) -> None:
    with suppress(OSError):
        os.write(2, LOG_MARK % request)


def _failure(error: Exception) -> dict[str, Any]:
    kinds = {
        NoAdapter: "adapter",
        NotInstalled: "runtime",
        CannotCarry: "carrier",
        wire.UnknownType: "carrier",
        Unsupported: "unsupported",
        NotImplementedError: "unsupported",
    }
    kind = next((name for base, name in kinds.items() if isinstance(error, base)), "failed")
    text = str(error).strip() or type(error).__name__
    if type(error) in (KeyError, AssertionError) and error.args:  # Their words alone may be just a name.
        text = f"{type(error).__name__}: {text}"
    if error.__cause__ and str(error.__cause__) not in text:
        text += f": {error.__cause__}"
    return {
        "error": text.encode(errors="replace").decode(),
        "kind": kind,
        "reason_in_log": getattr(error, "reason_in_log", not str(error)),
    }


def _peak_resident_bytes() -> int:
    if sys.platform == "linux":  # There, getrusage starts from the parent's peak.
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM:"))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def serve() -> None:
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    server, inbox = Server(), wire.Inbox(channel.recv_into)
    try:
        while True:
            reply = server.answer(inbox.receive())
            sys.stdout.flush()
            while reply:  # It leaves before the next run begins, so that a crash takes no answer with it.
                channel.sendall(reply.pop(0))
    except (EOFError, ConnectionError):
        os._exit(0)


class Watched(dict[str, Any]):
    """A plugin's settings, which note the keys that it reads. Going through all the keys counts as reading them."""

    def __init__(self, content: dict[str, Any]) -> None:
        super().__init__(content)
        self.unread = set(content)

    def __getitem__(self, key: str) -> Any:
        self.unread.discard(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self.unread.discard(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.unread.discard(key)
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self.unread.discard(key)
        return super().pop(key, *default)

    def __iter__(self) -> Iterator[str]:
        self.unread.clear()
        return super().__iter__()

    def items(self) -> Any:
        self.unread.clear()
        return super().items()

    def __reduce__(self) -> Any:
        return dict, (list(self.items()),)


class PluginTarget(Watched):
    def __init__(self, target: dict[str, Any]) -> None:
        self.options = Watched(target["options"])
        super().__init__({**target, "options": self.options})

    def unread_keys(self) -> list[str]:
        own = [key for key in _PLUGINS_OWN if key in self.unread]
        return own + [f"options.{key}" for key in sorted(self.options.unread)]
