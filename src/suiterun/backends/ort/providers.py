"""What each of ONNX Runtime's providers needs: libraries and advice."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from suiterun.backends.api import NoAdapter, NotInstalled
from suiterun.backends.ort import nvidia
from suiterun.backends.ort.options import FULL_NAMES, ON_CUDA, TENSORRT_RTX

ADVICE = {
    FULL_NAMES["cuda"]: "; it needs onnxruntime-gpu, with CUDA and cuDNN (suiterun's `cuda` extra)",
    FULL_NAMES["tensorrt"]: "; it needs onnxruntime-gpu, suiterun's `cuda` extra and TensorRT 10",
    FULL_NAMES["migraphx"]: "; it needs ROCm, and onnxruntime-migraphx in the target's own `python`",
    TENSORRT_RTX: "; it needs suiterun's `cuda` extra and onnxruntime-ep-nv-tensorrt-rtx",
}


def prepare(ort: Any, target: dict[str, Any]) -> list[str]:
    """Load what the provider links to, and return the warnings that hold for every model."""
    provider, warnings = target["provider"], []
    if provider in ON_CUDA and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    if provider == "tensorrt" and FULL_NAMES[provider] in ort.get_available_providers():
        warnings = nvidia.preload_tensorrt(ort)
        if str(target["options"].get("trt_bf16_enable", target["precision"] == "bf16")).lower() == "true":
            nvidia.require_bf16(int(target["options"].get("device_id", 0)))
    if provider == "webgpu" and sys.platform == "linux":
        try:
            ctypes.CDLL("libvulkan.so.1")
        except OSError:
            raise NotInstalled("WebGPU needs Vulkan: install libvulkan1, and your GPU's Vulkan driver") from None
    return warnings


def absence(provider: str, plugin: bool) -> NotInstalled:
    if plugin:
        return NoAdapter(f"{provider} finds no GPU that it can use")
    if provider == FULL_NAMES["webgpu"]:
        return NotInstalled("the WebGPU plugin is not installed: pip install onnxruntime-ep-webgpu")
    advice = ADVICE.get(provider, "; install its plugin's package, or name the plugin in `libraries`")
    return NotInstalled(f"this build of ONNX Runtime has no {provider}{advice}")
