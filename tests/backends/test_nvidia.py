"""ONNX Runtime's real providers for NVIDIA's GPUs, over the stand-in libraries of tests/rig.

No kernel runs, so these test options, placement and errors, and never a value.
"""

import os
import platform
import shutil
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from isolated import can_isolate
from msgspec.structs import replace
from support import DENSE, need

from suiterun.results.records import Result
from suiterun.storage.cache import Cache
from suiterun.triage.upstream import Evidence
from suiterun.triage.upstream.report import confirm
from suiterun.triage.upstream.script import write_script
from suiterun.workers import probe, spawn
from suiterun.workers.devices import Device
from suiterun.workers.faults import Fault
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

pytestmark = pytest.mark.xdist_group("nvidia")
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="only the x86-64 wheels have this provider")

CUDA, TENSORRT, RTX = "CUDAExecutionProvider", "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider"
CHAIN = "g (float[n] x) => (float[n] y) { [first] a = Neg (x)\n [second] y = Tanh (a) }"
RESHAPE = "g (float[n] x, int64[2] s) => (float[?, ?] y) { y = Reshape (x, s) }"
SPLIT = "options: {trt_op_types_to_exclude: Neg}"
FEEDS = {"x": np.ones(4, np.float32)}
NO_ENGINE = "failed to create engine"  # As far as the stand-ins go.


class Machine:
    """One declared GPU, and the parts of NVIDIA's software that a test installs."""

    def __init__(self, project, libraries, monkeypatch, slot):
        self.project, self.libraries, self.set, self.slot = project, libraries, monkeypatch.setenv, slot
        self.set("RIG_CALLS", str(project.path / "calls"))
        self.install("cuda", "cudnn", "tensorrt")

    def install(self, *parts):
        self.slot.close()
        self.set("LD_LIBRARY_PATH", ":".join(str(self.libraries / part) for part in parts))

    def wheel(self, *names):
        """As NVIDIA's wheel has them: in a package, and on no library path. Each is a name, or a pair to rename."""
        folder = self.project.write(
            "site/tensorrt_libs/__init__.py",
            "import ctypes, glob\nfor path in glob.glob(__path__[0] + '/*.so*'): ctypes.CDLL(path)",
        ).parent
        for name in names:
            shutil.copy(self.libraries / "tensorrt" / f"{name.partition('.')[0]}.so.10", folder / name)
        self.set("PYTHONPATH", str(folder.parent))
        self.install("cuda", "cudnn")

    def batch(self, keys, graph=DENSE, entry=""):
        self.project.model("repro/model.onnx", graph)
        text = f"targets: {{t: {{{keys}}}}}\nmodels: {{m: {{path: repro/model.onnx, reference: none, {entry}}}}}"
        return self.project.plan(text).batches[0]

    def session(self, keys, graph=CHAIN, entry="dims: {n: {min: 2, max: 8, opt: 4}}"):
        return RemoteSession(self.slot, self.batch(keys, graph, entry).spec.load)

    def state(self, keys):
        infos = []
        probe.probe(self.batch(keys).target, self.slot, infos.append)
        return infos[0].state, infos[0].reason

    def calls(self, start):
        """Since the last time of asking."""
        file = self.project.path / "calls"
        lines = file.read_text().splitlines() if file.exists() else []
        file.unlink(missing_ok=True)
        return {line.removeprefix(start).strip() for line in lines if line.startswith(start)}


@pytest.fixture
def machine(project, nvidia_libraries, monkeypatch):
    gpu = Device("nvidia", 1, "Rig GPU", "GPU-rig1", "580.1", {"CUDA_VISIBLE_DEVICES": "GPU-rig1"}, "0000:a1:00.0")
    with Cache(None) as cache, closing(WorkerSlot(cache, gpu)) as slot:
        yield Machine(project, nvidia_libraries, monkeypatch, slot)


def test_cuda_takes_the_nodes_and_uses_tf32_only_when_asked(machine):
    for precision, math_mode in (("fp32", "0"), ("tf32", "3")):
        session = machine.session(f"provider: cuda, precision: {precision}", DENSE, "")
        session.run({"x": np.ones((1, 3), np.float32)}, {})
        assert session.placement.nodes == {CUDA: 2} and max(machine.calls("math mode"), default="0") == math_mode


def test_a_gpu_that_computes_nothing_is_broken(machine):
    state, reason = machine.state("provider: cuda")
    assert state == "broken" and "gets a 2 by 2 test model wrong" in reason


@pytest.mark.whole_run
def test_without_cudnn_an_optional_cuda_target_is_unavailable(machine, project):
    machine.install("cuda")
    project.env["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    project.gpus(1)
    machine.batch("provider: cuda, optional: true")
    job = project.run().only
    assert (job["status"], job["cause"]) == ("error", "unavailable") and "install cuDNN" in job["message"]
    assert "cuDNN" not in machine.state("provider: cuda, options: {enable_cudnn: false}")[1]


@pytest.mark.parametrize("provider", ["cuda", pytest.param("tensorrt", marks=x86_only)])
def test_an_old_driver_is_explained(machine, provider):
    machine.set("RIG_CUDA_ERROR", "35")
    state, reason = machine.state(f"provider: {provider}")
    assert state == "broken" and reason.startswith("the NVIDIA driver is too old") and "driver 580" in reason


@x86_only
def test_tensorrt_gets_the_ranges_as_its_profile(machine):
    with pytest.raises(Fault, match=NO_ENGINE):
        machine.session("provider: tensorrt").load(FEEDS, {})
    assert machine.calls("profile") == {"x 0 2", "x 1 4", "x 2 8"}  # The least, the optimum and the greatest.


@x86_only
def test_a_partitioned_model_and_one_with_a_shape_input_load_without_profiles(machine):
    for keys, graph, name, nodes in ((SPLIT, CHAIN, "a", {CUDA: 1, TENSORRT: 1}), ("", RESHAPE, "s", {TENSORRT: 1})):
        session = machine.session(f"provider: tensorrt, {keys}", graph, "dims: {n: [4, 8]}")
        session.load(FEEDS, {})
        [(_, warning)] = session.warnings()
        assert (
            session.placement.nodes == nodes
            and f"no shape profile, since `dims` cannot give one for {name}," in warning
        )
    assert not machine.calls("profile of the values")


@x86_only
def test_a_suites_own_profiles_are_never_dropped(machine):
    own = ", ".join(f"trt_profile_{bound}_shapes: 'x:4'" for bound in ("min", "opt", "max"))
    with pytest.raises(Fault, match="no associated shape profiles"):
        machine.session(f"provider: tensorrt, options: {{trt_op_types_to_exclude: Neg, {own}}}").load(FEEDS, {})


@x86_only
def test_only_the_suite_sets_tensorrts_precision_and_cache(machine, project):
    def flags(keys):
        with pytest.raises(Fault, match=NO_ENGINE):
            machine.session(f"provider: tensorrt, shapes: static, {keys}").load(FEEDS, {"n": 4})
        return machine.calls("builder flag")

    cache = project.path / "engines"
    variables = {"FP16_ENABLE": 1, "ENGINE_CACHE_ENABLE": 1, "CACHE_PATH": cache}
    for name, value in variables.items():
        machine.set(f"ORT_TENSORRT_{name}", str(value))
    assert (flags(""), flags("precision: fp16"), flags("precision: bf16")) == (set(), {"0"}, {"17"})
    assert not cache.exists()
    own = ", ".join(f"ORT_TENSORRT_{name}: '{value}'" for name, value in variables.items())
    assert flags(f"env: {{{own}}}") == {"0"} and cache.exists()  # So the provider does obey them.


def test_no_variable_of_the_migraphx_provider_is_inherited(monkeypatch):
    for name in ("MODEL_CACHE_PATH", "FP16_ENABLE", "EXHAUSTIVE_TUNE"):
        monkeypatch.setenv(f"ORT_MIGRAPHX_{name}", "1")
    with closing(spawn.Process("env", {"ORT_MIGRAPHX_OWN": "1"}, ())) as process:
        os.set_blocking(process.log, True)
        with open(process.log, closefd=False, errors="replace") as log:
            assert [line for line in log if line.startswith("ORT_MIGRAPHX")] == ["ORT_MIGRAPHX_OWN=1\n"]


@x86_only
def test_bf16_is_refused_on_a_gpu_that_would_drop_it(machine):
    machine.set("RIG_CAPABILITY", "7")
    for keys in ("precision: bf16", "options: {trt_bf16_enable: true}"):
        state, reason = machine.state(f"provider: tensorrt, {keys}")
        assert state == "broken" and "compute capability 7, and bf16 needs 8" in reason


@x86_only
@pytest.mark.parametrize(
    ("names", "state", "words"),
    [
        ([], "absent", 'pip install "tensorrt-cu13==10.*"'),
        (
            ["libnvinfer.so.11"],
            "broken",
            "TensorRT 11 is installed, but this ONNX Runtime needs TensorRT 10: pip install",
        ),
        (["libnvinfer.so.10"], "broken", "without its ONNX parser"),
    ],
)
def test_only_a_tensorrt_that_is_not_there_at_all_is_absent(machine, names, state, words):
    machine.wheel(*names)
    found, reason = machine.state("provider: tensorrt")
    assert found == state and words in reason


@x86_only
def test_tensorrt_11_on_the_library_path_and_a_lack_of_cudnn_are_named(machine, project):
    shutil.copy(machine.libraries / "tensorrt/libnvinfer.so.10", project.path / "libnvinfer.so.11")
    machine.install("cuda", "cudnn", project.path)
    assert "TensorRT 11 is installed" in machine.state("provider: tensorrt")[1]
    machine.install("cuda", "tensorrt")
    assert "needs libcudnn.so.9" in machine.state("provider: tensorrt")[1]


@x86_only
@pytest.mark.parametrize("plugins", [["libnvinfer_plugin.so.10"], []])
def test_the_standard_plugins_are_found_in_tensorrts_wheel_or_their_lack_is_told(machine, plugins):
    machine.wheel("libnvinfer.so.10", "libnvonnxparser.so.10", *plugins)
    session = machine.session(f"provider: tensorrt, {SPLIT}")
    session.load(FEEDS, {})
    is_told = any("lacks its standard plugins" in warning for _, warning in session.warnings())
    assert (bool(machine.calls("standard plugins")), is_told) == (bool(plugins), not plugins)


def declare_cards(project):
    """A launcher under which ONNX Runtime's own search of sysfs finds a display chip and three NVIDIA GPUs."""
    need(can_isolate(), "a made-up sysfs needs a mount namespace, and so root")
    for card, (bus, vendor) in enumerate([("03", "0x1a03"), ("a2", "0x10de"), ("a1", "0x10de"), ("a0", "0x10de")]):
        device = project.write(f"pci/0000:{bus}:00.0/vendor", vendor).parent
        project.write(device / "device", "0x2330")
        (link := project.path / f"class/drm/card{card}/device").parent.mkdir(parents=True)
        link.symlink_to(device)
    inside = f'mount --bind {project.path}/class /sys/class && exec {sys.executable} "$@"'
    launcher = project.write("launcher", f"#!/bin/sh\nexec unshare --mount sh -c '{inside}' sh \"$@\"\n")
    launcher.chmod(0o755)
    return launcher


@pytest.fixture
def rtx(machine, project):
    package = find_spec("onnxruntime_ep_nv_tensorrt_rtx")
    need(package, "onnxruntime-ep-nv-tensorrt-rtx-cu13 is not installed")
    library = Path(package.origin).with_name("libonnxruntime_providers_nv_tensorrt_rtx.so")
    machine.install("cuda")
    machine.set("RIG_CAPABILITY", "12")
    return f"provider: {RTX}, python: {declare_cards(project)}", library


@x86_only
def test_a_plugin_is_imported_registered_by_its_name_and_given_its_slots_gpu(machine, rtx):
    keys, library = rtx
    for bus, more in (("a1", ""), ("a0", f"libraries: [{library}]")):
        machine.slot.close()
        machine.slot.device = replace(machine.slot.device, bus_id=f"0000:{bus}:00.0")
        runtime = machine.session(f"{keys}, {more}").describe()
        assert runtime.binding.startswith(f"{RTX} plugin") and runtime.adapter.endswith(f" at 0000:{bus}:00.0")


@x86_only
def test_a_plugin_that_does_not_offer_the_slots_gpu_gets_no_other(machine, rtx):
    machine.slot.device = replace(machine.slot.device, bus_id="0000:ff:00.0")
    state, reason = machine.state(rtx[0])
    assert state == "broken" and "at 0000:ff:00.0: it offers GPUs at 0000:a0:00.0, 0000:a1" in reason


def evidence_of(machine, session, feeds):
    """Of its fault or, if it has none, of its outputs, which are never right here."""
    fault, got = Fault("mismatch", "y is wrong", "run"), {}
    try:
        got = session.run(feeds, {"n": 4})
    except Fault as raised:
        fault = raised
    failure = Result(
        id="id", model="m", target="t", case="c", dims={}, status="failed", cause=fault.cause, message=fault.message,
        change=None, benchmark=None, triage=None, phase=fault.phase, signal=fault.signal,
    )  # fmt: skip
    runs = [(feeds, {name: np.full_like(value, 0.5) for name, value in got.items()})]
    return Evidence(machine.project.path / "repro", session.spec, failure, runs, got, "", None)


@pytest.mark.parametrize(
    ("keys", "cause", "calls"),
    [
        ("provider: cuda", "mismatch", set()),
        pytest.param(
            "provider: tensorrt, precision: fp16", "load", {"builder flag 0", "profile x 2 8"}, marks=x86_only
        ),
        pytest.param(f"provider: tensorrt, {SPLIT}", "run", {"standard plugins", "profile a 2 4"}, marks=x86_only),
        pytest.param(f"provider: tensorrt, min_offload: 1, {SPLIT}", "fallback", set(), marks=x86_only),
    ],
    ids=["cuda", "profile", "partitioned", "fallback"],
)
def test_a_reproducers_script_fails_as_the_worker_did(machine, keys, cause, calls):
    machine.wheel("libnvinfer.so.10", "libnvonnxparser.so.10", "libnvinfer_plugin.so.10")
    evidence = evidence_of(machine, machine.session(keys), FEEDS)
    assert evidence.failure.cause == cause
    write_script(evidence, "", 1)
    machine.calls("")
    confirm(evidence, machine.slot, 60)
    assert calls <= machine.calls("")


@x86_only
def test_a_reproducers_script_gives_a_plugin_the_same_gpu(machine, rtx):
    session = machine.session(rtx[0])
    binding = session.describe().binding
    evidence = evidence_of(machine, session, FEEDS)
    assert "ort_plugins.py" in write_script(evidence, binding, 1).files
    confirm(evidence, machine.slot, 60)
    machine.slot.device = replace(machine.slot.device, bus_id="0000:ff:00.0")
    ending = machine.slot.run_script(session.spec.target, (str(evidence.folder / "reproduce.py"),), 60, {})
    assert "is this worker's GPU, at 0000:ff:00.0" in ending.printed
