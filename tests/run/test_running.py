"""Whole runs on ONNX Runtime: verdicts, exit statuses and references."""

import os
import pty
import subprocess

import pytest
from support import ALTERED, DENSE, ROOT, XSD, check_junit

pytestmark = pytest.mark.whole_run


@pytest.fixture(autouse=True)
def dense(project):
    project.model("dense.onnx", DENSE)


def test_the_smoke_suite_is_green(project):
    outcome = project.command(ROOT / "suites/smoke.yaml", folder="reports/smoke").green()
    assert {job["reference"] for job in outcome.jobs.values()} == {"onnx-reference"}
    case = outcome.junit.find(".//testcase")
    assert (case.get("classname"), case.get("name")) == ("smoke.convolution", "cpu[batch=1]")
    assert "\x1b" not in outcome.out and "smoke: 19 passed" in outcome.out


def test_an_altered_copy_fails_and_the_replay_command_works(project):
    project.model("altered.onnx", ALTERED)
    project.suite("models: {m: {path: altered.onnx, reference: {path: dense.onnx}, dims: {batch: [2, 3]}}}")
    outcome = project.run()
    assert outcome.status == 1 and set(outcome.causes.values()) == {"mismatch"}
    assert "of 4 values differ by more than rounding explains; the worst, at [1, 1]" in outcome.out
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
    assert "cuda (2 jobs): no NVIDIA GPU was found" in outcome.out and "NO_SUCH is not set" in outcome.out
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
    assert "no reference, in unchecked" in outcome.out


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
    assert "0/2" in shown and "job/s" in shown and "[1/2] passed" not in shown


def test_several_suites_each_get_a_folder(project):
    for name in "ab":
        project.write(f"{name}.yaml", "models: {m: {path: dense.onnx}}")
    project.command("a.yaml", "b.yaml", "--out", "out", folder="out/b").green()
    assert (project.path / "out/a/junit.xml").exists()
