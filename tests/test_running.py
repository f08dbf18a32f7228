"""Whole runs on ONNX Runtime: verdicts, exit statuses, references and the cache."""

import os
import pty
import subprocess
import time

import pytest
from support import ALTERED, DENSE, ROOT, XSD, check_junit

from suiterun.cache import Cache


@pytest.fixture(autouse=True)
def dense(project):
    project.model("dense.onnx", DENSE)


def test_the_smoke_suite_is_green(project):
    outcome = project.command(ROOT / "suites/smoke.yaml", folder="reports/smoke").green()
    assert {job["reference"] for job in outcome.jobs.values()} == {"onnx-reference"}
    case = outcome.junit.find(".//testcase")
    assert (case.get("classname"), case.get("name")) == ("smoke.convolution", "cpu[batch=1]")
    assert "\x1b" not in outcome.out and "[15/15] passed" in outcome.out


def test_an_altered_copy_fails_and_the_replay_command_works(project):
    project.model("altered.onnx", ALTERED)
    project.suite("models: {m: {path: altered.onnx, reference: {path: dense.onnx}, dims: {batch: [2, 3]}}}")
    outcome = project.run()
    assert outcome.status == 1 and set(outcome.causes.values()) == {"mismatch"}
    assert "of 4 values differ; the worst, at [1, 1]" in outcome.out and "it would pass with atol" in outcome.out
    replay = outcome.out.partition("replay: suiterun ")[2].splitlines()[0].split()
    assert project.command(*replay, folder="reports/replay").causes == {"m::cpu::batch=2": "mismatch"}
    if not XSD.exists():
        pytest.skip("junit-10.xsd is not beside this checkout")
    check_junit(outcome.folder / "junit.xml")


def test_an_optional_target_is_skipped_unless_required(project):
    project.gpus(0)
    project.suite("""
        targets: {cpu: {}, cuda: {optional: true}, old: {provider: cpu, python: "${NO_SUCH}/python", optional: true}}
        models: {m: {path: dense.onnx}}
    """)
    outcome = project.run().green()
    assert "SKIPPED cuda (1 job): no NVIDIA GPU was found" in outcome.out and "NO_SUCH is not set" in outcome.out
    assert "same build" in outcome.results["warnings"][0]
    outcome = project.run("--require", "cuda")
    assert (outcome.status, outcome.jobs["m::cuda::batch=1"]["status"]) == (1, "error")


@pytest.mark.parametrize("flags", [["--target", "cuda"], ["-k", "nothing"]])
def test_a_run_that_tests_nothing_is_red_in_junit_too(project, flags):
    project.gpus(0)
    project.suite("targets: {cuda: {optional: true}}\nmodels: {m: {path: dense.onnx}}")
    outcome = project.run(*flags)
    assert outcome.status == 1 and "nothing was tested" in outcome.junit.find(".//error").text


def test_what_is_not_the_targets_fault(project):
    project.model("nan.onnx", "g (float[4] x) => (float[4] y) { y = Log (x) }")
    project.model("random.onnx", "g (float[4] x) => (float[4] y) { y = RandomUniformLike (x) }")
    project.model("index.onnx", "g (int64[1] i) => (float[1] y) <float[2] t = {1, 2}> { y = Gather (t, i) }")
    project.suite("""
        models:
          nan: {path: nan.onnx, inputs: {x: {range: [-2, -1]}}}
          random: {path: random.onnx}
          refused: {path: index.onnx, inputs: {i: {fill: 7}}}
          ignored: {path: dense.onnx, tolerance: {outputs: {y: ignore}}}
          unchecked: {path: random.onnx, reference: none}
          checked: {path: random.onnx, reference: none, checks: {"*": {range: [2, 3]}}}
          error: {path: index.onnx, inputs: {i: {fill: 7}}, reference: none}
    """)
    outcome = project.run()
    assert list(outcome.causes.values()) == ["reference"] * 3 + ["input", None, "check", "run"]
    assert "nothing finite" in outcome.out and "scales its noise to 0" in outcome.out
    assert "not compared: unchecked" in outcome.out


def test_repeats_reach_the_other_branch(project):
    choose = "g (bool c, float[2] x) => (float[2] y) { n = %s (x)\n y = Where (c, x, n) }"
    project.model("a.onnx", choose % "Neg")
    project.model("b.onnx", choose % "Exp")
    project.suite("defaults: {path: a.onnx, reference: {path: b.onnx}}\nmodels: {once: {}, twice: {repeats: 2}}")
    outcome = project.run()
    assert list(outcome.causes.values()) == [None, "mismatch"] and "(draw 2 of 2)" in outcome.out


def test_options_and_session_reach_the_runtime(project):
    project.suite("""
        targets:
          basic: {provider: cpu, optimization: basic, shapes: static, session: {execution_mode: parallel, log_severity_level: 1}}
          odd: {provider: cpu, session: {session.load_model_format: ORT}}
        models: {m: {path: dense.onnx, dims: {batch: [1, 2]}}}
    """)
    outcome = project.run()
    assert list(outcome.causes.values()) == [None, None, "unavailable", "unavailable"]
    assert [job.get("compiled") for job in outcome.jobs.values()][:2] == [True, True]


def test_a_terminal_gets_a_live_bar(project):
    project.suite("models: {m: {path: dense.onnx}}")
    ours, theirs = pty.openpty()
    subprocess.run(["stty", "cols", "100", "rows", "30"], stdin=theirs, check=True)
    project.finish(project.start("suite.yaml", stdout=theirs)).green()
    shown = os.read(ours, 1 << 16).decode()
    assert "0/1" in shown and "job/s" in shown and "[1/1] passed" not in shown


def test_several_suites_each_get_a_folder(project):
    for name in "ab":
        project.write(f"{name}.yaml", "models: {m: {path: dense.onnx}}")
    project.command("a.yaml", "b.yaml", "--out", "out", folder="out/b").green()
    assert (project.path / "out/a/junit.xml").exists()


CACHED = """
    targets:
      judge: {backend: rig, options: {diary: diary%s}}
      other: {provider: cpu, optimization: basic}
    models: {m: {path: dense.onnx, targets: [cpu, other], reference: judge, dims: {batch: [1, 2]}%s}}
"""


def test_the_reference_runs_once_and_again_only_when_something_changes(project):
    def reference_runs(*flags):
        (project.path / "diary").unlink(missing_ok=True)
        project.run(*flags).green()
        return len(project.diary("start"))

    project.suite(CACHED % ("", ""))
    assert [reference_runs(), reference_runs(), reference_runs("--no-cache")] == [2, 0, 2]
    for entry in (project.path / "cache/entries-1").iterdir():
        entry.write_bytes(entry.read_bytes()[:-60] + bytes([7] * 60))
    assert reference_runs() == 2
    project.model("dense.onnx", ALTERED)
    assert reference_runs() == 2
    project.suite(CACHED % ("", ", inputs: {x: {range: [0, 1]}}"))
    assert reference_runs() == 2
    project.suite(CACHED % (", sleep: 0", ""))
    assert reference_runs() == 2
    project.env["RIG_VERSION"] = "1.1"
    assert reference_runs() == 2


def test_two_runs_share_a_cache_that_may_keep_nothing(project):
    project.suite("models: {m: {path: dense.onnx, dims: {batch: {min: 1, max: 300}}, sweep: {points: all}}}")
    started = {out: project.start("suite.yaml", "--cache-size", "1B", "--out", out) for out in "ab"}
    for out, process in started.items():
        assert len(project.finish(process, out).green().jobs) == 300


def test_eviction_takes_the_oldest_and_spares_what_is_in_use(tmp_path):
    with Cache(tmp_path) as cache:
        for age, key in enumerate(["newer", "older", "claimed"], 1):
            cache.put(key, [bytes(1000)])
            os.utime(cache.path(key), (0, time.time() - 100 * age))
    with Cache(tmp_path) as live:
        assert live.claim("claimed")
        with Cache(tmp_path, size=2200):
            pass
        assert sorted(os.listdir(tmp_path / "entries-1")) == ["claimed", "newer"]
        with Cache(tmp_path, size=0):
            pass
        assert os.listdir(tmp_path / "entries-1") == ["claimed"]


@pytest.mark.parametrize("size", [10, 1 << 20])
def test_a_files_facts_are_remembered_until_it_changes(tmp_path, monkeypatch, size):
    monkeypatch.setattr("suiterun.contents._SETTLED_SECONDS", 0)
    file = tmp_path / "file"
    file.write_bytes(bytes(size))

    def remembered(answer):
        with Cache(tmp_path / "cache") as cache, cache.notebook("suite"):
            return cache.remember(str(file), "topic", lambda: answer)

    assert [remembered(b"first"), remembered(b"second")] == [b"first", b"first"]
    before = file.stat()
    time.sleep(0.02)
    file.write_bytes(b"x" * size)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert remembered(b"third") == b"third"


def test_a_damaged_folder_is_filled_again(tmp_path):
    with Cache(tmp_path) as cache:
        (cache.folder("key", lambda folder: (folder / "a").write_text("whole")) / "a").write_text("cut")
        assert (cache.folder("key", lambda folder: (folder / "a").write_text("again")) / "a").read_text() == "again"
