"""Finding the known failures of a job."""

import fnmatch
import glob

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import ALTERED, DENSE

from suiterun import globs
from suiterun.results.records import Proof


@pytest.fixture(autouse=True)
def models(project):
    project.model("dense.onnx", DENSE)
    project.model("altered.onnx", ALTERED)


@pytest.mark.parametrize("pattern", ["m::cpu::batch=%d", "*::cpu::batch=%d", "m::*::batch=%d"])
def test_a_known_failure_for_each_job_costs_one_test_each(project, monkeypatch, pattern):
    entries = "".join(f"- {{match: '{pattern % size}', cause: load, reason: r}}\n" for size in range(1, 501))
    project.write("known.yaml", entries)
    tests, matches = [], globs.matches
    monkeypatch.setattr(globs, "matches", lambda *pair: tests.append(pair) or matches(*pair))
    plan = project.plan("""
        models: {m: {path: dense.onnx, dims: {batch: {min: 1, max: 500}}, sweep: {points: all}}}
        known_failures: known.yaml
    """)
    assert not plan.warnings and len(tests) <= 500


names = st.text("ab:[]*?!", max_size=5)


@given(st.lists(names | names.map(glob.escape), max_size=12), st.lists(names, max_size=12))
def test_the_index_of_globs_agrees_with_trying_each(patterns, tried):
    index = globs.Index((pattern, position) for position, pattern in enumerate(patterns))
    for name in [*tried, *patterns]:
        hits = [at for at, pattern in enumerate(patterns) if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        assert index.matching(name) == hits


def known_as(project, entries, cause, version="1.30.1", is_timed=False, proved=None):
    """Returns the status and the cause that these entries give a job. `proved` is how the rest of its model fails."""
    plan = project.plan(f"models: {{m: {{path: dense.onnx, benchmark: {{runs: 5}}}}}}\nknown_failures: [{entries}]")
    batch = plan.batches[is_timed]
    result = batch.result(batch.cases[0], cause)
    if proved is not None:
        result = replace(result, proof=Proof((plan.known.by_op[0].bug,), ("node",), proved or None))
    judged = plan.known.judge(result, version)
    return judged.status, judged.cause


def entry(keys):
    return f"{{match: 'm::cpu::*', reason: r, {keys}}}"


@pytest.mark.parametrize(
    ("keys", "cause", "verdict"),
    [
        ("cause: mismatch", "mismatch", ("xfailed", "mismatch")),
        ("cause: [load, run]", "run", ("xfailed", "run")),
        ("cause: mismatch", "crash", ("error", "crash")),
        ("cause: mismatch", "reference", ("error", "reference")),
        ("cause: mismatch", None, ("failed", "unexpected-pass")),
        ("cause: reference", None, ("failed", "unexpected-pass")),
        ("cause: mismatch, strict: false", None, ("passed", None)),
        ("cause: slow", None, ("passed", None)),
    ],
)
def test_an_entry_holds_only_for_its_causes_and_a_pass_is_unexpected(project, keys, cause, verdict):
    assert known_as(project, entry(keys), cause) == verdict


@pytest.mark.parametrize(
    ("versions", "holds"),
    [
        ("1.30", True),
        ("1.3", False),
        ("'1.3*'", True),
        ("'>=1.29,<1.31'", True),
        ("'<1.30'", False),
        ("[2, 1.30.1]", True),
    ],
)
def test_an_entry_for_other_versions_neither_excuses_a_failure_nor_forbids_a_pass(project, versions, holds):
    own = entry(f"cause: run, versions: {versions}")
    assert known_as(project, own, "run")[0] == ("xfailed" if holds else "error")
    assert known_as(project, own, None)[0] == ("failed" if holds else "passed")


def test_answers_and_latency_have_entries_of_their_own(project):
    assert known_as(project, entry("cause: mismatch"), None, is_timed=True) == ("passed", None)
    assert known_as(project, entry("cause: slow"), "slow", is_timed=True) == ("xfailed", "slow")
    assert known_as(project, entry("cause: slow"), None, is_timed=True) == ("failed", "unexpected-pass")


def test_an_entry_with_op_needs_a_proof_whose_rest_is_right_or_known(project):
    by_op = entry("cause: mismatch, op: MatMul")
    assert known_as(project, by_op, "mismatch")[0] == "failed"
    assert known_as(project, by_op, "mismatch", proved="")[0] == "xfailed"
    assert known_as(project, by_op, "mismatch", proved="crash")[0] == "failed"
    assert known_as(project, f"{by_op}, {entry('cause: crash')}", "mismatch", proved="crash")[0] == "xfailed"
