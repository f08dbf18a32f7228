"""Finding GPUs and sharing them out. The GPUs here are declared, not real."""

import itertools
import os

import pytest
from support import DENSE, RIG

from suiterun.schedule import devices


@pytest.fixture
def nvidia(monkeypatch, tmp_path):
    def visible(**variables):
        monkeypatch.setenv("RIG_GPUS", "3")
        devices._nvidia.cache_clear()
        return devices.visible("nvidia", {"PATH": f"{RIG}:{os.defpath}", **variables}, tmp_path)

    return visible


@pytest.mark.parametrize(
    ("listing", "found"),
    [
        (None, [(0, "GPU-rig0-0000"), (1, "GPU-rig1-0000"), (2, "GPU-rig2-0000")]),
        ("2, 0", [(2, "2"), (0, "0")]),
        ("GPU-rig1,0,0", [(1, "GPU-rig1"), (0, "0")]),
        ("1,-1,2", [(1, "1")]),
        ("MIG-abc", [(0, "MIG-abc")]),
    ],
)
def test_cuda_visible_devices(nvidia, listing, found):
    chosen = nvidia(**({} if listing is None else {"CUDA_VISIBLE_DEVICES": listing}))
    assert [(device.index, device.pin["CUDA_VISIBLE_DEVICES"]) for device in chosen] == found


@pytest.mark.parametrize("listing", ["", "-1", "7", "GPU-rig"])
def test_cuda_visible_devices_can_hide_them_all(nvidia, listing):
    with pytest.raises(devices.NoDevice, match="hides every NVIDIA GPU") as raised:
        nvidia(CUDA_VISIBLE_DEVICES=listing)
    assert not raised.value.broken


@pytest.mark.parametrize(
    ("variables", "pins"),
    [
        ({}, "012"),
        ({"ROCR_VISIBLE_DEVICES": "GPU-00000000000000a3,0"}, "20"),
        ({"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "1"}, "1"),
        ({"CUDA_VISIBLE_DEVICES": "2"}, "2"),
        ({"CUDA_VISIBLE_DEVICES": "2", "HIP_VISIBLE_DEVICES": "0"}, "0"),
    ],
)
def test_amd_discovery(project, variables, pins):
    project.write("dev/kfd", "")
    for node in range(5):  # A CPU, three GPUs, and one that this container was not given.
        facts = (
            f"simd_count {node and 304}\nunique_id {160 + node}\ndrm_render_minor {node}\ngfx_target_version 90010\n"
        )
        project.write(f"sys/class/kfd/kfd/topology/nodes/{node}/properties", facts)
        project.write(f"dev/dri/renderD{node % 4}", "")
    found = devices.visible("amd", variables, project.path)
    assert "".join(device.pin["ROCR_VISIBLE_DEVICES"] for device in found) == pins
    assert {(device.name, device.pin["HIP_VISIBLE_DEVICES"]) for device in found} == {("AMD gfx90a", "0")}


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
    zoo(project, 80, f"{{a: {RIGGED % ('', 'devices: [1], jobs_per_device: 2')}}}")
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
