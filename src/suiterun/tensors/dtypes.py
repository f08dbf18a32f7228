"""ONNX's element types, as NumPy and ml_dtypes hold them."""

import functools
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    return np.dtype(object if name == "string" else getattr(ml_dtypes, name, name))


@functools.cache
def name_of(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OSUT" else dtype.name


def is_float(name: str) -> bool:
    return name.startswith(("float", "bfloat", "complex"))


def is_integer(name: str) -> bool:
    return name.startswith(("int", "uint"))


@functools.cache
def integer_bounds(name: str) -> tuple[int, int]:
    if name == "bool":
        return 0, 1
    info = ml_dtypes.iinfo(dtype_named(name))  # type: ignore[no-untyped-call]
    return int(info.min), int(info.max)


def from_bits(name: str, bits: Array) -> Array:
    return bits.view(dtype_named(name))


def describe(value: Any) -> str:
    if value is None:
        return "an empty optional"
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    if isinstance(value, dict):
        return f"a map of {len(value)}"
    return f"{name_of(value.dtype)}[{','.join(map(str, value.shape))}]"


def cast_floats(value: Any, name: str | None) -> Any:
    """The value in another float width; anything else is left as it is."""
    if isinstance(value, list):
        return [cast_floats(item, name) for item in value]
    if isinstance(value, np.ndarray) and name and is_float(name) and is_float(name_of(value.dtype)):
        return value.astype(dtype_named(name), copy=False)
    return value
