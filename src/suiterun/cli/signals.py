"""Turns signals and --max-time into a stop."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from suiterun.errors import Interrupted, Stop


class Signals:
    def __init__(self, max_time: float | None = None) -> None:
        self.stop = Stop()
        self._max_time = max_time
        self._interrupting = False

    def __enter__(self) -> Self:
        numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGALRM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
            numbers.append(signal.SIGHUP)
        self._earlier_handlers = {number: signal.signal(number, self._handle) for number in numbers}
        signal.setitimer(signal.ITIMER_REAL, min(self._max_time or 0, 1e8))
        return self

    def __exit__(self, *_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """Makes a stop raise Interrupted within the block."""
        self._interrupting = True
        try:
            if self.stop.reason:
                raise Interrupted(self.stop)
            yield
        finally:
            self._interrupting = False

    def _handle(self, number: int, _: object) -> None:
        if number == signal.SIGALRM:
            self.stop.request(f"--max-time of {self._max_time:g} s was reached")
        else:
            self.stop.request(f"the run was stopped by {signal.Signals(number).name}", number)
        if self._interrupting:
            self._interrupting = False
            raise Interrupted(self.stop)
