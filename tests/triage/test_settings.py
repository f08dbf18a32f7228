"""Triage over a target's settings, and findings that earlier ones got wrong. The faults are the runtimes' own."""

import onnx
import pytest

pytestmark = pytest.mark.whole_run


def narrowed(project, target, models, keys=""):
    for name, (graph, opset) in models.items():
        project.model(f"{name}.onnx", graph, opset=opset, ir=10)
    project.suite(f"targets: {{{target}: {{}}}}\nmodels: {{m: {{path: '*.onnx', invariants: false, {keys}}}}}")
    run = project.run(triage=True)
    for repro in run.folder.glob("repro/*/model.onnx"):
        onnx.checker.check_model(repro, full_check=True)
    return run, {job["model"][2:-5]: job["triage"] for job in run.jobs.values()}


def test_openvino(project, needs_target):
    needs_target("openvino-cpu")
    models = {
        "dynamic": ("g (uint8[1,4,10] a, uint8[n,4,10] b) => (uint8[n,4,10] y) { c = Max (b, b) y = Div (a, c) }", 17),
        "alone": ('g (float[1,4,2,2] x) => (float[1,1,4,8] y) <int64[8] p = {0,0,0,1,0,0,0,1}> { t = Pad <mode = "wrap"> (x, p) y = DepthToSpace <blocksize = 2> (t) }', 19),
        "uneven": ("g (float[1,8] x) => (float[1,3] a, float[1,3] b, float[1,2] c) { a, b, c = Split <axis = -1, num_outputs = 3> (x) }", 21),
    }  # fmt: skip
    _, found = narrowed(project, "openvino-cpu", models, "dims: {n: [1, 3]}")
    assert (found["dynamic"]["nodes"], found["dynamic"]["settings"]) == (["Div#1"], {"shapes": "dynamic"})
    assert found["alone"]["nodes"] == ["Pad#0"] and "settings" not in found["alone"]
    assert "num_outputs" not in found["uneven"]["summary"] and found["uneven"]["repro"]


def test_a_type_that_is_kept_in_fewer_bits_is_one_bug_and_can_be_accepted(project, needs_target):
    needs_target("openvino-cpu")
    models = {
        "sum": ("g (int64[4] x) => (int64[4] y) <int64 big = {5000000000}> { y = Add (x, big) }", 17),
        "product": ("g (int64[4] x) => (int64[4] y) <int64 big = {2000000000}> { y = Mul (x, big) }", 17),
        "double": ("g (double[40] x) => (double[40] y) { y = Sigmoid (x) }", 17),
    }
    run, _ = narrowed(project, "openvino-cpu", models)
    assert [(bug["ops"], bug["when"], len(bug["jobs"])) for bug in run.results["bugs"]] == [
        ([], {"type": "int64"}, 2),
        ([], {"type": "float64"}, 1),
    ]
    project.write("known.yaml", project.command("accept", "--by-bug", run.folder).stdout)
    project.suite((project.path / "suite.yaml").read_text() + "\nknown_failures: known.yaml")
    assert {job["status"] for job in project.run().green().jobs.values()} == {"xfailed"}


def test_a_fusion_that_gives_nan_is_not_amplified_rounding(project, needs_target):
    needs_target("webgpu")
    graph = "g (float[1,3,4,4] x) => (float[1,2,4,4] y) <float[2,3,1,1] w = {-0.4,-0.66,-0.12,0.21,0.57,0.05}> { [conv] c = Conv (x, w) [act] y = Tanh (c) }"
    [found] = narrowed(project, "webgpu", {"fused": (graph, 17)}, "values: [wide]")[1].values()
    assert (found["nodes"], found["settings"]["optimizer"]) == (["conv", "act"], "ConvActivationFusion")


def test_migraphx(project, needs_target):
    needs_target("migraphx-ref")
    models = {
        "casts": ("g (int32[8] x) => (float[8] y) { b = Cast <to = 9> (x) y = Cast <to = 1> (b) }", 17),
        "pool": ("g (float[n,2,9,9] x) => (float[n,2,?,?] y) { y = AveragePool <kernel_shape = [2,2], pads = [1,1,1,1], count_include_pad = 1> (x) }", 19),
    }  # fmt: skip
    _, found = narrowed(project, "migraphx-ref", models, "dims: {n: [1, 2]}")
    assert len(found["casts"]["nodes"]) == 2 and found["pool"] is None


def test_a_rewrite_rule_is_named_with_its_level(project):
    graph = "g (double[4] x) => (double[4] y) <double low = {0.5}> { r = Relu (x) y = Clip (r, low) }"
    [found] = narrowed(project, "cpu", {"rule": (graph, 17)})[1].values()
    assert found["settings"] == {"optimization": "basic", "optimizer": "FuseReluClip"}
    assert "It shows only with the optimizer FuseReluClip (at the optimization level basic)." in found["summary"]


def test_a_fault_that_needs_an_earlier_case_can_be_accepted(project):
    project.model("m.onnx", "g (float[n] x) => (float[n] y) { [neg] t = Neg (x) y = Abs (t) }")
    project.suite("""
        targets: {t: {backend: rig, options: {wrong_node: neg, wrong_after: 1}}}
        models: {m: {path: m.onnx, dims: {n: [1, 2]}, invariants: false}}
        known_failures: [{match: "*", op: Neg, cause: mismatch, reason: stale}]
    """)
    assert [job["status"] for job in project.run().green().jobs.values()] == ["passed", "xfailed"]
