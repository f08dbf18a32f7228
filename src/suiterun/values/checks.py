"""Properties of outputs that need no reference."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from suiterun.backends.wire import Values
from suiterun.suite.expressions import evaluate
from suiterun.values.dtypes import Array, describe, name_of
from suiterun.values.measures import spread


def broken_checks(outputs: Values, checks: dict[str, dict[str, Any]], dims: Mapping[str, int]) -> Iterator[str]:
    for name, wanted in checks.items():
        if outputs.get(name) is None:
            yield f"{name}: there is no value to check"
            continue
        for tensor in _tensors(outputs[name]):
            if "shape" in wanted:
                yield from _shape(name, tensor, wanted["shape"], dims)
            if wanted.get("finite") or "range" in wanted:
                yield from _values(name, tensor, wanted)


def _tensors(value: Any) -> Iterator[Array]:
    if isinstance(value, np.ndarray):
        yield value
    elif value is not None:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


def _shape(name: str, tensor: Array, axes: list[Any], dims: Mapping[str, int]) -> Iterator[str]:
    bounds = [
        (axis.get("min", 0), axis.get("max", np.inf)) if isinstance(axis, dict) else (evaluate(str(axis), dims),) * 2
        for axis in axes
    ]
    pairs = zip(tensor.shape, bounds, strict=False)
    if len(bounds) != tensor.ndim or not all(low <= size <= high for size, (low, high) in pairs):
        wanted = ", ".join(str(low) if low == high else f"{low}..{high}" for low, high in bounds)
        yield f"{name}: the shape is {list(tensor.shape)}, expected [{wanted}]"


def _values(name: str, tensor: Array, wanted: dict[str, Any]) -> Iterator[str]:
    if name_of(tensor.dtype) == "string":
        yield f"{name}: `finite` and `range` need numbers, not {describe(tensor)}"
        return
    with np.errstate(all="ignore"):
        extent = spread(tensor)
    if not extent.all_finite:
        yield f"{name}: it holds a NaN or an infinity, but must be finite"
    elif "range" in wanted and tensor.size:
        # Rounded as the output is, so that float32's 0.1 lies within [0, 0.1].
        narrow = tensor.dtype.kind == "f" and max(map(abs, wanted["range"])) <= float(np.finfo(tensor.dtype).max)
        low, high = np.array(wanted["range"], tensor.dtype).tolist() if narrow else wanted["range"]
        if extent.low < low or extent.high > high:
            yield f"{name}: its values span {extent.low:g} to {extent.high:g}, outside the range {wanted['range']}"
