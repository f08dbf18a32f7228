"""Sharing GPUs out. They are declared here, not real."""

import itertools
import json
from contextlib import closing

import pytest
from support import DENSE, NEGATE

from suiterun.errors import Stop
from suiterun.jobs.batch import BatchWork, run_batch
from suiterun.pools.local import LocalPool
from suiterun.references.computing import ReferenceWork, compute_references
from suiterun.references.measuring_ahead import wanted_by
from suiterun.rounding.measurer import Measurer
from suiterun.storage.cache import Cache
from suiterun.suite.targets import Target

pytestmark = pytest.mark.whole_run


def zoo(project, models, targets, **graphs):
    for index in range(models):
        project.model(f"zoo/m{index}.onnx", DENSE.replace("dense", graphs.get(f"m{index}", "dense")))
    project.suite(f"targets: {targets}\nmodels: {{zoo: {{path: zoo, dims: {{batch: 2}}}}}}")


def most_at_once(project):
    events = sorted((entry["device"], entry["at"], entry["event"]) for entry in project.diary("start", "end"))
    return {
        device: max(itertools.accumulate(1 if event == "start" else -1 for _, _, event in own))
        for device, own in itertools.groupby(events, lambda event: event[0])
    }


RIGGED = "{backend: rig, vendor: nvidia, options: {diary: diary, sleep: 0.1, %s}, %s}"


def test_targets_share_each_devices_slots_and_every_device_works(project):
    project.gpus(4)
    zoo(project, 32, f"{{a: {RIGGED % ('', '')}, b: {RIGGED % ('flood: 0', '')}}}")
    outcome = project.run().green()
    assert most_at_once(project) == {f"GPU-rig{index}-0000": 1 for index in range(4)}
    assert len(outcome.jobs) == 64 and outcome.results["targets"]["a"]["driver"] == "580.1"


def test_devices_and_jobs_per_device(project):
    project.gpus(4)
    project.env["CUDA_VISIBLE_DEVICES"] = "3,2"
    zoo(project, 24, f"{{a: {RIGGED % ('', 'devices: [1], jobs_per_device: 2')}}}")
    assert {job["device"] for job in project.run().green().jobs.values()} == {"Rig GPU (GPU 2)"}
    assert most_at_once(project) == {"2": 2}


@pytest.mark.parametrize("already", [False, True])
def test_a_dead_device_is_retired_with_one_error_and_its_jobs_move(project, already):
    project.gpus(2)
    (project.path / "dead").mkdir()
    if already:
        project.write("dead/GPU-rig1-0000", "")
    zoo(project, 6, f"{{a: {RIGGED % ('dead_devices: dead', 'optional: true')}}}", m2="breaker")
    outcome = project.run()
    assert (outcome.status, list(outcome.causes.values())) == (1, [None] * 6)
    [error] = outcome.junit.findall(".//error")
    assert "was retired" in error.text and "illegal memory access" in error.text


def test_with_no_device_left_the_jobs_are_unavailable(project):
    project.gpus(1)
    (project.path / "dead").mkdir()
    zoo(
        project,
        3,
        f"{{a: {RIGGED % ('dead_devices: dead', 'optional: true')}}}",
        m0="breaker",
        m1="breaker",
        m2="breaker",
    )
    assert {(job["status"], job["cause"]) for job in project.run().jobs.values()} == {("error", "unavailable")}


def test_optional_never_excuses_a_broken_driver(project):
    project.gpus(0)
    project.env["RIG_SMI_ERROR"] = "Driver/library version mismatch"
    zoo(project, 1, "{cuda: {optional: true}}")
    job = project.run().only
    assert job["status"] == "error" and "version mismatch" in job["message"]
    assert "broken" in project.command("targets").stdout


def test_a_long_sweep_on_the_cpu_gives_results_before_all_of_its_references_are_made(project):
    project.model("m.onnx", NEGATE)
    project.suite("""
        targets:
          tested: {backend: rig, options: {diary: tested}}
          trusted: {backend: rig, options: {diary: trusted}}
        models:
          m: {path: m.onnx, targets: [tested], reference: trusted, dims: {n: {min: 1, max: 1024}}, sweep: {points: all}}
    """)
    assert len(project.run("-j1").green().jobs) == 1024

    def starts(diary):
        entries = map(json.loads, (project.path / diary).read_text().splitlines())
        return [entry["at"] for entry in entries if (entry["event"], entry["graph"]) == ("start", "negate")]

    assert min(starts("tested")) < max(starts("trusted"))


def test_targets_that_can_share_a_worker_are_tried_in_one():
    levels, started = ("none", "basic", "all"), []
    targets = [Target(name=level, backend="onnxruntime", provider="cpu", optimization=level) for level in levels]
    with Cache(None) as cache, closing(LocalPool(cache, Stop(), 3, started.append)) as pool:
        found = pool.start(targets)
    assert [found[level].state for level in levels] == ["ready"] * 3 and len(started) == 1


def test_the_next_model_loads_while_the_last_one_runs_unless_the_suite_gives_a_number(project):
    def loads_during_a_run(keys):
        (project.path / "diary").unlink(missing_ok=True)
        zoo(project, 2, f"{{a: {RIGGED.replace('0.1', '0.5') % ('', keys)}}}")
        project.run().green()
        assert most_at_once(project) == {"GPU-rig0-0000": 1}
        events = [entry["event"] for entry in sorted(project.diary("load", "start", "end"), key=lambda own: own["at"])]
        return any(pair != ("load", "start") for pair in itertools.pairwise(events) if pair[0] == "load")

    project.gpus(1)
    assert loads_during_a_run("") and not loads_during_a_run("jobs_per_device: 1")


@pytest.mark.parametrize("phase", ["load", "run"])
def test_models_that_do_not_fit_on_a_gpu_together_take_turns(project, phase):
    project.gpus(1)
    zoo(project, 2, f"{{a: {RIGGED % (f'fills_gpu_in: {phase}', '')}}}")
    outcome = project.run("--strict").green()
    assert len(outcome.jobs) == 2 and project.diary("no room")


def test_rounding_is_measured_before_a_gpu_starts_on_a_model(project, slot, monkeypatch):
    project.model("m.onnx", "g (float[n, 4096] x) => (float[n, 4096] y) { half = Tanh (x) y = Exp (half) }")
    target = "{backend: rig, vendor: nvidia, options: {wrong_node: y, wrong_by: 0.0000005}}"
    [batch] = project.plan(f"targets: {{a: {target}}}\nmodels: {{m: {{path: m.onnx, dims: {{n: [2, 3]}}}}}}").batches
    spec, found = batch.spec, []
    compute_references(
        ReferenceWork("m", spec.reference, spec.inputs, batch.cases, "", ahead=wanted_by([batch])), slot, found.append
    )
    monkeypatch.setattr(Measurer, "_first_runtime", property(lambda _: pytest.fail("it measures")))
    run_batch(BatchWork(batch, found[0]), slot, found.append)
    assert [(job.cause, 0 < job.rounding < 1) for job in found[1:]] == [(None, True)] * 2
