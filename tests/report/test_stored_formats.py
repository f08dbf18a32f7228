"""What released versions stored opens whole. These files are never made again."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from support import ROOT

pytestmark = [pytest.mark.whole_run, pytest.mark.parametrize("stored", ["format-1", "format-1-with-bugs"])]


@pytest.fixture
def old(project, stored):
    shutil.copytree(ROOT / "tests" / stored, project.path / "old")
    return json.loads((project.path / "old/results.json").read_bytes())


def rows_of(history):
    with closing(sqlite3.connect(history)) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {(table, row) for table in tables for row in database.execute(f"SELECT * FROM {table}")}


def test_stored_results_are_reported_again_with_every_field(project, old):
    again = project.command("report", "old/results.json", "--out", "again", folder="again").results
    assert {key: again[key] for key in old} == old | {"folder": "again"}


def test_a_stored_suite_recording_and_history_carry_on(project, old):
    history = project.path / "history.sqlite"
    with closing(sqlite3.connect(history)) as database:
        database.executescript((project.path / "old/history.sql").read_text())
    before = rows_of(history)
    tonight = project.command("old/suite.yaml", "--history", history, folder="reports/suite")
    answers = [job for job in old["jobs"] if not job.get("latency_job")]
    assert list(tonight.jobs) == [job["id"] for job in old["jobs"]]
    assert [(tonight.jobs[job["id"]]["cause"], tonight.jobs[job["id"]]["change"]) for job in answers] == [
        (job["cause"], "same") for job in answers
    ]
    assert {bug["id"]: "same" for bug in old.get("bugs", ())}.items() <= {
        bug["id"]: bug["change"] for bug in tonight.results["bugs"]
    }.items()
    assert {row for row in before if row[0] != "bugs"} <= rows_of(history)
