"""Tensors in NumPy's and ONNX's files."""

from pathlib import Path
from typing import Any

import numpy as np

from suiterun.errors import InputError
from suiterun.storage import archives
from suiterun.storage.files import lfs_hint
from suiterun.tensors.dtypes import cast_floats, describe, dtype_named, is_integer, name_of
from suiterun.tensors.types import ValueType


def read_value(path: str, declared: ValueType) -> Any:
    try:
        if path.lower().endswith(".npy"):
            return np.asarray(np.lib.format.open_memmap(path, mode="r"))
        if not path.lower().endswith(".pb"):
            raise InputError(f"{path} is neither a .npy nor a .pb file")
        from suiterun.tensors import protos  # It imports onnx.

        proto = protos.parse(path, Path(path).read_bytes(), protos.kind_of(declared))
        return protos.to_value(path, proto)
    except archives.DAMAGE as error:
        raise InputError(f"cannot read {path}{lfs_hint(path)}: {getattr(error, 'strerror', None) or error}") from None


def read_fitting(path: str, declared: ValueType, shape: tuple[int, ...]) -> Any:
    """NumPy saves float64 and int64 unless told otherwise, so another width of the same kind is converted."""
    value = cast_floats(read_value(path, declared), declared.dtype)
    if not isinstance(value, np.ndarray) or declared.dtype is None:
        return value
    if is_integer(declared.dtype) and is_integer(name_of(value.dtype)):
        converted = value.astype(dtype_named(declared.dtype), copy=False)
        value = converted if np.array_equal(converted, value) else value
    if name_of(value.dtype) != declared.dtype or value.shape != shape:
        raise InputError(f"{path} holds {describe(value)}, but this case needs {declared.dtype}{list(shape)}")
    return value
