"""Starts a command. A worker comes first, so that it imports its runtime while this process imports the rest."""

from suiterun.cli.signals import Signals
from suiterun.cli.tuning import tune_process
from suiterun.run.request import Request
from suiterun.workers import spawn


def start(request: Request) -> int:
    with Signals(request.max_time) as signals:
        try:
            if request.command == "run" and not request.ray and not request.debug:
                spawn.start_early()
            tune_process()
            from suiterun.cli.actions import perform

            return perform(request, signals)
        finally:
            spawn.stop_early()
