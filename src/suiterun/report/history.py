"""The history: one SQLite file that every run is appended to, each in a single transaction."""

import math
import sqlite3
import statistics
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from suiterun.errors import UsageError
from suiterun.identity import Circumstances, differences
from suiterun.report import bug_history
from suiterun.results import Onset, Result, Run

FORMAT = 1
_APPLICATION = 0x5352554E
_BASELINE_NIGHTS = 5
_TREND_NIGHTS = 30
_TABLES = (
    "CREATE TABLE runs (number INTEGER PRIMARY KEY, suite TEXT, id TEXT, started TEXT, facts TEXT, UNIQUE (suite, id))",
    # For a failing job, `since` is the run in which it began to fail, and `before` its last run before that.
    "CREATE TABLE results (suite TEXT, job TEXT, run INTEGER, status TEXT, cause TEXT, since INTEGER, before INTEGER,"
    " PRIMARY KEY (suite, job, run)) WITHOUT ROWID",
    "CREATE TABLE latencies (suite TEXT, job TEXT, hardware TEXT, measured TEXT, median_ms REAL, slow INTEGER,"
    " accepted INTEGER DEFAULT 0, PRIMARY KEY (suite, job, hardware, measured)) WITHOUT ROWID",
    f"PRAGMA user_version = {FORMAT}",
    f"PRAGMA application_id = {_APPLICATION}",
)
_LAST_VERDICTS = """
    SELECT job, run, status, since, before FROM json_each(:jobs) AS wanted CROSS JOIN results
    WHERE suite = :suite AND job = wanted.value
    AND run = (SELECT max(run) FROM results WHERE suite = :suite AND job = wanted.value AND run < :run)"""
_VERDICTS = ("passed", "failed", "error", "xfailed")
_NIGHTS = "SELECT hardware, median_ms, slow, accepted FROM latencies WHERE suite = ? AND job = ? ORDER BY measured"


class HistoryError(UsageError):
    pass


@contextmanager
def _transaction(path: Path, patience: float = 60) -> Iterator[sqlite3.Connection]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=patience, isolation_level=None)) as database:
            database.text_factory = lambda stored: stored.decode(errors="replace")
            database.execute("PRAGMA cache_size = -65536")  # KiB: a large run touches every page of its suite.
            database.execute("BEGIN IMMEDIATE")
            version, application = (
                database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("user_version", "application_id")
            )
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _TABLES:
                    database.execute(statement)
            elif application != _APPLICATION:
                raise HistoryError(f"{path} is a database, but not a suiterun history")
            elif version != FORMAT:
                raise HistoryError(
                    f"{path} is in format {version}, and this suiterun reads format {FORMAT}; upgrade it"
                )
            yield database
            database.execute("COMMIT")
    except (sqlite3.Error, OSError) as error:
        raise HistoryError(f"cannot use the history {path}: {error}") from None


def append(path: Path, run: Run, patience: float = 60) -> Run:
    """Returns the run with each job's change, onset and trend. A resumed run replaces its earlier record."""
    with _transaction(path, patience) as database:
        facts = msgspec.json.encode(Circumstances(run.targets, run.models, run.build)).decode()
        database.execute(
            "INSERT INTO runs (suite, id, started, facts) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (suite, id) DO UPDATE SET facts = excluded.facts",
            (run.suite, run.run, run.started, facts),
        )
        [number] = database.execute(
            "SELECT number FROM runs WHERE suite = ? AND id = ?", (run.suite, run.run)
        ).fetchone()
        appender = _Appender(database, run.suite, number, [_row_name(job) for job in run.jobs if _is_verdict(job)])
        jobs = [appender.job(job) for job in run.jobs]
        database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?)", sorted(appender.rows))
        bug_history.forget_fixed(database, run)
    damage = [f"some rows of the history {path} are damaged, and were passed over"] if appender.met_damage else []
    return replace(run, jobs=jobs, warnings=(*run.warnings, *damage))


def append_bugs(path: Path, run: Run, patience: float = 60) -> Run:
    """After `append`, and triage. Returns the run with each bug's change."""
    with _transaction(path, patience) as database:
        found = database.execute("SELECT number FROM runs WHERE suite = ? AND id = ?", (run.suite, run.run)).fetchone()
        return replace(run, bugs=bug_history.with_changes(database, run, found[0])) if found else run


def _is_verdict(job: Result) -> bool:
    return job.status != "skipped" and job.cause != "cancelled"


def _row_name(job: Result) -> str:
    return job.id.replace("\0", "\\0")  # SQLite's JSON functions end a string there.


def _is_sound_verdict(run: object, status: object, since: object, before: object) -> bool:
    has_onset = isinstance(since, int) and isinstance(before, int | None)
    return isinstance(run, int) and status in _VERDICTS and (has_onset or status not in ("failed", "error"))


def _is_sound_latency(median: object) -> bool:
    return isinstance(median, float) and 0 <= median < math.inf


class _Appender:
    def __init__(self, database: sqlite3.Connection, suite: str, number: int, jobs: list[str]) -> None:
        wanted = {"jobs": msgspec.json.encode(jobs).decode(), "suite": suite, "run": number}
        found = database.execute(_LAST_VERDICTS, wanted).fetchall()
        self.last = {row[0]: row[1:] for row in found if _is_sound_verdict(*row[1:])}
        self.met_damage = len(self.last) < len(found)
        self.database, self.suite, self.number = database, suite, number
        self.rows: list[tuple[Any, ...]] = []
        self.runs: dict[int, tuple[str, Circumstances] | None] = {}

    def job(self, job: Result) -> Result:
        last = self.last.get(_row_name(job))
        change, since, before = None, self.number if job.red else None, None
        if last:
            last_run, last_status, *onset = last
            was_red = last_status in ("failed", "error")
            fixed = job.status == "passed" and last_status != "passed"
            change = "new" if job.red and not was_red else "fixed" if fixed else "same"
            if job.red:
                since, before = onset if was_red else (self.number, last_run)
        if _is_verdict(job):
            self.rows.append((self.suite, _row_name(job), self.number, job.status, job.cause, since, before))
        if last or job.change:
            job = replace(job, change=change, since=self._onset(job, since, before) if last and since else None)
        return self._with_trend(job) if job.benchmark else job

    def _run(self, number: int) -> tuple[str, Circumstances] | None:
        """When it started, and under what; None if its row is lost or damaged."""
        if number not in self.runs:
            row = self.database.execute("SELECT started, facts FROM runs WHERE number = ?", [number]).fetchone()
            try:
                self.runs[number] = msgspec.convert(row[0], str), msgspec.json.decode(row[1], type=Circumstances)
            except (TypeError, ValueError, RecursionError):
                self.runs[number], self.met_damage = None, True
        return self.runs[number]

    def _onset(self, job: Result, since: int, before: int | None) -> Onset | None:
        if not (first_red := self._run(since)):
            return None
        started, then = first_red
        if before is None:
            return Onset(started=started, differences=("It had not run before",))
        if not (last_good := self._run(before)):
            return Onset(started=started, differences=("The record of the run before it is damaged",))
        found = tuple(differences(job.model, job.target, job.reference, last_good[1], then))
        return Onset(started=started, differences=found or ("Runtime, driver, model and suite were unchanged",))

    def _with_trend(self, job: Result) -> Result:
        assert job.benchmark
        _add_latency(self.database, self.suite, job)
        recent = self.database.execute(
            "SELECT median_ms FROM latencies WHERE suite = ? AND job = ? AND hardware = ? AND measured <= ?"
            " ORDER BY measured DESC LIMIT ?",
            (self.suite, job.id, job.benchmark.hardware, job.benchmark.measured, _TREND_NIGHTS),
        )
        medians = [median for (median,) in recent][::-1]
        sound = tuple(filter(_is_sound_latency, medians))
        self.met_damage |= len(sound) < len(medians)
        return replace(job, benchmark=replace(job.benchmark, trend_ms=sound))


def _add_latency(database: sqlite3.Connection, suite: str, job: Result) -> tuple[str, ...]:
    assert job.benchmark
    key = suite, job.id, job.benchmark.hardware, job.benchmark.measured
    values = (*key, job.benchmark.median_ms, job.cause == "slow")
    database.execute("INSERT OR IGNORE INTO latencies VALUES (?, ?, ?, ?, ?, ?, 0)", values)
    return key


def baselines(path: Path, suite: str, jobs: Iterable[str]) -> dict[str, dict[str, float]]:
    """For each job and hardware, the median of its first good nights since one was last accepted.

    The first nights and not the latest, or a slowdown of a few percent a night would never be caught.
    """
    found = {}
    with _transaction(path) as database:
        for job in jobs:
            nights: dict[str, list[float]] = {}
            for hardware, median, slow, accepted in database.execute(_NIGHTS, (suite, job)):
                if not _is_sound_latency(median):
                    continue
                if accepted:
                    nights[hardware] = [median]
                elif not slow:
                    nights.setdefault(hardware, []).append(median)
            found[job] = {hardware: statistics.median(ms[:_BASELINE_NIGHTS]) for hardware, ms in nights.items()}
    return found


def accept_as_baseline(path: Path, suite: str, jobs: Iterable[Result]) -> None:
    with _transaction(path) as database:
        for job in jobs:
            *key, measured = _add_latency(database, suite, job)
            database.execute(
                "UPDATE latencies SET accepted = (measured = ?) WHERE suite = ? AND job = ? AND hardware = ?",
                (measured, *key),
            )
