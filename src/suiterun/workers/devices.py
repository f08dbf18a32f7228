"""Finds GPUs without starting a context on any: NVIDIA's through nvidia-smi, AMD's through sysfs."""

import functools
import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from suiterun.results import TargetInfo
from suiterun.suite.targets import Target

_NVIDIA_PCI_VENDOR = "0x10de"
_NO_DEVICE_OR_DRIVER = (6, 9)  # nvidia-smi's exit statuses.


class Device(Struct, frozen=True):
    vendor: str
    index: int  # Among all of its vendor's GPUs on this machine.
    name: str
    uuid: str
    driver: str
    pin: dict[str, str] = {}  # The variables that leave a worker this GPU alone.

    @property
    def key(self) -> str:
        return self.uuid or f"{self.vendor}:{self.index}"

    @property
    def label(self) -> str:
        return f"{self.name} (GPU {self.index})"


class NoDevice(Exception):
    def __init__(self, reason: str, broken: bool = False) -> None:
        super().__init__(reason)
        self.broken = broken

    def info(self, target: Target) -> TargetInfo:
        return TargetInfo(name=target.name, state="broken" if self.broken else "absent", reason=str(self))


def devices_for(target: Target) -> list[Device]:
    """The GPUs that it may use. Empty means that it takes CPU slots."""
    variables = {**os.environ, **target.env}
    if target.unset:
        raise NoDevice(target.unset)
    if target.vendor == "none":
        return []
    if target.vendor == "any":  # Its runtime picks its own adapter, so it is counted against the first GPU.
        for vendor in ("nvidia", "amd"):
            with suppress(NoDevice):
                return visible(vendor, variables)[:1]
        return []
    found = visible(target.vendor, variables)
    chosen = [device for index, device in enumerate(found) if target.devices is None or index in target.devices]
    if not chosen:
        raise NoDevice(f"`devices` is {list(target.devices or ())}, but only {len(found)} GPU(s) are visible")
    return chosen


def visible(vendor: str, variables: Mapping[str, str], root: Path = Path("/")) -> list[Device]:
    if vendor == "nvidia":
        found, filters = _nvidia(variables.get("PATH"), root), ["CUDA_VISIBLE_DEVICES"]
    else:  # HIP chooses among those that ROCr leaves, and reads CUDA_VISIBLE_DEVICES in place of its own.
        second = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in variables else "CUDA_VISIBLE_DEVICES"
        found, filters = _amd(root), ["ROCR_VISIBLE_DEVICES", second]
    brand = "NVIDIA" if vendor == "nvidia" else "AMD"
    if not found:
        raise NoDevice(f"no {brand} GPU was found")
    for name in filters:
        if name in variables:
            found = _chosen(found, variables[name])
            if not found:
                raise NoDevice(f"{name}={variables[name]} hides every {brand} GPU")
    return found


def _chosen(devices: list[Device], listing: str) -> list[Device]:
    """As the drivers read it: indices or UUID prefixes, up to the first entry that names nothing."""
    chosen: dict[str, Device] = {}
    for entry in (part.strip() for part in listing.split(",")):
        if entry.isdecimal():
            matches = devices[int(entry) : int(entry) + 1]
        elif entry.startswith("MIG-") and devices[0].vendor == "nvidia":
            matches = [Device("nvidia", len(chosen), f"{devices[0].name} MIG", entry, devices[0].driver)]
        else:
            matches = [device for device in devices if entry and device.uuid.lower().startswith(entry.lower())]
        if len(matches) != 1:
            break
        device = matches[0]
        # The driver may number GPUs otherwise than nvidia-smi does, so the agent's own word for it is handed on.
        pin = {"CUDA_VISIBLE_DEVICES": entry} if device.vendor == "nvidia" else device.pin
        chosen.setdefault(device.key, replace(device, pin=pin))
    return list(chosen.values())


@functools.cache
def _nvidia(search_path: str | None, root: Path) -> list[Device]:
    variables = {**os.environ, "PATH": search_path or os.defpath}
    command = ["nvidia-smi", "--query-gpu=index,uuid,driver_version,name", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60, env=variables)
    except subprocess.TimeoutExpired:
        raise NoDevice("nvidia-smi hangs, so the driver is in trouble", broken=True) from None
    except OSError as error:
        if any(root.glob("dev/nvidia[0-9]*")):
            raise NoDevice(f"an NVIDIA GPU is present, but nvidia-smi does not run: {error}", broken=True) from None
        return []
    rows = [[field.strip() for field in line.split(",", 3)] for line in answer.stdout.splitlines()]
    found = [
        Device("nvidia", int(row[0]), row[3], row[1], row[2], {"CUDA_VISIBLE_DEVICES": row[1]})
        for row in rows
        if len(row) == 4 and row[0].isdecimal()
    ]
    if not found and answer.returncode and (answer.returncode not in _NO_DEVICE_OR_DRIVER or _nvidia_on_bus(root)):
        said = " ".join((answer.stdout + answer.stderr).split())[:300]
        raise NoDevice(f"nvidia-smi fails with status {answer.returncode}: {said}", broken=True)
    return found


def _nvidia_on_bus(root: Path) -> bool:
    cards = root.glob("sys/bus/pci/devices/*")
    return any(_read(card / "vendor") == _NVIDIA_PCI_VENDOR and _read(card / "class")[:4] == "0x03" for card in cards)


def _amd(root: Path) -> list[Device]:
    found: list[Device] = []
    for node in sorted(root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*"), key=lambda path: int(path.name)):
        lines = (line.split() for line in _read(node / "properties").splitlines())
        facts = {line[0]: int(line[1]) for line in lines if len(line) == 2 and line[1].isdecimal()}
        render = f"renderD{facts.get('drm_render_minor')}"
        if not facts.get("simd_count") or not (root / "dev/dri" / render).exists():  # A CPU, or not in this container.
            continue
        if not all(os.access(root / path, os.R_OK | os.W_OK) for path in ("dev/kfd", f"dev/dri/{render}")):
            raise NoDevice(f"an AMD GPU is present, but /dev/kfd or /dev/dri/{render} cannot be opened", broken=True)
        version = facts.get("gfx_target_version", 0)
        architecture = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
        name = _read(root / "sys/class/drm" / render / "device/product_name") or f"AMD {architecture}"
        uuid = f"GPU-{facts['unique_id']:016x}" if facts.get("unique_id") else ""
        driver = _read(root / "sys/module/amdgpu/version") or f"amdgpu in Linux {os.uname().release}"
        pin = {"ROCR_VISIBLE_DEVICES": str(len(found)), "HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "0"}
        found.append(Device("amd", len(found), name, uuid, driver, pin))
    return found


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def cpu_name() -> str:
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), os.uname().machine)
