"""Whether a target starts on a device: it must get a tiny model right."""

import functools
import os
import shutil
from collections.abc import Callable
from typing import Any

import numpy as np

from suiterun.files import File, digest_of
from suiterun.models.facts import Facts, Model, ValueType
from suiterun.plan.jobs import Limits, Setup
from suiterun.results import TargetInfo
from suiterun.schedule.devices import cpu_name
from suiterun.schedule.session import Session
from suiterun.schedule.station import Station
from suiterun.schedule.tasks import Task
from suiterun.schedule.worker import Fault
from suiterun.suite.targets import Target

# probe.onnx is y = Relu(MatMul(x, [[1, 2], [3, -4]])), which is exact in every precision.
_X, _Y = [[1, 0], [1, 1]], [[1, 2], [4, 0]]
_LIMITS = Limits(timeout=60, load_timeout=300)
_RUNTIME_VARIABLES = ("ORT_", "MIGRAPHX_", "MIOPEN_", "ROCBLAS_", "HSA_", "NVIDIA_TF32", "CUBLAS_", "CUDNN_", "TRT_")


@functools.cache
def _model() -> Model:
    matrix = ValueType("float32", (2, 2))
    facts = Facts("probe", {"x": matrix}, {"y": matrix}, (), {"MatMul": 1, "Relu": 1}, {"ai.onnx": 13}, 7)
    return Model(File(os.path.join(os.path.dirname(__file__), "probe.onnx")), facts, "probe")


def check(target: Target, station: Station, tries: int = 3) -> dict[str, Any]:
    """What the runtime says of itself. Raises Fault unless the target computes the right answer."""
    session = Session(station, Setup(_model(), target, _LIMITS, shapes="static"))
    try:
        answer = session.run({"x": np.array(_X, np.float32)}, {}).get("y")
        runtime, _ = session.call("start", {"op": "describe", "backend": station.worker(target)[1]}, _LIMITS.timeout)
    except Fault as fault:
        if fault.from_outside and tries > 1:  # One stray kill must not cost a target or a device its night.
            return check(target, station, tries - 1)
        raise
    assert session.worker
    session.worker.served.pop()
    if not isinstance(answer, np.ndarray) or answer.shape != (2, 2) or not np.allclose(answer, _Y, atol=0.1):
        raise Fault("unavailable", f"it gets a 2 by 2 test model wrong: {answer!r}", "run")
    return runtime


def probe(target: Target, station: Station, emit: Callable[[TargetInfo], None]) -> None:
    device = station.device
    try:
        runtime = check(target, station)
    except Fault as fault:
        station.drop_worker()
        last_words = f": {fault.log.splitlines()[-1]}" if fault.log and fault.cause == "crash" else ""
        absent = fault.lacks == "runtime" or (fault.lacks == "adapter" and device is None)
        emit(TargetInfo(name=target.name, state="absent" if absent else "broken", reason=fault.message + last_words))
        return
    software = runtime["software"]
    on_device = device is not None and not software and device.vendor == target.vendor
    emit(
        TargetInfo(
            name=target.name,
            state="ready",
            runtime=runtime["name"],
            version=runtime["version"],
            binding=runtime["binding"],
            build=digest_of(runtime["version"], sorted(map(station.cache.contents.digest, runtime["files"])))[:16],
            devices=(device.label if device and on_device else runtime["adapter"] or cpu_name(),),
            driver=device.driver if device and not software else "",
            software=software,
            settings=_settings_digest(target, station),
        )
    )


def _settings_digest(target: Target, station: Station) -> str:
    """With variables expanded, and with files by their content, since agents have different workspaces."""
    launcher = shutil.which(target.python, path=target.env.get("PATH")) if target.python else None
    files = [path for path in (launcher, *target.libraries) if path and os.path.isfile(path)]
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_RUNTIME_VARIABLES) and not name.endswith(("_VISIBLE_DEVICES", "_TELEMETRY"))
    }
    settings = target.settings() | {
        "python": target.python.removeprefix(os.getcwd()),
        "libraries": [station.cache.contents.digest(path) for path in files],
        "env": sorted((inherited | target.env).items()),
    }
    return digest_of(ascii(settings))[:16]


def probe_task(target: Target, key: str, infos: dict[str, TargetInfo]) -> Task:
    def then(failure: str | None) -> list[Task]:
        infos.setdefault(key, TargetInfo(name=target.name, state="broken", reason=failure or ""))
        return []

    return Task(target, probe, lambda: target, lambda info: infos.update({key: info}), then, device=key)
