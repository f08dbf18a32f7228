"""Latency verdicts and profiles. The rig sleeps, so no test depends on this machine's speed."""

import json
import random

import pytest
from support import ALTERED, DENSE

from suiterun.latency.timing import median_interval


@pytest.fixture(autouse=True)
def dense(project):
    project.model("dense.onnx", DENSE)


def timed(project, sleep, keys, *flags):
    project.suite(f"""
        targets: {{rig: {{backend: rig, options: {{sleep: {sleep}}}}}, quick: {{backend: rig, options: {{sleep: 0.02}}}}}}
        models: {{m: {{path: dense.onnx, targets: [rig], invariants: false, benchmark: {{runs: 9, warmup: 1, {keys}}}}}}}
    """)
    return project.run(*flags).jobs["m::rig::batch=1::latency"]


@pytest.mark.whole_run
def test_a_slow_night_fails_until_it_is_accepted(project):
    first = timed(project, 0.05, "max_slowdown: 1.5")
    assert (first["status"], first["cause"]) == ("skipped", "no-baseline") and first["benchmark"]["median_ms"] >= 50
    assert "speed was not judged" in (page := (project.path / "reports/suite/index.html").read_text())
    assert all(
        "keep the history outside it" in text
        for text in (page, (project.path / "reports/suite/summary.md").read_text())
    )
    # One night that was fast by luck neither fails the next, nor becomes the baseline.
    assert [timed(project, sleep, "max_slowdown: 1.5")["cause"] for sleep in (0.01, 0.05)] == ["no-baseline"] * 2
    assert timed(project, 0.05, "max_slowdown: 1.5")["status"] == "passed"
    assert "not judged" not in (project.path / "reports/suite/index.html").read_text()
    assert [timed(project, 0.1, "max_slowdown: 1.5")["cause"] for _ in range(2)] == ["slow"] * 2
    project.command("baseline", "reports/suite/results.json").green()
    last = timed(project, 0.1, "max_slowdown: 1.5")
    assert last["status"] == "passed" and len(last["benchmark"]["trend_ms"]) == 7


@pytest.mark.whole_run
def test_against_another_target_and_max_latency(project):
    job = timed(project, 0.05, "against: quick, max_slowdown: 1.2, max_latency: 30ms")
    assert job["cause"] == "slow" and "times quick's" in job["message"] and "over `max_latency`" in job["message"]
    job = timed(project, 0.02, "against: quick, max_slowdown: 3, max_latency: 1m, threads: 2")
    figures = job["benchmark"]
    assert job["status"] == "passed" and figures["median_ms"] <= figures["p90_ms"] <= figures["p99_ms"]
    assert figures["peak_bytes"] > 10 << 20 and figures["includes_copies"] and figures["threads"] == 2


@pytest.mark.whole_run
def test_latency_jobs_run_alone_and_only_after_right_answers(project):
    project.model("altered.onnx", ALTERED.replace("dense", "altered"))
    project.model("other.onnx", DENSE.replace("dense", "other"))
    project.suite("""
        targets: {rig: {backend: rig, options: {diary: diary, sleep: 0.02}}}
        defaults: {benchmark: {runs: 9, warmup: 0}, reference: {path: dense.onnx}, invariants: false}
        models: {a: {path: dense.onnx}, b: {path: other.onnx}, wrong: {path: altered.onnx}}
    """)
    assert list(project.run("-j", "3").causes.values()) == [None] * 4 + ["mismatch", "cancelled"]
    timing = project.diary("start", "end")[6:]
    assert [entry["event"] for entry in timing] == ["start", "end"] * 40  # Half of them are timed.
    assert "altered" not in {entry["graph"] for entry in timing}


def test_the_interval_holds_the_true_median_99_times_in_100():
    chance = random.Random(0)
    intervals = [median_interval([chance.lognormvariate(0, 1) for _ in range(20)]) for _ in range(2000)]
    assert 0.99 <= sum(low <= 1 <= high for low, _, high in intervals) / 2000 < 1


@pytest.mark.whole_run
def test_profile(project):
    project.suite("models: {m/../x: {path: dense.onnx}}")
    outcome = project.run("--profile").green()
    [profile] = outcome.results["profiles"]
    assert json.loads((outcome.folder / profile["trace"]).read_bytes()) and profile["trace"].count("/") == 1
    assert any("MatMul" in cost["op"] or "Gemm" in cost["op"] for cost in profile["operators"])
    assert f'href="../{profile["trace"]}"' in next(outcome.folder.glob("pages/model-*.html")).read_text()


@pytest.mark.whole_run
def test_the_answers_of_concurrent_callers_are_judged(project):
    project.suite("""
        targets: {careless: {backend: rig, options: {shares_state: true}}, cpu: {}}
        models: {m: {path: dense.onnx}}
    """)
    jobs = project.run("--threads", 4, "--runs", 40).jobs
    wrong = jobs.pop("m::careless::batch=1::latency")
    assert (wrong["cause"], wrong["benchmark"]) == ("unstable", None) and "4 callers at once" in wrong["message"]
    assert {job["status"] for job in jobs.values()} == {"passed"}
