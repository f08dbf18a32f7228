"""Finds the values that the two runs of a pair have in common.

Exporters name an output's axes carelessly, so the sizes in the two runs count for more than the names.
"""

from typing import NamedTuple

import numpy as np

from suiterun.compare.rows import Rows
from suiterun.graph import decoders
from suiterun.graph.facts import axes_of
from suiterun.invariants.pairs import Pair
from suiterun.spec.job import JobSpec
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Shape

_Index = tuple[slice, ...]
_ALL = slice(None)


class Overlap(NamedTuple):
    """Where the common values lie in one tensor, in the first run and in the second."""

    in_first: _Index
    in_second: _Index


def overlap(pair: Pair, first: tuple[int, ...], second: tuple[int, ...], declared: Shape | None) -> Overlap | None:
    """Returns the overlap of a tensor with these two shapes, or None if it cannot be told."""
    if len(first) != len(second):
        return None
    if pair.kind == "cut":
        index = [_within_larger(pair, axis, *sizes) for axis, sizes in enumerate(zip(first, second, strict=True))]
        return None if None in index else Overlap(tuple(own for own in index if own), ())
    names = declared if declared is not None and len(declared) == len(first) else (None,) * len(first)
    axes = _axes_of_span(pair, first, names) if first == second else None
    if axes is None:
        return None
    same = tuple(pair.span if axis in axes else _ALL for axis in range(len(first)))
    return Overlap(same, same)


def _within_larger(pair: Pair, axis: int, larger: int, smaller: int) -> slice | None:
    """Returns the part of an axis that the second run has too."""
    start, stop, _ = pair.span.indices(pair.length)
    if larger == smaller:
        return _ALL
    if (larger, smaller) == (pair.length, stop - start):
        return pair.span
    is_merged_with_rows = axis == 0 and pair.rows > 1
    if pair.invariant == "batch" or smaller > larger or is_merged_with_rows:
        return None
    return slice(smaller) if pair.invariant == "padding" else slice(larger - smaller, larger)


def _axes_of_span(pair: Pair, shape: tuple[int, ...], names: Shape) -> list[int] | None:
    """Returns the axes along which only the span is the same in two runs of one shape. Too many only compares less."""
    fitting = [axis for axis, size in enumerate(shape) if size == pair.length]
    named = [axis for axis in fitting if isinstance(pair.dimension, str) and names[axis] == pair.dimension]
    if pair.invariant == "batch":
        return named or (fitting if fitting[:1] == [0] and not isinstance(names[0], int) else None)
    if fitting:
        return fitting
    has_fixed_width = isinstance(pair.dimension, int) or all(isinstance(name, int) for name in names[1:])
    is_pooled = len(shape) <= 2 and shape[:1] in ((), (pair.rows,)) and has_fixed_width
    return [] if is_pooled else None


def in_common(spec: JobSpec, pair: Pair, first: Values, second: Values) -> Values:
    """Returns the second run's outputs as the first run predicts them. Those that it says nothing of are left out."""
    facts, predicted = spec.load.model.facts, {}
    for name, value in second.items():
        other = first.get(name)
        if not (isinstance(value, np.ndarray) and isinstance(other, np.ndarray) and value.size):
            continue
        found = overlap(pair, other.shape, value.shape, facts.outputs[name].shape if name in facts.outputs else None)
        if found and _is_compared(spec, pair, name, found):
            predicted[name] = value.copy()
            predicted[name][found.in_second] = other[found.in_first]
    return _without_hidden(spec, pair, predicted, second) if pair.invariant == "batch" else predicted


def _is_compared(spec: JobSpec, pair: Pair, name: str, found: Overlap) -> bool:
    if name in spec.tolerances and spec.tolerances[name].mode in ("ignore", "shape"):
        return False
    if pair.invariant == "cache":
        return name == decoders.SCORES
    # What sums up a batch rightly depends on it. So does a decoder's answer for its last position, on its padding.
    may_be_pooled = pair.invariant == "padding" and not decoders.predicts_next_token(spec.load.model.facts)
    return may_be_pooled or any(part != _ALL for part in found.in_first)


def _without_hidden(spec: JobSpec, pair: Pair, predicted: Values, second: Values) -> Values:
    """Leaves out the padded positions, at which a fused kernel may give anything."""
    name, facts = spec.invariants.mask, spec.load.model.facts
    mask = pair.second.feeds.get(name or "")
    if not (name and isinstance(mask, np.ndarray) and mask.ndim == 2 and np.isin(mask, (0, 1)).all()):
        return predicted
    row_axis, token_axis = axes_of(facts, name)
    rows = Rows((), len(mask), len(mask), mask != 0, row_axis, token_axis, facts.outputs)
    return rows.without_padding(predicted, {own: second[own] for own in predicted})
