"""The bugs that earlier runs have found."""

import sqlite3
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from suiterun.origins import is_same_bug
from suiterun.results import Bug, Origin, Run


def forget_fixed(database: sqlite3.Connection, run: Run) -> None:
    """A bug that comes back is new again. A random model under another seed says nothing of it."""
    rows = database.execute("SELECT rowid, job, digest FROM bugs WHERE suite = ?", [run.suite]).fetchall()
    passed = {job.id: run.models.get(job.model) for job in run.jobs if job.status == "passed"} if rows else {}
    fixed = [[row] for row, job, digest in rows if (model := passed.get(job)) and digest in (model.digest, "")]
    database.executemany("DELETE FROM bugs WHERE rowid = ?", fixed)


def with_changes(database: sqlite3.Connection, run: Run, number: int) -> list[Bug]:
    """It also notes this run's bugs."""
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
        is_known = any(
            target == bug.target and is_same_bug(origin, other) for target, other in earlier for _, origin in own
        )
        # Where no earlier run was narrowed, only the jobs can tell.
        is_known |= not earlier and any(job.change == "same" for job, _ in own)
        bugs.append(replace(bug, change=("same" if is_known else "new") if has_past else None))
        for job, origin in own:
            model = run.models[job.model]
            row = run.suite, bug.target, msgspec.json.encode(replace(origin, size=0)).decode(), number, job.id
            digest = model.digest if model.source.startswith("random://") else ""
            database.execute("INSERT OR IGNORE INTO bugs VALUES (?, ?, ?, ?, ?, ?)", (*row, digest))
    return bugs
