"""Finds the node at which an invariant begins to break, by walking back from the output that shows it.

A walk from the inputs would not do. Healthy graphs mix hidden positions into many tensors, and mask them later.
"""

from collections.abc import Callable, Iterator

import numpy as np

from suiterun.graph.cutting import Graph
from suiterun.invariants.overlap import overlap
from suiterun.invariants.pairs import Pair
from suiterun.invariants.shapes import Misfit
from suiterun.tensors.types import Array, is_float, name_of
from suiterun.triage.inner_tensors import InnerTensors

_MOST_SIZES = 8  # Values, in a tensor that only holds sizes.
_FADING = 100  # Times. A difference that is so much smaller than a later one is not its source.
_ROUNDING = {2: 2e-3, 4: 1e-5}  # By the bytes of a float.
_MOST_SAMPLED = 1 << 16


def where_pair_parts(inner: InnerTensors, pair: Pair, outputs: tuple[str, ...]) -> int | None:
    """Returns the node whose result differs between the two runs, though what it reads does not."""
    graph, differences = inner.graph, dict[str, float | None]()
    for names in inner.in_chunks(inner.names):
        first, second = inner.fetch(names)
        differences |= {name: _difference(pair, first[name], second[name], name in graph.fixed) for name in names}

    def source_of(name: str) -> str | None:
        least = (differences[name] or 0) / _FADING
        sources = [own for own in _known_sources(graph, name, differences) if (differences[own] or 0) > least]
        return min(sources, key=lambda own: (own in graph.fixed, graph.producer[own]), default=None)

    start = next((name for name in outputs if differences.get(name)), None)
    return None if start is None else _walk_back(graph, start, source_of)


def where_shape_arises(inner: InnerTensors, misfit: Misfit) -> int | None:
    """Returns the node that first gives the wrong rank or size, which the nodes after it only hand on."""
    graph = inner.graph
    shapes = {name: layout.shape for name, layout in inner.layouts().items() if layout}
    if misfit.output not in shapes:
        return None

    def feature(name: str) -> object:
        return len(shapes[name]) if misfit.axis is None else shapes[name][misfit.axis : misfit.axis + 1]

    def source_of(name: str) -> str | None:
        read = [own for own in graph.reads[graph.producer[name]] if own in shapes and own not in graph.fixed]
        return next((own for own in read if feature(own) == feature(misfit.output)), None)

    return _walk_back(graph, misfit.output, source_of)


def _walk_back(graph: Graph, name: str, source_of: Callable[[str], str | None]) -> int:
    while (source := source_of(name)) is not None:
        name = source
    return graph.producer[name]


def _known_sources(graph: Graph, name: str, differences: dict[str, float | None]) -> Iterator[str]:
    """Yields what a tensor is computed from. It looks through the tensors whose overlap cannot be told."""
    pending, seen = [name], {name}
    while pending:
        for source in graph.reads[graph.producer[pending.pop()]]:
            if source in seen or source not in differences:
                continue
            seen.add(source)
            if differences[source] is None:
                pending.append(source)
            else:
                yield source


def _difference(pair: Pair, first: object, second: object, is_fixed: bool) -> float | None:
    """Returns how far the runs' common values are apart, relative to their size. None means that it is unknown."""
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)) or first.dtype.kind in "OUc":
        return None
    if is_fixed and first.shape == second.shape and first.size <= _MOST_SIZES and first.ndim <= 1:
        return 0.0  # Sizes rightly differ. The node that misuses one is to blame.
    if not (found := overlap(pair, first.shape, second.shape, None)):
        return None
    difference = _relative_difference(first[found.in_first], second[found.in_second])
    is_rounding = is_float(name_of(first.dtype)) and difference < _ROUNDING.get(first.itemsize, 0)
    return 0.0 if is_rounding else difference


def _relative_difference(first: Array, second: Array) -> float:
    """Returns a root mean square in which each value counts by its own size, so that a mask's -1e9 hides nothing."""
    if np.array_equal(first, second):
        return 0.0
    with np.errstate(all="ignore"):
        ours, theirs = (np.nan_to_num(side.astype(np.float32).ravel()).astype(np.float64) for side in (first, second))
        sizes = np.abs(ours) + np.abs(theirs)
        usual = np.quantile(sizes[sizes > 0][:_MOST_SAMPLED], 0.25) if sizes.any() else 1
        return float(np.sqrt(np.mean(np.square((ours - theirs) / (sizes + usual)))))
