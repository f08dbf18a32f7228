"""Tries pieces of a failing graph, each fed the right values, and keeps the smallest that still fails."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from msgspec.structs import replace

from suiterun.backends.wire import Values
from suiterun.plan.jobs import Ranges, Setup
from suiterun.schedule.worker import Fault
from suiterun.triage.graph import Graph
from suiterun.triage.lab import Lab, Step
from suiterun.values.compare import compare
from suiterun.values.dtypes import cast_floats, name_of
from suiterun.values.measures import spread
from suiterun.values.tolerance import Tolerance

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


class Pieces:
    def __init__(self, lab: Lab, steps: list[Step], judge: Setup | None) -> None:
        self.lab, self.steps, self.judge, self.subject = lab, steps, judge, lab.subject
        self.graph = Graph(self.subject.setup.model)
        self.judged_graph = Graph(judge.model) if judge and self.subject.variant and lab.mismatch else self.graph
        self.truth: list[Values] = [dict(step.feeds) for step in steps]  # The right values, in each step.
        self.fine = False
        self.best: Trial | None = None

    def knows(self, name: str) -> bool:
        return name in self.truth[-1]

    def size(self, trial: Trial) -> int:
        return sum(not self.graph.is_constant(index) for index in trial.nodes)

    def expose(self, graph: Graph, nodes: list[int], setup: Setup, as_target: bool) -> list[Values]:
        """Every tensor of these nodes, in each step. That undoes fusions, so it is never how a fault is judged."""
        names = [name for index in nodes if not graph.is_constant(index) for name in graph.writes[index]]
        if not names:
            return [{} for _ in self.steps]
        piece = graph.cut(nodes, names, [step.feeds for step in self.steps])
        runnable = self._setup(graph, piece, setup)
        found = [
            self.lab.on_target(runnable, [step]) if as_target else self.lab.on_reference(runnable, step)
            for step in self.steps
        ]
        _discard(runnable)
        for outcome in found:
            if isinstance(outcome, Fault):
                raise NoValues(f"{setup.target.name} cannot give the tensors inside the graph: {outcome.message}")
        return [outcome for outcome in found if not isinstance(outcome, Fault)]

    def learn(self, values: list[Values], like: Values | None = None) -> None:
        """Take these as the right values. Of a variant, only those that `like` has in the same shape."""
        for truth, found in zip(self.truth, values, strict=True):
            if like is None:
                truth.update(found)
                continue
            for name, own in like.items():
                right = values[-1].get(name)
                if isinstance(own, np.ndarray) and isinstance(right, np.ndarray) and own.shape == right.shape:
                    value = cast_floats(found[name], name_of(own.dtype))
                    truth.update({name: value} if value.dtype == own.dtype else {})
                elif name in self.subject.tolerances and name in found:
                    truth[name] = found[name]
        if like is not None:
            for truth in self.truth:
                declared = self.graph.model.facts.inputs
                truth.update({name: cast_floats(truth[name], declared[name].dtype) for name in truth.keys() & declared})

    def attempt(self, kept: Collection[int], outputs: list[str]) -> Trial:
        """Runs what the `kept` nodes contribute to `outputs`. A tensor that is not known is computed too."""
        graph, inside = self.graph, set(kept)
        nodes = graph.needed_for(outputs, lambda name: graph.producer[name] not in inside and self.knows(name))
        setup = self._setup(graph, self.model_of(nodes, outputs), self.subject.setup)
        steps = [step._replace(feeds=truth) for step, truth in zip(self.steps, self.truth, strict=True)]
        outcome = self.lab.on_target(setup, steps)
        _discard(setup)
        trial = Trial(nodes, outputs, None, {} if isinstance(outcome, Fault) else outcome, [], {})
        if not self.lab.mismatch:
            trial.verdict = self.lab.same_fault(outcome)
        elif not isinstance(outcome, Fault):
            trial.tolerances = {name: self.tolerance(name) for name in outputs}
            trial.wrong = self.differing(outcome, self.truth[-1], outputs)
            trial.verdict = bool(trial.wrong)
        if trial.verdict and (self.best is None or self.size(trial) <= self.size(self.best)):
            self.best = trial
        return trial

    def model_of(self, nodes: list[int], outputs: list[str]) -> onnx.ModelProto:
        return self.graph.cut(nodes, outputs, self.truth)

    def judged_from(self, outputs: list[str], given: Values) -> Values | None:
        """What the reference makes of these values, in place of the right ones."""
        graph, values = self.judged_graph, self.truth[-1] | given
        assert self.judge
        piece = graph.cut(graph.needed_for(outputs, lambda name: name in values), outputs, [values])
        setup = self._setup(graph, piece, self.judge)
        outcome = self.lab.on_reference(setup, self.steps[-1]._replace(feeds=values))
        _discard(setup)
        return None if isinstance(outcome, Fault) else outcome

    def tolerance(self, name: str) -> Tolerance:
        value = self.truth[-1][name]
        if self.fine and isinstance(value, np.ndarray) and value.dtype.kind == "f":
            return Tolerance(rtol=_FINE, atol=_FINE * spread(value).largest)
        own = self.subject.tolerances.get(name)
        return own if own and own.mode != "ignore" else self.subject.general_tolerance

    def differing(self, got: Values, right: Values, names: list[str]) -> list[str]:
        sides = [{name: side[name] for name in names if name in side} for side in (got, right)]
        tolerances = {name: self.tolerance(name) for name in names}
        return list(compare(sides[0], sides[1], tolerances, self.steps[-1].feeds, self.subject.variant).wrong)

    def ranges_of(self, inputs: Collection[str], whole: Setup) -> Ranges:
        """The graph's own inputs keep their ranges; those at a cut span the sizes that they take."""
        if not whole.ranges:
            return {}
        ranges: Ranges = {}
        for name in inputs:
            axes = zip(*(getattr(truth.get(name), "shape", ()) for truth in self.truth), strict=False)
            ranges[name] = whole.ranges.get(name) or [(min(sizes), max(sizes), []) for sizes in axes]
        return ranges

    def _setup(self, graph: Graph, piece: onnx.ModelProto, whole: Setup) -> Setup:
        model = graph.save(piece, self.lab.station.cache)
        fed = tuple(name for name in whole.fed_initializers if name in model.facts.inputs)
        return replace(whole, model=model, ranges=self.ranges_of(model.facts.inputs, whole), fed_initializers=fed)


def _discard(setup: Setup) -> None:
    """Pieces of a large model are large."""
    shutil.rmtree(Path(setup.model.file.path).parent, ignore_errors=True)
