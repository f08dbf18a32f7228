"""Finding GPUs and counting cores. The GPUs and the control groups are declared here, not real."""

import os
from contextlib import closing

import pytest
from support import DENSE, RIG

from suiterun.results.records import Processor
from suiterun.storage.cache import Cache
from suiterun.workers import devices
from suiterun.workers.cpu import cores, cpu_quota, processor
from suiterun.workers.devices import NoDevice, _nvidia, visible
from suiterun.workers.probe import probe
from suiterun.workers.slot import WorkerSlot


@pytest.fixture
def nvidia(monkeypatch, tmp_path):
    def found(**variables):
        monkeypatch.setenv("RIG_GPUS", "3")
        _nvidia.cache_clear()
        return visible("nvidia", {"PATH": f"{RIG}:{os.defpath}", **variables}, tmp_path)

    return found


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
    with pytest.raises(NoDevice, match="hides every NVIDIA GPU") as raised:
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
    found = visible("amd", variables, project.path)
    assert "".join(device.pin["ROCR_VISIBLE_DEVICES"] for device in found) == pins
    assert {(device.name, device.pin["HIP_VISIBLE_DEVICES"]) for device in found} == {("AMD gfx90a", "0")}


def test_nvidias_bus_ids_are_spelt_as_in_sysfs(nvidia):
    assert [device.bus_id for device in nvidia(CUDA_VISIBLE_DEVICES="2,0")] == ["0000:a2:00.0", "0000:a0:00.0"]


def test_a_hidden_gpus_broken_driver_does_not_count(nvidia, monkeypatch):
    monkeypatch.setenv("RIG_SMI_ERROR", "Driver/library version mismatch")
    monkeypatch.setattr(devices, "_nvidia", _nvidia.__wrapped__)
    variables = {"PATH": f"{RIG}:{os.defpath}"}
    for hiding, broken in (({}, True), ({"CUDA_VISIBLE_DEVICES": ""}, False)):
        with pytest.raises(NoDevice) as raised:
            visible("nvidia", variables | hiding)
        assert raised.value.broken == broken


def amd_node(project, node, location, unique_id=7):
    facts = f"simd_count 152\nunique_id {unique_id}\ndrm_render_minor {node}\nlocation_id {location}\ndomain 1\n"
    project.write(f"sys/class/kfd/kfd/topology/nodes/{node}/properties", facts)
    project.write(f"dev/dri/renderD{node}", "")


def test_the_partitions_of_one_amd_gpu_are_separate_devices(project):
    project.write("dev/kfd", "")
    for bus in ("1b", "2c"):
        project.write(f"sys/bus/pci/devices/0001:{bus}:00.0/product_name", "MI300X")
    for node in range(4):
        amd_node(project, node, 0x1B00 | node)
    amd_node(project, 4, 0x2C00, unique_id=8)
    found = visible("amd", {}, project.path)
    assert len({device.key for device in found}) == 5
    assert [(device.name, device.bus_id) for device in found] == [
        *[("MI300X 1/4", "0001:1b:00.0")] * 4,
        ("MI300X", "0001:2c:00.0"),
    ]
    chosen = visible("amd", {"HIP_VISIBLE_DEVICES": "3,1"}, project.path)
    assert [device.pin["ROCR_VISIBLE_DEVICES"] for device in chosen] == ["3", "1"]


@pytest.mark.whole_run
def test_an_amd_gpu_that_cannot_be_opened_is_broken_only_if_visible_and_its_runtime_is_installed(project, needs_target):
    needs_target("migraphx-ref")
    amd_node(project, 1, 0x1B00)  # With no dev/kfd.
    for listing in ("", "1"):
        with pytest.raises(NoDevice, match="hides every AMD GPU") as raised:
            visible("amd", {"ROCR_VISIBLE_DEVICES": listing}, project.path)
        assert not raised.value.broken
    [device] = visible("amd", {}, project.path)
    project.model("m.onnx", DENSE)
    infos = []
    with Cache(None) as cache, closing(WorkerSlot(cache, device)) as slot:
        for batch in project.plan("models: {m: {path: m.onnx, targets: [ort-migraphx, migraphx-gpu]}}").batches:
            probe(batch.target, slot, infos.append)
    states = {info.name: (info.state, "/dev/kfd cannot be opened" in info.reason) for info in infos}
    assert states == {"ort-migraphx": ("absent", False), "migraphx-gpu": ("broken", True)}


VERSION_2 = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
VERSION_1 = "31 24 0:27 /docker/a\\040b /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "quota"),
    [
        ("0::/", VERSION_2, {"cpu.max": "50000 100000"}, 0.5),
        ("0::/", VERSION_2, {"cpu.max": "max 100000"}, None),
        ("0::/pod/job", VERSION_2, {"pod/cpu.max": "150000 100000", "pod/job/cpu.max": "400000 100000"}, 1.5),
        ("3:cpu,cpuacct:/docker/a b", VERSION_1, {"cpu/cpu.cfs_quota_us": "100", "cpu/cpu.cfs_period_us": "100"}, 1),
        ("3:cpu,cpuacct:/docker/a b", VERSION_1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
        ("nonsense", "nonsense\n", {}, None),
    ],
)
def test_cores_obey_a_containers_quota(project, monkeypatch, groups, mounts, files, quota):
    project.write("proc/self/cgroup", groups + "\n")
    project.write("proc/self/mountinfo", mounts)
    for name, text in files.items():
        project.write(f"sys/fs/cgroup/{name}", text + "\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    assert cpu_quota(project.path) == quota
    assert cores(project.path) == {None: 64, 0.5: 1, 1: 1, 1.5: 2}[quota]


def test_a_cpu_is_its_model_and_the_instruction_sets_that_choose_kernels(tmp_path):
    (tmp_path / "x86").write_text("model name\t: Chip 9\nflags\t: fpu smep avx2 amx_int8\n\nmodel name\t: Other\n")
    (tmp_path / "arm").write_text("processor\t: 0\nFeatures\t: fp asimddp i8mm crc32\n")
    assert processor(tmp_path / "x86") == Processor("Chip 9", ("amx_int8", "avx2"))
    assert processor(tmp_path / "arm").instruction_sets == ("asimddp", "i8mm")


def test_among_mixed_gpus_an_index_names_no_one_card_unless_the_order_is_known(tmp_path):
    rows = "0, GPU-a, 580.1, 00000000:01:00.0, Default, Slow\\n1, GPU-b, 580.1, 00000000:02:00.0, Default, Fast\\n"
    (smi := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{rows}'\n")
    smi.chmod(0o755)

    def name(listing, **more):
        return visible("nvidia", {"PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": listing, **more})[0].name

    assert name("0") == "Fast or Slow, the driver's device 0"
    assert name("0", CUDA_DEVICE_ORDER="PCI_BUS_ID") == name("GPU-a") == "Slow"


@pytest.mark.parametrize(
    ("versions", "variables", "found"),
    [
        ([100306, 110000], {}, ["1"]),
        ([100306, 110000], {"HIP_VISIBLE_DEVICES": "0"}, ["0"]),
        ([110501], {"ROCR_VISIBLE_DEVICES": "0"}, ["0"]),
        ([90402, 100300], {}, ["0", "1"]),
        ([90012], {"CUDA_VISIBLE_DEVICES": "0"}, None),
    ],
)
def test_integrated_graphics_count_only_where_amds_own_variables_name_them(project, versions, variables, found):
    for node, version in enumerate(versions):
        facts = f"simd_count 4\ndrm_render_minor {node}\ngfx_target_version {version}\n"
        project.write(f"sys/class/kfd/kfd/topology/nodes/{node}/properties", facts)
        project.write(f"dev/dri/renderD{node}", "")
    if found:
        assert [device.pin["ROCR_VISIBLE_DEVICES"] for device in visible("amd", variables, project.path)] == found
        return
    with pytest.raises(NoDevice, match=r"integrated graphics \(AMD gfx90c\); set ROCR_VISIBLE_DEVICES=0") as raised:
        visible("amd", variables, project.path)
    assert not raised.value.broken
