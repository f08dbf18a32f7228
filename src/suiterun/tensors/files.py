"""Tensors in NumPy's and ONNX's files."""

import functools
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from suiterun.errors import InputError
from suiterun.storage import archives
from suiterun.storage.files import lfs_hint
from suiterun.tensors.types import ValueType, cast_floats, describe, dtype_named, is_integer, name_of


@functools.cache
def proto_reader() -> ModuleType:
    """Imports the reader of `.pb` files, so that a run with none is spared the import of onnx."""
    from suiterun.tensors import protos

    return protos


def read_value(path: str, declared: ValueType) -> Any:
    try:
        if path.lower().endswith(".npy"):
            return np.asarray(np.lib.format.open_memmap(path, mode="r"))
        if not path.lower().endswith(".pb"):
            raise InputError(f"{path} is neither a .npy nor a .pb file")
        reader = proto_reader()
        return reader.to_value(path, reader.parse(path, Path(path).read_bytes(), reader.kind_of(declared)))
    except archives.DAMAGE as error:
        raise InputError(f"cannot read {path}{lfs_hint(path)}: {getattr(error, 'strerror', None) or error}") from None


def in_declared_width(value: Any, dtype: str | None) -> Any:
    """Converts a value to the declared width of its kind, since NumPy saves float64 and int64 by default."""
    if isinstance(value, np.ndarray) and dtype and is_integer(dtype) and is_integer(name_of(value.dtype)):
        converted = value.astype(dtype_named(dtype), copy=False)
        return converted if converted is value or np.array_equal(converted, value) else value
    return cast_floats(value, dtype)


def read_fitting(path: str, declared: ValueType, shape: tuple[int, ...]) -> Any:
    value = in_declared_width(read_value(path, declared), declared.dtype)
    if not isinstance(value, np.ndarray) or declared.dtype is None:
        return value
    if name_of(value.dtype) != declared.dtype or value.shape != shape:
        raise InputError(f"{path} holds {describe(value)}, but this case needs {declared.dtype}{list(shape)}")
    return value


def fits(value: Any, declared: ValueType) -> bool:
    if not isinstance(value, np.ndarray):
        return bool(declared.wrappers)
    if declared.dtype is not None and name_of(value.dtype) != declared.dtype:
        return False
    if declared.shape is None or declared.shape == value.shape:
        return True
    pairs = zip(declared.shape, value.shape, strict=False)
    return len(declared.shape) == value.ndim and all(axis == size for axis, size in pairs if isinstance(axis, int))
