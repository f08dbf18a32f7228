"""A failing piece as a model of its own, which can be changed and tried again."""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from suiterun.checks.feeds import Step
from suiterun.compare.tolerance import Tolerance
from suiterun.spec.loading import LoadSpec
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array
from suiterun.triage.experiments import Expectation, Observation
from suiterun.triage.inner_tensors import as_load, discard
from suiterun.triage.pieces import NOT_RUN, Pieces, Trial


@dataclass(frozen=True)
class Submodel:
    model: onnx.ModelProto
    feeds: list[Values]  # In each step.
    expected: list[Values] = field(default_factory=list)  # Empty until a reference has given them.
    tolerances: dict[str, Tolerance] = field(default_factory=dict)
    seen: Observation = NOT_RUN

    @property
    def nodes(self) -> list[onnx.NodeProto]:
        return [node for node in self.model.graph.node if node.op_type != "Constant"]

    def value_of(self, name: str) -> Array | None:
        if isinstance(value := self.feeds[-1].get(name), np.ndarray):
            return value
        tensors = (
            tensor for tensor in self.model.graph.initializer if tensor.name == name and not tensor.external_data
        )
        return next(map(onnx.numpy_helper.to_array, tensors), None)


def submodel_of(pieces: Pieces, trial: Trial) -> Submodel:
    model = pieces.model_of(trial)
    feeds = [{value.name: truth[value.name] for value in model.graph.input} for truth in trial.truth]
    expected = [{name: truth[name] for name in trial.outputs if name in truth} for truth in trial.truth]
    return Submodel(model, feeds, expected if pieces.judge else [], trial.tolerances, trial.seen)


def only_identities(pieces: Pieces) -> Submodel:
    """The model's inputs and opsets, with none of its operators."""
    source, feeds = pieces.graph.proto, [step.feeds for step in pieces.steps]
    model = onnx.ModelProto(ir_version=source.ir_version, opset_import=source.opset_import)
    model.graph.name = "identities"
    for value in [value for value in source.graph.input if value.name in feeds[-1]]:
        model.graph.input.append(value)
        model.graph.node.append(onnx.helper.make_node("Identity", [value.name], [f"{value.name}/again"]))
        model.graph.output.append(onnx.helper.make_value_info(f"{value.name}/again", value.type))
    return Submodel(model, feeds)


def answers_for(pieces: Pieces, submodel: Submodel) -> list[Values]:
    """Returns what a submodel should give in each step, if any runtime here can compute that."""
    for judge in [pieces.judge] if pieces.judge else pieces.experiments.judges():
        load = as_load(pieces.experiments, pieces.graph, submodel.model, judge, submodel.feeds)
        found = [pieces.experiments.on_reference(load, step) for step in _steps_of(pieces, submodel)]
        discard(load.model)
        if not any(seen.fault for seen in found):
            return [seen.outputs for seen in found]
    return []


def tried(pieces: Pieces, submodel: Submodel, instead: LoadSpec | None = None) -> Submodel:
    """Runs a submodel on the target, or as `instead` says. Returns it with what was seen."""
    load = as_load(pieces.experiments, pieces.graph, submodel.model, instead or pieces.load, submodel.feeds)
    right = Expectation(submodel.expected[-1], submodel.tolerances, load.model) if pieces.judge else None
    seen = pieces.experiments.on_target(load, _steps_of(pieces, submodel), right)
    discard(load.model)
    return replace(submodel, seen=seen)


def _steps_of(pieces: Pieces, submodel: Submodel) -> list[Step]:
    return [step._replace(feeds=step.feeds | feeds) for step, feeds in zip(pieces.steps, submodel.feeds, strict=True)]
