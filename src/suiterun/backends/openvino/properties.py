"""What OpenVINO is told, by a worker and by a reproducer's script alike."""

from __future__ import annotations

from typing import Any

from suiterun.backends.api import LoadRequest

#: Importing OpenVINO sends an event and stores an id in the home folder, unless this is set first.
NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1"}
#: suiterun's names for the precisions, to OpenVINO's.
PRECISIONS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}
#: The kinds of layer that compute nothing.
IDLE_LAYERS = ["Input", "Output", "Const", "Result"]


def device_of(target: dict[str, Any]) -> str:
    return str(target["device"]).upper()


def asked_for(target: dict[str, Any]) -> str:
    """The device and the precision, as a placement names them."""
    return f"{device_of(target).removesuffix('.0')} in {PRECISIONS[target['precision']]}"


def properties_for(target: dict[str, Any], request: LoadRequest) -> dict[str, Any]:
    # The hint alone leaves dynamic quantization and an 8-bit cache of keys and values on.
    chosen: dict[str, Any] = {
        "INFERENCE_PRECISION_HINT": PRECISIONS[target["precision"]],
        "EXECUTION_MODE_HINT": "ACCURACY",
    }
    if device_of(target) == "CPU":  # Pinned workers would all choose the same cores.
        chosen |= {"INFERENCE_NUM_THREADS": request.threads, "ENABLE_CPU_PINNING": False}
    if request.profile_prefix:
        chosen["PERF_COUNT"] = True
    return chosen | dict(target["options"])


def bounds_of(request: LoadRequest) -> dict[str, list[list[int]]]:
    """The least and greatest size of each axis, for the inputs whose shape the model leaves open."""
    free = {name: axes for name, axes in request.ranges.items() if name not in request.fixed_inputs}
    return {name: [[low, high] for low, high, _ in axes] for name, axes in free.items()}
