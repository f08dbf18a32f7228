"""What has changed since the earlier runs: verdicts, latencies and margins. This run's own are noted too."""

import math
import sqlite3
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from suiterun.history.nights import Nights, is_verdict, scope_of
from suiterun.history.thresholds import relaxations
from suiterun.results.identity import Circumstances, differences
from suiterun.results.records import Before, Change, Changes, Onset, Result, Run, Status, Trend

_LAST_VERDICTS = """
    SELECT job, run, status, cause, since, before FROM json_each(:jobs) AS wanted CROSS JOIN results
    WHERE suite = :suite AND job = wanted.value
    AND run = (SELECT max(run) FROM results WHERE suite = :suite AND job = wanted.value AND run < :run)"""
NEVER_RAN = "It had not run before"
_RED = ("failed", "error")
_MOST_LISTED, _AT_A_TIME = 200, 10_000
NIGHTS = 30  # The runs that a trend goes back.


class _Row(NamedTuple):
    """A job's last verdict. A failing job began to fail so in the run `since`, and `before` is its run before that."""

    run: int
    status: Status
    cause: str | None
    since: int | None
    before: int | None

    @property
    def is_sound(self) -> bool:
        has_onset = isinstance(self.since, int) and isinstance(self.before, int | None)
        is_typed = isinstance(self.run, int) and isinstance(self.cause, str | None)
        return is_typed and (has_onset if self.status in _RED else self.status in ("passed", "xfailed"))


def _row_name(job: Result) -> str:
    return job.id.replace("\0", "\\0")  # SQLite's JSON functions end a string there.


class Past:
    def __init__(self, database: sqlite3.Connection, run: Run, number: int) -> None:
        self._met_damage = False
        self._database, self._run, self._number = database, run, number
        self._now = Circumstances(run.targets, run.models, run.build)
        self._nights = Nights(database)
        self._rows: list[tuple[Any, ...]] = []
        [self._latest] = database.execute(
            "SELECT max(number) FROM runs WHERE suite = ? AND number < ?", (run.suite, number)
        ).fetchone()
        self._comparable = self._nights.last_with_scope_of(run, number)
        self._added = self._still_planned = 0

    @property
    def met_damage(self) -> bool:
        return self._met_damage or self._nights.met_damage

    def compared(self) -> Run:
        """Returns the run with each job's change.

        Jobs are replaced in its own list, since a million do not fit twice.
        """
        jobs, database = self._run.jobs, self._database
        for start in range(0, len(jobs), _AT_A_TIME):
            some, self._rows = jobs[start : start + _AT_A_TIME], []
            last = self._last_verdicts(some) if self._latest else {}
            jobs[start : start + _AT_A_TIME] = [self._job(job, last.get(_row_name(job))) for job in some]
            database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?)", sorted(self._rows))
        return replace(self._run, changes=self._changes() if self._latest else None)

    def _last_verdicts(self, jobs: list[Result]) -> dict[str, _Row]:
        names = msgspec.json.encode(list(map(_row_name, jobs))).decode()
        wanted = {"jobs": names, "suite": self._run.suite, "run": self._number}
        found = {job: _Row(*rest) for job, *rest in self._database.execute(_LAST_VERDICTS, wanted)}
        sound = {job: row for job, row in found.items() if row.is_sound}
        self._met_damage |= len(sound) < len(found)
        return sound

    def _job(self, job: Result, last: _Row | None) -> Result:
        self._still_planned += last is not None and last.run == self._comparable
        if not is_verdict(job):
            was_tested = last is not None and last.run == self._comparable and job.status == "skipped"
            before = Before(last.status, last.cause) if last and was_tested else None
            return replace(job, change=None, since=None, before=before) if before or job.before or job.change else job
        self._added += last is None
        change, before = self._change(job, last)
        since, last_other = None, None
        if job.red and last and change == "same":
            since, last_other = last.since, last.before
        elif job.red:
            since, last_other = self._number, last.run if last else None
        self._rows.append((self._run.suite, _row_name(job), self._number, job.status, job.cause, since, last_other))
        onset = self._onset(job, since, last_other) if change and since else None
        if (change, onset, before) == (job.change, job.since, job.before):
            return job
        return replace(job, change=change, since=onset, before=before)

    def _change(self, job: Result, last: _Row | None) -> tuple[Change | None, Before | None]:
        if last is None:
            return "new" if job.red and self._latest else None, None
        if (job.status, job.cause) == (last.status, last.cause):
            return "same", None
        before = Before(last.status, last.cause)
        if job.red:
            return "new", before
        if job.status == "xfailed":
            return "same" if job.cause == last.cause else "known", before
        if not (then := self._nights.circumstances(last.run, job.model)):
            return "fixed", before
        found = differences(job.model, job.target, job.reference, then, self._now)
        relaxed = relaxations(job, last.cause, then, self._now, found)
        return "relaxed" if relaxed else "fixed", replace(before, differences=tuple(relaxed or found))

    def _onset(self, job: Result, since: int, before: int | None) -> Onset | None:
        if not (first_red := self._nights.night(since)):
            return None
        started = first_red.started
        if before is None:
            return Onset(started=started, differences=(NEVER_RAN,))
        if not (then := self._nights.circumstances(since, job.model)):
            return None
        if not (last_other := self._nights.circumstances(before, job.model)):
            return Onset(started=started, differences=("The record of the run before it is damaged",))
        found = tuple(differences(job.model, job.target, job.reference, last_other, then))
        return Onset(started=started, differences=found or ("Runtime, driver, model and suite were unchanged",))

    def _changes(self) -> Changes:
        night = self._nights.night(self._comparable or self._latest)
        changes = Changes(night.started if night else "", self._added)
        # Finding them reads every night's rows, so the count is asked first.
        if not (night and self._comparable) or night.facts.verdicts == self._still_planned:
            return changes
        planned = set(map(_row_name, self._run.jobs))
        rows = self._database.execute(
            "SELECT job, status FROM results WHERE suite = ? AND run = ?", (self._run.suite, self._comparable)
        )
        gone = sorted((status not in _RED, str(job)) for job, status in rows if job not in planned)
        failing, listed = sum(not was_green for was_green, _ in gone), tuple(job for _, job in gone[:_MOST_LISTED])
        return replace(changes, vanished=len(gone), vanished_failing=failing, listed=listed)


def is_sound(figure: object) -> bool:
    return isinstance(figure, float) and 0 <= figure < math.inf


def add_latency(database: sqlite3.Connection, suite: str, job: Result) -> tuple[str, ...]:
    assert job.benchmark
    key = suite, job.id, job.benchmark.hardware, job.benchmark.measured
    values = (*key, job.benchmark.median_ms, job.cause in ("slow", "memory"))
    database.execute("INSERT OR IGNORE INTO latencies VALUES (?, ?, ?, ?, ?, ?, 0)", values)
    if own := job.benchmark.startup:
        database.execute(
            "INSERT OR IGNORE INTO startups VALUES (?, ?, ?, ?, ?, ?)", (*key, own.load_ms, own.peak_bytes)
        )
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

    def _recent(self, query: str, *values: object) -> tuple[tuple[float, ...], tuple[str, ...]]:
        """Returns the figures of the latest nights and their dates, oldest first."""
        rows = self._database.execute(f"{query} DESC LIMIT {NIGHTS}", values).fetchall()[::-1]
        sound = [(figure, str(time or "")[:10]) for figure, time in rows if is_sound(figure)]
        self.met_damage |= len(sound) < len(rows)
        return tuple(figure for figure, _ in sound), tuple(date for _, date in sound)

    def _with_latencies(self, job: Result) -> Result:
        assert job.benchmark
        medians, dates = self._recent(
            "SELECT median_ms, measured FROM latencies WHERE suite = ? AND job = ? AND hardware = ? AND measured <= ?"
            " ORDER BY measured",
            *add_latency(self._database, self._suite, job),
        )
        return replace(job, benchmark=replace(job.benchmark, trend_ms=medians, trend_dates=dates))

    def _margins(self, jobs: list[Result]) -> tuple[Trend, ...]:
        largest: dict[tuple[str, str], float] = {}
        for job in jobs:
            if job.margin is not None and job.margin > largest.get((job.model, job.target), -1):
                largest[job.model, job.target] = job.margin
        rows = [(self._suite, self._scope, *pair, self._number, margin) for pair, margin in largest.items()]
        self._database.executemany("INSERT OR REPLACE INTO margins VALUES (?, ?, ?, ?, ?, ?)", rows)
        query = """SELECT margin, (SELECT started FROM runs WHERE number = run) FROM margins
            WHERE suite = ? AND scope = ? AND model = ? AND target = ? AND run <= ? ORDER BY run"""
        found = (Trend(*row[2:4], *self._recent(query, *row[:5])) for row in rows if row[5])
        return tuple(trend for trend in found if len(trend.margins) > 1)
