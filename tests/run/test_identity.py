"""A result is about the bytes and settings that it names."""

import json
import os
import random
import shutil
import time

import numpy as np
import pytest
from support import ALTERED, DENSE, NEGATE, RIG, ROOT, WHOLE_RUN_SEEDS, tensor_bytes, wait_for, with_weights

from suiterun.results.identity import SETTINGS_CHANGED, Circumstances, differences
from suiterun.results.records import Identity, ModelInfo

pytestmark = pytest.mark.whole_run


@pytest.fixture(autouse=True)
def models(project):
    project.model("dense.onnx", DENSE)
    project.model("altered.onnx", ALTERED)


@pytest.mark.parametrize(
    ("flag", "change", "words"),
    [
        ("--resume", "target", "The settings or variables of rig changed"),
        ("--rerun-failed", "target", "The settings or variables of rig changed"),
        ("--rerun-failed", "data", "Its stored data or input files changed"),
        ("--resume", "output", "Its stored data or input files changed"),
    ],
)
def test_a_pass_is_not_kept_once_its_grounds_have_changed(project, flag, change, words):
    stored = project.negation("right")
    project.negation("wrong", error=1)
    project.suite("""
        targets: {rig: {backend: rig, options: {wrong_node: "${NODE:-none}"}}}
        models: {m: {path: right/model.onnx, data: "${DATA:-right}"}}
    """)
    project.run().green()
    assert "1 result kept" in project.run(flag).green().out
    project.run().green()
    project.env |= {"target": {"NODE": "y"}, "data": {"DATA": "wrong"}}.get(change, {})
    if change == "output":
        stored.write_bytes(tensor_bytes([5, 5]))
    outcome = project.run(flag)
    assert outcome.only["cause"] == "mismatch" and outcome.only["since"]["differences"] == [words]


def test_known_failures_are_applied_afresh_to_kept_results(project):
    suite = "models: {m: {path: dense.onnx}}\nknown_failures: [%s]"
    project.suite(suite % "")
    project.run().green()
    project.suite(suite % "{match: 'm::*', cause: timeout, reason: r, run: false}")
    assert project.run("--rerun-failed").only["status"] == "skipped"


@pytest.mark.parametrize("replaced", ["reference.onnx", "model.onnx", "x.npy"])
def test_a_file_that_is_replaced_during_a_run_is_named_and_poisons_nothing(project, replaced):
    project.model("model.onnx", ALTERED.replace("dense", "second"))
    project.model("reference.onnx", DENSE.replace("dense", "second"))
    np.save(project.path / "x.npy", np.ones((1, 3)))
    project.suite("""
        targets: {slow: {backend: rig, options: {sleep: 1, diary: diary}}}
        defaults: {targets: [cpu]}
        models:
          first: {path: dense.onnx, reference: slow, dims: {batch: 9}}
          second: {path: model.onnx, reference: {target: slow, path: reference.onnx}, inputs: {x: {file: x.npy}}}
    """)
    file = project.path / replaced
    original = file.read_bytes()
    process = project.start("suite.yaml", "-j", "1", "--no-triage")
    wait_for(lambda: project.diary("start"))
    if replaced == "x.npy":
        np.save(file, np.zeros((1, 3)))  # On zeros, the two models agree.
    else:
        shutil.copy(project.path / ("model.onnx" if replaced == "reference.onnx" else "reference.onnx"), file)
    job = project.finish(process).jobs["second::cpu::batch=1"]
    assert job["status"] == "error" and f"{replaced} changed during this run" in job["message"]
    file.write_bytes(original)
    assert project.run("-k", "second::*").only["cause"] == "mismatch"


def test_a_download_that_was_altered_in_the_cache_is_fetched_again(project, server):
    project.model("www/m.onnx", ALTERED)
    project.suite(f"defaults: {{reference: {{path: dense.onnx}}}}\nmodels: {{m: {server('m.onnx')}}}")
    assert project.run().only["cause"] == "mismatch"
    [cached] = (project.path / "cache").rglob("m.onnx")
    before = cached.stat()
    cached.write_bytes((project.path / "dense.onnx").read_bytes())
    os.utime(cached, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.run().only["cause"] == "mismatch"


def test_what_another_build_cached_is_not_trusted(project):
    shutil.copytree(ROOT / "src/suiterun", project.path / "other/suiterun")
    reading = project.path / "other/suiterun/graph/reading.py"
    reading.write_text(reading.read_text().replace("graph=as_text(graph.name)", "graph='misread'"))
    project.suite("models: {m: {path: dense.onnx}}")
    time.sleep(2.1)  # Only a file that has settled is remembered.
    graphs = []
    for search_path, flags in ((project.path / "other", []), (RIG, ["--resume"])):
        project.env["PYTHONPATH"] = str(search_path)
        outcome = project.run(*flags).green()
        graphs.append(outcome.results["models"]["m"]["graph"])
    assert graphs == ["misread", "dense"] and "kept" not in outcome.out


AGAINST = """
    targets: {own: {backend: rig, options: {diary: diary}}, rival: {backend: rig, options: {diary: diary, %s}}}
    models:
      m: {path: dense.onnx, targets: [own], benchmark: {runs: 1, against: rival}, overrides: {%s}}
"""


@pytest.mark.parametrize("target", ["rival", "own"])
def test_each_side_of_against_is_timed_on_its_own_file(project, target):
    project.model("special.onnx", DENSE.replace("dense", "special"))
    project.suite(AGAINST % ("", f"{target}: {{path: special.onnx}}"))
    project.run().green()
    assert {entry["graph"] for entry in project.diary("start")} == {"dense", "special"}


def test_a_rival_that_fell_back_is_no_baseline(project):
    project.suite(AGAINST % ("leaves_all: true", ""))
    job = project.run().jobs["m::own::batch=1::latency"]
    assert job["cause"] == "reference" and "the baseline (rival) failed with `fallback`" in job["message"]


CHANGING = """
    targets:
      rig: {backend: rig, options: {wrong_node: "${NODE:-none}"}}
      judge: {backend: rig, options: {sleep: 0, wrong_node: "${JUDGE_NODE:-none}"}}
    defaults: {targets: [rig], reference: judge}
    models:
      stored: {path: negate.onnx, data: "${DATA:-right}"}
      folder: {path: folder}
      variant: {path: "${MODEL:-dense}.onnx", reference: {target: judge, path: weighted/m.onnx}, inputs: {x: {file: x.npy}}}
      plain: {path: dense.onnx, dims: {batch: [1, 2]}, tolerance: {atol: %s}}
    known_failures: [%s]
"""


def changes(project):
    """Each takes True or False, and one of the two changes a verdict."""

    def variable(name, value):
        return lambda on: project.env.update({name: value if on else ""})

    keys = {"atol": "0.001", "known": ""}

    def key(name, value):
        usual = keys[name]

        def change(on):
            keys[name] = value if on else usual
            project.suite(CHANGING % tuple(keys.values()))

        return change

    return [
        variable("NODE", "squash"),
        variable("NODE", "y"),
        variable("JUDGE_NODE", "product"),
        variable("DATA", "wrong"),
        variable("MODEL", "altered"),
        key("atol", "9"),
        key("known", "{match: 'plain::*=2', cause: mismatch, reason: r}"),
        lambda on: project.negation("folder", error=on),
        lambda on: project.write("folder/data.json", json.dumps({"atol": 9 if on else 0})),
        lambda on: project.write("right/test_data_set_0/input_0.pb", tensor_bytes([1, 2 + on])),
        lambda on: project.write("weighted/w.bin", with_weights(ALTERED if on else DENSE)[1]),
        lambda on: np.save(project.path / "x.npy", np.full((1, 3), 0.0 if on else 0.25)),
    ]


@pytest.mark.parametrize("seed", WHOLE_RUN_SEEDS)
def test_continuing_with_a_warm_cache_gives_the_verdicts_of_a_fresh_run(project, seed):
    project.model("negate.onnx", NEGATE)
    project.model("weighted/m.onnx", with_weights(location="w.bin")[0])
    project.negation("right")
    project.negation("wrong", error=1)
    possible, chance = changes(project), random.Random(seed)
    for change in possible:
        change(False)
    project.run().green()
    seen = set()
    for _ in range(5):
        for change in chance.sample(possible, 2):
            change(chance.random() < 0.75)
        continued = project.run("--resume")
        if continued.status == 2:
            assert "cannot resume" in continued.out
            continued = project.run("--rerun-failed")
        fresh = project.run("--no-cache", "--out", "fresh", folder="fresh")
        verdicts = [
            {name: (job["status"], job["cause"]) for name, job in run.jobs.items()} for run in (continued, fresh)
        ]
        assert verdicts[0] == verdicts[1]
        seen.add(str(verdicts[1]))
    assert len(seen) > 1


def test_the_encoding_of_settings_is_pinned(project):
    """If this digest must change, raise SETTINGS_ENCODING too, or every user's history will say that settings changed."""
    project.model("m.onnx", DENSE)
    plan = project.plan("""
        models:
          m:
            path: m.onnx
            dims: {batch: {min: 1, max: 8}}
            inputs: {x: {range: [0, 2]}}
            values: [wide]
            tolerance: {atol: 0.1, outputs: {y: {cosine: 0.9}}}
            checks: {y: {shape: [batch, {min: 1}]}}
            stable: 3
            benchmark: {max_latency: 1s}
            timeout: 9
    """)
    assert plan.models["m"].identities["cpu"].settings == "2:ddb662f256433836"


@pytest.mark.parametrize(("written_then", "said"), [("same keys", []), ("other keys", [SETTINGS_CHANGED])])
def test_settings_in_an_earlier_encoding_differ_only_if_the_written_keys_do(written_then, said):
    def night(written, encoded):
        return Circumstances({}, {"m": ModelInfo("m.onnx", "d", written, identities={"cpu": Identity("d", encoded)})})

    then, now = night(written_then, "0123456789abcdef"), night("same keys", "2:fedcba9876543210")
    assert differences("m", "cpu", None, then, now) == said
