"""Values into and out of ONNX Runtime, including the types that its `run` cannot carry."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from suiterun.backends.api import CannotCarry
from suiterun.backends.packing import packed, unpacked
from suiterun.tensors.raw import RawTensor
from suiterun.tensors.wire import bits_type

# Name: (ONNX type number, bits an element).
_RARE = {
    "bfloat16": (16, 16),
    "float8_e4m3fn": (17, 8),
    "float8_e4m3fnuz": (18, 8),
    "float8_e5m2": (19, 8),
    "float8_e5m2fnuz": (20, 8),
    "uint4": (21, 4),
    "int4": (22, 4),
    "float4_e2m1fn": (23, 4),
    "float8_e8m0fnu": (24, 8),
    "uint2": (25, 2),
    "int2": (26, 2),
}
_BY_NUMBER = {number: name for name, (number, _) in _RARE.items()}
_MAP_VALUES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}


def is_rare(ort_type: str) -> bool:
    return any(mark in ort_type for mark in ("bfloat16", "float8", "float6", "float4", "int4)", "int2)"))


def to_feed(ort: Any, value: Any) -> Any:
    if isinstance(value, RawTensor):
        return to_ort_value(ort, value)
    if isinstance(value, dict):
        return {key: item.item() for key, item in value.items()}
    if isinstance(value, list):
        if any(isinstance(item, RawTensor) for item in value):
            raise CannotCarry(f"ONNX Runtime's Python API cannot carry a sequence of {value[0].dtype}")
        return [to_feed(ort, item) for item in value]
    if value is not None and value.dtype.kind == "c":
        raise CannotCarry("ONNX Runtime's Python API cannot carry complex tensors")
    return value


def from_output(value: Any, ort_type: str) -> Any:
    """Converts an output. Maps come back holding Python scalars, which have lost their type."""
    if isinstance(value, dict):
        dtype = next((found for name, found in _MAP_VALUES.items() if name in ort_type), object)
        return {key: np.array(item, dtype) for key, item in value.items()}
    if isinstance(value, list):
        return [from_output(item, ort_type) for item in value]
    if value is not None and not isinstance(value, np.ndarray):
        raise CannotCarry(f"an output of type {ort_type} cannot be read")
    return value


def to_ort_value(ort: Any, value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return ort.OrtValue.ortvalue_from_numpy(value)
    if not isinstance(value, RawTensor):
        raise CannotCarry("ONNX Runtime's Python API cannot feed this input to a model with such narrow outputs")
    if value.dtype not in _RARE:
        raise CannotCarry(f"ONNX Runtime cannot carry {value.dtype}")
    number, width = _RARE[value.dtype]
    bits = value.bits
    if width < 8:
        content = packed(bits, width)
        bits = np.zeros(bits.shape, np.uint8)  # They go at the front of a buffer that still has the logical shape.
        bits.reshape(-1)[: content.size] = content
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, number)


def from_ort_value(value: Any) -> Any:
    if not value.is_tensor():
        raise CannotCarry(f"ONNX Runtime's Python API cannot return {value.data_type()} beside narrow types")
    name = _BY_NUMBER.get(value.element_type())
    if name is None:
        if is_rare(value.data_type()):
            raise CannotCarry(f"ONNX Runtime cannot carry {value.data_type()}")
        return np.array(value.numpy())
    width, shape, size = _RARE[name][1], value.shape(), value.tensor_size_in_bytes()
    bits = np.frombuffer(ctypes.string_at(value.data_ptr(), size) if size else b"", bits_type(name))
    if width < 8:
        bits = unpacked(bits, width, math.prod(shape))
    return RawTensor(name, bits.reshape(shape))
