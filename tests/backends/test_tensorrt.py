"""The native TensorRT backend. TensorRT-RTX really parses and builds; `rig/tensorrt_gpu` stands in for the GPU."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
from support import DENSE, RIG, ROOT, need

pytestmark = pytest.mark.xdist_group("nvidia")

RTX = "targets: {rtx: {product: rtx, compile_only: true}}\n"
RESHAPE = "g (float[n, 6] x, int64[2] s) => (float[?, ?] y) { y = Reshape (x, s) }"
BURIED = "g (float[n, 2, 2] x) => (float[n] y) { a = Neg (x)\n b = Tanh (a)\n [det] c = Det (b)\n y = Abs (c) }"
JOINED = (
    "g (float[a] x, float[b] z, float[both] w) => (float[both] y) { j = Concat <axis = 0> (x, z)\n y = Add (j, w) }"
)


@pytest.fixture(autouse=True)
def installed():
    need(find_spec("tensorrt_rtx") and find_spec("polygraphy"), "the `trt-rtx` extra is not installed")


@pytest.fixture
def gpu(project, nvidia_libraries):
    """Returns the `env` of a target on the stand-in GPU."""
    project.gpus(1)
    variables = {"PYTHONPATH": RIG / "tensorrt_gpu", "LD_LIBRARY_PATH": nvidia_libraries / "cuda"}
    variables["RIG_CALLS"] = project.path / "builds"
    return lambda **more: f"env: {json.dumps({name: str(own) for name, own in (variables | more).items()})}"


def builds(project):
    lines = (project.path / "builds").read_text().splitlines() if (project.path / "builds").exists() else []
    (project.path / "builds").unlink(missing_ok=True)
    return [own for own in map(json.loads, lines) if own["profile"] != {"x": [[2, 2]] * 3}]  # That is the tiny model.


@pytest.mark.whole_run
def test_a_refusal_has_the_parsers_reason_and_is_narrowed_to_its_node(project):
    project.model("buried.onnx", BURIED)
    project.suite(
        RTX
        + f"models: {{m: {{path: buried.onnx, dims: {{n: [1, 4]}}}}, flow: {{path: {ROOT}/suites/models/control-flow.onnxtxt}}}}"
    )
    outcome = project.run(triage=True)
    refused, unbuilt = outcome.jobs["m::rtx::compile"], outcome.jobs["flow::rtx::compile"]
    assert (refused["cause"], refused["triage"]["nodes"]) == ("unsupported", ["det"])
    assert refused["message"].startswith("the parser refuses Det 'det' [UNSUPPORTED_NODE at ")
    assert (unbuilt["cause"], unbuilt["triage"]["origin"]["ops"]) == ("load", ["If", "Loop"])
    assert "No nesting relationship" in unbuilt["message"] and "driver" not in unbuilt["message"]
    for job, words in ((refused, "refuses Det"), (unbuilt, "No nesting")):
        folder = outcome.folder / job["triage"]["repro"]
        ended = subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True)
        assert ended.returncode == 1 and words in ended.stderr
        assert "checker refuses" not in (folder / "README.md").read_text()
    accepted = project.command("accept", "--by-bug", outcome.folder / "results.json").stdout
    project.suite((project.path / "suite.yaml").read_text() + f"\nknown_failures:\n{accepted}")
    assert {job["status"] for job in project.run().green().jobs.values()} == {"xfailed"}


@pytest.mark.whole_run
def test_engines_run_through_polygraphy_with_one_profile_and_every_kind_of_value(project, gpu):
    graphs = {
        "dense": DENSE,
        "joined": JOINED,
        "reshape": RESHAPE,
        "through": "g (float[n] x, bool b) => (float[n] x, bool y) { y = Not (b) }",
        "wide": "g (double[n] x) => (double[n] y) { y = Neg (x) }",
        "narrow": "g (bfloat16[n] x) => (bfloat16[n] y) { y = Identity (x) }",
    }
    for name, graph in graphs.items():
        project.model(f"{name}.onnx", graph)
    project.suite(f"""
        targets: {{trt-rtx: {{{gpu(POLYGRAPHY_AUTOINSTALL_DEPS=1, POLYGRAPHY_INSTALL_CMD="false")}}}}}
        models:
          dense: {{path: dense.onnx, dims: {{batch: {{min: 1, max: 8, opt: 4}}}}, stable: {{runs: 3}}, benchmark: {{runs: 4, threads: 2}}}}
          joined: {{path: joined.onnx, dims: {{a: [1, 2, 9], b: [1, 4], both: a + b}}}}
          reshape: {{path: reshape.onnx, dims: {{n: [1, 2]}}, repeats: 3}}
          through: {{path: through.onnx, dims: {{n: [0, 3]}}}}
          wide: {{path: wide.onnx, dims: {{n: 3}}, tolerance: {{rtol: 1e-6}}}}
          narrow: {{path: narrow.onnx, dims: {{n: 3}}}}
    """)
    outcome = project.run().green()
    made = builds(project)
    assert {(own["tf32"], own["strongly_typed"]) for own in made} == {(False, True)}
    profiles = [own["profile"] for own in made]
    assert {"x": [[1, 3], [4, 3], [8, 3]]} in profiles
    [joined] = [own for own in profiles if "w" in own]
    assert joined["w"] == [[2], [joined["x"][1][0] + joined["z"][1][0]], [13]]
    reshapes = [own for own in profiles if "s" in own]
    assert len(reshapes) > 1 and all(own["s"][0] == own["s"][2] and own["x"][0] == own["x"][2] for own in reshapes)
    assert "an engine for each case" in outcome.of("reshape")[0]["warnings"][0]
    assert "float64 in float32" in outcome.of("wide")[0]["warnings"][0]
    assert outcome.invariants["dense::trt-rtx::invariants"]["message"] == "batch and memory hold"
    assert outcome.jobs["dense::trt-rtx::batch=4::latency"]["benchmark"]["peak_gpu_bytes"] >> 20 == 300


@pytest.mark.whole_run
def test_the_precision_is_the_files_except_on_tensorrt_10(project, gpu):
    project.model("dense.onnx", DENSE)
    project.suite(f"""
        targets:
          ten: {{backend: tensorrt, precision: fp16, {gpu(RIG_TENSORRT="10.16")}}}
          eleven: {{backend: tensorrt, precision: fp16, {gpu(RIG_TENSORRT="11.4")}}}
          trt: {{precision: tf32, {gpu(RIG_TENSORRT="11.4")}}}
        models: {{m: {{path: dense.onnx, invariants: false}}}}
    """)
    outcome = project.run()
    assert list(outcome.causes.values()) == [None, "unavailable", None]
    assert "would ignore `precision: fp16`" in outcome.jobs["m::eleven::batch=1"]["message"]
    made = {(own["tf32"], own["strongly_typed"], *own["flags"]) for own in builds(project)}
    assert made == {(False, False, "FP16"), (True, True)}
    [(_, words)] = project.problems("targets: {trt-rtx: {precision: fp16}}\nmodels: {m: {path: dense.onnx}}")
    assert "whose precision is the file's" in words


@pytest.mark.whole_run
def test_an_engine_is_cached_by_the_models_content(project, gpu):
    project.suite(
        f"targets: {{trt-rtx: {{engine_cache: true, {gpu()}}}}}\nmodels: {{m: {{path: m.onnx, invariants: false}}}}"
    )
    made = []
    for graph in (DENSE, DENSE, DENSE.replace("0.25", "0.3")):
        project.model("m.onnx", graph)
        project.run().green()
        made.append(len(builds(project)))
    assert made == [1, 0, 1]


@pytest.mark.whole_run
def test_with_no_driver_a_real_engine_does_not_load_and_the_target_is_broken(project):
    project.gpus(1)
    project.model("m.onnx", DENSE)
    project.suite("targets: {trt-rtx: {optional: true}}\nmodels: {m: {path: m.onnx}}")
    job = project.run().only
    assert (job["status"], job["cause"]) == ("error", "unavailable") and "driver" in job["message"]


def test_polygraphy_installs_nothing_and_finds_the_wheel_of_cuda_13(project, nvidia_libraries):
    project.write("site/nvidia/cu13/lib/libcudart.so.13", (nvidia_libraries / "cuda/libcudart.so.13").read_bytes())
    code = """if True:
        from suiterun.backends.tensorrt.engines import polygraphy_runner
        polygraphy_runner("rtx")
        from polygraphy import config, cuda
        print(config.AUTOINSTALL_DEPS, cuda.wrapper().handle._name)
    """
    variables = os.environ | {"POLYGRAPHY_AUTOINSTALL_DEPS": "1", "PYTHONPATH": str(project.path / "site")}
    installs, library = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True).split()[-2:]
    assert installs == "False" and "libcudart.so" in library
    assert library.startswith((str(project.path), "/usr/local/cuda"))  # A toolkit serves as well.


def test_a_suites_own_target_of_the_same_name_keeps_its_provider(project):
    project.model("m.onnx", DENSE)
    [batch] = project.plan("targets: {trt: {provider: tensorrt}}\nmodels: {m: {path: m.onnx}}").batches
    assert (batch.target.backend, batch.target.provider) == ("onnxruntime", "tensorrt")
