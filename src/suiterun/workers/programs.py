"""Runs a program to its end, as a worker is run: with its own variables, and never outliving us."""

import os
import threading
import time
from contextlib import closing, suppress
from typing import NamedTuple

from suiterun.workers.faults import Aborted
from suiterun.workers.spawn import Process

_KEPT_BYTES = 1 << 20
_TICK = 0.02


class Ending(NamedTuple):
    status: int | None  # Negative after a signal, and None if the time ran out.
    printed: str  # The end of both streams.


def run_program(
    program: str, arguments: tuple[str, ...], variables: dict[str, str], seconds: float, aborted: threading.Event
) -> Ending:
    """Runs a program, by default our own Python. Raises OSError if it does not start, and Aborted on `aborted`."""
    deadline, printed = time.monotonic() + seconds, b""
    with closing(Process(program, variables, arguments)) as process:
        while True:
            status = process.popen.poll()  # Before reading, so that its last words are not missed.
            more = _read(process.log)
            printed = (printed + more)[-_KEPT_BYTES:]
            if aborted.is_set():
                raise Aborted
            if (status is not None and not more) or time.monotonic() > deadline:
                return Ending(status, printed.decode(errors="replace"))
            if not more:
                aborted.wait(_TICK)


def _read(log: int) -> bytes:
    with suppress(BlockingIOError):
        return os.read(log, _KEPT_BYTES)
    return b""
