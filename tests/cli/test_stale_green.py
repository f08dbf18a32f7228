"""No green that is stale, or that covers only a part."""

import json
import os
import resource
import signal

import pytest
from support import ALTERED, DENSE, ENDLESS, wait_for

pytestmark = pytest.mark.whole_run

SWEEP = "models: {m: {path: dense.onnx, reference: none, dims: {batch: {min: 1, max: 400}}, sweep: {points: all}}}"


@pytest.fixture(autouse=True)
def models(project):
    project.model("dense.onnx", DENSE)
    project.model("altered.onnx", ALTERED)


def is_red(outcome):
    return outcome.status != 0 and outcome.junit.find(".//error") is not None


@pytest.mark.parametrize(
    ("trouble", "out"),
    [("missing", []), ("torn", ["--out", "reports/suite"]), ("history", []), ("disk", ["--out", "reports/suite"])],
)
def test_a_merge_that_fails_leaves_a_red_junit(project, trouble, out):
    project.suite(SWEEP)
    project.run("--out", "night", folder="night").green()
    merge = ["report", "night/results.json", *out]
    project.command(*merge, folder="reports/suite").green()
    limit = resource.RLIM_INFINITY
    if trouble == "missing":
        (project.path / "night/results.json").unlink()
    elif trouble == "torn":
        os.truncate(project.path / "night/results.json", 500)
    elif trouble == "history":
        merge += ["--history", "suite.yaml"]
    else:
        limit = 20_000
    process = project.start(*merge, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    outcome = project.finish(process)
    assert is_red(outcome) and outcome.results is None and not (outcome.folder / "index.html").exists()


def test_a_refused_merge_in_place_keeps_its_results(project):
    project.suite("models: {m: {path: dense.onnx}}")
    jobs = project.run().green().jobs
    outcome = project.command("report", "reports/suite/results.json", "absent.json", folder="reports/suite")
    assert is_red(outcome) and outcome.jobs == jobs


@pytest.mark.parametrize(
    "command", ["accept reports/suite", "init dense.onnx", "list suite.yaml", "inspect dense.onnx"]
)
def test_output_that_cannot_be_written_is_an_error(project, command):
    project.suite("models: {m: {path: dense.onnx}}")
    project.run()
    with open("/dev/full", "w") as full:
        outcome = project.finish(project.start(*command.split(), stdout=full), None)
    assert outcome.status == 2 and "cannot write to the standard output: No space left" in outcome.out
    assert project.finish(project.start(*command.split(), preexec_fn=lambda: os.close(1)), None).status == 2


def test_a_reader_may_cut_a_listing_short_but_not_a_suite(project):
    project.suite("models: {m: {path: dense.onnx}}")
    reading, writing = os.pipe()
    os.close(reading)
    commands = ("list", "suite.yaml"), ("init", "dense.onnx")
    assert [project.finish(project.start(*words, stdout=writing), None).status for words in commands] == [0, 2]


def test_a_stop_keeps_a_mismatch_that_had_finished(project):
    project.suite("""
        targets: {rig: {backend: rig, shapes: static, options: {load_sleep: 99, diary: diary}}}
        models: {m: {path: altered.onnx, reference: {path: dense.onnx}, dims: {batch: [1, 2]}}}
    """)
    process = project.start("suite.yaml", "-j", "1")
    wait_for(lambda: len(project.diary("load")) == 2)
    process.terminate()
    assert list(project.finish(process).causes.values()) == ["mismatch", "cancelled"]


def test_a_stop_as_the_run_starts_leaves_a_red_junit(project):
    project.suite("models: {m: {path: dense.onnx}}")
    project.run().green()
    process = project.start("suite.yaml")
    wait_for(project.workers)
    process.send_signal(signal.SIGTERM)
    outcome = project.finish(process)
    assert outcome.status == 143 and is_red(outcome)


def shards(project, *variables):
    for index, own in enumerate(variables, 1):
        project.env |= own
        project.run("--shard", f"{index}/2", "--out", index, folder=str(index)).green()
    return project.command("report", "1", "2", "--out", "all", folder="all")


def test_shards_from_two_runtime_versions_are_not_one_run(project):
    project.suite("""
        targets: {rig: {backend: rig, env: {MODE: "${MODE:-a}"}}}
        models: {a: {path: dense.onnx}, b: {path: dense.onnx}}
    """)
    assert not [line for line in shards(project, {}, {}).green().out.splitlines() if "of rig" in line]
    assert "The settings or variables of rig changed, from 1 to 2" in shards(project, {}, {"MODE": "b"}).green().out
    mixed = shards(project, {"RIG_VERSION": "1.0"}, {"RIG_VERSION": "1.1"})
    assert is_red(mixed) and "rig 1.0 in 1; rig 1.1 in 2" in mixed.out


def test_a_shard_from_another_night_is_remarked_on(project):
    project.suite("models: {a: {path: dense.onnx}, b: {path: dense.onnx}}")
    shards(project, {}, {})
    results = json.loads((project.path / "2/results.json").read_bytes())
    project.write("2/results.json", json.dumps(results | {"started": "2020-01-01T00:00:00+00:00"}))
    assert "not from one night" in project.command("report", "1", "2", "--out", "all").out


def test_accept_leaves_a_broken_reference_red_and_says_so(project):
    project.model("nan.onnx", "g (float[4] x) => (float[4] y) { y = Log (x) }")
    project.write("known.yaml", "[]")
    project.suite("models: {nan: {path: nan.onnx, inputs: {x: {range: [-2, -1]}}}}\nknown_failures: known.yaml")
    assert project.run().only["cause"] == "reference"
    accepted = project.command("accept", "reports/suite").green()
    assert accepted.stdout == "[]\n" and "left out 1 job with `reference`" in accepted.out


def test_accept_keeps_all_that_the_entries_said(project):
    project.model("endless.onnx", ENDLESS)
    project.suite("""
        x-bad: &bad {path: altered.onnx, reference: {path: dense.onnx}}
        models: {hang: {path: endless.onnx, inputs: {spin: {fill: 1}}, timeout: 1}, loose: *bad, plain: *bad}
        known_failures: known.yaml
    """)
    project.write(
        "known.yaml",
        """
        - {match: "hang::*", cause: [timeout, memory], reason: never ends, run: false}
        - {match: "loose::*", cause: mismatch, reason: by chance, strict: false, versions: ">=1.20"}
    """,
    )
    project.run()
    listing = project.command("accept", "reports/suite").green().stdout
    assert listing.splitlines()[:2] == [
        '- {match: "hang::cpu::n=1", cause: [timeout, memory], reason: "never ends", run: false}',
        '- {match: "loose::cpu::batch=1", cause: mismatch, reason: "by chance", strict: false, versions: [">=1.20"]}',
    ]
    project.write("known.yaml", listing)
    assert [job["status"] for job in project.run().green().jobs.values()] == ["skipped", "xfailed", "xfailed"]
