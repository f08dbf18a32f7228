"""Weights that a conversion has rounded, read back as floats, each with the step to which it was rounded."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx

from suiterun.backends.packing import unpacked
from suiterun.backends.weights import embed
from suiterun.tensors.types import Array, is_float, name_of

_CLAMPED_BELOW = 1.3e-7  # ONNX Runtime's fp16 converter raises whatever is smaller to 1e-7.


class CannotUndo(Exception):
    """The message says why, as a clause about the file."""


def read_tensor(tensor: onnx.TensorProto, folder: str) -> Array:
    """Reads a tensor's values. An external one is not kept in its graph."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        tensor = onnx.TensorProto.FromString(tensor.SerializeToString())
        embed(tensor, folder)
    return onnx.numpy_helper.to_array(tensor)


class NarrowWeight(NamedTuple):
    name: str
    reader: onnx.NodeProto | None  # The node that computes with it.
    values: Array  # In fp32.
    step: Array  # It broadcasts against the values.
    is_quantized: bool


class Quantization(NamedTuple):
    """How stored values stand for real ones: as `(value - zero_point) * scale`."""

    scale: Array
    zero_point: Array | None = None
    axis: int = 1
    block: int = 0

    def along(self, part: Array, shape: tuple[int, ...]) -> Array:
        """Returns a scale or a zero point so that it broadcasts against a tensor of this shape."""
        part = part.astype(np.float32)
        if part.size == 1:
            return part.reshape(())
        if self.block:
            return np.repeat(part, self.block, self.axis).take(range(shape[self.axis]), self.axis)
        return part.reshape([-1 if place == self.axis % len(shape) else 1 for place in range(len(shape))])

    def decoded(self, name: str, reader: onnx.NodeProto | None, stored: Array) -> NarrowWeight:
        scale, values = self.along(self.scale, stored.shape), stored.astype(np.float32)
        if self.zero_point is not None:
            values -= self.along(self.zero_point, stored.shape)
        values *= scale
        step = np.abs(scale) * (_spacing(stored) if is_float(name_of(stored.dtype)) else 1)
        return NarrowWeight(name, reader, values, step, is_quantized=True)

    def bounds(self, dtype: np.dtype[Any]) -> tuple[float, float]:
        """Returns the least and the largest real value that it can hold."""
        info: Any = (ml_dtypes.finfo if is_float(name_of(dtype)) else ml_dtypes.iinfo)(dtype)
        zero = 0 if self.zero_point is None else self.zero_point.astype(np.float64)
        ends = [(float(end) - zero) * self.scale.astype(np.float64) for end in (info.min, info.max)]
        return float(np.min(ends[0])), float(np.max(ends[1]))


def from_narrow_floats(name: str, reader: onnx.NodeProto | None, stored: Array) -> NarrowWeight:
    values, step = stored.astype(np.float32), _spacing(stored)
    if stored.dtype == np.float16:
        step = np.where(np.abs(values) <= _CLAMPED_BELOW, np.float32(_CLAMPED_BELOW), step)
    return NarrowWeight(name, reader, values, step, is_quantized=False)


def _spacing(stored: Array) -> Array:
    """Returns the distance from each narrow float to its neighbour, or up to twice that."""
    info = ml_dtypes.finfo(stored.dtype)  # type: ignore[no-untyped-call]
    sizes = np.nan_to_num(np.abs(stored.astype(np.float32)), posinf=0)
    spacing: Array = np.maximum(sizes * np.float32(info.eps), np.float32(info.smallest_subnormal))
    return spacing


def from_blocks(node: onnx.NodeProto, settings: Mapping[str, Any], parts: list[Array | None]) -> NarrowWeight:
    """Decodes the weights of a MatMulNBits, as a MatMul takes them. `parts` are its packed values, scales and zeros."""
    packed, scales, zeros = parts
    assert packed is not None
    assert scales is not None
    rows, depth, bits, block = (settings.get(key, 4) for key in ("N", "K", "bits", "block_size"))
    scales = scales.reshape(rows, -1)
    stored = unpacked_rows(packed.reshape(rows, -1), bits)[:, :depth]
    if zeros is None:
        zeros = np.array(1 << (bits - 1))
    elif zeros.dtype == np.uint8:
        zeros = unpacked_rows(zeros.reshape(rows, -1), bits)[:, : scales.shape[1]]
    else:
        zeros = zeros.reshape(scales.shape)
    weight = Quantization(scales, zeros, 1, block).decoded(node.input[1], node, stored)
    return weight._replace(values=weight.values.T, step=weight.step.T)


def unpacked_rows(packed: Array, bits: int) -> Array:
    """Unpacks the small numbers along a tensor's last axis."""
    if bits == 8:
        return packed
    values: Array = unpacked(packed.ravel(), bits, packed.size * 8 // bits)
    return values.reshape(*packed.shape[:-1], -1)
