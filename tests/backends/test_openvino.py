"""OpenVINO's CPU device, for real. Its GPU has only the tests of its absence."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from support import AWKWARD, DENSE, NEGATE, with_weights

from suiterun.jobs.batch import BatchWork, run_batch
from suiterun.results.records import Result
from suiterun.workers.faults import Fault
from suiterun.workers.session import RemoteSession

pytestmark = pytest.mark.whole_run

WATCHER = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto", "urllib.Request"):
        with open(os.environ["ATTEMPTS"], "a") as attempts:
            print(event, file=attempts)
        raise OSError("no connections in this test")

sys.addaudithook(refuse)
"""


@pytest.fixture(autouse=True)
def openvino(needs_target):
    needs_target("openvino-cpu")


@pytest.fixture
def batch(project):
    def plan(graph, target="", keys="", **versions):
        project.model("m.onnx", graph, **versions)
        [found] = project.plan(
            f"targets: {{openvino-cpu: {{{target}}}}}\nmodels: {{m: {{path: m.onnx, {keys}}}}}"
        ).batches
        return found

    return plan


@pytest.fixture
def session(batch, slot):
    return lambda *arguments, **versions: RemoteSession(slot, batch(*arguments, **versions).spec.load)


def result_of(batch, slot):
    events = []
    run_batch(BatchWork(batch), slot, events.append)
    return next(event for event in events if isinstance(event, Result))


def test_neither_a_run_nor_its_script_attempts_a_connection_or_writes_at_home(project):
    home, attempts = project.path / "home", project.path / "attempts"
    home.mkdir()
    watched = project.write("watcher/sitecustomize.py", WATCHER).parent
    for name in ("CI", "JENKINS_URL", "OPENVINO_TELEMETRY_OPTOUT", "XDG_CACHE_HOME"):
        project.env.pop(name, None)
    project.env |= {"HOME": str(home), "PYTHONPATH": str(watched), "ATTEMPTS": str(attempts)}
    project.model("m.onnx", "g (int64[2] x) => (int64[2] y) <int64 one = {1}> { y = Add (x, one) }")
    project.suite("models: {m: {path: m.onnx, targets: [openvino-cpu], inputs: {x: {fill: 1099511627777}}}}")
    outcome = project.run(triage=True)
    assert outcome.only["cause"] == "mismatch" and "computes 64-bit integers in 32 bits" in outcome.only["log"]
    [bug] = outcome.results["bugs"]
    script = subprocess.run(
        [sys.executable, outcome.folder / bug["repro"] / "reproduce.py"], env=project.env, capture_output=True
    )
    assert b"WRONG" in script.stdout
    assert not attempts.exists() and not list(home.iterdir())
    subprocess.run(
        [sys.executable, "-c", "import socket; socket.getaddrinfo('127.0.0.1', 1)"],
        env=project.env,
        capture_output=True,
    )
    assert attempts.exists(), "the watcher would not have seen one"


def test_a_sweep_compiles_once_and_says_where_and_how_it_ran(project):
    project.model("m.onnx", DENSE)
    project.suite("""
        targets: {openvino-cpu: {}, low: {backend: openvino, device: CPU, options: {INFERENCE_PRECISION_HINT: bf16}}}
        models:
          m: {path: m.onnx, targets: [openvino-cpu], dims: {batch: {min: 1, max: 8}}, benchmark: {runs: 5, threads: 2}}
          other: {path: m.onnx, targets: [low], precision: bf16}
    """)
    outcome = project.run("--profile")
    jobs = [job for job in outcome.of("m") if not job["id"].endswith("latency")]
    assert [(job["status"], job.get("compiled", False)) for job in jobs] == [("passed", n == 0) for n in range(3)]
    assert all(list(job["nodes"]) == ["CPU in f32"] for job in jobs)
    assert not any(job["status"] == "error" for job in outcome.of("m")) and "FullyConnected" in str(
        outcome.results["profiles"]
    )
    info = outcome.results["targets"]["openvino-cpu"]
    assert (info["runtime"], info["binding"], info["version"][:2]) == ("OpenVINO", "CPU", "20")
    [other] = outcome.of("other")  # A processor that cannot even emulate bf16 keeps to what was asked for.
    assert other["cause"] == (None if list(other["nodes"]) == ["CPU in f32"] else "fallback")


def test_a_precision_that_the_processor_lacks_is_a_fallback(batch, slot):
    # OpenVINO and oneDNN each have a limit of their own.
    older = "precision: fp16, env: {OV_CPU_MAX_ISA: AVX2, ONEDNN_MAX_CPU_ISA: AVX2}"
    result = result_of(batch(DENSE, older, "reference: none"), slot)
    assert (
        result.cause == "fallback"
        and "CPU in f16 took 0 of" in result.message
        and "left on CPU in f32" in result.message
    )


@pytest.mark.parametrize(
    "name", ["initializer-output", "overridable", "no-inputs", "shape-cast", "empty", "colon", "unknown-rank"]
)
def test_awkward_graphs_load_and_give_every_output(batch, slot, name):
    keys = "reference: none" + (", inputs: {x: {shape: [2]}}" if name == "unknown-rank" else "")
    result = result_of(batch(AWKWARD[name], "", keys), slot)
    assert result.status == "passed", result.message


def test_outputs_go_by_position_and_a_renamed_input_is_found(session):
    running = session(
        "g (float[2] x, bool b) => (float[2] y, float[2] z, float[2] w, bool c) { t = Dropout (x) y = Neg (t) z = Identity (y) w = Abs (t) c = Not (b) }"
    )
    got = running.run({"b": np.array(True), "x": np.array([1, -2], np.float32)}, {})
    assert {name: value.tolist() for name, value in got.items()} == {
        "y": [-1, 2],
        "z": [-1, 2],
        "w": [1, 2],
        "c": False,
    }
    with pytest.raises(Fault, match="1 values are given for 2 inputs"):
        running.run({"b": np.array(True)}, {})


@pytest.mark.parametrize(
    ("kind", "number", "dtype"), [("bfloat16", 16, "bfloat16"), ("int4", 22, "int4"), ("float8e5m2", 19, "float8_e5m2")]
)
def test_types_that_numpy_lacks_go_in_and_come_out(session, kind, number, dtype):
    graph = f"g ({kind}[3] a, float[3] b) => (float[3] wide, {kind}[3] narrow) {{ wide = Cast <to = 1> (a) narrow = Cast <to = {number}> (b) }}"
    values = np.array([1, -3, 6], np.float32)
    got = session(graph, opset=21, ir=10).run({"a": values.astype(getattr(ml_dtypes, dtype)), "b": -values}, {})
    assert got["wide"].tolist() == values.tolist()
    assert (got["narrow"].dtype.name, got["narrow"].astype(np.float32).tolist()) == (dtype, (-values).tolist())


def test_weights_that_are_links_as_in_a_hubs_cache(project, slot):
    model, content = with_weights()
    (project.path / "snapshot/weights").mkdir(parents=True)
    os.symlink(project.model("blobs/1", model), project.path / "snapshot/m.onnx")
    os.symlink(project.write("blobs/2", content), project.path / "snapshot/weights/w.bin")
    [batch] = project.plan("models: {m: {path: snapshot/m.onnx, targets: [openvino-cpu]}}").batches
    got = RemoteSession(slot, batch.spec.load).run({"x": np.array([[1, 0, 0]], np.float32)}, {})
    np.testing.assert_allclose(got["y"], np.tanh([[0.5, -1]]), rtol=1e-5)


def test_what_it_cannot_do_is_said(batch, slot):
    missing = result_of(batch("g (float[2, 2] x) => (float y) { y = Det (x) }", "", "reference: none"), slot)
    assert missing.cause == "unsupported" and missing.message.startswith("No conversion rule found")
    fed = result_of(batch(AWKWARD["overridable"], "", "reference: none, inputs: {w: {fill: 3}}"), slot)
    assert fed.cause == "unsupported" and "inputs with a default: w" in fed.message
    double = result_of(batch(NEGATE.replace("float", "double"), "", "reference: none"), slot)
    assert "OpenVINO computes float64 in 32 bits" in double.warnings


def test_each_runtime_checks_its_own_devices(project):
    project.model("m.onnx", NEGATE)
    targets = "targets:\n  a: {backend: openvino, device: AUTO}\n  b: {device: cpu}\n  c: {backend: openvino, device: GPU.1}\n"
    problems = project.problems(targets + "models: {m: {path: m.onnx}}")
    assert [line for line, _ in problems] == [2, 3] and "gpu.1" in problems[0][1] and "MIGraphX" in problems[1][1]


def test_an_intel_gpu_is_broken_only_if_it_is_there_with_its_driver(project):
    code = "import sys, pathlib; from suiterun.backends.openvino.backend import absence; print(repr(absence('GPU', 'why', pathlib.Path(sys.argv[1]))))"

    def state():
        return subprocess.run([sys.executable, "-c", code, project.path], capture_output=True, text=True).stdout

    assert state().startswith("NotInstalled('no Intel GPU")
    project.write("sys/class/drm/renderD128/device/vendor", "0x8086\n")
    project.write("dev/dri/renderD128", "")
    assert state().startswith("NotInstalled(\"Intel's OpenCL driver")
    project.write("etc/OpenCL/vendors/intel.icd", "")
    assert state().startswith("RuntimeError('an Intel GPU is present")
