"""Latencies and margins over the past nights."""

import math
import sqlite3

from msgspec.structs import replace

from suiterun.report.nights import scope_of
from suiterun.results import Result, Run, Trend

_NIGHTS = 30


def is_sound(figure: object) -> bool:
    return isinstance(figure, float) and 0 <= figure < math.inf


def add_latency(database: sqlite3.Connection, suite: str, job: Result) -> tuple[str, ...]:
    assert job.benchmark
    key = suite, job.id, job.benchmark.hardware, job.benchmark.measured
    values = (*key, job.benchmark.median_ms, job.cause == "slow")
    database.execute("INSERT OR IGNORE INTO latencies VALUES (?, ?, ?, ?, ?, ?, 0)", values)
    return key


class Trends:
    def __init__(self, database: sqlite3.Connection, run: Run, number: int) -> None:
        self.met_damage = False
        self._database, self._suite, self._scope, self._number = database, run.suite, scope_of(run), number

    def added_to(self, run: Run) -> Run:
        for position, job in enumerate(run.jobs):
            if job.benchmark:
                run.jobs[position] = self._with_latencies(job)
        return replace(run, trends=self._margins(run.jobs))

    def _recent(self, query: str, *values: object) -> tuple[float, ...]:
        """Oldest first."""
        figures = [figure for (figure,) in self._database.execute(f"{query} DESC LIMIT {_NIGHTS}", values)][::-1]
        sound = tuple(filter(is_sound, figures))
        self.met_damage |= len(sound) < len(figures)
        return sound

    def _with_latencies(self, job: Result) -> Result:
        assert job.benchmark
        medians = self._recent(
            "SELECT median_ms FROM latencies WHERE suite = ? AND job = ? AND hardware = ? AND measured <= ?"
            " ORDER BY measured",
            *add_latency(self._database, self._suite, job),
        )
        return replace(job, benchmark=replace(job.benchmark, trend_ms=medians))

    def _margins(self, jobs: list[Result]) -> tuple[Trend, ...]:
        largest: dict[tuple[str, str], float] = {}
        for job in jobs:
            if job.margin is not None and job.margin > largest.get((job.model, job.target), -1):
                largest[job.model, job.target] = job.margin
        rows = [(self._suite, self._scope, *pair, self._number, margin) for pair, margin in largest.items()]
        self._database.executemany("INSERT OR REPLACE INTO margins VALUES (?, ?, ?, ?, ?, ?)", rows)
        query = "SELECT margin FROM margins WHERE suite = ? AND scope = ? AND model = ? AND target = ? AND run <= ?"
        found = (Trend(*row[2:4], self._recent(f"{query} ORDER BY run", *row[:5])) for row in rows if row[5])
        return tuple(trend for trend in found if len(trend.margins) > 1)
