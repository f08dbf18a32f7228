"""Whose fault a difference is, and the differences that are nobody's."""

import numpy as np
import onnx
import pytest
from rounding_models import layers, matrix, with_arrays
from support import ALTERED, DENSE

from suiterun.inputs.feeds import draw_inputs

pytestmark = pytest.mark.whole_run

BYTES = """g (uint8[16, 64] a, uint8[64, 16] b) => (uint8[16, 16] y) <float fine = {0.02}, float coarse = {0.2}, uint8 zero = {128}> {
    left = DequantizeLinear (a, fine, zero) right = DequantizeLinear (b, fine, zero)
    product = MatMul (left, right) y = QuantizeLinear (product, coarse, zero)
}"""


def test_a_changed_file_is_blamed_by_name_and_a_runtime_only_for_its_own_fault(project):
    project.model("old.onnx", DENSE)
    project.model("new.onnx", ALTERED)
    project.model("renamed.onnx", DENSE.replace("dense", "other"))
    project.suite("""
        targets: {cpu: {}, faulty: {backend: rig, options: {wrong_node: squash}}}
        defaults: {dims: {batch: 4}, reference: {path: old.onnx}}
        models:
          changed: {path: new.onnx, targets: [cpu]}
          counted: {path: new.onnx, targets: [cpu], tolerance: {agree: 1}, dims: {batch: 2000}}
          sound: {path: renamed.onnx, targets: [faulty]}
          same: {path: old.onnx, targets: [faulty]}
    """)
    outcome = project.run(triage=True)
    blames = {job["model"]: job["blame"] for job in outcome.jobs.values()}
    assert blames == {"changed": "model", "counted": "model", "sound": "runtime", "same": "runtime"}
    [job] = outcome.of("changed")
    folder = outcome.folder / job["triage"]["repro"]
    for text in (job["message"], (folder / "README.md").read_text().replace("\\", "")):
        assert "new.onnx gives other outputs than old.onnx" in text
        assert not any(word in text for word in ("ONNX Runtime", "cpu", "second opinion"))
    assert not (folder / "reproduce.py").exists() and "new.onnx against old.onnx: mismatch" in outcome.out


def test_stored_whole_numbers_are_what_the_target_is_held_to(project):
    project.model("m.onnx", BYTES)
    project.suite("models: {m: {path: m.onnx, data: golden}}")
    project.command("record", "suite.yaml").green()
    [stored] = project.path.glob("golden/*/output_0.pb")
    values = onnx.numpy_helper.to_array(onnx.load_tensor(stored)).copy()
    assert 0 < values.min() < 110 and 146 < values.max() < 255  # The default bytes lie about their zero point.
    values.flat[:5] += 128
    onnx.save_tensor(onnx.numpy_helper.from_array(values, "y"), stored)
    assert project.run().only["cause"] == "mismatch"


def test_outputs_stored_by_others_keep_the_fixed_default(project):
    project.negation("zoo/near", error=1e-4)
    project.negation("zoo/far", error=1e-2)
    project.suite("models: {m: {path: zoo}}")
    assert list(project.run().causes.values()) == ["mismatch", None]


def test_where_rounding_cannot_be_measured_the_fixed_default_decides_and_the_job_says_so(project):
    project.model("m.onnx", layers())
    project.suite("models: {m: {path: m.onnx, data: golden}}")
    project.command("record", "suite.yaml").green()
    [copy] = project.path.glob("golden/**/*.onnx")
    copy.unlink()
    project.model("m.onnx", layers(w1=lambda value: value * 1.00001))
    job = project.run().green().only
    assert job["warning_kinds"] == ["rounding"] and "the fixed default tolerance decided" in job["warnings"][0]
    project.model("m.onnx", layers(w1=lambda value: value * 1.1))
    assert "rounding could not be measured" in project.run().only["message"]


def test_a_reference_with_a_race_gives_one_verdict_however_many_workers_there_are(project):
    graph = """g (float[16, 16] x, int64[40000, 1] at, float[40000, 16] more) => (float[16, 16] y) {
        y = ScatterND <reduction = "add"> (x, at, more) }"""
    project.model("m.onnx", graph)
    project.suite("models: {m: {path: m.onnx, targets: [onnx-reference]}}")
    for workers in (1, 4):
        job = project.run("-j", workers, "--no-cache").only
        # The race needs two cores that are free at once. Without it the answer is right.
        assert job["cause"] is None or (job["cause"] == "reference" and "does not repeat itself" in job["message"])


def test_a_reference_that_is_wrong_now_and_then_gets_no_target_blamed(project):
    project.model("m.onnx", DENSE)
    project.suite("""
        targets: {cpu: {}, racing: {backend: rig, options: {wrong_node: squash, wrong_every: 5}}}
        models: {m: {path: m.onnx, dims: {batch: 2}, targets: [cpu], reference: racing}}
    """)
    job = project.run().only
    assert job["cause"] == "reference" and "does not repeat itself" in job["message"]


def test_no_target_is_blamed_for_its_generator_but_it_is_for_the_rest(project):
    graph = "g (float[8] x) => (float[8] y, float[8] z) { r = RandomUniformLike <seed = 1.0> (x) y = Add (x, r) [own] z = Exp (x) }"
    project.model("m.onnx", graph)
    project.suite("""
        targets: {cpu: {}, faulty: {backend: rig, options: {wrong_node: own}}}
        models: {m: {path: m.onnx, reference: onnx-reference}}
    """)
    healthy, faulty = project.run().jobs.values()
    assert healthy["cause"] == "reference" and "ONNX fixes no generator" in healthy["message"]
    assert faulty["cause"] == "mismatch"


def test_the_evaluator_stands_in_after_a_load_error_but_its_word_alone_blames_nobody(project, needs_target):
    needs_target("migraphx-ref")
    loss = 'g (bfloat16[4, 3] s, int64[4] at) => (bfloat16[4] y) { y = SoftmaxCrossEntropyLoss <reduction = "none"> (s, at) }'
    grid = "g (int32[1, 1, 2, 2] x, float[1, 1, 2, 2] grid) => (int32[1, 1, 1, 2] y) { y = GridSample (x, grid) }"
    project.model("loss.onnx", loss, opset=19, ir=9)
    project.model("grid.onnx", grid, opset=19, ir=9)
    project.suite("""
        targets: {migraphx-ref: {}}
        models: {loss: {path: loss.onnx}, grid: {path: grid.onnx, inputs: {x: {fill: 8}, grid: {range: [-0.2, 0.2]}}}}
    """)
    jobs = {job["model"]: job for job in project.run().jobs.values()}
    assert (jobs["loss"]["cause"], jobs["loss"]["reference"]) == (None, "onnx-reference")
    assert jobs["grid"]["cause"] == "reference" and "only the stand-in" in jobs["grid"]["message"]


def test_a_run_says_that_the_checker_refuses_a_model(project):
    project.model("m.onnx", "g (float[2] x, int64[2] n) => (float[2] y) { y = Add (x, n) }")
    project.suite("models: {m: {path: m.onnx}}")
    outcome = project.run()
    assert outcome.only["cause"] == "reference" and "ONNX's checker refuses this model" in outcome.only["message"]
    assert "ONNX's checker refuses m.onnx" in outcome.results["warnings"][0]


@pytest.mark.parametrize("factor", [9, 100])
def test_wide_floats_overflow_no_integer_that_they_are_cast_to(project, factor):
    graph = f"g (float[64] x) => (int8[64] y) <int8 k = {{{factor}}}> {{ b = Cast <to = 3> (x) y = Mul (b, k) }}"
    project.model("m.onnx", graph)
    [batch] = project.plan("models: {m: {path: m.onnx, values: [wide, special]}}").batches
    inputs = batch.spec.inputs
    largest = max(np.abs(np.trunc(draw_inputs(inputs, {}, draw)["x"])).max() for draw in range(inputs.draws))
    assert largest * factor <= 127 and (largest > 1) == (factor == 9)


def test_a_function_that_webgpu_documents_as_rough_passes(project, needs_target):
    needs_target("webgpu")
    for op in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"):
        project.model(f"zoo/{op}.onnx", f"g (float[4096] x) => (float[4096] y) {{ y = {op} (x) }}")
    project.suite("targets: {webgpu: {}}\nmodels: {m: {path: zoo}}")
    assert len(project.run().green().jobs) == 6


def four_bits(level, scale=1.0):
    graph = f"""g (float[8, 128] x) => (float[8, 64] y) {{
        y = com.microsoft.MatMulNBits <K = 128, N = 64, bits = 4, block_size = 32, accuracy_level = {level}> (x, w, scales) }}"""
    weights = np.random.default_rng(0).integers(256, size=(64, 4, 16), dtype=np.uint8)
    model = with_arrays(graph, w=weights, scales=np.abs(matrix(1, 64, 4)) * np.float32(scale))
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def test_a_runtime_that_does_not_quantize_the_activations_of_four_bit_weights_passes(project):
    for name, model in {"quantizing": four_bits(4), "exact": four_bits(1), "wrong": four_bits(1, 1.05)}.items():
        project.model(f"{name}.onnx", model)
    project.suite(
        "defaults: {reference: {path: quantizing.onnx}}\nmodels: {exact: {path: exact.onnx}, wrong: {path: wrong.onnx}}"
    )
    exact, wrong = project.run().jobs.values()
    assert (exact["cause"], wrong["cause"]) == (None, "mismatch") and exact["rounding"] > 0.01
