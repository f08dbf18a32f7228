"""Qualifies a machine with a GPU: `make test ARGS="-m gpu"`. Each target that is installed here is tried."""

import functools
import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support import DENSE, ROOT

from suiterun.storage.cache import Cache
from suiterun.suite.loader import suite_of_models
from suiterun.suite.targets import built_in_targets
from suiterun.workers.devices import devices_for
from suiterun.workers.slot import WorkerSlot

pytestmark = [pytest.mark.gpu, pytest.mark.whole_run, pytest.mark.xdist_group("gpu")]

HERE = Path(__file__).parent
TARGETS = ["cuda", "tensorrt", "trt", "trt-rtx", "ort-migraphx", "migraphx-gpu", "webgpu", "openvino-gpu"]
# TensorRT-RTX cannot build this one, on any machine.
KNOWN = "[{match: 'control-flow::trt*::*', cause: load, strict: false, reason: a Loop after an If}]"


@functools.cache
def states():
    listing = subprocess.run([sys.executable, "-m", "suiterun", "targets"], capture_output=True, text=True).stdout
    return {name: (state, words) for name, state, words in (line.split(None, 2) for line in listing.splitlines())}


def is_on_hardware(name):
    state, words = states()[name]
    return state != "absent" and "software adapter" not in words


@pytest.fixture(params=TARGETS)
def target(request, record_property, project):
    if not is_on_hardware(name := request.param):
        pytest.skip(states()[name][1])
    state, words = states()[name]
    record_property("target", name)
    record_property("setup", words)
    assert state == "ready", words
    project.env["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    return suite_of_models([], []).targets[name]


def test_some_target_finds_a_gpu():
    assert any(map(is_on_hardware, TARGETS)), "\n".join(f"{name}: {states()[name][1]}" for name in TARGETS)


def test_each_worker_sees_only_its_own_gpu(target, record_property):
    if target.vendor not in ("nvidia", "amd"):
        pytest.skip("its runtime chooses the adapter")
    record_property("shown", f"finding and pinning {len(devices := devices_for(target))} GPU(s)")
    for device in devices:
        with Cache(None) as cache, closing(WorkerSlot(cache, device)) as slot:
            ending = slot.run_script(target, (str(HERE / "list_gpus.py"), device.vendor), 60, {})
        assert ending.status == 0, ending.printed
        [seen] = json.loads(ending.printed.splitlines()[-1])
        assert seen == device.bus_id or not device.bus_id


def test_the_small_models_are_right_within_rounding_and_run_on_the_gpu(target, project, record_property):
    record_property("shown", "the small models under `measured`, with their invariants and placement")
    project.suite(
        f"include: ['{ROOT}/suites/small-models.yaml']\ntargets: {{{target.name}: {{}}}}\nknown_failures: {KNOWN}"
    )
    passes = [job for job in project.run().green().jobs.values() if job["status"] == "passed"]
    assert len({job["model"] for job in passes}) >= 3
    assert target.vendor not in ("nvidia", "amd") or all(job["device"] for job in passes)


def test_each_precision_is_timed_and_the_gpus_memory_is_seen(target, project, record_property):
    offered = target.runtime_spec.precisions(target)
    targets = {own: built_in_targets()[target.name] | {"precision": own} for own in offered}
    model = {"path": f"{ROOT}/suites/models/convolution.onnxtxt", "dims": {"batch": 2}, "benchmark": {"runs": 9}}
    project.suite(json.dumps({"targets": targets, "models": {"m": model | {"stable": {"runs": 3}}}}))
    jobs = project.run().jobs.values()
    # TensorRT 11 has no reduced precision, and an older GPU no bf16. Each says so.
    tried = [job for job in jobs if not ("would ignore" in job["message"] or "bf16 needs" in job["message"])]
    timed = {job["target"]: job["benchmark"] for job in tried if job["benchmark"]}
    has_memory = all(own.get("peak_gpu_bytes") for own in timed.values())
    record_property(
        "shown", f"latency and `stable` in {', '.join(timed)}, {'with' if has_memory else 'without'} the GPU's memory"
    )
    assert "fp32" in timed and [job["message"] for job in tried if job["status"] != "passed"] == []


def test_the_run_goes_on_after_a_fault_of_the_device(target, project, record_property):
    how = "an illegal address on the GPU" if target.vendor == "nvidia" else "an abort of the worker"
    record_property("shown", f"recovery from {how}")
    keys = built_in_targets()[target.name]
    keys |= {"backend": f"{HERE}/faulty.py:Faulty", "env": {"REAL_BACKEND": keys["backend"]}, "shapes": "static"}
    keys |= {"vendor": target.vendor} if target.vendor in ("nvidia", "amd") else {}
    project.model("dense.onnx", DENSE)
    model = {"path": "dense.onnx", "dims": {"batch": [1, 3, 4]}, "invariants": False}
    project.suite(json.dumps({"targets": {"faulty": keys}, "models": {"m": model}}))
    outcome = project.run()
    before, faulted, after = outcome.causes.values()
    assert (before, after, outcome.results["errors"]) == (None, None, []) and faulted in ("run", "crash"), outcome.out
