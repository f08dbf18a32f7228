"""Inputs for tree ensembles, which values in -1..1 would send to one leaf."""

import numpy as np
import onnxruntime
import pytest
from invariant_models import forest

from suiterun.inputs.feeds import draw_inputs


def drawn(project, model, keys=""):
    project.model("m.onnx", model)
    [batch] = project.plan(f"models: {{m: {{path: m.onnx, dims: {{batch: 200}}, {keys}}}}}").batches
    return draw_inputs(batch.spec.inputs, batch.cases[0].dims, 0)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "before", ["Identity (x)", "ai.onnx.ml.Scaler <offset = [300.0, 5.0], scale = [-0.5, 2.0]> (x)"]
)
def test_every_leaf_is_reached(project, before, seed):
    model = forest(before=before)
    [answers] = onnxruntime.InferenceSession(model.SerializeToString()).run(
        None, drawn(project, model, f"seed: {seed}")
    )
    assert set(answers.ravel() // 10) == {1, 2, 3} and set(answers.ravel() % 10) == {1, 2}


def test_a_rule_is_obeyed(project):
    assert np.abs(drawn(project, forest(), "inputs: {x: {range: [0, 1]}}")["x"]).max() <= 1
