"""Jobs on real samples: agreement, accuracy, padding and the worst samples."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static
from release_models import encoder, tokenizer
from support import DENSE, DIVIDE, ROOT, parse

from suiterun.jobs.batch import BatchWork, run_batch
from suiterun.jobs.streaming import Advanced
from suiterun.sources.finding import fetch
from suiterun.storage.cache import Cache

PASSES_ON = "same (float[n, 3] x) => (float[n, 3] logits, float[n, 3] doubled) <float[3] shift = {%s}> { logits = Add (x, shift)\n doubled = Add (x, x) }"


def digits(project, quantized_as):
    """Two layers that are fitted on scikit-learn's digits, and their int8 file with the first one's scale too large."""
    from sklearn.datasets import load_digits  # Every process that collects the tests would spend a second on it.

    pixels, labels = load_digits(return_X_y=True)
    pixels = (pixels / 16).astype(np.float32)
    first = np.random.default_rng(0).normal(size=(64, 96))
    second = np.linalg.lstsq(np.maximum(pixels[:900] @ first + 1, 0), np.eye(10)[labels[:900]])[0]
    model = parse(
        "digits (float[n, 64] x) => (float[n, 10] logits) { [inner] a = Gemm (x, first, ones)\n r = Relu (a)\n [outer] logits = MatMul (r, second) }"
    )
    for name, weights in {"first": first, "ones": np.ones(96), "second": second}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float32), name))
    np.savez(project.path / "digits.npz", x=pixels)
    np.savetxt(project.path / "labels.txt", labels)
    batches = iter([{"x": pixels[:900]}])
    reader = type("Reader", (CalibrationDataReader,), {"get_next": lambda _: next(batches, None)})()
    quantize_static(
        project.model("fp32.onnx", model),
        project.path / "int8.onnx",
        reader,
        quantized_as,
        activation_type=QuantType.QUInt8,
        reduce_range=True,
    )
    with_scale_times(project, project.path / "int8.onnx", "first_scale", 4)
    return pixels, labels


def with_scale_times(project, path, name, factor):
    model = onnx.load(path)
    [scale] = [tensor for tensor in model.graph.initializer if tensor.name == name]
    scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * np.float32(factor), name))
    return project.model("spoilt.onnx", model)


@pytest.mark.whole_run
@pytest.mark.parametrize("quantized_as", [QuantFormat.QDQ, QuantFormat.QOperator])
def test_a_quantized_classifier_is_gated_on_the_accuracies_that_numpy_gives(project, quantized_as):
    pixels, labels = digits(project, quantized_as)
    project.suite("""
        defaults:
          previous: fp32.onnx
          samples: {file: digits.npz, labels: labels.txt, batch: 100}
          tolerance: {agree: 0.9, accuracy: 0.95}
        models: {good: {path: int8.onnx, benchmark: {runs: 5, max_slowdown: 100}}, bad: {path: spoilt.onnx}}
    """)
    outcome = project.run("--publish-samples", triage=True)
    good, bad = outcome.jobs["good::cpu::samples"], outcome.jobs["bad::cpu::samples"]
    got, want = (
        onnxruntime.InferenceSession(project.path / name).run(None, {"x": pixels})[0]
        for name in ("int8.onnx", "fp32.onnx")
    )
    is_only_best = (got == got.max(axis=1, keepdims=True)).sum(axis=1) == 1
    assert {key: good["samples"][key] for key in ("count", "agree", "accuracy", "reference_accuracy")} == {
        "count": 1797,
        "agree": np.mean(is_only_best & (got.argmax(1) == want.argmax(1))),
        "accuracy": np.mean(is_only_best & (got.argmax(1) == labels)),
        "reference_accuracy": np.mean(want.argmax(1) == labels),
    }
    assert (good["cause"], bad["cause"], outcome.jobs["good::graph::interface"]["cause"]) == (None, "mismatch", None)
    assert outcome.jobs["good::cpu::samples::latency"]["benchmark"]["baseline"] == "previous"
    worst = bad["samples"]["worst"][0]
    assert (
        want[worst["number"] - 1].argmax() == labels[worst["number"] - 1]
        and worst["name"] == f"digits.npz[{worst['number'] - 1}]"
    )
    for report in (outcome.out, *((outcome.folder / name).read_text() for name in ("junit.xml", "index.html"))):
        assert bad["samples"]["worst"][2]["name"] in report
    assert (
        bad["triage"]["summary"].startswith(f"Sample {worst['number']} ")
        and bad["triage"]["jumps"][0]["node"] == "inner"
    )
    assert project.command(outcome.folder / bad["triage"]["repro"] / "suite.yaml", "--no-triage").status == 1


@pytest.mark.whole_run
def test_the_shipped_gate_is_green_and_red_with_one_scale_doubled(project, hub):
    text = (ROOT / "suites/release.yaml").read_text()
    suite = yaml.safe_load(
        text.replace(" samples/", f" {ROOT}/suites/samples/").replace(" models/", f" {ROOT}/suites/models/")
    )
    with Cache(None) as cache:
        int8 = fetch(suite["models"]["minilm-int8"]["path"], None, cache)
        with_scale_times(project, int8, "onnx::MatMul_801_scale", 2)  # The one that shows least.
    suite["models"]["doubled"] = suite["models"]["minilm-int8"] | {"path": "spoilt.onnx"}
    project.suite(json.dumps(suite))
    outcome = project.run("-k", "*-int8::*", "-k", "doubled::graph::*")
    assert [job["id"] for job in outcome.jobs.values() if job["cause"]] == ["doubled::graph::conversion"]
    assert "/encoder/layer.1/attention/self/key/MatMul" in outcome.jobs["doubled::graph::conversion"]["message"]


@pytest.fixture
def scores(project):
    """The reference gives each sample as it is. In `shifted`, the first class gains 1."""
    project.model("same.onnx", PASSES_ON % "0, 0, 0")
    project.model("shifted.onnx", PASSES_ON % "1, 0, 0")
    np.savez(project.path / "x.npz", x=[[9, 0, 1], [0, 9, 1], [1.5, 2, 0], [1, 2, 0], [0, 1, 9]])
    project.write("labels.txt", "0\n1\n1\n0\n2\n")
    return "defaults: {path: shifted.onnx, previous: same.onnx, second_opinion: none, samples: {file: x.npz, labels: labels.txt, batch: 2}}\n"


def test_agreement_is_over_the_whole_job_and_a_tie_counts_against_the_target(judged, scores):
    found = judged(f"""{scores}models:
        enough: {{tolerance: {{agree: 0.6}}}}
        short: {{tolerance: {{agree: 0.61}}}}
        two: {{tolerance: {{agree: 1, top: 2}}}}
        accurate: {{tolerance: {{accuracy: 0.8}}}}
        by-values: {{}}
        all: {{tolerance: {{agree: 1, top: 3}}}}
    """)
    causes = {
        "enough": None,
        "short": "mismatch",
        "two": None,
        "accurate": "mismatch",
        "by-values": "mismatch",
        "all": "input",
    }
    assert {name: result.cause for name, result in found.items()} == causes
    short = found["short"].samples
    assert (short.agree, short.accuracy, short.reference_accuracy) == (0.6, 0.6, 0.8)
    assert [(own.number, own.note) for own in short.worst[:2]] == [
        (3, "same.onnx picks 1, and shifted.onnx picks 0; the label is 1"),
        (4, "same.onnx picks 1, and shifted.onnx ties it with another; the label is 0"),
    ]
    assert "means little over so few samples" in found["enough"].warnings[0]
    assert "5 of 5 samples are beyond the fixed default tolerance" in found["by-values"].message


def test_the_other_outputs_keep_their_test_and_shuffled_labels_prove_nothing(project, judged, scores):
    project.model("other.onnx", (PASSES_ON % "0, 0, 0").replace("Add (x, x)", "Mul (x, x)"))
    project.write("shuffled.txt", "1\n2\n0\n1\n0\n")
    found = judged(f"""{scores}models:
        other: {{path: other.onnx, tolerance: {{agree: 0.5}}}}
        shuffled: {{samples: {{file: x.npz, labels: shuffled.txt}}, tolerance: {{accuracy: 0.5}}}}
    """)
    assert found["other"].cause == "mismatch" and "doubled: " in found["other"].message
    assert found["shuffled"].cause == "input" and "chance gives" in found["shuffled"].message


def test_which_output_is_ranked_must_be_clear(project, scores):
    project.model("two.onnx", (PASSES_ON % "0, 0, 0").replace("logits", "first"))
    [(_, words)] = project.problems("models: {m: {path: two.onnx, tolerance: {agree: 0.9}}}")
    assert "which output holds the classes' scores, or is to be measured (first, doubled)" in words
    [batch] = project.plan(
        "models: {m: {path: two.onnx, tolerance: {agree: 0.9, outputs: {doubled: {top: 2}}}}}"
    ).batches
    assert (batch.spec.ranked, batch.spec.tolerances["doubled"].agree, batch.spec.tolerances["first"].is_default) == (
        "doubled",
        0.9,
        True,
    )


@pytest.mark.parametrize(
    "tolerance", ["{}", "measured", "{snr_db: 100}", "{agree: 1}", "{cosine: 0.9999, mask: attention_mask}"]
)
def test_padding_never_counts(project, judged, tolerance):
    project.model("old.onnx", encoder())
    project.model("new.onnx", encoder(batch=4, padding=1000))
    project.write("tokenizer.json", tokenizer())
    project.write("lines.txt", "the cat sat\na dog\nthe old dog ran under a red tree\nmat\nred cat\n")
    keys = f"samples: {{text: lines.txt, tokenizer: tokenizer.json}}, tolerance: {tolerance}"
    result = judged(f"models: {{m: {{path: new.onnx, reference: {{path: old.onnx}}, {keys}}}}}")["m"]
    assert (result.cause, result.samples.count) == (None, 5), result.message


def test_a_crash_names_its_sample_and_a_reference_that_fails_is_not_the_targets_fault(project, judged):
    project.model("divide.onnx", DIVIDE)
    project.model("dense.onnx", DENSE)
    np.savez(project.path / "pairs.npz", a=[4, 6, -(2**63), 8], b=[2, 3, -1, 2])
    np.savez(project.path / "zero.npz", a=[4, 6], b=[2, 0])
    found = judged(
        "models: {crash: {path: divide.onnx, samples: pairs.npz}, zero: {path: divide.onnx, samples: zero.npz}}"
    )
    assert (found["crash"].cause, found["crash"].samples.count) == ("crash", 2) and "sample 3 (pairs.npz[2])" in found[
        "crash"
    ].message
    assert found["zero"].cause == "reference" and "sample 2 (zero.npz[1])" in found["zero"].message


def test_the_evaluator_stands_in_and_a_retry_counts_each_sample_once(project, judged):
    project.model("double.onnx", "g (double[n, 3] x) => (double[n, 3] y) { y = Tan (x) }")
    project.model("dense.onnx", DENSE)
    project.model("single.onnx", "g (float[n, 3] x) => (float[n, 3] y) { y = Tan (x) }")
    np.savez(project.path / "x.npz", x=np.arange(15.0).reshape(5, 3) / 16)
    found = judged(f"""
        targets: {{cpu: {{}}, once: {{backend: rig, options: {{fail_once: {project.path}/failed, fail_how: wrong}}}}}}
        defaults: {{samples: {{file: x.npz, batch: 2}}, second_opinion: none}}
        models:
          gap: {{path: single.onnx, previous: double.onnx, targets: [cpu]}}
          flaky: {{path: dense.onnx, targets: [once], retries: 1, retry_on: [mismatch]}}
    """)
    assert (found["gap"].cause, found["gap"].reference) == (None, "onnx-reference") and "stood in" in found[
        "gap"
    ].message
    assert (found["flaky"].flaky, found["flaky"].samples.count) == (True, 5)
    assert "2 of 5 samples are beyond" in found["flaky"].retries[0].message


def test_a_long_job_tells_of_its_progress(project, slot):
    project.model("dense.onnx", DENSE)
    np.savez(project.path / "x.npz", x=np.eye(12, 3))
    [batch] = project.plan(
        "targets: {slow: {backend: rig, options: {sleep: 0.1}}}\nmodels: {m: {path: dense.onnx, samples: x.npz}}"
    ).batches
    events = []
    run_batch(BatchWork(batch), slot, events.append)
    assert isinstance(events[0], Advanced) and (events[0].total, events[0].unit) == (12, "samples")
