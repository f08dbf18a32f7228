"""A scheduler that loses nothing: real crashes, hangs, signals and kills."""

import resource
import sys

import psutil
import pytest
from support import ALTERED, DENSE, DIVIDE_CRASHES_AT_2, SPINNING, wait_for

pytestmark = pytest.mark.whole_run


@pytest.fixture(autouse=True)
def models(project):
    project.healthy_and_faulty_models()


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
        defaults: {reference: none, invariants: false}
        models: {poison: {path: poison.onnx, dims: {batch: 9}}, victim: {path: dense.onnx}, folded: {path: folded.onnx}}
    """)
    _, victim, folded = project.run("-j", "1").jobs.values()
    assert victim["status"] == "passed" and "had served poison, but not in a fresh one" in victim["warnings"][-1]
    assert folded["cause"] == "crash" and "confirmed in a fresh worker" in folded["message"]


def test_a_damaged_worker_that_refuses_every_model_costs_none_of_them(project):
    project.model("poison.onnx", DENSE.replace("dense", "poison"))
    project.suite("""
        targets: {rig: {backend: rig, options: {poisoned_by: poison, then: refuses}}}
        defaults: {reference: none, path: dense.onnx}
        models: {poison: {path: poison.onnx, dims: {batch: 9}}, first: {}, second: {}}
    """)
    jobs = project.run("-j", "1").green().jobs.values()
    assert sum("had served poison, but not in a fresh one" in str(job.get("warnings")) for job in jobs) == 1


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


def test_a_worker_killed_from_outside_is_a_crash(project):
    project.suite(
        "targets: {rig: {backend: rig, options: {sleep: 99, diary: diary}}}\nmodels: {m: {path: dense.onnx, invariants: false}}"
    )
    process = project.start("suite.yaml", "--no-triage")
    psutil.Process(wait_for(lambda: project.diary("start"))[0]["pid"]).kill()
    assert project.finish(process).only["signal"] == "SIGKILL"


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


def test_a_worker_with_a_limit_on_its_memory_serves_many_models(project):
    project.suite(f"""
        targets: {{rig: {{backend: rig, options: {{diary: {project.path}/diary}}}}}}
        defaults: {{path: dense.onnx, memory: 2GiB, reference: none}}
        models: {{a: {{}}, b: {{}}, c: {{}}, d: {{}}}}
    """)
    project.run("-j", "1").green()
    loads = project.diary("load")
    assert len(loads) >= 4 and len({load["pid"] for load in loads[-4:]}) == 1
