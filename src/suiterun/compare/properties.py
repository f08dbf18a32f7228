"""Properties of outputs that need no reference."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from suiterun.compare.measures import spread, tensors_in
from suiterun.expressions import evaluate
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, describe, name_of


class AxisBounds(NamedTuple):
    least: int = 0
    most: float = math.inf


class Properties(Struct, frozen=True):
    """One output's entry under `checks`."""

    finite: bool | None = None
    range: tuple[float, float] | None = None
    shape: tuple[str | AxisBounds, ...] | None = None  # A string is an expression.


def broken_checks(outputs: Values, checks: dict[str, Properties], dims: Mapping[str, int]) -> Iterator[str]:
    for name, wanted in checks.items():
        if outputs.get(name) is None:
            yield f"{name}: there is no value to check"
            continue
        for tensor in tensors_in(outputs[name]):
            if wanted.shape is not None:
                yield from _shape(name, tensor, wanted.shape, dims)
            if wanted.finite or wanted.range:
                yield from _values(name, tensor, wanted.range)


def _shape(name: str, tensor: Array, axes: tuple[str | AxisBounds, ...], dims: Mapping[str, int]) -> Iterator[str]:
    bounds = []
    for axis in axes:
        if isinstance(axis, str):
            size = evaluate(axis, dims)
            axis = AxisBounds(size, size)
        bounds.append(axis)
    pairs = zip(tensor.shape, bounds, strict=False)
    if len(bounds) != tensor.ndim or not all(low <= size <= high for size, (low, high) in pairs):
        wanted = ", ".join(str(low) if low == high else f"{low}..{high}" for low, high in bounds)
        yield f"{name}: the shape is {list(tensor.shape)}, expected [{wanted}]"


def _values(name: str, tensor: Array, allowed: tuple[float, float] | None) -> Iterator[str]:
    if name_of(tensor.dtype) == "string":
        yield f"{name}: `finite` and `range` need numbers, not {describe(tensor)}"
        return
    with np.errstate(all="ignore"):
        extent = spread(tensor)
    if not extent.all_finite:
        yield f"{name}: it holds a NaN or an infinity, but must be finite"
    elif allowed and tensor.size:
        # Rounded as the output is, so that float32's 0.1 lies within [0, 0.1].
        narrow = tensor.dtype.kind == "f" and max(map(abs, allowed)) <= float(np.finfo(tensor.dtype).max)
        low, high = np.array(allowed, tensor.dtype).tolist() if narrow else allowed
        if extent.low < low or extent.high > high:
            yield f"{name}: its values span {extent.low:g} to {extent.high:g}, outside the range {list(allowed)}"
