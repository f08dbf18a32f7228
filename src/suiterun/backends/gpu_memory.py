"""How much of its GPU's memory this process holds. The driver's total would count other processes too."""

from __future__ import annotations

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from suiterun.backends import nvidia


def held_bytes(root: Path = Path("/")) -> int | None:
    """Returns None where the worker has no GPU, or the driver does not say."""
    vendor = os.environ.get("SUITERUN_GPU_VENDOR")
    with suppress(OSError, AttributeError):  # An old driver lacks the call.
        if vendor == "nvidia":
            return _own(nvidia.memory_by_process(os.environ["SUITERUN_GPU_BUS_ID"]))
        if vendor == "amd":
            return _own(_on_amd(root))
    return None


def _on_amd(root: Path) -> dict[int, int]:
    held: Counter[int] = Counter()
    for file in root.glob("sys/class/kfd/kfd/proc/[0-9]*/vram_*"):  # One for each process and GPU.
        with suppress(OSError, ValueError):  # The process may just have ended.
            held[int(file.parent.name)] += int(file.read_text())
    return held


def _own(by_process: dict[int, int]) -> int | None:
    """In a container, the driver may know this process by another number. If it lists only one, that is this one."""
    return next(iter(by_process.values())) if len(by_process) == 1 else by_process.get(os.getpid())
