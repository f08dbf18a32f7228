"""MIGraphX, written against AMD's Python module. `c_api` offers the same calls where that is absent."""

from __future__ import annotations

import ctypes
import importlib
import os
import sys
import threading
from typing import Any

import numpy as np

from suiterun.backends.api import Backend, CannotCarry, LoadRequest, Runtime, Session, Unsupported, mapped_files
from suiterun.backends.migraphx import c_api
from suiterun.backends.migraphx.spec import COMPILE_OPTIONS, PARSE_OPTIONS
from suiterun.tensors.raw import RawTensor
from suiterun.tensors.wire import PLAIN_TYPES, bits_type

_MOST_ITERATIONS = 65_535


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
    c_api.load_library()
    return c_api, "C library"


class MigraphxBackend(Backend):
    def __init__(self, target: dict[str, Any]) -> None:
        super().__init__(target)
        self.mgx, self.binding = find_binding()

    def describe(self) -> Runtime:
        version = getattr(self.mgx, "__version__", None) or c_api.version()
        return Runtime("MIGraphX", version, mapped_files("migraphx"), self.binding)

    def load(self, request: LoadRequest) -> Session:
        if request.fed_initializers:
            raise Unsupported(f"MIGraphX would ignore the value fed to the initializer {request.fed_initializers[0]}")
        options = self.target["options"]
        parse = {name: options[name] for name in PARSE_OPTIONS if name in options}
        warnings = _lift_loop_cap(request, parse)
        ranges = {name: axes for name, axes in request.ranges.items() if axes}
        if any(low < high for axes in ranges.values() for low, high, _ in axes):
            dimension = self.mgx.shape.dynamic_dimension
            parse["map_dyn_input_dims"] = {
                name: [dimension(low, high, set(optimal) if low < high else set()) for low, high, optimal in axes]
                for name, axes in ranges.items()
            }
        else:
            parse["map_input_dims"] = {name: [low for low, _, _ in axes] for name, axes in ranges.items()}
        program = self.mgx.parse_onnx(request.path, **parse)
        if self.target["precision"] != "fp32":
            getattr(self.mgx, f"quantize_{self.target['precision']}")(program)
        compile_options = {name: options[name] for name in COMPILE_OPTIONS if name in options}
        program.compile(self.mgx.get_target(self.target["device"]), offload_copy=True, **compile_options)
        session = MigraphxSession(program, request)
        session.warnings = warnings
        return session


def _lift_loop_cap(request: LoadRequest, parse: dict[str, Any]) -> list[str]:
    """MIGraphX ends a Loop after 10 iterations, and says nothing, unless it is told another cap."""
    if not request.open_loops:
        return []
    if request.open_scans and "max_loop_iterations" not in parse:
        raise Unsupported(
            "MIGraphX sizes a Loop's scan outputs while compiling, and this Loop has no constant trip count; "
            "set `max_loop_iterations` in the target's `options`"
        )
    cap = parse.setdefault("max_loop_iterations", _MOST_ITERATIONS)
    cap = min(cap, parse.get("limit_max_iterations", _MOST_ITERATIONS))
    return [f"MIGraphX may end a Loop after {cap:,} iterations without an error (`max_loop_iterations`)"]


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
    dtype, lengths, strides = bits_type(name), shape.lens(), shape.strides()
    if not lengths or 0 in lengths:
        array = np.empty(lengths or [0], dtype)
    else:
        span = 1 + sum((length - 1) * stride for length, stride in zip(lengths, strides, strict=True))
        memory = (ctypes.c_char * (span * dtype.itemsize)).from_address(argument.data_ptr())
        steps = [stride * dtype.itemsize for stride in strides]
        array = np.ndarray(lengths, dtype, memoryview(memory), strides=steps).copy()
    if lengths == [1] and (rank == 0 or (rank is None and strides == [0])):  # MIGraphX has no rank 0.
        array = array.reshape(())
    return array if name in PLAIN_TYPES else RawTensor(name, array)
