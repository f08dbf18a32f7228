"""Starts a command. A worker comes first, so that it imports its runtime while this process imports the rest."""

import ctypes
import importlib
import os
from contextlib import suppress

from suiterun.cli.signals import Signals
from suiterun.run.request import Request
from suiterun.workers import spawn


def start(request: Request) -> int:
    with Signals(request.max_time) as signals:
        try:
            if request.command == "run" and not request.ray and not request.debug:
                spawn.start_early()
            _import_numpy()
            _keep_freed_memory()
            from suiterun.cli.actions import perform

            return perform(request, signals)
        finally:
            spawn.stop_early()


def _import_numpy() -> None:
    """Without BLAS threads: comparing needs none, and starting them costs most of a second of CPU."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        importlib.import_module("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]  # Workers must not inherit it.


def _keep_freed_memory() -> None:
    """glibc would hand each large tensor back to the kernel, whose fresh pages cost more than judging it."""
    trim_threshold, top_pad, mmap_threshold = -1, -2, -3
    with suppress(AttributeError):
        for setting, size in ((mmap_threshold, 32 << 20), (trim_threshold, 64 << 20), (top_pad, 64 << 20)):
            ctypes.CDLL(None).mallopt(setting, size)
