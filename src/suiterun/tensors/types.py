"""ONNX's element types as NumPy and ml_dtypes hold them, and the type that a graph declares for a value."""

import functools
from typing import Any, Literal

import ml_dtypes
import msgspec
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int | str | None, ...]
KnownSizes = tuple[int | None, ...]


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


class ValueType(msgspec.Struct, frozen=True, omit_defaults=True):
    """A value's declared type. `dtype` and `shape` are those of the innermost tensors, and None means unknown."""

    dtype: str | None
    shape: Shape | None
    wrappers: tuple[Literal["sequence", "optional", "map", "sparse"], ...] = ()
    key_dtype: str | None = None

    @property
    def has_fixed_shape(self) -> bool:
        return self.shape is not None and all(isinstance(axis, int) for axis in self.shape)

    @property
    def known_sizes(self) -> KnownSizes | None:
        """The shape, with None in place of each free dimension."""
        return None if self.shape is None else tuple(size if isinstance(size, int) else None for size in self.shape)

    def __str__(self) -> str:
        axes = "*" if self.shape is None else ",".join("?" if axis is None else str(axis) for axis in self.shape)
        written = f"{self.dtype or '?'}[{axes}]"
        for wrapper in reversed(self.wrappers):
            written = f"{wrapper}({self.key_dtype},{written})" if wrapper == "map" else f"{wrapper}({written})"
        return written
