"""The commands that need no suite, and `accept`."""

import json
import subprocess

import pytest
from support import ALTERED, DENSE, MINILM, PIPER, parse

pytestmark = pytest.mark.whole_run


def test_known_failures_and_accept(project):
    project.model("dense.onnx", DENSE)
    project.model("altered.onnx", ALTERED)
    suite = """
        x-bad: &bad {path: altered.onnx, reference: {path: dense.onnx}}
        x-good: &good {path: dense.onnx}
        models: {"expected[1]": *bad, other: *bad, mended: *good, loose: *good, unrun: *bad, old: *bad, gone: {path: gone.onnx}}
        known_failures: known.yaml
    """
    project.suite(suite)
    project.write(
        "known.yaml",
        """
        - {match: "expected*", cause: [crash, mismatch], reason: r, versions: ">=1.20"}
        - {match: "other::*", cause: crash, reason: r}
        - {match: "mended::cpu::batch=1", cause: mismatch, reason: r}
        - {match: "loose::*", cause: mismatch, reason: r, strict: false}
        - {match: "unrun::*", cause: timeout, reason: r, run: false}
        - {match: "old::*", cause: mismatch, reason: r, versions: [1.3, "0.*"]}
        - {match: "removed::*", cause: load, reason: r}
    """,
    )
    outcome = project.run()
    assert [(job["status"], job["cause"]) for job in outcome.jobs.values()] == [
        ("xfailed", "mismatch"),
        ("failed", "mismatch"),
        ("failed", "unexpected-pass"),
        ("passed", None),
        ("skipped", "known"),
        ("failed", "mismatch"),
        ("error", "input"),
    ]
    assert len(outcome.junit.findall(".//skipped")) == 2 + sum(
        job["status"] == "skipped" for job in outcome.invariants.values()
    )
    project.write("known.yaml", "")
    project.run()
    project.write("known.yaml", project.command("accept", "reports/suite/results.json").stdout)
    statuses = [job["status"] for job in project.run().jobs.values()]
    assert statuses == ["xfailed", "xfailed", "passed", "passed", "xfailed", "xfailed", "error"]


def test_inspect(project):
    model = parse(DENSE)
    model.producer_name, model.model_version, model.domain, model.doc_string = "maker", 3, "org.example", "\x1b[2Jabout"
    project.model("m.onnx", model)
    about = json.loads(project.command("inspect", "m.onnx", "--json").stdout)
    assert [about[key] for key in ("producer", "graph", "version", "domain")] == ["maker", "dense", 3, "org.example"]
    assert (about["inputs"], about["free_dimensions"]) == ({"x": "float32[batch,3]"}, ["batch"])
    shown = project.command("inspect", "m.onnx").stdout
    assert "MatMul: 1" in shown and "\x1b" not in shown
    assert project.command("inspect", "absent.onnx").status == 2


def test_init_on_minilm_and_piper_passes_unedited(project, hub):
    project.suite(project.command("init", MINILM).stdout)
    assert len(project.run().green().jobs) == 7
    suite = project.command("init", PIPER).stdout
    assert "scales: {value: [0, 1, 0]}" in suite and "input_lengths: {fill: phonemes}" in suite
    project.suite(suite)
    project.run("--dim", "batch_size=1,phonemes=9").green()


def test_a_model_with_no_suite_and_the_older_scripts_flags(project):
    project.gpus(0)
    project.model("net.onnx", DENSE)
    flags = ["--symbolic_dims", "batch=5", "--runs", "12", "--workers", "2", "--print"]
    outcome = project.command("--model", "net.onnx", *flags, folder="reports/net").green()
    assert {"net::cpu::batch=5", "net::cpu::batch=5::latency"} <= outcome.jobs.keys()
    assert (
        "(the file calls its graph dense): 12 runs on 2 threads, mean" in outcome.out and "output y:\n[[" in outcome.out
    )
    assert project.command("nte.onnx").status == 2


def test_debug_waits_for_enter(project):
    project.model("net.onnx", DENSE)
    process = project.start("net.onnx", "--target", "cpu", "--debug", stdin=subprocess.PIPE)
    pid = int(process.stdout.readline().split(":")[1].partition(".")[0])
    assert [worker.pid for worker in project.workers()] == [pid] and process.poll() is None
    process.stdin.write("\n")
    project.finish(process, "reports/net").green()
