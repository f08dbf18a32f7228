"""Starts a command. Workers come first, so that they import their runtime while this process imports the rest."""

import importlib
import os

from suiterun.cli.signals import Signals
from suiterun.run.request import Request
from suiterun.workers import spawn


def start(request: Request) -> int:
    with Signals(request.max_time) as signals:
        try:
            if request.command == "run" and not request.ray and not request.debug:
                spawn.start_early(min(request.workers or 2, 2))
            _import_numpy()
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
