"""Finding GPUs. They are declared here, not real."""

import os

import pytest
from support import RIG

from suiterun.workers import devices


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
