"""What a run prints as it goes: a live bar on a terminal, and plain lines in a log."""

import sys
import time
from typing import Any

from suiterun.checks.batch import Shown
from suiterun.checks.streams.job import Advanced
from suiterun.cli.console import say
from suiterun.cli.summary import summarize
from suiterun.errors import count
from suiterun.report.text import first_line, printable
from suiterun.results import Result
from suiterun.run.events import Began, Ended, Narrowing, RunEvent, Unreported

_EVERY_JOB_UP_TO = 300
_PROGRESS_SECONDS, _FIRST_NEWS_SECONDS = 10, 2
_COLOURS = {"passed": "green", "failed": "red", "error": "red", "skipped": "yellow", "xfailed": "yellow"}


class Progress:
    def __init__(self) -> None:
        self.total = self.done = self.failing = 0
        self.next_line = 0.0
        self.next_news: dict[str, float] = {}  # By long job.
        self.bar: Any = None

    def show(self, event: RunEvent) -> None:
        match event:
            case Result():
                self._count(event)
            case Began():
                self._begin(event.jobs)
            case Shown():
                self._line(f"{event.job}\n{event.text}")
            case Advanced():
                self._advance(event)
            case Narrowing():
                self._line(f"narrowing {count(event.groups, 'group')} of failures")
            case Ended():
                self.close()
                summarize(event.run)
            case Unreported():
                self.close()
                say(event.message, "red", error=True)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None

    def _begin(self, total: int) -> None:
        self.total, self.done, self.failing = total, 0, 0
        self.next_line = time.monotonic() + _PROGRESS_SECONDS
        if sys.stdout.isatty():
            from tqdm import tqdm

            self.bar = tqdm(total=total, unit="job", leave=False, file=sys.stdout, dynamic_ncols=True)

    def _count(self, job: Result) -> None:
        self.done += 1
        self.failing += job.red
        lists_all = self.bar is None and self.total <= _EVERY_JOB_UP_TO
        if job.cause != "unavailable" and (lists_all or (job.red and self.failing <= _EVERY_JOB_UP_TO)):
            why = f" ({job.cause}: {first_line(job.known or job.message, 160)})" if job.cause else ""
            self._line(f"[{self.done}/{self.total}] {job.status} {job.id}{why}", _COLOURS[job.status])
        if self.bar is not None:
            self.bar.set_postfix_str(f"{self.failing} failing" if self.failing else "", refresh=False)
            self.bar.update()
        elif not lists_all and time.monotonic() > self.next_line:
            self.next_line = time.monotonic() + _PROGRESS_SECONDS
            say(f"[{self.done}/{self.total}] {self.failing} failing so far")

    def _advance(self, news: Advanced) -> None:
        words = f"{news.job}: {news.done:,} of {news.total:,} {news.unit}"
        if self.bar is not None:
            self.bar.set_postfix_str(printable(words))
        elif time.monotonic() > self.next_news.setdefault(news.job, time.monotonic() + _FIRST_NEWS_SECONDS):
            self.next_news[news.job] = time.monotonic() + _PROGRESS_SECONDS
            say(f"[{self.done}/{self.total}] {words}")

    def _line(self, text: str, colour: str | None = None) -> None:
        if self.bar is not None:
            self.bar.clear()
        say(text, colour)
        if self.bar is not None:
            self.bar.refresh()
