"""Whether a target starts on a device: it must get a tiny model right."""

import dataclasses
import functools
import os
import shutil
from collections.abc import Callable

import numpy as np

from suiterun.backends.api import Runtime
from suiterun.graph.facts import Facts, Model
from suiterun.results.identity import runtime_identity
from suiterun.results.records import TargetInfo
from suiterun.spec.loading import Limits, LoadSpec
from suiterun.storage.files import File, digest_of
from suiterun.suite.packages import is_file
from suiterun.suite.targets import Target
from suiterun.tensors.types import ValueType
from suiterun.text import from_the_reason
from suiterun.workers.cpu import processor
from suiterun.workers.faults import Fault
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

# probe.onnx is y = Relu(MatMul(x, [[1, 2], [3, -4]])), which is exact in every precision.
_X, _Y = [[1, 0], [1, 1]], [[1, 2], [4, 0]]
_LIMITS = Limits(timeout=60, load_timeout=300)


@functools.cache
def _model() -> Model:
    matrix = ValueType("float32", (2, 2))
    facts = Facts("probe", {"x": matrix}, {"y": matrix}, (), {"MatMul": 1, "Relu": 1}, {"ai.onnx": 13}, 7)
    return Model(File(os.path.join(os.path.dirname(__file__), "probe.onnx")), facts, "probe")


def check(target: Target, slot: WorkerSlot, tries: int = 3) -> Runtime:
    """What the runtime says of itself. Raises Fault unless the target computes the right answer."""
    session = RemoteSession(slot, LoadSpec(_model(), target, _LIMITS, shapes="static"), may_fall_back=True)
    try:
        answer = session.run({"x": np.array(_X, np.float32)}, {}).get("y")
        runtime = session.describe()
    except Fault as fault:
        # One stray kill, or a heap that an earlier model has damaged, must not cost a target or a device its night.
        if (fault.from_outside or session.earlier_models) and tries > 1:
            slot.drop_worker()
            return check(target, slot, tries - 1)
        raise
    assert session.worker
    session.worker.served.pop()
    is_right = isinstance(answer, np.ndarray) and answer.shape == (2, 2) and np.allclose(answer, _Y, atol=0.1)
    if not (is_right or target.compile_only):
        raise Fault("unavailable", f"it gets a 2 by 2 test model wrong: {answer!r}", "run")
    return runtime


def probe(target: Target, slot: WorkerSlot, emit: Callable[[TargetInfo], None]) -> None:
    device = slot.device
    try:
        runtime = check(target, slot)
    except Fault as fault:
        slot.drop_worker()
        lines = from_the_reason(fault.log) or fault.log.splitlines()[-1:]
        last_words = f": {lines[0].strip()}" if lines and fault.cause == "crash" else ""
        absent = fault.lacks == "runtime" or (fault.lacks == "adapter" and device is None)
        trouble = f"{device.trouble}: " if device and device.trouble and not absent else ""
        reason = trouble + fault.message + last_words
        emit(TargetInfo(name=target.name, state="absent" if absent else "broken", reason=reason))
        return
    software = runtime.software
    on_device = device is not None and not software and device.vendor == target.vendor
    emit(
        TargetInfo(
            name=target.name,
            state="ready",
            runtime=runtime.name,
            version=runtime.version,
            binding=runtime.binding,
            build=digest_of(runtime.version, sorted(map(slot.cache.contents.digest, runtime.files)))[:16],
            devices=(device.label if device and on_device else runtime.adapter or processor().model,),
            driver=device.driver if device and not software else "",
            software=software,
            settings=_settings_digest(target, slot),
            family=digest_of(ascii(dataclasses.replace(target, python="", packages=(), libraries=()).for_backend()))[
                :16
            ],
            cpus=(processor(),),
            on_cpu=not (on_device or software) and runtime.adapter in ("", processor().model),
            compile_only=target.compile_only,
        )
    )


def runtime_key(target: Target, slot: WorkerSlot) -> object:
    """Returns the part of a cache key that tells runtimes apart, for a target that the run has not started."""
    if (settings := digest_of(ascii(target))) not in slot.probed:
        probe(target, slot, lambda info: slot.probed.update({settings: info}))
    return target.for_backend(), runtime_identity(slot.probed[settings])


def _settings_digest(target: Target, slot: WorkerSlot) -> str:
    """Returns a digest of a target's settings. Files count by content, since agents have different workspaces."""
    launcher = shutil.which(target.python, path=target.env.get("PATH")) if target.python else None
    files = [path for path in (launcher, *target.libraries) if path and os.path.isfile(path)]
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(target.runtime_spec.variables) and not name.endswith(("_VISIBLE_DEVICES", "_TELEMETRY"))
    }
    settings = target.for_backend() | {
        "backend": target.backend.removeprefix(os.getcwd()),
        "python": target.python.removeprefix(os.getcwd()),
        "libraries": [slot.cache.contents.digest(path) for path in files],
        "env": sorted((inherited | target.env).items()),
    }
    if target.packages:
        settings["packages"] = [os.path.basename(own) if is_file(own) else own for own in target.packages]
    return digest_of(ascii(settings))[:16]
