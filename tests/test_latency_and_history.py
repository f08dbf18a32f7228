"""Latency verdicts and the memory between nights. The rig sleeps, so no test depends on this machine's speed."""

import json
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import msgspec
import pytest
from support import ALTERED, DENSE

from suiterun.report import history
from suiterun.report.writing import read_results
from suiterun.schedule.latency import median_interval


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


def timed(project, sleep, keys, *flags):
    project.suite(f"""
        targets: {{rig: {{backend: rig, options: {{sleep: {sleep}}}}}, quick: {{backend: rig, options: {{sleep: 0.02}}}}}}
        models: {{m: {{path: dense.onnx, targets: [rig], benchmark: {{runs: 9, warmup: 1, {keys}}}}}}}
    """)
    return project.run(*flags).jobs["m::rig::batch=1::latency"]


def test_a_slow_night_fails_until_it_is_accepted(project):
    first = timed(project, 0.05, "max_slowdown: 1.5")
    assert (first["status"], first["cause"]) == ("skipped", "no-baseline") and first["benchmark"]["median_ms"] >= 50
    assert [timed(project, 0.1, "max_slowdown: 1.5")["cause"] for _ in range(2)] == ["slow"] * 2
    project.command("baseline", "reports/suite/results.json").green()
    last = timed(project, 0.1, "max_slowdown: 1.5")
    assert last["status"] == "passed" and len(last["benchmark"]["trend_ms"]) == 4


def test_against_another_target_and_max_latency(project):
    job = timed(project, 0.05, "against: quick, max_slowdown: 1.2, max_latency: 30ms")
    assert job["cause"] == "slow" and "times quick's" in job["message"] and "over `max_latency`" in job["message"]
    job = timed(project, 0.02, "against: quick, max_slowdown: 3, max_latency: 1m, threads: 2")
    figures = job["benchmark"]
    assert job["status"] == "passed" and figures["median_ms"] <= figures["p90_ms"] <= figures["p99_ms"]
    assert figures["peak_bytes"] > 10 << 20 and figures["includes_copies"] and figures["threads"] == 2


def test_latency_jobs_run_alone_and_only_after_right_answers(project):
    project.model("altered.onnx", ALTERED.replace("dense", "altered"))
    project.model("other.onnx", DENSE.replace("dense", "other"))
    project.suite("""
        targets: {rig: {backend: rig, options: {diary: diary, sleep: 0.02}}}
        defaults: {benchmark: {runs: 9, warmup: 0}, reference: {path: dense.onnx}}
        models: {a: {path: dense.onnx}, b: {path: other.onnx}, wrong: {path: altered.onnx}}
    """)
    assert list(project.run("-j", "3").causes.values()) == [None] * 4 + ["mismatch", "cancelled"]
    timing = project.diary("start", "end")[6:]
    assert [entry["event"] for entry in timing] == ["start", "end"] * 20
    assert "altered" not in {entry["graph"] for entry in timing}


def test_the_interval_holds_the_true_median_99_times_in_100():
    chance = random.Random(0)
    intervals = [median_interval([chance.lognormvariate(0, 1) for _ in range(20)]) for _ in range(2000)]
    assert 0.99 <= sum(low <= 1 <= high for low, _, high in intervals) / 2000 < 1


def test_profile(project):
    project.suite("models: {m/../x: {path: dense.onnx}}")
    outcome = project.run("--profile").green()
    [profile] = outcome.results["profiles"]
    assert json.loads((outcome.folder / profile["trace"]).read_bytes()) and profile["trace"].count("/") == 1
    assert any("MatMul" in cost["op"] or "Gemm" in cost["op"] for cost in profile["operators"])
    assert f'href="../{profile["trace"]}"' in (outcome.folder / "pages/details-1.html").read_text()


def test_concurrent_runs_and_a_killed_one_leave_the_history_whole(project):
    project.suite("models: {\"it's'); DROP TABLE runs; --\": {path: dense.onnx}}")
    for out, process in [(out, project.start("suite.yaml", "--history", "h.sqlite", "--out", out)) for out in "abc"]:
        project.finish(process, out).green()
    dying = """if True:
        import os, pathlib
        from suiterun.report import history
        with history._transaction(pathlib.Path("h.sqlite")) as database:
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
    history.append(project.path / "newer", run)
    with closing(sqlite3.connect(project.path / "newer")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(history.HistoryError, match="format 99"):
        history.append(project.path / "newer", msgspec.structs.replace(run, run="another"))
