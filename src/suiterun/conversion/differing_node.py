"""Finds the first node of an undone graph that computes what its source does not. Names play no part in that."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from suiterun.checks.feeds import Step
from suiterun.graph.cutting import Graph
from suiterun.graph.facts import Model
from suiterun.storage.cache import Cache
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array

RunModel = Callable[[Model, Step], Values]
_SUMS = 8
_LEAST_APART = 2e-7
_FADING = 100  # Times. A difference that is so much smaller than the output's is not its source.


class Node(NamedTuple):
    label: str
    op: str


def inner_values(graph: Graph, names: Sequence[str], step: Step, run: RunModel, cache: Cache) -> Iterator[Values]:
    """Yields these tensors of a graph, a few at a time."""
    for chunk in graph.in_chunks(names, step.feeds):
        if chunk:
            yield run(graph.save(graph.cut(graph.needed_for(chunk), list(chunk), [step.feeds]), cache), step)


def first_differing(undone: Model, source: Model, output: str, step: Step, run: RunModel, cache: Cache) -> Node | None:
    """Walks back from a wrong output, through the tensors that have no twin in the source. Raises Fault."""
    graph, twins = Graph(undone), defaultdict[int, list[Array]](list)
    for size, sums in _fingerprints(Graph(source), step, run, cache).values():
        twins[size].append(sums)
    apart = {
        name: min((_distance(sums, other) for other in twins[size]), default=np.inf)
        for name, (size, sums) in _fingerprints(graph, step, run, cache).items()
    }
    if output not in apart:
        return None
    least, name = max(min(apart[output], 0.1) / _FADING, _LEAST_APART), output
    while strangers := [own for own in graph.reads[graph.producer[name]] if _is_stranger(graph, own, apart, least)]:
        name = min(strangers, key=lambda own: (own in graph.fixed, graph.producer[own]))
    while graph.nodes[place := graph.producer[name]].op_type == "Identity" and graph.reads[place][0] in apart:
        name = graph.reads[place][0]
    return Node(graph.labels[place], graph.nodes[place].op_type)


def _is_stranger(graph: Graph, name: str, apart: dict[str, float], least: float) -> bool:
    """Whether a tensor has no twin. A weight that is only handed on may be laid out in another way."""
    place = graph.producer.get(name)
    is_weight = place is not None and not any(
        own in graph.producer or own in graph.model.facts.inputs for own in graph.reads[place]
    )
    return apart.get(name, 0) > least and not is_weight


def _fingerprints(graph: Graph, step: Step, run: RunModel, cache: Cache) -> dict[str, tuple[int, Array]]:
    """Returns each tensor's size, and a few sums of its values with random signs."""
    needed = graph.needed_for(graph.model.facts.outputs)
    names = [name for place in needed if not graph.is_constant(place) for name in graph.writes[place]]
    found: dict[str, tuple[int, Array]] = {}
    for values in inner_values(graph, names, step, run, cache):
        tensors = {
            name: own for name, own in values.items() if isinstance(own, np.ndarray) and own.dtype.kind in "biuf"
        }
        found |= {name: (own.size, _sums(own)) for name, own in tensors.items()}
    for name, own in step.feeds.items():  # A node may only hand an input on.
        found |= {name: (own.size, _sums(own))} if isinstance(own, np.ndarray) and own.dtype.kind in "biuf" else {}
    return found


def _sums(tensor: Array) -> Array:
    values = np.arcsinh(np.nan_to_num(tensor.ravel()), dtype=np.float64)  # So that a mask's -1e9 hides nothing.
    values = np.append(values, np.zeros(-values.size % _SUMS)).reshape(-1, _SUMS)
    signs = np.random.default_rng(0).standard_normal(len(values))
    return np.append(signs @ values, np.linalg.norm(values))


def _distance(first: Array, second: Array) -> float:
    return float(np.linalg.norm(first - second) / (max(first[-1], second[-1]) or 1))
