"""The history as one SQLite file. Every run is appended to it in a single transaction."""

import sqlite3
import statistics
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from suiterun.errors import UsageError
from suiterun.history import changes
from suiterun.history.changes import Trends, add_latency, is_sound
from suiterun.history.nights import facts_of
from suiterun.results.bug_signature import is_same_bug
from suiterun.results.records import Bug, FormerBug, Origin, Result, Run, Startup, Usual
from suiterun.results.warnings import TypedWarning, warned

FORMAT = 1
_APPLICATION = 0x5352554E
_BASELINE_NIGHTS = 5
_MOST_FORMER_BUGS = 500
FEWEST_NIGHTS = 3  # For a baseline. Their median outvotes one night that was fast or slow by luck.
#: What a history of this format holds, oldest first. Each step runs whenever the file is opened, and is harmless twice.
#: A step that an earlier release could not read past needs a new FORMAT.
_MIGRATIONS = (
    """CREATE TABLE IF NOT EXISTS runs (
        number INTEGER PRIMARY KEY, suite TEXT, id TEXT, started TEXT, facts TEXT, UNIQUE (suite, id))""",
    """CREATE TABLE IF NOT EXISTS results (
        suite TEXT, job TEXT, run INTEGER, status TEXT, cause TEXT, since INTEGER, before INTEGER,
        PRIMARY KEY (suite, job, run)) WITHOUT ROWID""",
    """CREATE TABLE IF NOT EXISTS latencies (
        suite TEXT, job TEXT, hardware TEXT, measured TEXT, median_ms REAL, slow INTEGER, accepted INTEGER DEFAULT 0,
        PRIMARY KEY (suite, job, hardware, measured)) WITHOUT ROWID""",
    # `job` shows the bug. `digest` is that of a random model, whose name stands for another under each seed.
    """CREATE TABLE IF NOT EXISTS bugs (
        suite TEXT, target TEXT, origin TEXT, first_run INTEGER, job TEXT, digest TEXT,
        PRIMARY KEY (suite, target, origin))""",
    """CREATE TABLE IF NOT EXISTS margins (
        suite TEXT, scope TEXT, model TEXT, target TEXT, run INTEGER, margin REAL,
        PRIMARY KEY (suite, scope, model, target, run)) WITHOUT ROWID""",
    """CREATE TABLE IF NOT EXISTS startups (
        suite TEXT, job TEXT, hardware TEXT, measured TEXT, load_ms REAL, peak_bytes REAL,
        PRIMARY KEY (suite, job, hardware, measured)) WITHOUT ROWID""",
    """CREATE TABLE IF NOT EXISTS bug_pages (
        suite TEXT, id TEXT, run INTEGER, bug TEXT, PRIMARY KEY (suite, id)) WITHOUT ROWID""",
)
_NIGHTS = """
    SELECT hardware, median_ms, slow, accepted, load_ms, peak_bytes FROM latencies
    LEFT JOIN startups USING (suite, job, hardware, measured) WHERE suite = ? AND job = ? ORDER BY measured"""


class HistoryError(UsageError):
    pass


@contextmanager
def _transaction(path: Path, patience: float = 60) -> Iterator[sqlite3.Connection]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=patience, isolation_level=None)) as database:
            database.text_factory = lambda stored: stored.decode(errors="replace")
            database.execute("PRAGMA cache_size = -32768")  # KiB: a large run touches every page of its suite.
            database.execute("BEGIN IMMEDIATE")
            _migrate(database, path)
            yield database
            database.execute("COMMIT")
    except (sqlite3.Error, OSError) as error:
        raise HistoryError(f"cannot use the history {path}: {error}") from None


def _migrate(database: sqlite3.Connection, path: Path) -> None:
    """Brings a new or an older history up to date. Raises HistoryError for any other database."""
    [version], [application] = (
        database.execute(f"PRAGMA {name}").fetchone() for name in ("user_version", "application_id")
    )
    if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
        database.execute(f"PRAGMA user_version = {FORMAT}")
        database.execute(f"PRAGMA application_id = {_APPLICATION}")
    elif application != _APPLICATION:
        raise HistoryError(f"{path} is a database, but not a suiterun history")
    elif version != FORMAT:
        raise HistoryError(f"{path} is in format {version}, and this suiterun reads format {FORMAT}; upgrade it")
    for statement in _MIGRATIONS:
        database.execute(statement)


def append_run(path: Path, run: Run, patience: float = 60) -> Run:
    """Returns the run with each job's change, onset and trend. A resumed run replaces its earlier record.

    The list of jobs is changed in place.
    """
    with _transaction(path, patience) as database:
        database.execute(
            "INSERT INTO runs (suite, id, started, facts) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (suite, id) DO UPDATE SET facts = excluded.facts",
            (run.suite, run.run, run.started, facts_of(run)),
        )
        [number] = database.execute(
            "SELECT number FROM runs WHERE suite = ? AND id = ?", (run.suite, run.run)
        ).fetchone()
        past, figures = changes.Past(database, run, number), Trends(database, run, number)
        run = figures.added_to(past.compared())
        forget_fixed(database, run)
        run = replace(run, former_bugs=_former_bugs(database, run, number))
    if past.met_damage or figures.met_damage:
        return warned(run, TypedWarning("other", f"some rows of the history {path} are damaged, and were passed over"))
    return run


def append_bugs(path: Path, run: Run, patience: float = 60) -> Run:
    """Adds the run's bugs, after `append_run` and triage. Returns the run with each bug's change."""
    with _transaction(path, patience) as database:
        found = database.execute("SELECT number FROM runs WHERE suite = ? AND id = ?", (run.suite, run.run)).fetchone()
        return replace(run, bugs=with_changes(database, run, found[0])) if found else run


def _former_bugs(database: sqlite3.Connection, run: Run, number: int) -> tuple[FormerBug, ...]:
    query = """SELECT bug FROM bug_pages WHERE suite = ?1
        AND run IN (SELECT number FROM runs WHERE suite = ?1 AND number < ?2 ORDER BY number DESC LIMIT ?3)
        ORDER BY run DESC LIMIT ?4"""
    found = []
    for (stored,) in database.execute(query, (run.suite, number, changes.NIGHTS, _MOST_FORMER_BUGS)):
        with suppress(ValueError, TypeError):
            found.append(msgspec.json.decode(stored, type=FormerBug))
    return tuple(found)


def latency_baselines(path: Path, suite: str, jobs: Iterable[str]) -> dict[str, dict[str, Usual]]:
    """Returns a baseline for each job and hardware: the median of its first good nights since one was last accepted.

    The latest nights would not do, since a slowdown of a few percent a night would never be caught. Too few nights give
    no baseline, unless the user has accepted one.
    """
    found = {}
    with _transaction(path) as database:
        for job in jobs:
            nights: dict[str, list[_Night]] = {}
            for hardware, median, slow, accepted, load, peak in database.execute(_NIGHTS, (suite, job)):
                night = _Night(median, (load, peak) if is_sound(load) and is_sound(peak) else None, bool(accepted))
                if is_sound(median) and accepted:
                    nights[hardware] = [night]
                elif is_sound(median) and not slow:
                    nights.setdefault(hardware, []).append(night)
            found[job] = {hardware: _usual(own) for hardware, own in nights.items() if _are_enough(own)}
    return found


class _Night(NamedTuple):
    median_ms: float
    startup: tuple[float, float] | None
    is_accepted: bool


def _are_enough(nights: list[_Night]) -> bool:
    return len(nights) >= FEWEST_NIGHTS or any(night.is_accepted for night in nights)


def _usual(nights: list[_Night]) -> Usual:
    usual = Usual("history", statistics.median(night.median_ms for night in nights[:_BASELINE_NIGHTS]))
    started = [night for night in nights if night.startup][:_BASELINE_NIGHTS]
    if not _are_enough(started):
        return usual
    load, peak = map(statistics.median, zip(*(night.startup or () for night in started), strict=True))
    return replace(usual, startup=Startup(load, int(peak)))


def accept_as_baseline(path: Path, suite: str, jobs: Iterable[Result]) -> None:
    with _transaction(path) as database:
        for job in jobs:
            *key, measured = add_latency(database, suite, job)
            database.execute(
                "UPDATE latencies SET accepted = (measured = ?) WHERE suite = ? AND job = ? AND hardware = ?",
                (measured, *key),
            )


def forget_fixed(database: sqlite3.Connection, run: Run) -> None:
    """Forgets the bugs whose jobs pass, so that one that comes back is new. Another seed's model proves nothing."""
    rows = database.execute("SELECT rowid, job, digest FROM bugs WHERE suite = ?", [run.suite]).fetchall()
    passed = {job.id: run.models.get(job.model) for job in run.jobs if job.status == "passed"} if rows else {}
    fixed = [[row] for row, job, digest in rows if (model := passed.get(job)) and digest in (model.digest, "")]
    database.executemany("DELETE FROM bugs WHERE rowid = ?", fixed)


def with_changes(database: sqlite3.Connection, run: Run, number: int) -> list[Bug]:
    """Returns the run's bugs, each marked as new or not, and notes them in the history."""
    earlier = []
    for target, origin in database.execute(
        "SELECT target, origin FROM bugs WHERE suite = ? AND first_run < ?", (run.suite, number)
    ):
        with suppress(ValueError, TypeError):
            earlier.append((target, msgspec.json.decode(origin, type=Origin)))
    has_past = database.execute("SELECT 1 FROM runs WHERE suite = ? AND number < ?", (run.suite, number)).fetchone()
    jobs, bugs = {job.id: job for job in run.jobs}, []
    for bug in run.bugs or ():
        own = [(jobs[job], found.origin) for job in bug.jobs if (found := jobs[job].triage) and found.origin]
        is_known = any(  # Earlier releases looked for no optimizer.
            target == job.target and is_same_bug(origin, replace(other, optimizer=other.optimizer or origin.optimizer))
            for target, other in earlier
            for job, origin in own
        )
        # Where no earlier run was narrowed, only the jobs can tell.
        is_known |= not earlier and any(job.change == "same" for job, _ in own)
        bugs.append(replace(bug, change=("same" if is_known else "new") if has_past else None))
        former = msgspec.json.encode(FormerBug(bug.id, bug.cause, bug.ops, bug.lead, run.started)).decode()
        database.execute("INSERT OR REPLACE INTO bug_pages VALUES (?, ?, ?, ?)", (run.suite, bug.id, number, former))
        for job, origin in own:
            model = run.models[job.model]
            row = run.suite, job.target, msgspec.json.encode(replace(origin, size=0)).decode(), number, job.id
            digest = model.digest if model.source.startswith("random://") else ""
            database.execute("INSERT OR IGNORE INTO bugs VALUES (?, ?, ?, ?, ?, ?)", (*row, digest))
    return bugs
