"""What each of ONNX Runtime's providers needs: libraries and advice."""

from __future__ import annotations

import ctypes
import glob
import importlib.util
import os
import sys
from typing import Any

from suiterun.backends.api import NoAdapter, NotInstalled
from suiterun.backends.ort.options import FULL_NAMES

ADVICE = {
    FULL_NAMES["cuda"]: "; it needs onnxruntime-gpu, with CUDA and cuDNN (suiterun's `cuda` extra)",
    FULL_NAMES["tensorrt"]: "; it needs onnxruntime-gpu, suiterun's `cuda` extra and TensorRT 10",
    FULL_NAMES["migraphx"]: "; it needs ROCm, and onnxruntime-migraphx in the target's own `python`",
}
_TENSORRT_LIBRARIES = ("libnvinfer.so.10", "libnvonnxparser.so.10")


def prepare(ort: Any, provider: str) -> list[str]:
    """Load what the provider links to, and return its plugin libraries."""
    if provider in ("cuda", "tensorrt") and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    if provider == "tensorrt":
        _preload_tensorrt()
    if provider == "webgpu" and sys.platform == "linux":
        try:
            ctypes.CDLL("libvulkan.so.1")
        except OSError:
            raise NotInstalled("WebGPU needs Vulkan: install libvulkan1, and your GPU's Vulkan driver") from None
    if provider in ("webgpu", "migraphx") and FULL_NAMES[provider] not in ort.get_available_providers():
        module = f"onnxruntime_ep_{provider}"
        plugin = importlib.import_module(module) if importlib.util.find_spec(module) else None
        if plugin and hasattr(plugin, "get_library_path"):
            return [plugin.get_library_path()]
        if provider == "webgpu":
            raise NotInstalled("the WebGPU plugin is not installed: pip install onnxruntime-ep-webgpu")
    return []


def _preload_tensorrt() -> None:
    wheel = importlib.util.find_spec("tensorrt_libs")
    folders = list(wheel.submodule_search_locations or []) if wheel else []
    for name in _TENSORRT_LIBRARIES:
        bundled = [path for folder in folders for path in glob.glob(os.path.join(glob.escape(folder), name))]
        try:
            ctypes.CDLL(bundled[0] if bundled else name, ctypes.RTLD_GLOBAL)
        except OSError as error:
            if str(error).startswith(f"{name}: cannot open"):
                raise NotInstalled(f"TensorRT 10 is not installed ({name} was not found)") from None
            raise


def absence(provider: str, plugin: bool) -> NotInstalled:
    if plugin:
        return NoAdapter(f"{provider} finds no GPU that it can use")
    advice = ADVICE.get(provider, "; name its plugin in `libraries`")
    return NotInstalled(f"this build of ONNX Runtime has no {provider}{advice}")
