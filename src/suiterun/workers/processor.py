"""This machine's CPU."""

import functools
import os
import re
from contextlib import suppress
from pathlib import Path

from suiterun.results import Processor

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
