"""Runs a script as a target's worker is run: with its Python, variables and device, and never outliving us."""

import os
import time
from contextlib import closing, suppress
from typing import NamedTuple

from suiterun.suite.targets import Target
from suiterun.workers.faults import Aborted
from suiterun.workers.slot import WorkerSlot
from suiterun.workers.spawn import Process

_KEPT_BYTES = 1 << 20
_TICK = 0.02


class Ending(NamedTuple):
    status: int | None  # Negative after a signal, and None if the time ran out.
    printed: str  # The end of both streams.


def run_script(
    slot: WorkerSlot, target: Target, arguments: tuple[str, ...], seconds: float, variables: dict[str, str]
) -> Ending:
    """Runs a script to its end. Raises OSError if the target's Python does not start, and Aborted if the slot is."""
    deadline, printed = time.monotonic() + seconds, b""
    variables = variables | slot.variables_for(target) | {"PYTHONDONTWRITEBYTECODE": "1"}
    with closing(Process(target.python, variables, arguments)) as process:
        while True:
            status = process.popen.poll()  # Before reading, so that its last words are not missed.
            more = _read(process.log)
            printed = (printed + more)[-_KEPT_BYTES:]
            if slot.aborted.is_set():
                raise Aborted
            if (status is not None and not more) or time.monotonic() > deadline:
                return Ending(status, printed.decode(errors="replace"))
            if not more:
                slot.aborted.wait(_TICK)


def _read(log: int) -> bytes:
    with suppress(BlockingIOError):
        return os.read(log, _KEPT_BYTES)
    return b""
