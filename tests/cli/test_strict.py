"""`fail_on` and --strict."""

import json

import pytest
from support import DENSE, ROOT

from suiterun.results.warnings import FAILABLE

CONSTANT = "constant (float[2] x) => (float[2] y) { y = Sub (x, x) }"


def test_the_schema_and_the_manual_list_every_kind():
    schema = json.loads((ROOT / "schemas/suite.schema.json").read_bytes())
    assert tuple(schema["$defs"]["warning_kind"]["enum"]) == FAILABLE
    assert [kind for kind in FAILABLE if f"| `{kind}` |" not in (ROOT / "docs/reports.md").read_text()] == []


def test_a_model_replaces_the_suites_kinds_and_a_misspelt_one_is_refused(project):
    project.model("dense.onnx", DENSE)
    plan = project.plan(
        "fail_on: weak\ndefaults: {path: dense.onnx}\nmodels: {a: {}, b: {fail_on: []}, c: {fail_on: [input]}}"
    )
    assert (plan.fail_on, plan.jobs_fail_on) == (("weak",), {("a", "cpu"): ("weak",), ("c", "cpu"): ("input",)})
    [(line, words)] = project.problems("models: {a: {path: dense.onnx}}\nfail_on: [waek]")
    assert line == 2 and "weak" in words


@pytest.mark.whole_run
def test_only_the_kinds_that_are_named_turn_red_and_strict_names_them_all(project):
    project.model("dense.onnx", DENSE)
    project.model("constant.onnx", CONSTANT)
    project.suite("""
        fail_on: [weak]
        models:
          healthy: {path: dense.onnx, dims: {batch: 2}}
          unsized: {path: dense.onnx}
          constant: {path: constant.onnx, benchmark: {runs: 3}}
        known_failures: [{match: "gone::*", cause: crash, reason: old}]
    """)
    named = project.run()
    assert named.status == 1 and list(named.causes.values()) == [None, None, "warning", None]
    assert named.junit.find(".//failure").get("message").startswith("warning: weak: y: the expected output is constant")
    assert (named.of("unsized")[0]["warning_kinds"], named.results["errors"]) == (["coverage"], [])
    afterwards = project.command("report", "reports/suite", "--strict", "--out", "again", folder="again")
    for outcome in (afterwards, project.run("--strict")):
        assert outcome.status == 1 and list(outcome.causes.values()) == [None, "warning", "warning", None]
        assert [error["name"] for error in outcome.results["errors"]] == ["warning: known-failure"]
    project.run("--strict", "-k", "healthy::*").green()
