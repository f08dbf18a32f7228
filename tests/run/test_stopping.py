"""Signals, kills and resuming: a run that ends early loses nothing."""

import random
import signal
import time
from contextlib import suppress

import psutil
import pytest
from support import ALTERED, DENSE, SPINNING, wait_for

pytestmark = pytest.mark.whole_run


@pytest.fixture(autouse=True)
def models(project):
    project.healthy_and_faulty_models()


def start_spinning(project, *flags):
    """A run with one job done and one stuck inside a native kernel."""
    project.suite(f"models: {{done: {{path: dense.onnx, dims: {{batch: 9}}}}, stuck: {SPINNING}}}}}")
    process = project.start("suite.yaml", "-j", "2", *flags)
    wait_for(lambda: project.journalled() >= 1)
    return process


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_writes_the_reports(project, number, status):
    process = start_spinning(project)
    for target in [*project.workers(), process] if number == signal.SIGTERM else [process]:  # As Jenkins does.
        target.send_signal(number)
    outcome = project.finish(process)
    assert (outcome.status, list(outcome.causes.values())) == (status, [None, "cancelled"])
    assert (outcome.folder / "index.html").exists()


def test_max_time_writes_the_reports(project):
    project.suite(f"models: {{stuck: {SPINNING}}}}}")
    outcome = project.run("--max-time", "4s")
    assert outcome.status == 1 and "--max-time" in outcome.junit.find(".//error").text


def test_no_worker_outlives_a_killed_parent_and_no_old_report_is_left(project):
    project.suite("models: {m: {path: dense.onnx}}")
    project.run().green()
    (project.path / "reports/suite/journal.jsonl").unlink()
    process = start_spinning(project)
    assert project.workers()
    assert "another run is writing" in project.run().out
    process.kill()
    assert project.finish(process).junit is None
    assert not project.survivors()


RESUMABLE = """
    targets: {rig: {backend: rig, options: {sleep: 0.1, diary: diary}}}
    models: {m: {path: dense.onnx, dims: {batch: {min: 1, max: 20}}, sweep: {points: all}, invariants: false}}
"""


def test_resume_runs_only_what_is_missing_and_refuses_a_changed_model(project):
    project.suite(RESUMABLE)
    process = project.start("suite.yaml")
    wait_for(lambda: project.journalled() >= 3)
    process.kill()
    project.finish(process)
    done = project.journalled()
    with open(project.path / "reports/suite/journal.jsonl", "ab") as journal:
        journal.write(b'{"id": "torn')
    (project.path / "diary").unlink()
    project.model("dense.onnx", ALTERED)
    refused = project.run("--resume")
    assert refused.status == 2 and "files of m have changed" in refused.out
    project.model("dense.onnx", DENSE)
    resumed = project.run("--resume").green()
    assert len(resumed.jobs) == 20 and f"{done} results kept" in resumed.out
    assert len(project.diary("start")) == 20 - done


def test_rerun_failed_keeps_only_what_still_holds(project):
    project.model("changed.onnx", DENSE.replace("dense", "changed"))
    project.suite("""
        targets: {rig: {backend: rig, options: {diary: diary}}}
        defaults: {invariants: false}
        models:
          fine: {path: dense.onnx}
          changed: {path: changed.onnx}
          broken: {path: altered.onnx, reference: {path: dense.onnx}}
    """)
    assert project.run().status == 1
    (project.path / "diary").unlink()
    project.model("altered.onnx", DENSE.replace("dense", "mended"))
    project.model("changed.onnx", ALTERED.replace("dense", "changed"))
    assert len(project.run("--rerun-failed").green().jobs) == 3
    assert sorted(entry["graph"] for entry in project.diary("start")) == ["changed", "mended"]


def test_fail_fast(project):
    project.suite(f"models: {{gone: {{path: folded.onnx, reference: none}}, stuck: {SPINNING}}}}}")
    outcome = project.run("--fail-fast", "-j", "2")
    assert (outcome.status, list(outcome.causes.values())) == (1, ["crash", "cancelled"])


def test_soak(project):
    """2,000 jobs, while workers are killed at random and the parent is killed and resumed."""
    chance = random.Random(2022)
    sweep = "{path: dense.onnx, dims: {batch: {min: 1, max: 250}}, sweep: {points: all}}"
    project.suite(f"models: {{{', '.join(f'm{index}: {sweep}' for index in range(8))}}}")
    kills = 0
    for stop_at in [*sorted(chance.sample(range(200, 1500), 2)), None]:
        process = project.start("suite.yaml", "--resume", "--no-triage", "-j", "2")
        goal = project.journalled()
        while process.poll() is None and (stop_at is None or project.journalled() < stop_at):
            if project.journalled() > goal and (workers := project.workers()):
                with suppress(psutil.Error):
                    chance.choice(workers).kill()
                    kills += 1
                goal = project.journalled() + chance.randrange(50, 250)
            time.sleep(0.01)
        if stop_at:
            process.kill()
            project.finish(process)
    outcome = project.finish(process)
    assert list(outcome.jobs) == project.ids() and len(outcome.jobs) == 2000 and kills >= 3
    assert len(outcome.junit.findall(".//testcase")) == 2000 + len(outcome.invariants)
    assert set(outcome.causes.values()) <= {None, "crash", "reference"}
    assert sum(job["cause"] is not None for job in outcome.jobs.values()) <= kills
    assert not project.survivors()
