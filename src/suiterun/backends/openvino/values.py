"""Values into and out of OpenVINO, including the types that NumPy lacks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from suiterun.backends.api import Unsupported
from suiterun.backends.packing import packed, unpacked
from suiterun.tensors.raw import RawTensor
from suiterun.tensors.wire import bits_type

#: suiterun's names, to OpenVINO's.
_RARE = {
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
    "float8_e8m0fnu": "f8e8m0",
    "float4_e2m1fn": "f4e2m1",
    "int4": "i4",
    "uint4": "u4",
    "uint2": "u2",
}
_BY_THEIR_NAME = {theirs: ours for ours, theirs in _RARE.items()}


def to_tensor(ov: Any, value: Any) -> Any:
    if isinstance(value, RawTensor) and value.dtype in _RARE:
        kind = getattr(ov.Type, _RARE[value.dtype])
        tensor = ov.Tensor(kind, ov.Shape(list(value.bits.shape)))
        bits = value.bits.ravel()
        _bytes_of(tensor)[:] = packed(bits, kind.bitwidth) if kind.bitwidth < 8 else bits.view(np.uint8)
        return tensor
    if not isinstance(value, np.ndarray) or value.dtype.kind == "c":
        raise Unsupported(f"OpenVINO has no input of this type: {getattr(value, 'dtype', type(value).__name__)}")
    return ov.Tensor(np.asarray(value, str if value.dtype.kind == "O" else None, order="C"))


def from_tensor(tensor: Any) -> Any:
    """A copy. It goes by the tensor's own type, since NumPy is handed the bits of a bfloat16 as a float16."""
    kind, shape = tensor.element_type, tuple(tensor.shape)
    if kind.to_string() == "string":
        return np.array(tensor.str_data, object).reshape(shape)
    if not (name := _BY_THEIR_NAME.get(kind.to_string())):
        return np.array(tensor.data)
    content = _bytes_of(tensor).copy()
    if kind.bitwidth < 8:
        content = unpacked(content, kind.bitwidth, math.prod(shape))
    return RawTensor(name, content.view(bits_type(name)).reshape(shape))


def _bytes_of(tensor: Any) -> Any:
    return tensor.data.reshape(-1).view(np.uint8)
