"""The memory between nights."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import msgspec
import pytest
from support import ALTERED, DENSE

from suiterun.history.database import HistoryError, append_run
from suiterun.report.writing import read_results

pytestmark = pytest.mark.whole_run


@pytest.fixture(autouse=True)
def dense(project):
    project.model("dense.onnx", DENSE)


def changes(outcome):
    return [job["change"] for job in outcome.jobs.values()]


def test_a_model_that_breaks_is_new_then_same_then_fixed(project):
    project.suite("""
        targets: {rig: {backend: rig}}
        defaults: {dims: {batch: [1, 2]}}
        models: {steady: {path: dense.onnx}, shipped: {path: shipped.onnx, reference: {path: dense.onnx}}}
    """)
    nights = []
    for graph, version in [(DENSE, "1.0"), (ALTERED, "1.1"), (ALTERED, "1.2"), (DENSE, "1.2")]:
        project.model("shipped.onnx", graph)
        project.env["RIG_VERSION"] = version
        nights.append(project.run())
    assert [changes(night) for night in nights] == [
        [None] * 4,
        *(["same"] * 2 + [word] * 2 for word in ("new", "same", "fixed")),
    ]
    since = nights[2].jobs["shipped::rig::batch=1"]["since"]
    assert since["started"] == nights[1].results["started"]
    assert since["differences"][0] == "The runtime version of rig went from 1.0 to 1.1"
    assert since["differences"][1].startswith("The model's hash went from")


def test_concurrent_runs_and_a_killed_one_leave_the_history_whole(project):
    project.suite("models: {\"it's'); DROP TABLE runs; --\": {path: dense.onnx}}")
    for out, process in [(out, project.start("suite.yaml", "--history", "h.sqlite", "--out", out)) for out in "abc"]:
        project.finish(process, out).green()
    dying = """if True:
        import os, pathlib
        from suiterun.history.database import _transaction
        with _transaction(pathlib.Path("h.sqlite")) as database:
            database.execute("PRAGMA cache_size = 1")
            database.executemany("INSERT INTO runs (facts) VALUES (?)", [["x" * 9999]] * 999)
            os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", dying], cwd=project.path).returncode == -9
    assert changes(project.run("--history", "h.sqlite").green()) == ["same"]
    with closing(sqlite3.connect(project.path / "h.sqlite")) as database:
        assert database.execute("SELECT count(*) FROM runs").fetchone() == (4,)
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def test_a_history_that_cannot_be_used_is_left_alone_and_costs_no_verdict(project):
    project.suite("models: {m: {path: dense.onnx}}")
    project.write("notes.txt", "not a database, " * 20)
    outcome = project.run("--history", "notes.txt")
    assert (outcome.status, outcome.only["status"]) == (1, "passed") and "cannot use the history" in outcome.out
    run = read_results(outcome.folder)
    append_run(project.path / "newer", run)
    with closing(sqlite3.connect(project.path / "newer")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(HistoryError, match="format 99"):
        append_run(project.path / "newer", msgspec.structs.replace(run, run="another"))
