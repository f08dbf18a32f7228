"""ONNX Runtime's providers. WebGPU runs for real, on a software driver."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import DENSE, parse

from suiterun.backends import LoadRequest
from suiterun.backends.ort.options import options_for
from suiterun.workers.offload import Placement, offload_problem

CPU_ONLY = "g (float[2, 2, 2] x) => (float[2] y) { y = Det (x) }"


@pytest.mark.whole_run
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


@pytest.mark.whole_run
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


@pytest.mark.whole_run
@pytest.mark.parametrize(("gpus", "status"), [(0, "skipped"), (1, "error")])
def test_webgpu_with_no_adapter_is_forgiven_only_where_there_is_no_gpu(project, needs_target, gpus, status):
    needs_target("webgpu")
    project.gpus(gpus)
    project.env |= {"VK_ICD_FILENAMES": "none.json", "ROCR_VISIBLE_DEVICES": ""}
    project.model("m.onnx", DENSE)
    project.suite("targets: {webgpu: {optional: true}}\nmodels: {m: {path: m.onnx}}")
    assert project.run().only["status"] == status


def test_a_heavy_node_on_the_cpu_breaks_the_default_rule():
    loaded = Placement({"GPU": 9, "CPU": 2}, "GPU", (("CPU", "s", "Shape"), ("CPU", "c", "Conv")))
    assert offload_problem(loaded, None).endswith("left on CPU: c (Conv)")
    assert offload_problem(loaded, 0.8) is None and offload_problem(loaded, 0.9)


@pytest.mark.whole_run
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
    """No hardware has checked these. test_nvidia.py gives those of CUDA and TensorRT to the real providers."""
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


@pytest.mark.whole_run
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
