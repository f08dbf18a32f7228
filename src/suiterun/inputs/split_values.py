"""Draws the inputs of a tree ensemble around its own splits. Values in -1..1 would all reach the same few leaves."""

from typing import Any

import numpy as np

from suiterun.spec.uses import Splits
from suiterun.tensors.types import Array, integer_bounds, is_float, name_of

_ON_A_THRESHOLD = 0.25  # The share of values that tell `<` from `<=`.


def around_splits(usual: Array, columns: dict[int, Splits], random: np.random.Generator) -> Array:
    """Returns the `usual` values, with these columns drawn again."""
    if not usual.size:
        return usual
    width = usual.shape[-1] if usual.ndim > 1 or max(columns) > 0 else 1
    rows = usual.reshape(-1, width).copy()
    for place, splits in columns.items():
        if -width <= place < width and (values := _candidates(splits, usual.dtype, random)):
            # In a shuffled turn, so that even a few rows meet every category.
            chosen = [values[at] for at in np.resize(random.permutation(len(values)), len(rows))]
            rows[:, place] = chosen if usual.dtype == object else _fitted(np.array(chosen, np.float64), usual.dtype)
    return rows.reshape(usual.shape)


def _candidates(splits: Splits, dtype: np.dtype[Any], random: np.random.Generator) -> list[Any]:
    values: list[Any] = [own for own in splits.categories if isinstance(own, str) == (dtype.kind == "O")]
    if dtype.kind == "O":
        return values
    if splits.has_other_category and values:
        values.append(max(values) + 1)
    if thresholds := np.array(splits.thresholds, np.float64).tolist():
        margin = max((thresholds[-1] - thresholds[0]) / len(thresholds), abs(thresholds[0]) / 8, 1e-3)
        margin = margin if is_float(name_of(dtype)) else max(margin, 2)
        edges = np.array([thresholds[0] - margin, *thresholds, thresholds[-1] + margin])
        values += random.uniform(edges[:-1], edges[1:]).tolist()
        values += [own for own in thresholds if not splits.is_scaled and random.random() < _ON_A_THRESHOLD]
    return values


def _fitted(values: Array, dtype: np.dtype[Any]) -> Array:
    if is_float(name := name_of(dtype)):
        return values.clip(np.finfo(dtype).min, np.finfo(dtype).max)
    whole: Array = values.round().clip(*integer_bounds(name))
    return whole
