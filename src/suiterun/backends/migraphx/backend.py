"""MIGraphX, written against AMD's Python module. `c_api` offers the same calls where that is absent."""

from __future__ import annotations

import importlib
import os
import re
import sys
import threading
from typing import Any

import numpy as np

from suiterun.backends.api import (
    Backend,
    CannotCarry,
    LoadRequest,
    NotInstalled,
    Runtime,
    Session,
    Unsupported,
    mapped_files,
)
from suiterun.backends.migraphx import c_api
from suiterun.backends.migraphx.options import COMPILE_OPTIONS, parse_options
from suiterun.tensors.raw import RawTensor
from suiterun.tensors.wire import PLAIN_TYPES, bits_type


def find_binding() -> tuple[Any, str]:
    sys.path.extend(folder for folder in c_api.rocm_folders() if os.path.isdir(folder) and folder not in sys.path)
    try:
        module = importlib.import_module("migraphx")
    except ModuleNotFoundError as missing:
        if missing.name != "migraphx":
            raise
    else:
        if hasattr(module, "parse_onnx"):  # The package of this name on PyPI is empty.
            return module, "Python module"
    try:
        c_api.load_library()
    except c_api.LibraryMissing as missing:
        raise NotInstalled(
            f"{missing}. Install ROCm's `migraphx` package, set ROCM_PATH, or give the target a `python` "
            "(SUITERUN_MIGRAPHX_PYTHON for the built-in ones)"
        ) from None
    return c_api, "C library"


def _has_bf16(binding: Any) -> bool:
    if binding is c_api:
        return hasattr(c_api.load_library(), "migraphx_quantize_bf16")
    return hasattr(binding, "quantize_bf16")


def _library_version() -> str:
    """Reads the version from the core library's file name, since the C API has no call for it."""
    for path in mapped_files("libmigraphx.so."):
        if found := re.search(r"\.so\.(\d+)(\d{3})(\d{3})", path):
            return ".".join(str(int(part)) for part in found.groups())
    return "unknown"


class MigraphxBackend(Backend):
    def __init__(self, target: dict[str, Any]) -> None:
        super().__init__(target)
        self.mgx, self.binding = find_binding()
        if target["precision"] == "bf16" and not _has_bf16(self.mgx):
            raise RuntimeError(
                f"this MIGraphX's {self.binding} has no bf16: "
                "the C library has it from ROCm 7.0, and the Python module from ROCm 6.4"
            )

    def describe(self) -> Runtime:
        version = getattr(self.mgx, "__version__", None) or _library_version()
        return Runtime("MIGraphX", version, mapped_files("migraphx"), self.binding)

    def _dynamic_dimension(self, least: int, greatest: int, optimal: set[int]) -> object:
        return self.mgx.shape.dynamic_dimension(least, greatest, optimal)

    def load(self, request: LoadRequest) -> Session:
        if request.fed_initializers:
            raise Unsupported(f"MIGraphX would ignore the value fed to the initializer {request.fed_initializers[0]}")
        options = self.target["options"]
        parse, warnings = parse_options(options, request, self._dynamic_dimension)
        program = self.mgx.parse_onnx(request.path, **parse)
        if self.target["precision"] != "fp32":
            getattr(self.mgx, f"quantize_{self.target['precision']}")(program)
        compile_options = {name: options[name] for name in COMPILE_OPTIONS if name in options}
        program.compile(self.mgx.get_target(self.target["device"]), offload_copy=True, **compile_options)
        session = MigraphxSession(program, request)
        session.warnings = warnings
        return session


class MigraphxSession(Session):
    def __init__(self, program: Any, request: LoadRequest) -> None:
        self.program, self.request = program, request
        self.lock = threading.Lock()  # A program has one scratch area, and ctypes releases the GIL.

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        parameters = {name: self._checked(name, value) for name, value in feeds.items()}
        ranks = self.request.outputs
        with self.lock:
            outputs = self.program.run(parameters)
            if len(outputs) != len(ranks):
                raise RuntimeError(f"MIGraphX returned {len(outputs)} outputs, but the graph has {len(ranks)}")
            return {name: _read(output, rank) for (name, rank), output in zip(ranks.items(), outputs, strict=True)}

    def _checked(self, name: str, value: Any) -> Any:
        # The Python module takes its inputs as buffers, whose formats do not tell the narrow floats apart.
        is_narrow = isinstance(value, RawTensor) and value.dtype in c_api.TYPES.values()
        array = value.bits if is_narrow and isinstance(self.program, c_api.program) else value
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            kind = getattr(value, "dtype", "sequence, map or empty optional")
            if is_narrow:
                raise CannotCarry(f"MIGraphX's Python module cannot be fed {name} ({kind})")
            raise Unsupported(f"MIGraphX cannot be fed {name} ({'string' if kind == np.object_ else kind})")
        for size, (low, high, _) in zip(array.shape, self.request.ranges.get(name, ()), strict=False):
            if not low <= size <= high:  # MIGraphX would run it all the same.
                raise ValueError(f"{name} has shape {list(array.shape)}, outside the compiled range {low}..{high}")
        return value


def _read(argument: Any, rank: int | None) -> Any:
    shape = argument.get_shape()
    name = c_api.TYPES.get(shape.type_string())
    if name is None:
        raise CannotCarry(f"suiterun cannot read MIGraphX's values of type {shape.type_string()}")
    array = c_api.copy_of(argument, bits_type(name))
    if array.shape == (1,) and (rank == 0 or (rank is None and shape.strides() == [0])):  # MIGraphX has no rank 0.
        array = array.reshape(())
    return array if name in PLAIN_TYPES else RawTensor(name, array)
