"""Tries pieces of a failing graph, each fed the right values, and keeps the smallest that still fails."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx
from msgspec.structs import replace

from suiterun.checks.feeds import Step
from suiterun.compare.measures import spread
from suiterun.compare.tolerance import Tolerance
from suiterun.graph.cutting import Graph
from suiterun.graph.facts import Model
from suiterun.spec.loading import LoadSpec
from suiterun.tensors.raw import Values
from suiterun.tensors.types import cast_floats, is_float
from suiterun.triage.experiments import Expectation, Experiments, Observation
from suiterun.triage.inner_tensors import InnerTensors, NoValues, TensorLayout, as_load, discard, with_inner_ranges

#: Of a tensor's largest value: well above float32's rounding, and well below the default tolerance.
_FINE = 2e-5
_SLOW_TO_MEASURE = 2000  # Nodes. A nudged graph has ten times as many, and takes seconds to load.
_IGNORED = Tolerance(mode="ignore")
NOT_RUN = Observation(None, {}, [], {})


@dataclass
class Trial:
    nodes: list[int]
    outputs: list[str]
    verdict: bool | None  # None where it ended in some other fault.
    seen: Observation
    tolerances: dict[str, Tolerance]
    truth: list[Values]  # In each step: what it was fed and, where it was compared, what it should give.


class Pieces:
    def __init__(self, experiments: Experiments, steps: list[Step], judge: LoadSpec | None) -> None:
        """With a `judge`, the pieces' outputs are compared. Without one, only their faults count."""
        self.experiments, self.steps, self.judge, self.spec = experiments, steps, judge, experiments.spec
        self.graph = Graph(self.spec.load.model)
        self.load = with_inner_ranges(self.spec.load, steps)
        self.judged_graph = Graph(judge.model) if judge and self.spec.variant else self.graph
        self.own = InnerTensors(experiments, self.graph, steps, [self.spec.load])
        usual, *others = [replace(load, model=self.graph.model) for load in experiments.judges()]
        sources = [judge] if judge else [usual, self.spec.load, *others] if others else [self.spec.load, usual]
        sources = [load for load in sources if not load.target.compile_only]
        self.right = InnerTensors(experiments, self.judged_graph, steps, sources)
        self.fine = False
        self.best: Trial | None = None
        self.own_layouts: dict[str, TensorLayout | None] = {}  # These two only for a variant.
        self.right_layouts: dict[str, TensorLayout | None] = {}
        self._known = set(self.right.names)

    def prepare(self) -> None:
        """Gets ready to compare. Of two files, only tensors that both have in one shape and kind of type count."""
        self.right.keep_if_small()
        if self.judged_graph is self.graph:
            return
        self.own.keep_if_small()
        self.own_layouts, self.right_layouts = self.own.layouts(), self.right.layouts()
        shared = [name for name in self.own_layouts if name in self.right_layouts]
        self._known = {name for name in shared if self._are_alike(name) or name in self.spec.tolerances}

    def _are_alike(self, name: str) -> bool:
        own, right = self.own_layouts[name], self.right_layouts[name]
        if own is None or right is None or own.shape != right.shape:
            return False
        return own.dtype == right.dtype or (is_float(own.dtype) and is_float(right.dtype))

    def knows(self, name: str) -> bool:
        return name in self._known

    def size(self, trial: Trial) -> int:
        return sum(not self.graph.is_constant(index) for index in trial.nodes)

    def _truth(self, names: Collection[str]) -> list[Values]:
        """The inputs and these tensors, in the tested file's float widths."""
        widths = {name: layout.dtype for name, layout in self.own_layouts.items() if layout and name in names}
        types = {name: declared.dtype for name, declared in self.graph.model.facts.inputs.items()} | widths
        found = zip(self.steps, self.right.fetch(names), strict=True)
        return [
            {name: cast_floats(value, types.get(name)) for name, value in (step.feeds | values).items()}
            for step, values in found
        ]

    def attempt(self, kept: Collection[int], outputs: list[str]) -> Trial:
        """Runs what the `kept` nodes contribute to `outputs`. A tensor that is not known is computed too."""
        graph, inside = self.graph, set(kept)
        nodes = graph.needed_for(outputs, lambda name: graph.producer[name] not in inside and self.knows(name))
        truth = self._truth(
            list(dict.fromkeys([*graph.entering(nodes), *filter(self.knows, outputs if self.judge else ())]))
        )
        load = as_load(self.experiments, graph, self._cut(nodes, outputs, truth), self.load, truth)
        steps = [step._replace(feeds=values) for step, values in zip(self.steps, truth, strict=True)]
        right = self._expectation(truth[-1], outputs, self._twin(load.model, truth[-1])) if self.judge else None
        is_fine = self.spec.rounding.precision == "fp32" and not graph.model.facts.narrow
        right = right and right._replace(only_guides=is_fine and len(nodes) > _SLOW_TO_MEASURE)
        seen = self.experiments.on_target(load, steps, right)
        discard(load.model)
        if right and right.model:
            discard(right.model)
        trial = Trial(
            nodes, outputs, self.experiments.shows_failure(seen), seen, right.tolerances if right else {}, truth
        )
        if trial.verdict and (self.best is None or self.size(trial) <= self.size(self.best)):
            self.best = trial
        return trial

    def _twin(self, piece: Model, truth: Values) -> Model | None:
        """The same piece of the reference's graph, since a changed file never sets its own allowance."""
        graph, outputs = self.judged_graph, [name for name in piece.facts.outputs if self.knows(name)]
        if graph is self.graph:
            return piece
        nodes = graph.needed_for(outputs, lambda name: name in piece.facts.inputs)
        return graph.save(graph.cut(nodes, outputs, [self._in_judged_widths(truth)]), self.experiments.slot.cache)

    def _in_judged_widths(self, values: Values) -> Values:
        layouts = {name: layout for name in values if (layout := self.right_layouts.get(name))}
        return values | {name: cast_floats(values[name], layout.dtype) for name, layout in layouts.items()}

    def model_of(self, trial: Trial) -> onnx.ModelProto:
        return self._cut(trial.nodes, trial.outputs, trial.truth)

    def _cut(self, nodes: list[int], outputs: list[str], truth: list[Values]) -> onnx.ModelProto:
        """Cuts out a piece. An axis that varies inside the graph stays free, or a fault of such shapes would vanish."""
        piece = self.graph.cut(nodes, outputs, truth)
        for value in [own for own in piece.graph.input if own.name in self.graph.producer]:
            for axis, (low, high, _) in zip(
                value.type.tensor_type.shape.dim, self.load.ranges.get(value.name, ()), strict=False
            ):
                if low < high:
                    axis.Clear()
        return piece

    def judged_from(self, outputs: list[str], given: Values) -> Values | None:
        """What the reference makes of these values, in place of the right ones."""
        graph = self.judged_graph
        nodes = graph.needed_for(outputs, lambda name: name in given or self.knows(name))
        values = self._truth([name for name in graph.entering(nodes) if name not in given])[-1] | given
        values = self._in_judged_widths(values)
        seen = self._on_judge(graph.cut(nodes, outputs, [values]), values)
        return None if seen.fault else seen.outputs

    def judged_apart(self, wanted: list[str], given: Values) -> Values:
        """What the reference makes of each of these tensors, where its layer reads the others from `given` too."""
        piece, own_names = self.judged_graph.cut_apart(wanted, given, self.steps[-1].feeds)
        seen = self._on_judge(piece, self.steps[-1].feeds | given)
        if seen.fault:
            raise NoValues(f"the reference cannot run its layers apart: {seen.fault.message}")
        return {name: seen.outputs[own] for name, own in own_names.items()}

    def _on_judge(self, piece: onnx.ModelProto, feeds: Values) -> Observation:
        assert self.judge
        load = as_load(self.experiments, self.judged_graph, piece, self.judge, [feeds])
        seen = self.experiments.on_reference(load, self.steps[-1]._replace(feeds=feeds))
        discard(load.model)
        return seen

    def tolerance(self, name: str, value: object) -> Tolerance:
        if self.fine and isinstance(value, np.ndarray) and value.dtype.kind == "f":
            return Tolerance(rtol=_FINE, atol=_FINE * spread(value).largest)
        own = self.spec.tolerances.get(name)
        return own if own and own.mode != "ignore" else self.spec.general_tolerance

    def differing(self, got: Values, right: Values, names: list[str], failing: Trial) -> list[str]:
        """Returns the outputs that differ. A measured one is held to the allowance that it had in the failing trial."""
        chosen, expectation = {name: got[name] for name in names if name in got}, self._expectation(right, names, None)
        for name, tolerance in expectation.tolerances.items():
            if tolerance.measured:
                allowed, error = failing.seen.sizes.get(name, (0, 0))
                expectation.tolerances[name] = replace(tolerance.default(), rtol=0, atol=min(allowed, error / 2))
        return self.experiments.differing(chosen, expectation, self.steps[-1])

    def _expectation(self, right: Values, names: list[str], model: Model | None) -> Expectation:
        outputs = {name: right[name] for name in names if name in right}
        tolerances = {name: self.tolerance(name, right[name]) if name in right else _IGNORED for name in names}
        return Expectation(outputs, tolerances, model)
