"""A `compile_only` target has one job a model. It runs nothing, and no report lets it pass for a run."""

import pytest
from support import DENSE

ONLY = "backend: rig, compile_only: true, options: {diary: diary}"


@pytest.mark.whole_run
def test_it_makes_the_compiles_of_a_night_and_every_report_says_that_nothing_ran(project):
    project.model("dense.onnx", DENSE)
    project.suite(f"""
        targets: {{once: {{{ONLY}}}, each: {{{ONLY}, shapes: static}}}}
        models: {{m: {{path: dense.onnx, dims: {{batch: [1, 2, 5]}}, benchmark: {{runs: 3}}, stable: {{runs: 2}}}}}}
    """)
    outcome = project.run("-v").green()
    assert {name: job["message"] for name, job in outcome.jobs.items()} == {
        "m::once::compile": "compiled for batch 1..5, and never run",
        "m::each::compile": "compiled for 3 cases, and never run",
    }
    assert sorted(own["ranges"]["x"][0][:2] for own in project.diary("load")) == [[1, 1], [1, 5], [2, 2], [5, 5]]
    assert not project.diary("start") and not outcome.invariants
    assert all(job["compile_only"] for job in outcome.jobs.values())
    assert "cpu-unoptimized" not in outcome.results["targets"]
    pages = [path.read_text() for path in (*outcome.folder.rglob("*.html"), outcome.folder / "summary.md")]
    for text in (outcome.out, *pages):
        assert "only compiled" in text and " passed" not in text.replace('"verdict passed"', "").replace(
            "tag passed", ""
        )
    assert all("but nothing ran" in (outcome.folder / name).read_text() for name in ("index.html", "summary.md"))
    assert all("never run" in own.text for own in outcome.junit.iter("system-out"))


@pytest.mark.whole_run
@pytest.mark.parametrize("target", ["migraphx-ref", "openvino-cpu"])
def test_a_real_compiler_refuses_one_node_or_one_shape(project, needs_target, target):
    needs_target(target)
    project.model("det.onnx", "g (float[n, 2, 2] x) => (float[n] y) { a = Neg (x)\n [det] c = Det (a)\n y = Abs (c) }")
    project.model(
        "pairs.onnx", "g (float[n] x) => (float[?, 2] y) <int64[2] s = {-1, 2}> { [pair] y = Reshape (x, s) }"
    )
    project.model("dense.onnx", DENSE)
    project.suite(f"""
        targets: {{{target}: {{compile_only: true, shapes: static}}}}
        models: {{det: {{path: det.onnx}}, pairs: {{path: pairs.onnx, dims: {{n: [2, 3, 4]}}}}, dense: {{path: dense.onnx}}}}
    """)
    det, pairs, dense = project.run(triage=True).jobs.values()
    assert (det["cause"], det["triage"]["node"], dense["status"]) == ("unsupported", "det", "passed")
    assert (pairs["cause"], pairs["dims"]) == ("load", {"n": 3}) and pairs["message"].endswith("compiled for n=3")


@pytest.mark.parametrize(
    ("targets", "keys", "words"),
    [
        ("cpu: {compile_only: true}", "", "is for a runtime that compiles for shapes, which cpu does not"),
        (f"cpu: {{}}, t: {{{ONLY}}}", "reference: t", "t is `compile_only`, so it has no answers"),
        (f"cpu: {{}}, t: {{{ONLY}}}", "second_opinion: t", "t is `compile_only`, so it has no answers"),
        (f"cpu: {{}}, t: {{{ONLY}}}", "benchmark: {against: t}", "t is `compile_only`, so it has no answers"),
        (f"cpu: {{against: t}}, t: {{{ONLY}}}", "", "they have no job in common"),
        ("trt-rtx: {compile_only: true, engine_cache: true}", "", "would pass without compiling"),
    ],
)
def test_it_cannot_stand_where_answers_are_needed(project, targets, keys, words):
    project.model("dense.onnx", DENSE)
    [(_, said)] = project.problems(f"targets: {{{targets}}}\nmodels: {{m: {{path: dense.onnx, {keys}}}}}")
    assert words in said
