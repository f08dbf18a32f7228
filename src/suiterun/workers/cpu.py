"""This machine's CPU: its model, its instruction sets, and how many cores this process may use."""

import functools
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from suiterun.results.records import Processor

# Those by which runtimes choose a kernel, on x86 and on Arm.
_FOR_KERNELS = re.compile(r"sse4_[12]|fma|f16c|(avx|amx|asimd|sve)\w*|sme2?|i8mm|bf16|fphp")


@functools.cache
def processor(listing: Path = Path("/proc/cpuinfo")) -> Processor:
    facts: dict[str, str] = {}
    with suppress(OSError):
        for line in listing.read_text(errors="replace").partition("\n\n")[0].splitlines():
            key, _, value = line.partition(":")
            facts[key.strip()] = value.strip()
    flags = (facts.get("flags") or facts.get("Features", "")).split()
    return Processor(
        facts.get("model name") or os.uname().machine, tuple(sorted(filter(_FOR_KERNELS.fullmatch, flags)))
    )


def cores(root: Path = Path("/")) -> int:
    """Returns how many cores this process can keep busy."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, math.ceil(cpu_quota(root) or allowed))


def cpu_quota(root: Path = Path("/")) -> float | None:
    """Returns the cores that this process's control groups allow, or None.

    The affinity mask does not show that limit.
    """
    try:
        quotas = [quota for folder in _group_folders(root) if (quota := _quota_in(folder))]
    except (OSError, ValueError, IndexError):  # No /proc, or not Linux's.
        return None
    return min(quotas, default=None)


def _group_folders(root: Path) -> Iterator[Path]:
    memberships = [line.split(":", 2) for line in _lines(root / "proc/self/cgroup")]
    # Version 2 has one tree, whose line names no controller.
    groups = {controller: group for _, controllers, group in memberships for controller in controllers.split(",")}
    for line in _lines(root / "proc/self/mountinfo"):
        place, _, source = line.partition(" - ")
        kind, options = source.split()[0], source.split()[-1].split(",")
        group = groups.get("") if kind == "cgroup2" else groups.get("cpu") if "cpu" in options else None
        if kind not in ("cgroup", "cgroup2") or group is None:
            continue
        top, mount_point = map(_unescaped, place.split()[3:5])  # A container has only its own part of the tree.
        if PurePosixPath(group).is_relative_to(top):
            inner = PurePosixPath(group).relative_to(top)
            yield from (root / mount_point.lstrip("/") / level for level in (inner, *inner.parents))


def _quota_in(folder: Path) -> float | None:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError, ZeroDivisionError):  # "max" and -1 both mean no limit.
            quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
            return quota / period if quota > 0 else None
    return None


def _lines(path: Path) -> list[str]:
    return path.read_text(errors="surrogateescape").split("\n")[:-1]


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)
