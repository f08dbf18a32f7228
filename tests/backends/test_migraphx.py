"""MIGraphX's `ref` target: a real implementation that needs no GPU."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support import DENSE, ROOT

from suiterun.storage.cache import Cache
from suiterun.workers.faults import Fault
from suiterun.workers.probe import check
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

pytestmark = pytest.mark.whole_run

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
    with Cache(None) as cache, closing(WorkerSlot(cache)) as slot, pytest.raises(Fault, match=r"range 1\.\.4"):
        RemoteSession(slot, batch.spec.load).run({"x": np.ones((5, 3), np.float32)}, {})


def test_a_c_library_with_no_bf16_says_which_rocm_has_it(project, needs_target, slot):
    """The real library, with that one function renamed."""
    needs_target("migraphx-ref")
    project.model("m.onnx", DENSE)

    def target(keys):
        return project.plan(f"targets: {{migraphx-ref: {keys}}}\nmodels: {{m: {{path: m.onnx}}}}").batches[0].target

    runtime = check(target("{}"), slot)
    if runtime.binding != "C library":
        pytest.skip("AMD's Python module is installed")
    [library] = (Path(file) for file in runtime.files if "libmigraphx_c.so" in file)
    older = project.write("older/lib.so", library.read_bytes().replace(b"_quantize_bf16\0", b"_quantize_none\0"))
    project.write("older/sitecustomize.py", f"import ctypes; ctypes.CDLL({str(older)!r})")
    with pytest.raises(Fault, match=r"C library has no bf16.* from ROCm 7") as raised:
        check(target(f"{{precision: bf16, env: {{PYTHONPATH: {older.parent}}}}}"), slot)
    assert raised.value.cause == "unavailable"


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
