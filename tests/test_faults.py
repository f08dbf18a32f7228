"""A scheduler that loses nothing: real crashes, hangs, signals and kills."""

import random
import resource
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest
from support import ALTERED, CRASH_IN_LOAD, DENSE, DIVIDE, DIVIDE_CRASHES_AT_2, ENDLESS, wait_for

SPINNING = "{path: endless.onnx, reference: none, inputs: {spin: {fill: 1}}"


@pytest.fixture(autouse=True)
def models(project):
    for name, graph in {
        "dense": DENSE,
        "altered": ALTERED,
        "divide": DIVIDE,
        "folded": CRASH_IN_LOAD,
        "endless": ENDLESS,
    }.items():
        project.model(f"{name}.onnx", graph)


def test_a_crash_or_a_hang_costs_that_job_only(project):
    project.suite(f"""
        defaults: {{reference: none}}
        models:
          divide: {{path: divide.onnx, dims: {{n: [1, 2, 3]}}, inputs: {DIVIDE_CRASHES_AT_2}}}
          folded: {{path: folded.onnx}}
          hang: {{path: endless.onnx, dims: {{n: [1, 2]}}, inputs: {{spin: {{fill: n == 1}}}}, timeout: 1}}
          dense: {{path: dense.onnx}}
    """)
    jobs = project.run("-j", "1").jobs.values()
    assert [(job["cause"], job.get("phase"), job.get("signal")) for job in jobs] == [
        (None, None, None),
        ("crash", "run", "SIGFPE"),
        (None, None, None),
        ("crash", "load", "SIGFPE"),
        ("timeout", "run", None),
        (None, None, None),
        (None, None, None),
    ]


def test_a_launcher_that_does_not_exec_still_reports_the_signal(project):
    project.write("launcher", f'#!/bin/sh\necho a banner\n"{sys.executable}" "$@"\nexit $?\n').chmod(0o755)
    project.suite("targets: {cpu: {python: ./launcher}}\nmodels: {m: {path: folded.onnx, reference: none}}")
    assert project.run().only["signal"] == "SIGFPE"


def test_three_timeouts_in_a_row_end_a_batch(project):
    project.suite(f"models: {{m: {SPINNING}, dims: {{n: [1, 2, 3, 4, 5]}}, timeout: 200ms}}}}")
    assert list(project.run().causes.values()) == ["timeout"] * 3 + ["cancelled"] * 2


def test_a_hang_in_load_is_waited_for_once(project):
    slow = """g (float[n] x) => (float[n] y) <int64[4] size = {1, 1, 1500, 1500}> {
        ones = ConstantOfShape (size)
        pooled = MaxPool <kernel_shape = [700, 700]> (ones)
        top = ReduceMax <keepdims = 0> (pooled)
        y = Add (x, top)
    }"""
    project.model("slow.onnx", slow)
    project.write("launcher", f'#!/bin/sh\necho >> starts\nexec "{sys.executable}" "$@"\n').chmod(0o755)
    project.suite("""
        targets: {cpu: {python: ./launcher}}
        models: {m: {path: slow.onnx, dims: {n: [1, 2, 3]}, load_timeout: 500ms, reference: none}}
    """)
    assert {(job["cause"], job["phase"]) for job in project.run("-j", "1").jobs.values()} == {("timeout", "load")}
    assert (project.path / "starts").read_text() == "\n"


def test_a_worker_over_its_memory(project):
    project.model(
        "outer.onnx", "g (float[n, 1] a, float[1, n] b) => (float[1, 1] y) { all = Add (a, b)\n y = ReduceMax (all) }"
    )
    project.suite("models: {m: {path: outer.onnx, dims: {n: [12000, 2]}, memory: 400MiB, reference: none}}")
    assert list(project.run().causes.values()) == ["memory", None]


def test_a_flood_neither_blocks_nor_reaches_the_reports_raw(project):
    project.suite("""
        targets: {loud: {backend: rig, options: {flood: 20000000}}, endless: {backend: rig, options: {flood: -1}}}
        models: {m: {path: dense.onnx, overrides: {endless: {timeout: 1}}}}
    """)
    outcome = project.run()
    assert list(outcome.causes.values()) == [None, "timeout"]
    log = outcome.junit.find(".//system-err").text
    assert "noise" in log and len(log) < 8000 and "[[ATTACHMENT|" not in log


def test_a_crash_after_other_models_is_confirmed_in_a_fresh_worker(project):
    project.model("poison.onnx", DENSE.replace("dense", "poison"))
    project.suite("""
        targets: {rig: {backend: rig, options: {poisoned_by: poison}}}
        defaults: {reference: none}
        models: {poison: {path: poison.onnx, dims: {batch: 9}}, victim: {path: dense.onnx}, folded: {path: folded.onnx}}
    """)
    _, victim, folded = project.run("-j", "1").jobs.values()
    assert victim["status"] == "passed" and "had served poison, but not in a fresh one" in victim["warnings"][-1]
    assert folded["cause"] == "crash" and "confirmed in a fresh worker" in folded["message"]


@pytest.mark.parametrize(
    ("how", "keys", "status", "element"),
    [
        ("crash", "retries: 1", "passed", "flakyFailure"),
        ("wrong", "retries: 1", "failed", "failure"),
        ("wrong", "retries: 1, retry_on: [mismatch]", "passed", "flakyFailure"),
    ],
)
def test_retries(project, how, keys, status, element):
    project.suite(f"""
        targets: {{rig: {{backend: rig, options: {{fail_once: failed, fail_how: {how}}}}}}}
        models: {{m: {{path: dense.onnx, {keys}}}}}
    """)
    outcome = project.run()
    assert (outcome.only["status"], outcome.only.get("flaky", False)) == (status, status == "passed")
    assert outcome.junit.find(".//testcase")[0].tag == element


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


def test_a_worker_killed_from_outside_is_a_crash(project):
    project.suite("targets: {rig: {backend: rig, options: {sleep: 99, diary: diary}}}\nmodels: {m: {path: dense.onnx}}")
    process = project.start("suite.yaml", "--no-triage")
    psutil.Process(wait_for(lambda: project.diary("start"))[0]["pid"]).kill()
    assert project.finish(process).only["signal"] == "SIGKILL"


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
    models: {m: {path: dense.onnx, dims: {batch: {min: 1, max: 20}}, sweep: {points: all}}}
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


def test_a_run_deletes_only_what_it_wrote(project):
    project.suite("models: {m: {path: altered.onnx, reference: {path: dense.onnx}}}")
    repro = project.run(triage=True).only["triage"]["repro"]
    mine = [
        project.write(f"reports/suite/{name}", "mine") for name in ("notes.txt", f"{repro}/notes.txt", "pages/a.html")
    ]
    project.suite("models: {m: {path: dense.onnx}}")
    outcome = project.run().green()
    assert all(file.exists() for file in mine) and not (outcome.folder / repro / "model.onnx").exists()


def test_an_unwritable_folder_and_a_full_disk_give_clear_errors(project):
    project.suite(
        "models: {m: {path: dense.onnx, reference: none, dims: {batch: {min: 1, max: 300}}, sweep: {points: all}}}"
    )
    refused = project.run("--out", "suite.yaml/out")
    assert refused.status == 2 and "cannot write to the output folder" in refused.out

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    outcome = project.finish(project.start("suite.yaml", preexec_fn=little_room))
    assert outcome.status == 1 and "cannot write to the output folder" in outcome.out
    assert not list(outcome.folder.glob(".*.part")) and outcome.results is None
    assert "cannot write to the output folder" in outcome.junit.find(".//error").text


def test_shards_merge_into_one_run_or_an_error(project):
    project.suite("models: {a: {path: dense.onnx}, b: {path: dense.onnx}}")
    for index in (1, 2, 3):
        project.run("--shard", f"{index}/3", "--out", index, folder=str(index)).green()
    project.model("dense.onnx", ALTERED)
    project.run("--shard", "3/3", "--out", "foreign", folder="foreign")

    def merged(*folders):
        return project.command("report", *(f"{name}/results.json" for name in folders), "--out", "all", folder="all")

    assert project.command("report", "1/results.json", "--out", "1").status == 1  # Alone, and in place.
    assert list(merged(2, 3, 1).green().jobs) == ["a::cpu::batch=1", "b::cpu::batch=1"]
    for folders, words in [
        ((1, 2), "missing: 3"),
        ((1, 2, 2, 3), "more than once"),
        ((1, 2, "foreign"), "another plan"),
    ]:
        outcome = merged(*folders)
        assert outcome.status == 1 and words in outcome.junit.find(".//error").text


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
    assert len(outcome.junit.findall(".//testcase")) == 2000
    assert set(outcome.causes.values()) <= {None, "crash", "reference"}
    assert sum(job["cause"] is not None for job in outcome.jobs.values()) <= kills
    assert not project.survivors()
