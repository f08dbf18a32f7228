"""The values of the tensors inside a graph, computed when a piece needs them. They are never all held at once."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from msgspec.structs import replace

from suiterun.checks.feeds import Step
from suiterun.graph.cutting import Graph
from suiterun.graph.facts import Model
from suiterun.graph.opening import outline_of
from suiterun.spec.loading import LoadSpec, Ranges
from suiterun.tensors.raw import Values
from suiterun.tensors.types import name_of
from suiterun.triage.experiments import Experiments


class NoValues(Exception):
    """The tensors inside the graph could not be had."""


class TensorLayout(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


class InnerTensors:
    """The tensors inside one graph, from the first of the `sources` that can compute them."""

    def __init__(self, experiments: Experiments, graph: Graph, steps: list[Step], sources: Sequence[LoadSpec]) -> None:
        self.experiments, self.graph, self.steps, self.sources = experiments, graph, steps, sources
        needed = graph.needed_for(graph.model.facts.outputs)
        self.names = [name for index in needed if not graph.is_constant(index) for name in graph.writes[index]]
        self._all: list[Values] | None = None

    def keep_if_small(self) -> None:
        if len(list(self.in_chunks(self.names))) == 1:
            with suppress(NoValues):  # A search may not need the ones that cannot be had.
                self._all = self.fetch(self.names)

    def fetch(self, names: Collection[str]) -> list[Values]:
        """Returns these tensors for each step. Exposing tensors undoes fusions, so no fault is judged by them."""
        if self._all is not None and all(name in self._all[-1] for name in names):
            return [{name: values[name] for name in names} for values in self._all]
        if not names:
            return [{} for _ in self.steps]
        piece = self.graph.cut(self.graph.needed_for(names), list(names), [step.feeds for step in self.steps])
        problem = ""
        for source in self.sources:
            load = as_load(self.experiments, self.graph, piece, source, [step.feeds for step in self.steps])
            if source is self.experiments.spec.load:
                found = [self.experiments.on_target(load, [step]) for step in self.steps]
            else:
                found = [self.experiments.on_reference(load, step) for step in self.steps]
            discard(load.model)
            fault = next((seen.fault for seen in found if seen.fault and not seen.outputs), None)
            if fault is None:
                return [seen.outputs for seen in found]
            problem = problem or f"{source.target.name} cannot give the tensors inside the graph: {fault.message}"
        raise NoValues(problem)

    def in_chunks(self, names: Sequence[str]) -> Iterator[Sequence[str]]:
        return self.graph.in_chunks(names, self.steps[-1].feeds)

    def layouts(self) -> dict[str, TensorLayout | None]:
        """Returns every tensor's type and shape in the last step. A sequence or the like has None."""
        found: dict[str, TensorLayout | None] = {}
        for chunk in self.in_chunks(self.names):
            for name, value in self.fetch(chunk)[-1].items():
                found[name] = TensorLayout(name_of(value.dtype), value.shape) if isinstance(value, np.ndarray) else None
        return found


def as_load(
    experiments: Experiments, graph: Graph, piece: onnx.ModelProto, whole: LoadSpec, feeds: list[Values]
) -> LoadSpec:
    model = graph.save(piece, experiments.slot.cache)
    fed = tuple(name for name in whole.fed_initializers if name in model.facts.inputs)
    return replace(whole, model=model, ranges=ranges_of(model.facts.inputs, whole, feeds), fed_initializers=fed)


def with_inner_ranges(whole: LoadSpec, steps: list[Step]) -> LoadSpec:
    """Adds the ranges of the tensors inside the graph, as far as their shapes follow from those of the inputs."""
    if not any(low < high for axes in whole.ranges.values() for low, high, _ in axes):
        return whole
    ends = [{name: tuple(axis[end] for axis in axes) for name, axes in whole.ranges.items()} for end in (0, 1)]
    fed = [{name: np.shape(step.feeds[name]) for name in whole.ranges if name in step.feeds} for step in steps]
    inferred = list(map(outline_of(whole.model).shapes_at, [*ends, *fed]))
    ranges: Ranges = {}
    for name in inferred[0]:
        shapes = [own.get(name, (None,)) for own in inferred]
        known = [[size for size in shape if size is not None] for shape in shapes]
        if len({*map(len, shapes), *map(len, known)}) == 1:
            ranges[name] = [(min(sizes), max(sizes), []) for sizes in zip(*known, strict=True)]
    return replace(whole, ranges=ranges | whole.ranges)


def ranges_of(inputs: Collection[str], whole: LoadSpec, feeds: list[Values]) -> Ranges:
    """Returns a piece's ranges.

    An input keeps the range that it has in the whole graph. Without one, it spans the sizes that it takes.
    """
    ranges: Ranges = {}
    for name in inputs if whole.ranges else ():
        axes = zip(*(getattr(values.get(name), "shape", ()) for values in feeds), strict=False)
        ranges[name] = whole.ranges.get(name) or [(min(sizes), max(sizes), []) for sizes in axes]
    return ranges


def discard(model: Model) -> None:
    """Deletes a piece's file, since the pieces of a large model are large."""
    Path(model.file.path).unlink(missing_ok=True)
