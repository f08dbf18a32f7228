"""Finds GPUs without starting a context on any: NVIDIA's through nvidia-smi, AMD's through sysfs."""

import functools
import os
import re
import subprocess
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from suiterun.results.records import TargetInfo
from suiterun.suite.targets import Target

_NVIDIA_PCI_VENDOR = "0x10de"
_NO_DEVICE_OR_DRIVER = (6, 9)  # nvidia-smi's exit statuses.
_FIELDS = ("index", "uuid", "driver_version", "pci.bus_id", "compute_mode", "name")  # Only the last may hold a comma.
#: The graphics in AMD's Ryzen processors. Nothing else in sysfs tells them from a card.
_INTEGRATED = re.compile(r"gfx(70[035]|801|810|90[29c]|1013|103[3567]|1103|11[57]\w)")
_AMDS_OWN_FILTERS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


class Device(Struct, frozen=True):
    vendor: str
    index: int  # Among all of its vendor's GPUs on this machine.
    name: str
    uuid: str
    driver: str
    pin: dict[str, str] = {}  # The variables that leave a worker this GPU alone.
    bus_id: str = ""  # As sysfs spells it, where it is known.
    trouble: str = ""  # Why no runtime can use it. That matters only to a target whose runtime is installed.
    is_exclusive: bool = False  # It takes one process at a time.
    is_integrated: bool = False

    @property
    def key(self) -> str:
        """What tells this device from the others. The partitions of one AMD GPU may share a UUID."""
        return self.uuid if self.vendor == "nvidia" else f"{self.vendor}:{self.index}"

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
                return [device for device in visible(vendor, variables) if not device.trouble][:1]
        return []
    found = visible(target.vendor, variables)
    chosen = [device for index, device in enumerate(found) if target.devices is None or index in target.devices]
    if not chosen:
        raise NoDevice(f"`devices` is {list(target.devices or ())}, but only {len(found)} GPU(s) are visible")
    return chosen


def visible(vendor: str, variables: Mapping[str, str], root: Path = Path("/")) -> list[Device]:
    if vendor == "nvidia":
        brand, filters = "NVIDIA", ["CUDA_VISIBLE_DEVICES"]
    else:  # HIP chooses among those that ROCr leaves, and reads CUDA_VISIBLE_DEVICES in place of its own.
        second = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in variables else "CUDA_VISIBLE_DEVICES"
        brand, filters = "AMD", ["ROCR_VISIBLE_DEVICES", second]
    for name in filters:  # First, since the state of a hidden GPU is no concern of this run's.
        if name in variables and variables[name].strip()[:1] in ("", "-"):
            raise NoDevice(f"{name}={variables[name]} hides every {brand} GPU")
    found = _nvidia(variables.get("PATH"), root) if vendor == "nvidia" else _amd(root)
    if not found:
        raise NoDevice(f"no {brand} GPU was found")
    for name in filters:
        if name in variables:
            found = _chosen(found, variables[name], variables.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID")
            if not found:
                raise NoDevice(f"{name}={variables[name]} hides every {brand} GPU")
    if any(name in variables for name in _AMDS_OWN_FILTERS):
        return found
    if not (cards := [device for device in found if not device.is_integrated]):
        advice = f"set ROCR_VISIBLE_DEVICES={found[0].index} to test on it"
        raise NoDevice(f"the only AMD GPU is the processor's integrated graphics ({found[0].name}); {advice}")
    return cards


def _chosen(devices: list[Device], listing: str, is_in_bus_order: bool) -> list[Device]:
    """Reads a list of GPUs as the drivers do: indices or UUID prefixes, up to the first entry that names nothing."""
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
        names = sorted({own.name for own in devices})
        if device.vendor == "nvidia" and entry.isdecimal() and len(names) > 1 and not is_in_bus_order:
            device = replace(device, name=f"{' or '.join(names)}, the driver's device {entry}")
            device = replace(device, is_exclusive=any(own.is_exclusive for own in devices))
        chosen.setdefault(device.key, replace(device, pin=pin))
    return list(chosen.values())


@functools.cache
def _nvidia(search_path: str | None, root: Path) -> list[Device]:
    variables = {**os.environ, "PATH": search_path or os.defpath}
    command = ["nvidia-smi", f"--query-gpu={','.join(_FIELDS)}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60, env=variables)
    except subprocess.TimeoutExpired:
        raise NoDevice("nvidia-smi hangs, so the driver is in trouble", broken=True) from None
    except OSError as error:
        if any(root.glob("dev/nvidia[0-9]*")):
            raise NoDevice(f"an NVIDIA GPU is present, but nvidia-smi does not run: {error}", broken=True) from None
        return []
    rows = [[field.strip() for field in line.split(",", len(_FIELDS) - 1)] for line in answer.stdout.splitlines()]
    found = [_nvidia_device(*row) for row in rows if len(row) == len(_FIELDS) and row[0].isdecimal()]
    if not found and answer.returncode and (answer.returncode not in _NO_DEVICE_OR_DRIVER or _nvidia_on_bus(root)):
        said = " ".join((answer.stdout + answer.stderr).split())[:300]
        raise NoDevice(f"nvidia-smi fails with status {answer.returncode}: {said}", broken=True)
    return found


def _nvidia_device(index: str, uuid: str, driver: str, bus_id: str, mode: str, name: str) -> Device:
    trouble = "the GPU's compute mode is Prohibited" if mode == "Prohibited" else ""
    pin, is_exclusive = {"CUDA_VISIBLE_DEVICES": uuid}, mode.startswith("Exclusive")
    return Device("nvidia", int(index), name, uuid, driver, pin, _as_in_sysfs(bus_id), trouble, is_exclusive)


def _as_in_sysfs(bus_id: str) -> str:
    """Respells a bus id. nvidia-smi writes 00000000:3B:00.0 for 0000:3b:00.0, or [N/A]."""
    domain, colon, rest = bus_id.lower().partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest}" if colon else ""


def _nvidia_on_bus(root: Path) -> bool:
    cards = root.glob("sys/bus/pci/devices/*")
    return any(_read(card / "vendor") == _NVIDIA_PCI_VENDOR and _read(card / "class")[:4] == "0x03" for card in cards)


def _amd(root: Path) -> list[Device]:
    nodes = sorted(root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*"), key=lambda path: int(path.name))
    gpus = [facts for facts in map(_amd_facts, nodes) if facts.get("simd_count")]  # The others are CPUs.
    partitions = Counter(_amd_bus_id(facts, root) for facts in gpus)
    found: list[Device] = []
    for facts in gpus:
        render, bus_id = f"renderD{facts.get('drm_render_minor')}", _amd_bus_id(facts, root)
        if not (root / "dev/dri" / render).exists():  # It is not in this container.
            continue
        shut = [path for path in ("dev/kfd", f"dev/dri/{render}") if not os.access(root / path, os.R_OK | os.W_OK)]
        trouble = f"an AMD GPU is present, but /{shut[0]} cannot be opened" if shut else ""
        version = facts.get("gfx_target_version", 0)
        architecture = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
        cards = root / "sys/class/drm" / render / "device", root / "sys/bus/pci/devices" / bus_id
        name = _read(cards[0] / "product_name") or _read(cards[1] / "product_name") or f"AMD {architecture}"
        if bus_id and partitions[bus_id] > 1:  # Latency is compared among devices of one name.
            name += f" 1/{partitions[bus_id]}"
        uuid = f"GPU-{facts['unique_id']:016x}" if facts.get("unique_id") else ""
        driver = _read(root / "sys/module/amdgpu/version") or f"amdgpu in Linux {os.uname().release}"
        pin = {"ROCR_VISIBLE_DEVICES": str(len(found)), "HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "0"}
        is_integrated = bool(_INTEGRATED.fullmatch(architecture))
        found.append(Device("amd", len(found), name, uuid, driver, pin, bus_id, trouble, is_integrated=is_integrated))
    return found


def _amd_facts(node: Path) -> dict[str, int]:
    lines = (line.split() for line in _read(node / "properties").splitlines())
    return {line[0]: int(line[1]) for line in lines if len(line) == 2 and line[1].isdecimal()}


def _amd_bus_id(facts: dict[str, int], root: Path) -> str:
    if not (location := facts.get("location_id")):
        return ""
    slot = f"{facts.get('domain', 0):04x}:{location >> 8 & 255:02x}:{location >> 3 & 31:02x}"
    # A partition has its own number in the place of the PCI function's.
    return exact if (root / "sys/bus/pci/devices" / (exact := f"{slot}.{location & 7}")).exists() else f"{slot}.0"


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
