"""What a run prints as it goes: one bar on a terminal, a heartbeat in a log, and on both a line for each failure."""

import sys
import threading
import time
from typing import Any

from suiterun.cli.console import say
from suiterun.cli.summary import summarize
from suiterun.errors import count
from suiterun.jobs.batch import Shown
from suiterun.jobs.streaming import Advanced
from suiterun.report.overview import shown_status
from suiterun.results.records import Result
from suiterun.run.coordinator import Began, Ended, Narrowing, RunEvent, Unreported
from suiterun.text import duration, printable, telling_line

_MOST_FAILURES = 300
_FIRST_BEAT_SECONDS, _LONGEST_SILENCE = 10.0, 60.0
_COLOURS = {"passed": "green", "failed": "red", "error": "red", "skipped": "yellow", "xfailed": "yellow"}


class Progress:
    def __init__(self, verbose: bool = False, first_beat: float = _FIRST_BEAT_SECONDS) -> None:
        self._verbose, self._first_beat = verbose, first_beat
        self._total = self._done = self._failing = 0
        self._doing = ""  # How far a long job has come, or the phase after the jobs.
        self._bar: Any = None
        self._ended = threading.Event()
        self._printing = threading.RLock()

    def show(self, event: RunEvent) -> None:
        match event:
            case Result():
                self._count(event)
            case Began():
                self._begin(event.jobs)
            case Shown():
                self._line(f"{event.job}\n{event.text}")
            case Advanced():
                self._doing = f"{event.job}: {event.done:,} of {event.total:,} {event.unit}"
            case Narrowing():
                self._doing = f"narrowing {count(event.groups, 'group')} of failures"
                if self._bar is None:
                    self._line(self._doing)
            case Ended():
                self.close()
                summarize(event.run)
            case Unreported():
                self.close()
                say(event.message, "red", error=True)

    def close(self) -> None:
        with self._printing:
            self._ended.set()
            if self._bar is not None:
                self._bar.close()
                self._bar = None

    def _begin(self, total: int) -> None:
        self._total, self._done, self._failing, self._doing = total, 0, 0, ""
        self._ended = threading.Event()
        if sys.stdout.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=total, unit="job", leave=False, file=sys.stdout, dynamic_ncols=True)
        threading.Thread(target=self._beat, args=[self._ended], daemon=True).start()

    def _count(self, job: Result) -> None:
        self._done, self._doing = self._done + 1, ""
        self._failing += job.red
        # One stop, or one target that does not start, is told once at the end.
        is_news = job.red and job.cause not in ("unavailable", "cancelled") and self._failing <= _MOST_FAILURES
        if self._verbose or is_news:
            has_reason = job.cause not in (None, "unavailable")
            why = f" ({job.cause}: {telling_line(job.known or job.message, 160)})" if has_reason else ""
            self._line(f"[{self._done}/{self._total}] {shown_status(job)} {job.id}{why}", _COLOURS[job.status])

    def _beat(self, ended: threading.Event) -> None:
        """Shows progress by the clock, since a compile may give no result for an hour."""
        started, pause = time.monotonic(), 0.1 if self._bar is not None else self._first_beat
        while not ended.wait(pause):
            with self._printing:
                state = ", ".join(filter(None, [f"{self._failing:,} failing" if self._failing else "", self._doing]))
                if ended.is_set():
                    return
                if self._bar is not None:
                    self._bar.n = self._done
                    self._bar.set_postfix_str(printable(state))
                else:
                    elapsed = time.monotonic() - started
                    say(f"[{self._done}/{self._total}] after {duration(elapsed)}: {state or 'none failing'}")
                    pause = min(max(elapsed / 2, self._first_beat), _LONGEST_SILENCE)

    def _line(self, text: str, colour: str | None = None) -> None:
        with self._printing:
            if self._bar is not None:
                self._bar.clear()
            say(text, colour)
