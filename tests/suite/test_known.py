"""Finding the known failures of a job."""

import fnmatch
import glob

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ALTERED, DENSE

from suiterun import globs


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
