"""What each of ONNX Runtime's providers needs: libraries, GPUs, and advice where those are missing."""

from __future__ import annotations

import ctypes
import glob
import importlib.util
import os
import re
import sys
from typing import Any

from suiterun.backends.api import NoAdapter, NotInstalled
from suiterun.backends.nvidia import require_bf16
from suiterun.backends.ort.options import FULL_NAMES, ON_CUDA, TENSORRT_RTX

CUDNN_ADVICE = "install cuDNN (suiterun's `cuda` extra has it), or put its folder on LD_LIBRARY_PATH"
_LEAST_DRIVERS = {"12": 525, "13": 580}  # For each major version of CUDA.
_OR_TRT = "; the target `trt` tests it without ONNX Runtime"
_ON_AARCH64 = '; on aarch64, give the target `packages: "onnxruntime-gpu[cuda,cudnn]"`'
_TENSORRT_VERSIONS = range(7, 20)
ADVICE = {
    FULL_NAMES["cuda"]: "; it needs onnxruntime-gpu, with CUDA and cuDNN (suiterun's `cuda` extra)",
    FULL_NAMES["tensorrt"]: "; it needs onnxruntime-gpu, suiterun's `cuda` extra and TensorRT 10",
    FULL_NAMES["migraphx"]: "; it needs ROCm, and onnxruntime-migraphx in the target's own `python`",
    TENSORRT_RTX: "; it needs suiterun's `cuda` extra and onnxruntime-ep-nv-tensorrt-rtx",
}


def explained(message: str, ort: Any) -> str:
    """An error of ONNX Runtime's, with what to do about it where that is known."""
    if not re.search(r"CUDA failure 35\b", message):
        return message
    cuda = _cuda_version(ort)
    advice = f"install driver {_LEAST_DRIVERS[cuda]} or later" if cuda in _LEAST_DRIVERS else "install a newer one"
    if cuda == "13":
        advice += ", or give the target a `python` with onnxruntime-gpu 1.26, which is for CUDA 12 and driver 525"
    return f"the NVIDIA driver is too old for this ONNX Runtime, which is built for CUDA {cuda}; {advice}: {message}"


def _cuda_version(ort: Any) -> str:
    return str(getattr(ort, "cuda_version", "")).partition(".")[0]


def preload_tensorrt(ort: Any) -> list[str]:
    """Loads the version of TensorRT that the provider links to, and returns any warnings."""
    with open(
        os.path.join(os.path.dirname(ort.__file__), "capi", "libonnxruntime_providers_tensorrt.so"), "rb"
    ) as file:
        found = re.findall(rb"\0lib(nvinfer|cudnn)\.so\.(\d+)\0", file.read())
    linked = {name.decode(): int(version) for name, version in found}
    version = linked.get("nvinfer", 10)
    if not _load(f"libnvinfer.so.{version}"):
        raise _missing_tensorrt(ort, version)
    if not _load(parser := f"libnvonnxparser.so.{version}"):
        raise RuntimeError(f"TensorRT {version} is installed without its ONNX parser ({parser} was not found)")
    # ONNX Runtime would blame this on TensorRT.
    if "cudnn" in linked and not _load(cudnn := f"libcudnn.so.{linked['cudnn']}"):
        raise RuntimeError(f"the TensorRT provider needs {cudnn}; {CUDNN_ADVICE}")
    # The provider opens this by its bare name, which does not find a wheel's, and quietly goes on without it.
    if not _load(plugins := f"libnvinfer_plugin.so.{version}"):
        return [f"{plugins} was not found, so TensorRT lacks its standard plugins and the operators that need them"]
    return []


def _missing_tensorrt(ort: Any, version: int) -> Exception:
    advice = f'pip install "tensorrt-cu{_cuda_version(ort)}=={version}.*"'
    others = (other for other in _TENSORRT_VERSIONS if _is_installed(f"libnvinfer.so.{other}"))
    if other := next(others, None):
        words = f"TensorRT {other} is installed, but this ONNX Runtime needs TensorRT {version}"
        return RuntimeError(f"{words}: {advice}{_OR_TRT}")
    return NotInstalled(f"TensorRT {version} is not installed (libnvinfer.so.{version} was not found): {advice}")


def _is_installed(name: str) -> bool:
    try:
        return bool(_in_wheel(name)) or _load(name)
    except OSError:  # It is there, but something that it needs is not.
        return True


def _in_wheel(name: str) -> list[str]:
    wheel = importlib.util.find_spec("tensorrt_libs")  # Importing it would load gigabytes that are not needed.
    folders = (wheel.submodule_search_locations or []) if wheel else []
    return [path for folder in folders for path in glob.glob(os.path.join(glob.escape(folder), name))]


def _load(name: str) -> bool:
    """Loads a library, and returns False if there is none. Raises OSError if there is one that does not load."""
    try:
        ctypes.CDLL(next(iter(_in_wheel(name)), name), ctypes.RTLD_GLOBAL)
    except OSError as error:
        if str(error).startswith(f"{name}: cannot open"):
            return False
        raise
    return True


def prepare(ort: Any, target: dict[str, Any]) -> list[str]:
    """Loads what the provider links to, and returns the warnings that hold for every model."""
    provider, warnings = target["provider"], []
    if provider in ON_CUDA and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    if provider == "tensorrt" and FULL_NAMES[provider] in ort.get_available_providers():
        warnings = preload_tensorrt(ort)
        if str(target["options"].get("trt_bf16_enable", target["precision"] == "bf16")).lower() == "true":
            require_bf16(int(target["options"].get("device_id", 0)))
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
    if provider in (FULL_NAMES["cuda"], FULL_NAMES["tensorrt"]) and os.uname().machine == "aarch64":
        advice = _ON_AARCH64
    return NotInstalled(f"this build of ONNX Runtime has no {provider}{advice}")
