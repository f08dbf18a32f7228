"""Registers ONNX Runtime's plugin providers, and chooses a plugin's device.

This file is also copied beside scripts that reproduce a failure, so it imports only the standard library.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import pkgutil
import sys
from typing import Any, NamedTuple

_PACKAGE_PREFIX = "onnxruntime_ep_"
_PCI_VENDORS = {"nvidia": 0x10DE, "amd": 0x1002}


class Libraries(NamedTuple):
    plugins: list[str]
    custom_operators: list[str]


@functools.cache
def register(ort: Any, provider: str, libraries: tuple[str, ...]) -> Libraries:
    """Registers the plugins among `libraries`. With none, a provider that is not built in comes from its package."""
    is_built_in = provider in ort.get_available_providers()
    packages = {path: _package_holding(path) for path in libraries}  # First: importing one loads what it links to.
    plugins = {path: package for path, package in packages.items() if hasattr(ctypes.CDLL(path), "CreateEpFactories")}
    if not plugins and not is_built_in and (package := _installed_package(provider)):
        plugins[package.get_library_path()] = package
    # Some plugins take their provider's name from the one that they are registered under.
    names = {path: package.get_ep_name() for path, package in plugins.items() if hasattr(package, "get_ep_name")}
    for number, path in enumerate(plugins):
        is_taken = is_built_in or provider in names.values()
        ort.register_execution_provider_library(
            names.setdefault(path, f"plugin-{number}" if is_taken else provider), path
        )
    return Libraries(list(plugins), [path for path in libraries if path not in plugins])


def _installed_package(provider: str) -> Any:
    """Finds a provider's package by its name: NvTensorRTRTXExecutionProvider has onnxruntime_ep_nv_tensorrt_rtx."""
    wanted = (_PACKAGE_PREFIX + provider.removesuffix("ExecutionProvider")).lower().replace("_", "")
    names = [module.name for module in pkgutil.iter_modules() if module.name.replace("_", "") == wanted]
    package = importlib.import_module(names[0]) if names else None
    return package if hasattr(package, "get_library_path") else None  # Some are only placeholders.


def _package_holding(library: str) -> Any:
    folder = os.path.dirname(library)
    name, code = os.path.basename(folder), os.path.join(folder, "__init__.py")
    if not name.startswith(_PACKAGE_PREFIX) or not os.path.isfile(code):
        return None
    if name not in sys.modules:  # By its path, since it need not be installed in this environment.
        spec = importlib.util.spec_from_file_location(name, code)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def devices_for(ort: Any, provider: str) -> list[Any]:
    """The one device to use, or none if the provider offers none.

    ONNX Runtime lists every GPU of the machine, hidden or not, in no fixed order. SUITERUN_GPU_VENDOR and
    SUITERUN_GPU_BUS_ID say which of them this process was given.
    """
    offered = sorted((device for device in ort.get_ep_devices() if device.ep_name == provider), key=_preference)
    vendor, wanted = os.environ.get("SUITERUN_GPU_VENDOR", ""), os.environ.get("SUITERUN_GPU_BUS_ID", "")
    if not offered or vendor not in _PCI_VENDORS:
        return offered[:1]
    gpus = [device for device in offered if _is_gpu(device) and device.device.vendor_id == _PCI_VENDORS[vendor]]
    fitting = [device for device in gpus if not wanted or bus_id(device) in ("", wanted)]
    chosen = [device for device in fitting if bus_id(device) == wanted] or fitting
    if len(chosen) != 1:
        places = ", ".join(bus_id(device) or "an unknown place" for device in gpus)
        raise RuntimeError(
            f"cannot tell which of {provider}'s devices is this worker's GPU, at {wanted or 'an unknown place'}: "
            + (f"it offers GPUs at {places}" if gpus else f"it offers no GPU of the vendor {vendor}")
        )
    return chosen


def bus_id(device: Any) -> str:
    return str(device.device.metadata.get("pci_bus_id", ""))


def _is_gpu(device: Any) -> bool:
    return bool(device.device.type.name == "GPU")


def _preference(device: Any) -> tuple[bool, bool, bool, str]:
    """Ranks a device. A server's own display chip is a GPU too, so the makers of compute GPUs come first."""
    hardware = device.device
    is_discrete = hardware.metadata.get("Discrete") == "1"
    return hardware.type.name == "CPU", not is_discrete, hardware.vendor_id not in _PCI_VENDORS.values(), bus_id(device)
