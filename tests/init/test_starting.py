"""What `init` writes for exports of the usual kinds, and what a model with no suite runs under."""

import pytest
import yaml
from release_models import language, vision, weighted

from suiterun.init.starter import initial_suite
from suiterun.storage.cache import Cache

pytestmark = pytest.mark.whole_run

BAKED = "baked (float[batch, 2, 3] x) => (float[batch, 4] y) <int64[2] flat = {%s}> { [view] rows = Reshape (x, flat)\n y = MatMul (rows, w) }"
BATCH, LENGTH = {"min": 1, "max": 4}, {"min": 1, "max": 512, "opt": 17}


def uncarried():
    """A decoder whose new cache has other names, and whose mask's length is not tied to the others by its name."""
    model = language()
    for value in [*model.graph.output][1:]:
        [node] = [node for node in model.graph.node if node.output[0] == value.name]
        node.output[0] = value.name = value.name.replace("present", "kept")
    return model


MODELS = {
    "free-image": (
        vision("batch, channels, height, width"),
        {
            "dims": {"batch": BATCH, "channels": 3, "height": [97, 224], "width": [131, 224]},
            "sweep": {"combine": "pairwise"},
        },
    ),
    "flattened-image": (
        weighted(
            "g (float[n, c, h, w] x) => (float[n, 2] y) { a = Conv <strides = [4, 4]> (x, k)\n b = Flatten (a)\n y = MatMul (b, m) }",
            k=(1, 1, 4, 4),
            m=(49, 2),
        ),
        {"dims": {"n": BATCH, "c": 1, "h": 31, "w": 31}},
    ),
    "named-apart": (
        weighted(
            "g (float[b1, t1, width] x, float[b2, t2, 1] gate) => (float[b1, t1, 2] y) { a = MatMul (x, m)\n y = Mul (a, gate) }",
            m=(5, 2),
        ),
        {
            "dims": {"b1": BATCH, "b2": "b1", "t1": LENGTH, "t2": "t1", "width": 5},
            "sweep": {"where": "t1 < 512 or b1 == 1"},
        },
    ),
    "unnamed": (
        "g (float[?, 2] a, float[?, 3] b) => (float[?, 5] y) { y = Concat <axis = 1> (a, b) }",
        {"dims": {"a.0": BATCH, "b.0": "a.0"}},
    ),
    "decoder": (
        language(merged=True),
        {
            "steps": 8,
            "dims": {"batch_size": BATCH, "sequence_length": LENGTH | {"max": 57}},
            "sweep": {"where": "sequence_length < 57 or batch_size == 1"},
        },
    ),
    "other-decoder": (
        uncarried(),
        {
            "dims": {
                "batch_size": BATCH,
                "sequence_length": LENGTH | {"max": 64},
                "past_sequence_length": {"min": 0, "max": 16},
                "total_length": "past_sequence_length + sequence_length",
            },
            "sweep": {"where": "sequence_length < 64 or batch_size == 1 and past_sequence_length == 0"},
            "inputs": {"position_ids": {"arange": "past_sequence_length"}},
        },
    ),
    "noisy": (
        "g (float[n] x) => (float[n] y) { r = RandomNormalLike (x)\n y = Add (x, r) }",
        {"dims": {"n": BATCH}, "reference": "none", "checks": {"y": {"finite": True}}, "values": []},
    ),
}


def test_init_writes_what_each_kind_of_export_needs_and_it_runs_green(project):
    paths = [str(project.model(f"{name}.onnx", model)) for name, (model, _) in MODELS.items()]
    with Cache(None) as cache:
        text = initial_suite(paths, cache)
    written = yaml.safe_load(text)["models"]
    assert {name: {key: value for key, value in keys.items() if key != "path"} for name, keys in written.items()} == {
        name: keys for name, (_, keys) in MODELS.items()
    }
    project.suite(text)
    project.run("--values", "none").green()


def test_a_model_with_no_suite_keeps_its_ones_unless_it_cannot_run_so(project):
    project.model("free.onnx", vision("batch, channels, height, width"))
    project.model("small.onnx", vision("batch, 3, 8, 8"))
    listed = project.command("list", "free.onnx", "small.onnx", "--dim", "batch=1").stdout.split()
    assert {"free::cpu::batch=1,channels=3,height=224,width=224", "small::cpu::batch=1"} < set(listed)
    outcome = project.command("free.onnx", "--target", "cpu", "-k", "*batch=4,*=224,*", folder="reports/free").green()
    assert outcome.only["dims"]["height"] == 224 and "free cannot run with 1 for batch, channels" in outcome.out


def test_a_batch_size_that_is_baked_into_a_reshape_is_named(project):
    for name, shape in {"free": "-1, 6", "whole": "2, 6", "partly": "1, -1"}.items():
        project.model(f"{name}.onnx", weighted(BAKED % shape, w=(6, 4)))
    assert "a batch size of 2 is baked into the Reshape view" in project.command("init", "whole.onnx").stdout
    project.suite("""
        defaults: {dims: {batch: 3}}
        models: {whole: {path: whole.onnx}, partly: {path: partly.onnx, reference: {path: free.onnx}}}
    """)
    whole, partly = project.run(triage=True).jobs.values()
    assert whole["cause"] == "reference" and whole["message"].startswith(
        "a batch size of 2 is baked into the Reshape view"
    )
    assert "A batch size of 1 is baked into the Reshape view" in partly["triage"]["summary"]


def test_init_names_a_model_for_its_folder_and_states_its_limits(project):
    square = "g (float[n, 3, h, w] x) => (float[n, 3, h, w] y) { a = Conv (x, k)\n t = Transpose <perm = [0, 1, 3, 2]> (a)\n y = Add (a, t) }"
    project.model("squares/onnx/model.onnx", weighted(square, k=(3, 3, 1, 1)))
    project.model("tiny/model.onnx", language())
    suite = project.command("init", "squares/onnx/model.onnx", "tiny/model.onnx").stdout
    assert list(yaml.safe_load(suite)["models"]) == ["squares", "tiny"]
    assert "takes only squares" in suite and "sequence_length up to 57, and refuses 58" in suite
