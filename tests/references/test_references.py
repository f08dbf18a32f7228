"""No reference is trusted alone: stand-ins, second opinions, and references that are wrong."""

import numpy as np
import onnx
import pytest
from support import DIVIDE_CRASHES_AT_2, NEGATE

pytestmark = pytest.mark.whole_run

NO_KERNEL = "g (double[5, 3] x) => (double[5, 3] y) { y = Atan (x) }"
OLD_SOFTMAX = "g (float[3, 2, 5] x) => (float[3, 2, 5] y) { y = LogSoftmax <axis = 1> (x) }"
BACKWARDS = """g (float[4, 3] x) => (float[?, 3] y) <int64[1] s = {-50}, int64[1] e = {-90}, int64[1] a = {0}, int64[1] d = {-1}> {
    y = Slice (x, s, e, a, d)
}"""


@pytest.fixture(autouse=True)
def models(project):
    project.healthy_and_faulty_models()
    project.model("atan.onnx", NO_KERNEL)
    project.model("softmax.onnx", OLD_SOFTMAX, opset=11)
    project.model("slice.onnx", BACKWARDS)


def test_the_evaluator_stands_in_for_any_target_but_itself(project, needs_target):
    needs_target("migraphx-ref")
    project.suite("""
        targets: {cpu: {}, migraphx-ref: {}, onnx-reference: {}}
        models: {m: {path: atan.onnx}}
        known_failures: [{match: "m::cpu::*", cause: unsupported, reason: no kernel}]
    """)
    cpu, migraphx, itself = project.run().jobs.values()
    assert (cpu["cause"], cpu["status"], itself["cause"]) == ("unsupported", "xfailed", "reference")
    assert (migraphx["status"], migraphx["reference"]) == ("passed", "onnx-reference")
    assert "stood in" in migraphx["message"]


def test_a_crash_or_a_hang_that_the_reference_shares_is_the_targets(project):
    slow = "g (float[1] x) => (float[1, 1, ?, ?] y) <int64[4] s = {1, 1, 1900, 1900}> { w = Expand (x, s) y = MaxPool <kernel_shape = [900, 900]> (w) }"
    project.model("slow.onnx", slow)
    project.suite(f"""
        models:
          run: {{path: divide.onnx, dims: {{n: 2}}, inputs: {DIVIDE_CRASHES_AT_2}}}
          load: {{path: folded.onnx}}
          named: {{path: folded.onnx, reference: cpu, targets: [cpu-unoptimized]}}
          hang: {{path: endless.onnx, timeout: 500ms}}
          slow: {{path: slow.onnx, timeout: 500ms}}
    """)
    found = [(job["cause"], job["phase"]) for job in project.run().jobs.values()]
    assert found == [("crash", "run"), ("crash", "load"), ("crash", "run"), ("timeout", "run"), ("timeout", "run")]
    assert project.run("-k", "run::*", triage=True).only["triage"]["op"] == "Div"


def test_a_refusal_names_the_input_and_the_rule(project):
    project.model("m.onnx", "g (float[4] x, int64[9] at) => (float[9] y) { far = Mul (at, at) y = Gather (x, far) }")
    project.suite("models: {m: {path: m.onnx}}")
    job = project.run().only
    assert job["cause"] == "reference" and "`inputs: {at: {range: [LOW, HIGH]}}`" in job["message"]


def test_a_second_opinion_says_who_agrees_and_clears_no_target(project):
    project.suite("""
        targets:
          wrong: {backend: rig, options: {wrong_node: squash}}
          alike: {backend: rig, options: {wrong_node: squash}, env: {A: b}}
          slow: {backend: rig, options: {sleep: 60}}
        defaults: {path: dense.onnx, targets: [wrong]}
        models:
          usual: {}
          shared: {second_opinion: alike}
          late: {second_opinion: slow, timeout: 2}
          none: {second_opinion: none}
          idle: {second_opinion: cpu-unoptimized}
          file: {path: altered.onnx, reference: {path: dense.onnx}, targets: [cpu]}
    """)
    outcome = project.run()
    assert set(outcome.causes.values()) == {"mismatch"}
    usual, shared, late, none, _, file = (job["message"] for job in outcome.jobs.values())
    assert "onnx-reference agrees with cpu-unoptimized, and not with wrong" in usual
    assert "alike agrees with wrong, and not with cpu-unoptimized" in shared
    assert "no second opinion" in late and "opinion" not in none
    assert "names the reference itself" in outcome.of("idle")[0]["warnings"][-1]
    assert "opinion" not in file


def test_real_splits(project, needs_target):
    needs_target("migraphx-ref")
    needs_target("webgpu")
    project.suite("""
        models:
          softmax: {path: softmax.onnx, targets: [migraphx-ref]}
          slice: {path: slice.onnx, targets: [migraphx-ref, webgpu]}
          converted: {path: softmax.onnx, targets: [cpu], reference: onnx-reference}
    """)
    softmax, shared, alone, converted = project.run().jobs.values()
    assert [job["cause"] for job in (softmax, shared, alone, converted)] == ["mismatch"] * 3 + [None]
    assert "onnx-reference agrees with cpu-unoptimized" in softmax["message"]
    assert "onnx-reference agrees with migraphx-ref" in shared["message"]


def test_a_reference_that_was_wrong_once_is_corrected(project):
    project.suite("""
        targets: {racy: {backend: rig, options: {fail_once: failed, fail_how: wrong}}}
        models: {m: {path: dense.onnx, dims: {batch: 2}, targets: [cpu], reference: racy}}
    """)
    assert "may have a race" in project.run().green().only["warnings"][0]
    assert "warnings" not in project.run().green().only


def test_a_reference_that_never_repeats_blames_nobody(project):
    project.suite("""
        targets: {racy: {backend: rig, options: {jitter: 0.1}}}
        models: {m: {path: dense.onnx, dims: {batch: [1, 2]}, targets: [cpu], reference: racy}}
    """)
    assert project.run("-j", "1").jobs["m::cpu::batch=2"]["cause"] == "reference"


def test_a_reference_that_contradicts_shape_inference_is_at_fault(project):
    project.suite("""
        targets: {odd: {backend: rig, options: {longer: true}}}
        defaults: {path: dense.onnx, targets: [cpu], reference: odd}
        models: {m: {}, known: {}, target: {targets: [odd], reference: cpu}}
        known_failures: [{match: "known::*", cause: mismatch, reason: shapes}]
    """)
    outcome = project.run()
    found = [(job["status"], job["cause"]) for job in outcome.jobs.values()]
    assert found == [("error", "reference"), ("error", "reference"), ("failed", "mismatch")]
    listed = project.command("accept", "reports/suite").stdout
    assert '"target::odd::batch=1", cause: mismatch' in listed and '"m::' not in listed


def test_a_type_that_cannot_be_carried_is_not_the_targets_fault(project):
    project.model(
        "m.onnx", "g (bfloat16[2] z, string[1] x) => (bfloat16[2] y, string[1] w) { y = Identity (z) w = Identity (x) }"
    )
    project.suite("models: {m: {path: m.onnx, reference: onnx-reference}}")
    job = project.run().only
    assert job["cause"] == "input" and "target is not at fault" in job["message"]


def test_what_is_particular_to_migraphx(project, needs_target):
    needs_target("migraphx-ref")
    project.model("scalar.onnx", "g (float[2, 5] x) => (float[1] y) { y = ReduceMean <keepdims = 0> (x) }")
    project.model("narrow.onnx", "g (bfloat16[7] x) => (float[7] y) { y = Cast <to = 1> (x) }")
    project.suite("""
        targets: {migraphx-ref: {}, odd: {backend: rig, options: {longer: true}}}
        models: {scalar: {path: scalar.onnx}, narrow: {path: narrow.onnx, targets: [migraphx-ref]}}
    """)
    assert list(project.run().causes.values()) == [None, "mismatch", None]


def test_stored_bits_that_are_tagged_as_integers(project):
    project.model("t/model.onnx", "g (bfloat16[2] x) => (bfloat16[2] y) { y = Identity (x) }")
    bits = onnx.numpy_helper.from_array(np.array([0x3F80, 0x4000], np.uint16)).SerializeToString()
    for role in ("input", "output"):
        project.write(f"t/test_data_set_0/{role}_0.pb", bits)
    project.suite("models: {m: {path: t}}")
    notes = project.run().green().only["warnings"]
    assert len(notes) == 2 and all("read as the model's bfloat16" in note for note in notes)


def test_validate_warns_of_what_the_checker_refuses(project):
    project.model("bad.onnx", NEGATE.replace("Neg (x)", "Neg <colour = 1> (x)"))
    project.suite("defaults: {dims: {'*': 2}}\nmodels: {bad: {path: bad.onnx}, good: {path: dense.onnx}}")
    [warning, _] = project.command("validate", "suite.yaml").green().out.splitlines()
    assert "ONNX's checker refuses bad.onnx" in warning and "colour" in warning
