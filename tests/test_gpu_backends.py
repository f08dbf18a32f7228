"""MIGraphX's `ref` target and WebGPU on a software driver: real implementations that need no GPU."""

import subprocess
import sys
import sysconfig
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support import DENSE, MINILM, ROOT, parse

from suiterun.backends import LoadRequest
from suiterun.backends.ort_providers import options_for
from suiterun.cache import Cache
from suiterun.schedule.runner import offload_problem
from suiterun.schedule.session import Session
from suiterun.schedule.station import Station
from suiterun.schedule.worker import Fault

CPU_ONLY = "g (float[2, 2, 2] x) => (float[2] y) { y = Det (x) }"


@pytest.fixture
def migraphx(project, needs_target):
    needs_target("migraphx-ref")
    del project.env["PYTHONPATH"]

    def run(graph, keys="", target="", opset=17):
        project.model("m.onnx", graph, opset=opset)
        project.suite(f"targets: {{migraphx-ref: {{{target}}}}}\nmodels: {{m: {{path: m.onnx, {keys}}}}}")
        return project.run()

    return run


def test_one_suite_passes_on_three_implementations_with_one_migraphx_compile(project, needs_target):
    needs_target("migraphx-ref")
    needs_target("webgpu")
    project.suite(f"""
        targets: {{cpu: {{}}, migraphx-ref: {{}}, webgpu: {{}}}}
        models:
          m: {{path: {ROOT}/suites/models/convolution.onnxtxt, dims: {{batch: {{min: 1, max: 8, opt: 4}}}}}}
    """)
    outcome = project.run().green()
    compiled = [job for job in outcome.jobs.values() if job["target"] == "migraphx-ref"]
    assert [(job["shapes"], job.get("compiled", False)) for job in compiled] == [("dynamic", n == 0) for n in range(3)]
    assert "WebGpuExecutionProvider" in outcome.jobs["m::webgpu::batch=8"]["nodes"]
    targets = outcome.results["targets"]
    assert targets["migraphx-ref"]["binding"] in ("C library", "Python module")
    assert targets["migraphx-ref"]["version"][0].isdigit()
    assert targets["webgpu"].get("software", False) == ("software" in targets["webgpu"]["devices"][0])


def test_minilm_passes_on_migraphx(project, needs_target, hub):
    needs_target("migraphx-ref")
    project.suite(f"models: {{m: {{path: {MINILM}, targets: [migraphx-ref], dims: {{sequence_length: [2, 3]}}}}}}")
    assert {job["shapes"] for job in project.run().green().jobs.values()} == {"static"}


def test_migraphx_scalars_strides_types_and_output_names(migraphx):
    migraphx("""g (float s, float[2, 3] x, bool[2] b, float16[2] h, int64[2] i)
        => (float z, float[3, 2] t, float[2, 2, 3] e, bool[2] nb, float16[2] nh, int64[2] ni, bfloat16[2, 3] narrow)
        <int64[3] wide = {2, 2, 3}> {
        nh = Neg (h)
        ni = Neg (i)
        nb = Not (b)
        e = Expand (x, wide)
        t = Transpose (x)
        z = Neg (s)
        narrow = Cast <to = 16> (x)
    }""").green()


@pytest.mark.parametrize(("precision", "step"), [("fp16", 1e-2), ("bf16", 5e-2)])
def test_migraphx_reduced_precision_is_really_reduced(migraphx, precision, step):
    margin = migraphx(DENSE, "dims: {batch: 50}", f"precision: {precision}").green().only["margin"]
    assert margin * step > 1e-5  # float32's own rounding is a hundred times smaller.


COUNTING = """g (float[1] x) => (float[1] y%s) <bool go = {1}, float[1] one = {1}, float[1] end = {30}> {
    y%s = Loop ("", go, x) <body = b (int64 i, bool c, float[1] v) => (bool more, float[1] w%s) {
        w = Add (v, one)
        below = Less (w, end)
        more = Squeeze (below)
        seen = Neg (w)
    }>
}"""


def test_migraphx_loops_run_past_ten_iterations_or_say_why_not(migraphx):
    assert "max_loop_iterations" in migraphx(COUNTING % ("", "", "")).green().only["warnings"][0]
    assert migraphx(COUNTING % ("", "", ""), target="options: {max_loop_iterations: 10}").only["cause"] == "mismatch"
    scanning = migraphx(COUNTING % (", float[n, 1] all", ", all", ", float[1] seen")).only
    assert scanning["cause"] == "unsupported" and "max_loop_iterations" in scanning["message"]


@pytest.mark.parametrize(
    ("graph", "keys", "words"),
    [
        (CPU_ONLY, "", "Unknown operator: Det"),
        ("g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add (x, w) }", "inputs: {w: {}}", "would ignore"),
        ("g (bfloat16[2] x) => (bfloat16[2] y) { y = Identity (x) }", "", "cannot be fed x (bfloat16)"),
    ],
)
def test_what_migraphx_cannot_do_is_unsupported_with_its_reason(migraphx, graph, keys, words):
    job = migraphx(graph, keys).only
    assert job["cause"] == "unsupported" and words in job["message"]


def test_a_failed_dynamic_compile_is_a_result(migraphx):
    graph = (ROOT / "suites/models/lstm.onnxtxt").read_text().partition("\n")[2]
    assert (
        migraphx(graph, "dims: {steps: [1, 2]}").green().jobs["m::migraphx-ref::batch=1,steps=2"]["shapes"] == "static"
    )
    jobs = migraphx(graph, "dims: {steps: [1, 2]}", "shapes: dynamic").jobs.values()
    assert {(job["status"], job["shapes"]) for job in jobs} == {("error", "dynamic")}


def test_migraphx_refuses_a_size_outside_its_range(project, needs_target):
    needs_target("migraphx-ref")
    project.model("m.onnx", DENSE)
    [batch] = project.plan("models: {m: {path: m.onnx, targets: [migraphx-ref], dims: {batch: [1, 4]}}}").batches
    with Cache(None) as cache, closing(Station(cache)) as station, pytest.raises(Fault, match=r"range 1\.\.4"):
        Session(station, batch.subject.setup).run({"x": np.ones((5, 3), np.float32)}, {})


def test_a_model_that_crashes_migraphx_costs_one_job(project, needs_target, onnx_cases):
    needs_target("migraphx-ref")
    project.suite(f"""
        targets: {{migraphx-ref: {{}}}}
        models:
          bad: {{path: {onnx_cases}/test_nllloss_NCd1d2d3_sum_weight_high_ii}}
          good: {{path: {onnx_cases}/test_abs}}
    """)
    assert list(project.run("-j", "1").causes.values()) == ["crash", None]


def test_the_older_scripts_flags_drive_migraphx(project, needs_target):
    needs_target("migraphx-ref")
    project.model("case/net.onnx", DENSE)
    project.suite("models: {m: {path: case/net.onnx, data: case, dims: {batch: [1, 3]}}}")
    project.command("record", "suite.yaml").green()
    for flag in (["--default_dyn_dim_value", "{1, 4, 2}"], ["--map_dyn_input_dims", '{"x": {{1, 4, 2}, {3, 3}}}']):
        jobs = project.command("case", "--target", "ref", *flag, folder="reports/case").green().jobs
        assert [(job["target"], job["shapes"]) for job in jobs.values()] == [("migraphx-ref", "dynamic")] * 2
    narrow = project.command("case", "--target", "ref", "--default_dyn_dim_value", "{1, 2, 0}", folder="reports/case")
    assert list(narrow.causes.values()) == [None, "input"]


def test_what_webgpu_leaves_to_the_cpu_is_a_fallback(project, needs_target):
    needs_target("webgpu")
    project.model("none.onnx", CPU_ONLY)
    project.model("half.onnx", "g (float[2, 2, 2] x) => (float[2] y) { d = Det (x)\n y = Tanh (d) }")
    project.model("folded.onnx", "g () => (float[2] y) <float[2] c = {1, 2}> { y = Neg (c) }")
    project.suite("""
        targets: {webgpu: {}, all: {provider: webgpu, min_offload: 1}, any: {provider: WebGpuExecutionProvider, min_offload: 0}}
        models: {none: {path: none.onnx}, half: {path: half.onnx}, folded: {path: folded.onnx, targets: [webgpu]}}
    """)
    outcome = project.run()
    assert list(outcome.causes.values()) == ["fallback", "fallback", None, None, "fallback", None, None]
    assert "left on CPUExecutionProvider: Det" in outcome.jobs["none::webgpu::default"]["message"]
    assert outcome.jobs["half::webgpu::default"]["nodes"] == {"CPUExecutionProvider": 1, "WebGpuExecutionProvider": 1}
    assert "folded to no nodes" in outcome.jobs["folded::webgpu::default"]["warnings"][0]


def test_a_plugin_provider_by_its_full_name_and_library(project, needs_target):
    needs_target("webgpu")
    import onnxruntime_ep_webgpu

    project.model("m.onnx", DENSE)
    project.suite(f"""
        targets:
          own: {{provider: WebGpuExecutionProvider, libraries: [{onnxruntime_ep_webgpu.get_library_path()}]}}
          missing: {{provider: NoSuchExecutionProvider}}
        models: {{m: {{path: m.onnx}}}}
    """)
    assert list(project.run().causes.values()) == [None, "unavailable"]


@pytest.mark.parametrize(("gpus", "status"), [(0, "skipped"), (1, "error")])
def test_webgpu_with_no_adapter_is_forgiven_only_where_there_is_no_gpu(project, needs_target, gpus, status):
    needs_target("webgpu")
    project.gpus(gpus)
    project.env |= {"VK_ICD_FILENAMES": "none.json", "ROCR_VISIBLE_DEVICES": ""}
    project.model("m.onnx", DENSE)
    project.suite("targets: {webgpu: {optional: true}}\nmodels: {m: {path: m.onnx}}")
    assert project.run().only["status"] == status


def test_a_heavy_node_on_the_cpu_breaks_the_default_rule():
    loaded = {"provider": "GPU", "nodes": {"GPU": 9, "CPU": 2}, "left": [["CPU", "s", "Shape"], ["CPU", "c", "Conv"]]}
    assert offload_problem(loaded, None).endswith("left on CPU: c (Conv)")
    assert offload_problem(loaded, 0.8) is None and offload_problem(loaded, 0.9)


def test_a_session_that_lands_on_the_cpu_is_an_error_even_when_optional(project):
    """The GPU is only declared, so ONNX Runtime really does hand back a CPU session."""
    project.gpus(1)
    project.model("m.onnx", DENSE)
    project.suite("targets: {cuda: {optional: true}}\nmodels: {m: {path: m.onnx}}")
    job = project.run().only
    if "has no CUDAExecutionProvider" not in job["message"]:  # As on a platform with no GPU wheel.
        assert (job["status"], job["cause"]) == ("error", "unavailable")


def options(provider, precision="fp32", plugin=False, own=None, **request):
    target = {"provider": provider, "precision": precision, "options": own or {}}
    return options_for(target, LoadRequest("m.onnx", {}, 1, **request), plugin)


def test_provider_options():
    """No hardware has checked these: they are what the providers' documentation asks for."""
    assert options("cuda")[0] == {"use_tf32": "0"}
    assert options("cuda", "tf32", own={"enable_cuda_graph": False})[0] == {"use_tf32": "1", "enable_cuda_graph": "0"}
    assert options("migraphx", "bf16")[0] == {"migraphx_bf16_enable": "1"}
    assert options("migraphx", "fp16", plugin=True)[0] == {"fp16_enable": "1"}
    ranges = {"a": [(1, 8, [2]), (3, 3, [])], "b": [(1, 9, [])], "scalar": []}
    assert options("tensorrt", "fp16", ranges=ranges, engine_folder="engines")[0] == {
        "trt_fp16_enable": "True",
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": "engines",
        "trt_profile_min_shapes": "a:1x3,b:1",
        "trt_profile_opt_shapes": "a:2x3,b:5",
        "trt_profile_max_shapes": "a:8x3,b:9",
    }
    found, [warning] = options("tensorrt", ranges={"input:0": [(1, 8, [])]})
    assert found == {} and "profile syntax" in warning


def test_a_targets_own_python_sees_none_of_our_packages(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.path / "other"], check=True)
    [theirs] = (project.path / "other").glob("lib/*/site-packages")
    ours = Path(sysconfig.get_path("purelib"))
    for name in ("numpy", "numpy.libs", "onnxruntime"):
        (theirs / name).symlink_to(ours / name)
    project.env["PYTHONPATH"] = str(ours)
    project.write(
        "launcher", '#!/bin/sh\necho "$GREETING $ORT_DISABLE_TELEMETRY" > seen\nexec other/bin/python "$@"\n'
    ).chmod(0o755)
    del project.env["ORT_DISABLE_TELEMETRY"]
    project.model("m.onnx", parse("g (bfloat16[4] x) => (bfloat16[4] y) { y = Identity (x) }"))
    project.suite("""
        targets:
          own: {provider: cpu, python: ./launcher, env: {GREETING: "${WHO:-hello}"}}
          leak: {backend: onnx-reference, python: other/bin/python, optional: true}
        models: {m: {path: m.onnx}}
    """)
    assert [job["status"] for job in project.run().green().jobs.values()] == ["passed", "skipped"]
    assert (project.path / "seen").read_text() == "hello 1\n"


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda", "tensorrt", "ort-migraphx", "migraphx-gpu", "webgpu"])
def test_on_hardware(project, target):
    line = next(line for line in project.command("targets").stdout.splitlines() if line.split()[0] == target)
    if line.split()[1] == "absent" or "software adapter" in line:
        pytest.skip(line)
    precisions = {"cuda": ["tf32"], "tensorrt": ["tf32", "fp16", "bf16"], "webgpu": []}.get(target, ["fp16", "bf16"])
    for precision in ["fp32", *precisions]:
        project.suite(f"""
            targets: {{{target}: {{precision: {precision}}}}}
            models:
              m: {{path: {ROOT}/suites/models/convolution.onnxtxt, dims: {{batch: {{min: 1, max: 8}}}}, benchmark: {{runs: 9}}}}
        """)
        outcome = project.run().green()
        assert len(outcome.jobs) == 6 and all(job.get("device") or target == "webgpu" for job in outcome.jobs.values())
