"""Tries pieces of a failing graph, each fed the right values, and keeps the smallest that still fails."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from msgspec.structs import replace

from suiterun.checks.feeds import Step
from suiterun.models.facts import Model
from suiterun.models.graph import Graph
from suiterun.plan.jobs import LoadSpec, Ranges
from suiterun.tensors.dtypes import cast_floats, name_of
from suiterun.tensors.raw import Values
from suiterun.triage.lab import Expectation, Lab
from suiterun.values.measures import spread
from suiterun.values.tolerance import Bound, Tolerance

#: Of a tensor's largest value: well above float32's rounding, and well below the default tolerance.
_FINE = 2e-5


class NoValues(Exception):
    """The tensors inside the graph could not be had."""


@dataclass
class Trial:
    nodes: list[int]
    outputs: list[str]
    verdict: bool | None  # None where it ended in some other fault.
    got: Values
    wrong: list[str]
    tolerances: dict[str, Tolerance]
    sizes: dict[str, tuple[float, float]] = field(default_factory=dict)  # As in an Observation.


class Pieces:
    def __init__(self, lab: Lab, steps: list[Step], judge: LoadSpec | None) -> None:
        self.lab, self.steps, self.judge, self.spec = lab, steps, judge, lab.spec
        self.graph = Graph(self.spec.load.model)
        self.judged_graph = Graph(judge.model) if judge and self.spec.variant and lab.mismatch else self.graph
        self.truth: list[Values] = [dict(step.feeds) for step in steps]  # The right values, in each step.
        self.judged: Values = {}  # Of a variant's reference, in the last step and in its own float widths.
        self.fine = False
        self.best: Trial | None = None

    def knows(self, name: str) -> bool:
        return name in self.truth[-1]

    def size(self, trial: Trial) -> int:
        return sum(not self.graph.is_constant(index) for index in trial.nodes)

    def expose(self, graph: Graph, nodes: list[int], load: LoadSpec, as_target: bool) -> list[Values]:
        """Every tensor of these nodes, in each step. That undoes fusions, so it is never how a fault is judged."""
        names = [name for index in nodes if not graph.is_constant(index) for name in graph.writes[index]]
        if not names:
            return [{} for _ in self.steps]
        piece = graph.cut(nodes, names, [step.feeds for step in self.steps])
        runnable = self._load_spec(graph, piece, load)
        found = [
            self.lab.on_target(runnable, [step]) if as_target else self.lab.on_reference(runnable, step)
            for step in self.steps
        ]
        _discard(runnable.model)
        for seen in found:
            if seen.fault:
                raise NoValues(f"{load.target.name} cannot give the tensors inside the graph: {seen.fault.message}")
        return [seen.outputs for seen in found]

    def learn(self, values: list[Values], like: Values | None = None) -> None:
        """Take these as the right values. Of a variant, only those that `like` has in the same shape."""
        self.judged = {} if like is None else values[-1] | self.steps[-1].feeds
        for truth, found in zip(self.truth, values, strict=True):
            if like is None:
                truth.update(found)
                continue
            for name, own in like.items():
                right = values[-1].get(name)
                if isinstance(own, np.ndarray) and isinstance(right, np.ndarray) and own.shape == right.shape:
                    value = cast_floats(found[name], name_of(own.dtype))
                    truth.update({name: value} if value.dtype == own.dtype else {})
                elif name in self.spec.tolerances and name in found:
                    truth[name] = found[name]
        if like is not None:
            for truth in self.truth:
                declared = self.graph.model.facts.inputs
                truth.update({name: cast_floats(truth[name], declared[name].dtype) for name in truth.keys() & declared})

    def attempt(self, kept: Collection[int], outputs: list[str]) -> Trial:
        """Runs what the `kept` nodes contribute to `outputs`. A tensor that is not known is computed too."""
        graph, inside = self.graph, set(kept)
        nodes = graph.needed_for(outputs, lambda name: graph.producer[name] not in inside and self.knows(name))
        load = self._load_spec(graph, self.model_of(nodes, outputs), self.spec.load)
        steps = [step._replace(feeds=truth) for step, truth in zip(self.steps, self.truth, strict=True)]
        right = self._expectation(self.truth[-1], outputs, self._twin(load.model)) if self.lab.mismatch else None
        seen = self.lab.on_target(load, steps, right)
        _discard(load.model)
        if right and right.model:
            _discard(right.model)
        tolerances = right.tolerances if right else {}
        trial = Trial(nodes, outputs, self.lab.shows_failure(seen), seen.outputs, seen.wrong, tolerances, seen.sizes)
        if trial.verdict and (self.best is None or self.size(trial) <= self.size(self.best)):
            self.best = trial
        return trial

    def _twin(self, piece: Model) -> Model | None:
        """The same piece of the reference's graph, since a changed file never sets its own allowance."""
        graph, truth = self.judged_graph, self.truth[-1]
        if graph is self.graph:
            return piece
        outputs = list(piece.facts.outputs)
        twin = graph.cut(
            graph.needed_for(outputs, lambda name: name in piece.facts.inputs), outputs, [truth | self.judged]
        )
        return graph.save(twin, self.lab.slot.cache)

    def model_of(self, nodes: list[int], outputs: list[str]) -> onnx.ModelProto:
        return self.graph.cut(nodes, outputs, self.truth)

    def judged_from(self, outputs: list[str], given: Values) -> Values | None:
        """What the reference makes of these values, in place of the right ones."""
        graph, values = self.judged_graph, self.truth[-1] | given
        assert self.judge
        piece = graph.cut(graph.needed_for(outputs, lambda name: name in values), outputs, [values])
        load = self._load_spec(graph, piece, self.judge)
        seen = self.lab.on_reference(load, self.steps[-1]._replace(feeds=values))
        _discard(load.model)
        return None if seen.fault else seen.outputs

    def judged_apart(self, given: Values) -> Values:
        """What the reference makes of each of these tensors, where its layer reads the others from `given` too."""
        graph, step = self.judged_graph, self.steps[-1]
        assert self.judge
        piece, own_names = graph.cut_apart(given, step.feeds)
        load = self._load_spec(graph, piece, self.judge)
        seen = self.lab.on_reference(load, step._replace(feeds=step.feeds | given))
        _discard(load.model)
        if seen.fault:
            raise NoValues(f"{load.target.name} cannot run the reference's layers apart: {seen.fault.message}")
        return {name: seen.outputs[own] for name, own in own_names.items()}

    def tolerance(self, name: str) -> Tolerance:
        value = self.truth[-1][name]
        if self.fine and isinstance(value, np.ndarray) and value.dtype.kind == "f":
            return Tolerance(rtol=Bound(_FINE), atol=Bound(_FINE * spread(value).largest))
        own = self.spec.tolerances.get(name)
        return own if own and own.mode != "ignore" else self.spec.general_tolerance

    def differing(self, got: Values, right: Values, names: list[str], failing: Trial) -> list[str]:
        """An output that is measured is held to the allowance that it had in the failing trial."""
        chosen, expectation = {name: got[name] for name in names if name in got}, self._expectation(right, names, None)
        for name, tolerance in expectation.tolerances.items():
            if tolerance.measured:
                allowed = min(failing.sizes.get(name, (0, 0))[0], failing.sizes.get(name, (0, 0))[1] / 2)
                expectation.tolerances[name] = replace(tolerance.default(), rtol=Bound(0), atol=Bound(allowed))
        return self.lab.differing(chosen, expectation, self.steps[-1])

    def _expectation(self, right: Values, names: list[str], model: Model | None) -> Expectation:
        outputs = {name: right[name] for name in names if name in right}
        return Expectation(outputs, {name: self.tolerance(name) for name in names}, model)

    def ranges_of(self, inputs: Collection[str], whole: LoadSpec) -> Ranges:
        """The graph's own inputs keep their ranges; those at a cut span the sizes that they take."""
        if not whole.ranges:
            return {}
        ranges: Ranges = {}
        for name in inputs:
            axes = zip(*(getattr(truth.get(name), "shape", ()) for truth in self.truth), strict=False)
            ranges[name] = whole.ranges.get(name) or [(min(sizes), max(sizes), []) for sizes in axes]
        return ranges

    def _load_spec(self, graph: Graph, piece: onnx.ModelProto, whole: LoadSpec) -> LoadSpec:
        model = graph.save(piece, self.lab.slot.cache)
        fed = tuple(name for name in whole.fed_initializers if name in model.facts.inputs)
        return replace(whole, model=model, ranges=self.ranges_of(model.facts.inputs, whole), fed_initializers=fed)


def _discard(model: Model) -> None:
    """Pieces of a large model are large."""
    shutil.rmtree(Path(model.file.path).parent, ignore_errors=True)
