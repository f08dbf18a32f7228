"""A target's settings as ONNX Runtime spells them, for a worker and for a script alike."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from suiterun.backends.api import LoadRequest

FULL_NAMES = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "migraphx": "MIGraphXExecutionProvider",
    "webgpu": "WebGpuExecutionProvider",
}
TENSORRT_RTX = "NvTensorRTRTXExecutionProvider"
ON_CUDA = ("cuda", "tensorrt", TENSORRT_RTX)
#: How the TensorRT provider refuses profiles that leave out an input of one of its partitions.
PROFILES_REFUSED = "no associated shape profiles"
WITHOUT_PROFILES = (
    "so it builds engines during runs, within `timeout`, as new shapes come; `shapes: static` builds them as it loads"
)
LEVELS = {"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}


def as_text(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def cuda_options(precision: str) -> dict[str, str]:
    return {"use_tf32": as_text(precision == "tf32")}


def options_for(target: dict[str, Any], request: LoadRequest, plugin: bool) -> tuple[dict[str, str], list[str]]:
    """The provider's options, the suite's own last, and any warnings about them."""
    provider, precision = target["provider"], target["precision"]
    halved = precision in ("fp16", "bf16")
    options: dict[str, Any] = {}
    warnings = []
    if provider == "cuda":
        options = cuda_options(precision)
    elif provider == "migraphx" and halved:
        options[f"{'' if plugin else 'migraphx_'}{precision}_enable"] = True
    elif provider == "tensorrt":
        if halved:
            options[f"trt_{precision}_enable"] = True
        if request.engine_folder:
            options.update(trt_engine_cache_enable=True, trt_engine_cache_path=request.engine_folder)
        varying = {name: axes for name, axes in request.ranges.items() if any(low < high for low, high, _ in axes)}
        if any(":" in name or "," in name for name in varying):
            warnings.append(f"TensorRT's profile syntax cannot hold these input names, {WITHOUT_PROFILES}")
        elif varying:
            # For an input that gives a shape, as to Reshape, a profile bounds the values. Such an input has a fixed
            # size, so with those left out the provider refuses the profiles, where it would have misread them.
            free = {name: axes for name, axes in request.ranges.items() if axes and name not in request.fixed_inputs}
            options.update(_profiles(free))
    options.update(target["options"])
    spell = str if provider == "tensorrt" else as_text  # TensorRT's options read `True`; the others read `1`.
    return {name: spell(value) for name, value in options.items()}, warnings


def options_without_profiles(target: dict[str, Any], request: LoadRequest) -> dict[str, str]:
    """Returns the options for a second try after `PROFILES_REFUSED`. The suite's own profiles stay."""
    return options_for(target, replace(request, ranges={}), plugin=False)[0]


def _profiles(ranges: dict[str, list[tuple[int, int, list[int]]]]) -> dict[str, str]:
    sizes = {
        name: [(low, optimal[-1] if optimal else (low + high) // 2, high) for low, high, optimal in axes]
        for name, axes in ranges.items()
        if ":" not in name and "," not in name
    }
    return {
        f"trt_profile_{bound}_shapes": ",".join(
            f"{name}:{'x'.join(str(axis[index]) for axis in axes)}" for name, axes in sizes.items()
        )
        for index, bound in enumerate(("min", "opt", "max"))
    }
