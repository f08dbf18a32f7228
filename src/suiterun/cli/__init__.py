"""The command line. It only wires and prints, and imports the rest late, so that `--help` is quick."""

import gc
import os
import sys
from contextlib import suppress


def main() -> None:
    # Comparing needs no BLAS threads, and starting them costs most of a second of CPU.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000, 50, 100)  # Plans and results are many objects and no cycles.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    from suiterun.cli.commands import dispatch

    status = dispatch(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)  # Everything is closed, and a thread may still be waiting on a killed worker.
