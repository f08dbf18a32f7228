"""Asks NVIDIA's driver about the worker's GPU."""

from __future__ import annotations

import ctypes
import functools
import re
from typing import Any

#: How runtimes report that another process has a GPU which is in exclusive mode.
GPU_IS_TAKEN = re.compile(r"busy or unavailable|cudaErrorDevicesUnavailable|(CUDA failure|cudaError|CUDA Error:) 46\b")
_MAJOR_CAPABILITY = 75  # Its number among the driver's attributes of a device.
_FIRST_WITH_BF16 = 8
_MOST_PROCESSES = 256
_NOT_AVAILABLE = 2**64 - 1


def require_bf16(ordinal: int) -> None:
    """Refuses bf16 on an older GPU. There TensorRT computes in fp32, yet reports the option as on."""
    driver, device, major = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    if error := (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), ordinal)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR_CAPABILITY, device)
    ):
        raise RuntimeError(f"cannot ask the NVIDIA driver whether this GPU has bf16: CUDA failure {error}")
    if major.value < _FIRST_WITH_BF16:
        raise RuntimeError(
            f"this GPU has compute capability {major.value}, and bf16 needs {_FIRST_WITH_BF16}; "
            "TensorRT would compute in fp32 instead"
        )


class _ProcessInfo(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_uint), ("used", ctypes.c_ulonglong), ("instances", ctypes.c_uint * 2))


@functools.cache
def _nvml() -> Any:
    library = ctypes.CDLL("libnvidia-ml.so.1")
    return None if library.nvmlInit_v2() else library


def memory_by_process(bus_id: str) -> dict[int, int]:
    """Returns the bytes that each process holds on a GPU, as far as NVML says. Raises OSError if there is no NVML."""
    nvml, gpu = _nvml(), ctypes.c_void_p()
    count, infos = ctypes.c_uint(_MOST_PROCESSES), (_ProcessInfo * _MOST_PROCESSES)()
    if (
        nvml is None
        or nvml.nvmlDeviceGetHandleByPciBusId_v2(bus_id.encode(), ctypes.byref(gpu))
        or nvml.nvmlDeviceGetComputeRunningProcesses_v3(gpu, ctypes.byref(count), infos)
    ):
        return {}
    return {own.pid: own.used for own in infos[: count.value] if own.used != _NOT_AVAILABLE}
