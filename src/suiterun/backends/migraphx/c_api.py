"""The part of AMD's `migraphx` Python module that loads and runs a model, over `libmigraphx_c`.

Names and signatures are AMD's, which is why the classes are in lower case. This file is also copied beside
scripts that reproduce a failure, so it imports only NumPy and the standard library.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Collection, Sequence
from ctypes import POINTER, byref, c_bool, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np

# MIGraphX's types, in the order of its C enumeration, with NumPy's or ml_dtypes' names.
TYPES = {
    "bool_type": "bool",
    "half_type": "float16",
    "float_type": "float32",
    "double_type": "float64",
    "uint8_type": "uint8",
    "int8_type": "int8",
    "uint16_type": "uint16",
    "int16_type": "int16",
    "int32_type": "int32",
    "int64_type": "int64",
    "uint32_type": "uint32",
    "uint64_type": "uint64",
    "fp8e4m3fnuz_type": "float8_e4m3fnuz",
    "fp8e4m3fn_type": "float8_e4m3fn",
    "fp8e5m2_type": "float8_e5m2",
    "bf16_type": "bfloat16",
    "fp8e5m2fnuz_type": "float8_e5m2fnuz",
}
_LIBRARY = "libmigraphx_c.so.3"


class LibraryMissing(ImportError):
    pass


class MigraphxError(RuntimeError):
    reason_in_log = True  # The C API returns a bare status, and prints why on stderr.


def rocm_folders() -> list[str]:
    return [os.path.join(root, "lib") for root in (os.environ.get("ROCM_PATH"), "/opt/rocm") if root]


@functools.cache
def load_library() -> ctypes.CDLL:
    installed = [path for folder in rocm_folders() if os.path.exists(path := os.path.join(folder, _LIBRARY))]
    try:
        return ctypes.CDLL(_LIBRARY)
    except OSError as error:
        if not str(error).startswith(f"{_LIBRARY}: cannot open"):
            raise
    if not installed:
        raise LibraryMissing(f"MIGraphX is not installed: found neither its Python module nor {_LIBRARY}")
    return ctypes.CDLL(installed[0])


def _call(name: str, *arguments: Any) -> None:
    if getattr(load_library(), f"migraphx_{name}")(*arguments):
        raise MigraphxError(f"MIGraphX's {name} failed")


def _get(kind: Any, name: str, *arguments: Any) -> Any:
    out = kind()
    _call(name, byref(out), *arguments)
    return out


def _sizes(values: Collection[int]) -> tuple[Any, c_size_t]:
    return (c_size_t * len(values))(*values), c_size_t(len(values))


class _Handle:
    """An object of the C API that is destroyed with this one."""

    def __init__(self, kind: str, *arguments: Any, maker: str = "") -> None:
        self._as_parameter_ = _get(c_void_p, maker or f"{kind}_create", *arguments)
        self._destroy = getattr(load_library(), f"migraphx_{kind}_destroy")

    def __del__(self) -> None:
        if hasattr(self, "_destroy"):
            self._destroy(self._as_parameter_)


@functools.cache
def _first_type() -> int:
    """Finds where the type numbers begin. ROCm 7.1 put a new type before `bool`, under the same library name."""
    size = _get(c_size_t, "shape_bytes", _Handle("shape", c_int(4), *_sizes([1]))).value
    return 1 if size == 8 else 2


class shape:
    @dataclass(frozen=True)
    class dynamic_dimension:
        min: int
        max: int
        optimals: Collection[int] = ()

    def __init__(self, pointer: c_void_p) -> None:
        self._pointer = pointer

    def type_string(self) -> str:
        number = _get(c_int, "shape_type", self._pointer).value - _first_type()
        return list(TYPES)[number] if number in range(len(TYPES)) else "tuple_type"

    def lens(self) -> list[int]:
        return self._list("shape_lengths")

    def strides(self) -> list[int]:
        return self._list("shape_strides")

    def _list(self, name: str) -> list[int]:
        values, size = POINTER(c_size_t)(), c_size_t()
        _call(name, byref(values), byref(size), self._pointer)
        return [values[index] for index in range(size.value)]


class argument:
    def __init__(self, owner: _Handle, index: int) -> None:
        self._owner = owner
        self._pointer = _get(c_void_p, "arguments_get", owner, c_size_t(index))

    def get_shape(self) -> shape:
        return shape(_get(c_void_p, "argument_shape", self._pointer))

    def data_ptr(self) -> int:
        return int(_get(c_void_p, "argument_buffer", self._pointer).value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """Gives the values to `np.array`, which reads AMD's own class as a buffer."""
        return copy_of(self, np.dtype(TYPES[self.get_shape().type_string()]))


def copy_of(value: Any, dtype: np.dtype[Any]) -> Any:
    """The elements of an `argument`, this module's or AMD's, as an array."""
    layout = value.get_shape()
    lengths, strides = layout.lens(), layout.strides()
    if not lengths or 0 in lengths:
        return np.empty(lengths or [0], dtype)
    span = 1 + sum((length - 1) * stride for length, stride in zip(lengths, strides, strict=True))
    memory = (ctypes.c_char * (span * dtype.itemsize)).from_address(value.data_ptr())
    steps = [stride * dtype.itemsize for stride in strides]
    return np.ndarray(lengths, dtype, memoryview(memory), strides=steps).copy()


class program(_Handle):
    def compile(
        self, t: _Handle, offload_copy: bool = True, fast_math: bool = True, exhaustive_tune: bool = False
    ) -> None:
        options = _Handle("compile_options")
        _call("compile_options_set_offload_copy", options, c_bool(offload_copy))
        _call("compile_options_set_fast_math", options, c_bool(fast_math))
        _call("compile_options_set_exhaustive_tune_flag", options, c_bool(exhaustive_tune))
        _call("program_compile", self, t, options)

    def run(self, params: dict[str, Any]) -> list[argument]:
        """The arrays must be in C order, and one of a type that NumPy lacks may come as its `dtype` and `bits`."""
        parameters = _Handle("program_parameters")
        for name, given in params.items():
            array = given if isinstance(given, np.ndarray) else given.bits
            number = c_int(_first_type() + list(TYPES.values()).index(str(given.dtype)))
            if array.ndim:
                layout = _Handle("shape", number, *_sizes(array.shape))
            else:
                layout = _Handle("shape", number, maker="shape_create_scalar")
            value = _Handle("argument", layout, c_void_p(array.ctypes.data))
            _call("program_parameters_add", parameters, name.encode(), value)
        outputs = _Handle("arguments", self, parameters, maker="program_run")
        return [argument(outputs, index) for index in range(_get(c_size_t, "arguments_size", outputs).value)]


def _dynamic_dimension(axis: shape.dynamic_dimension) -> _Handle:
    optimals = _Handle("optimals", *_sizes(axis.optimals))
    maker = "dynamic_dimension_create_min_max_optimals"
    return _Handle("dynamic_dimension", c_size_t(axis.min), c_size_t(axis.max), optimals, maker=maker)


def parse_onnx(
    filename: str,
    *,
    default_dim_value: int = 0,
    map_input_dims: dict[str, Sequence[int]] | None = None,
    map_dyn_input_dims: dict[str, Sequence[shape.dynamic_dimension]] | None = None,
    max_loop_iterations: int = 10,
    limit_max_iterations: int = 65_535,
) -> program:
    options = _Handle("onnx_options")
    _call("onnx_options_set_default_dim_value", options, c_size_t(default_dim_value))
    _call("onnx_options_set_default_loop_iterations", options, c_int64(max_loop_iterations))
    _call("onnx_options_set_limit_loop_iterations", options, c_int64(limit_max_iterations))
    for name, sizes in (map_input_dims or {}).items():
        _call("onnx_options_set_input_parameter_shape", options, name.encode(), *_sizes(sizes))
    for name, axes in (map_dyn_input_dims or {}).items():
        handles = [_dynamic_dimension(axis) for axis in axes]
        pointers = (c_void_p * len(handles))(*(handle._as_parameter_ for handle in handles))
        dimensions = _Handle("dynamic_dimensions", pointers, c_size_t(len(handles)))
        _call("onnx_options_set_dyn_input_parameter_shape", options, name.encode(), dimensions)
    return program("program", os.fsencode(filename), options, maker="parse_onnx")


def get_target(name: str) -> _Handle:
    return _Handle("target", name.encode())


def quantize_fp16(prog: program) -> None:
    _call("quantize_fp16", prog)


def quantize_bf16(prog: program) -> None:
    _call("quantize_bf16", prog)
