"""Measured tolerances, asked for and by default, on real runtimes."""

import json

import numpy as np
import onnx
import pytest
import rounding_models as models
import yaml
from rounding_models import layers
from support import AWKWARD, MINILM, Project

pytestmark = [pytest.mark.whole_run, pytest.mark.xdist_group("rounding")]


def scaled(share):
    return lambda value: value * (1 + share)


FLOOR, TO_INT = ("float[512, 256] y", "y = Floor (s)"), ("int32[512, 256] y", "y = Cast <to = 6> (s)")
#: Each is run on onnx's evaluator, against ONNX Runtime.
HEALTHY = {
    "layers": layers(),
    "loop": models.looping(),
    "function": models.with_function(),
    "masked": models.masked(),
    "half-inside": models.HALF_INSIDE,
    "unsorted": models.UNSORTED,
    "long-sum": "g (float[2, 300000] x) => (float[2, 1] y) <int64[1] a = {1}> { e = Exp (x) y = ReduceSum (e, a) }",
    "resize": """g (float[1, 1, 1, 500] x) => (float[1, 1, 1, 224] y) <int64[4] s = {1, 1, 1, 224}> {
        y = Resize <mode = "linear"> (x, "", "", s) }""",
    "sequence": "g (float[4, 9] x) => (seq(float[4, 9]) y) { a = Exp (x) b = Softmax (a) y = SequenceConstruct (a, b) }",
    "empty": "g (float[0, 4] x, float[4] z) => (float[0, 4] y, float[4] e) { y = Tanh (x) e = Exp (z) }",
}
#: A file, and its reference. These give other values than it does, and are right.
REORDERED = {
    "floor": (models.after_a_sum(*FLOOR, reordered=True), models.after_a_sum(*FLOOR)),
    "to-int": (models.after_a_sum(*TO_INT, reordered=True), models.after_a_sum(*TO_INT)),
    "argmax": (models.nearly_tied(reordered=True), models.nearly_tied()),
    "ties": (models.top_of_ties(backwards=True), models.top_of_ties()),
    "int8": (models.quantized(reordered=True), models.quantized()),
}
#: The fixed default passes each of these.
SMALL_FAULTS = {
    "fourth-digit": (layers(w1=scaled(1e-4)), layers()),
    "epsilon": (layers(epsilon=1e-4), layers()),
    "half-weights": (layers(b2=lambda value: value.astype(np.float16)), layers()),
    "in-loop": (models.looping(0.9001), models.looping()),
    "in-function": (models.with_function(0.9001), models.with_function()),
    "behind-mask": (models.masked(1.0002), models.masked()),
    "old-opset": (models.old_layer(1.0001), models.old_layer()),
    "stored-mask": (models.with_stored_mask(1.0003), models.with_stored_mask()),
    "before-one-cast": (models.before_one_cast(1.0001), models.before_one_cast()),
    "after-one-cast": (layers(start=models.ONE_CAST, w2=scaled(3e-4)), layers(start=models.ONE_CAST)),
}
LARGE_FAULTS = {
    "wrong-floor": (models.after_a_sum(*FLOOR, gain=1.001), models.after_a_sum(*FLOOR)),
    "wrong-int": (models.after_a_sum(*TO_INT, gain=1.001), models.after_a_sum(*TO_INT)),
    "wrong-argmax": (models.nearly_tied(bias=0.5), models.nearly_tied()),
    "int8-scale": (models.quantized(scale=1.1), models.quantized()),
    "int8-zero-point": (models.quantized(zero_point=4), models.quantized()),
    "from-zeros": (models.cancelling(1e8, shift=16), models.cancelling(1e8)),
    "cast-added": (layers(start=models.ONE_CAST, w0=scaled(0.004)), layers()),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The jobs, by model, under each tolerance."""
    project, entries = Project(tmp_path_factory.mktemp("rounding")), {}
    for name, model in HEALTHY.items():
        entries[name] = {"path": str(project.model(f"{name}.onnx", model)), "targets": ["onnx-reference"]}
    for name, (tested, right) in (REORDERED | SMALL_FAULTS | LARGE_FAULTS).items():
        reference = {"path": str(project.model(f"{name}-right.onnx", right))}
        entries[name] = {"path": str(project.model(f"{name}.onnx", tested)), "reference": reference, "targets": ["cpu"]}
    found = {}
    for label, tolerance in {"measured": "measured", "default": {}, "given": {"rtol": 0, "atol": 1e-9}}.items():
        defaults = {"tolerance": tolerance}
        project.suite(
            json.dumps({"targets": {"cpu": {}, "onnx-reference": {}}, "defaults": defaults, "models": entries})
        )
        outcome = project.run()
        found[label] = {job["model"]: job for job in outcome.jobs.values()}
        found[f"{label} terminal"] = outcome.out
        found[f"{label} junit"] = (outcome.folder / "junit.xml").read_text()
        found[f"{label} pages"] = "".join(page.read_text() for page in outcome.folder.rglob("*.html"))
    return found


@pytest.mark.parametrize("name", [*HEALTHY, *REORDERED])
def test_a_right_answer_passes(runs, name):
    for label in ("measured", "default"):
        assert runs[label][name]["status"] == "passed", runs[label][name]["message"]
    assert runs["measured"][name]["rounding"] <= 1


@pytest.mark.parametrize("name", ["half-inside", "to-int", "argmax", "ties", "int8"])
def test_a_pass_beyond_the_fixed_default_is_marked(runs, name):
    assert runs["default"][name]["excused"] and not runs["default"]["layers"].get("excused")


def test_a_gross_error_that_rounding_explains_is_no_plain_pass(runs):
    for label in ("measured", "default"):
        job = runs[label]["int8"]
        assert job["warning_kinds"] == ["weak"] and "proves nothing" in job["warnings"][0]
        assert "is off by" in job["message"] and not runs[label]["layers"].get("warnings")


@pytest.mark.parametrize("name", SMALL_FAULTS | LARGE_FAULTS)
def test_a_fault_fails_whether_or_not_measured_is_asked_for(runs, name):
    for label in ("measured", "default"):
        job = runs[label][name]
        assert job["cause"] == "mismatch" and job["rounding"] > 1 and "more than rounding explains" in job["message"]


@pytest.mark.parametrize("name", ["int8-scale", "int8-zero-point", "from-zeros"])
def test_no_factor_is_advised_for_a_gross_error(runs, name):
    assert "it would pass" not in runs["default"][name]["message"]


def test_a_wide_allowance_is_judged_in_pieces(runs):
    assert "pieces, each fed the reference's values" in runs["measured"]["int8"]["message"]


def test_a_given_tolerance_is_obeyed_and_its_failure_explained(runs):
    jobs = runs["given"]
    assert jobs["layers"]["cause"] == "mismatch" and "\nrounding explains it" in jobs["layers"]["message"]
    assert "\nrounding does not explain it" in jobs["epsilon"]["message"]
    assert jobs["unsorted"]["status"] == "passed"


def test_every_report_shows_the_share_used(runs):
    share = runs["measured"]["layers"]["rounding"]
    assert (
        0 < share < 1 and f"its error is {share * 100:.2g}% of what rounding alone can cause" in runs["measured junit"]
    )
    assert f"{share * 100:.2g}%" in runs["measured pages"]
    assert "jobs had no more error than rounding alone can cause" in runs["measured terminal"]


def pair(project, tested, right, keys="tolerance: measured"):
    project.model("tested.onnx", tested)
    project.model("right.onnx", right)
    project.suite(f"models: {{m: {{path: tested.onnx, reference: {{path: right.onnx}}, {keys}}}}}")


def test_the_one_tolerance_that_is_advised_holds_for_the_whole_job(project):
    right = "g (float[n, 8] x) => (float[n, 8] y) { a = Add (x, x)\n b = Add (a, x)\n y = Tanh (b) }"
    tested = "g (float[n, 8] x) => (float[n, 8] y) <float half = {1.5}> { a = Mul (x, half)\n t = Tanh (a)\n u = Add (t, t)\n v = Mul (t, t)\n o = Div (half, half)\n w = Add (v, o)\n y = Div (u, w) }"
    pair(project, right, tested, "dims: {n: 9}, repeats: 5, tolerance: {rtol: 0, atol: 1e-9}")
    assert "with `tolerance: measured`, every run of this job is allowed" in project.run().only["message"]
    pair(project, right, tested, "dims: {n: 9}, repeats: 5, tolerance: measured")
    project.run().green()
    pair(project, *SMALL_FAULTS["fourth-digit"], "tolerance: {rtol: 0, atol: 1e-9}")
    assert project.run().only["message"].count("tolerance") == 1  # Only the one that it broke.


def test_an_allowance_that_passes_zeros_proves_nothing(project):
    pair(project, models.cancelling(1e8), models.cancelling(1e7))
    job = project.run().only
    assert job["cause"] == "reference" and "proves nothing" in job["message"]
    pair(project, models.cancelling(1e8), models.cancelling(1e7), "")
    job = project.run().only
    assert job["cause"] == "mismatch" and "proves nothing" in job["message"]


def test_awkward_graphs_are_measured(project):
    for name, graph in AWKWARD.items():
        project.model(f"zoo/{name}.onnx", graph)
    project.suite("models: {m: {path: zoo, tolerance: measured, dims: {'*': 3}}}")
    assert [job["rounding"] for job in project.run().green().jobs.values()] == [0] * len(AWKWARD)


def test_a_huge_factor_proves_nothing(project):
    pair(project, layers(w1=scaled(-2)), layers(), "tolerance: {measured: 1e9}")
    assert project.run().only["cause"] == "reference"


def test_a_changed_file_is_held_to_the_reference_unless_its_precision_is_given(project):
    pair(project, layers(start=models.ONE_CAST), layers())
    job = project.run().only
    assert job["cause"] == "mismatch" and "give that file as `previous`" in job["message"]
    pair(project, layers(start=models.ONE_CAST), layers(), "tolerance: measured, precision: fp16")
    project.run().green()


def test_a_recording_is_measured_on_the_file_that_made_it(project):
    project.model("m.onnx", layers())
    project.suite("models: {m: {path: m.onnx, data: recorded}}")
    project.command("record", "suite.yaml").green()
    project.run().green()
    project.model("m.onnx", layers(w1=scaled(1e-4)))
    job = project.run().only
    assert (job["cause"], job["blame"], job["files"]) == ("mismatch", "model", ["m.onnx", "the file that was recorded"])


def test_external_weights_are_measured_and_left_alone(project):
    for name, gain in (("right", 1), ("tested", 1.0001)):
        model = models.with_arrays(
            "g (float[4, 96] x) => (float[4, 96] y) { p = MatMul (x, w) y = Mul (p, gain) }",
            w=models.matrix(0, 96, 96) * np.float32(gain),
            gain=np.array(0.7, np.float32),
        )
        onnx.save(model, project.path / f"{name}.onnx", save_as_external_data=True, location=name, size_threshold=0)
    before = (project.path / "right").read_bytes()
    project.suite("""
        defaults: {tolerance: measured}
        models: {right: {path: right.onnx, reference: onnx-reference}, wrong: {path: tested.onnx, reference: {path: right.onnx}}}
    """)
    assert list(project.run().causes.values()) == [None, "mismatch"]
    assert (project.path / "right").read_bytes() == before


def test_a_model_over_2_gb_is_measured(project):
    rows, width = 1 << 23, 68
    model = models.with_arrays(
        f"g (int64[4] ids) => (float[4, {width}] y) {{ e = Gather (table, ids) p = MatMul (e, w) y = Softmax (p) }}",
        w=models.matrix(0, width, width),
    )
    table = model.graph.initializer.add(name="table", data_type=onnx.TensorProto.FLOAT, dims=[rows, width])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    with open(project.path / "table", "wb") as sparse:
        sparse.write(models.matrix(1, 10, width).tobytes())
        sparse.truncate(rows * width * 4)
    project.model("m.onnx", model)
    project.suite("models: {m: {path: m.onnx, tolerance: measured, inputs: {ids: {value: [0, 3, 9, 4]}}}}")
    assert project.run().green().only["rounding"] is not None


def test_a_measurement_is_cached_by_content(project):
    def entries():
        return {entry.name for entry in (project.path / "cache/entries-1").iterdir() if entry.stat().st_size > 1500}

    project.model("m.onnx", layers())
    project.suite("models: {m: {path: m.onnx, tolerance: {atol: 1}}}")
    project.run("--cache-dir", "cache").green()
    unmeasured = entries()
    project.suite("models: {m: {path: m.onnx, tolerance: measured}}")
    first = project.run().green().only["rounding"]
    [measurement] = entries() - unmeasured
    written = (project.path / "cache/entries-1" / measurement).stat().st_ino
    project.model("moved/m.onnx", layers())
    project.suite("models: {m: {path: moved/m.onnx, tolerance: measured}}")
    assert project.run().green().only["rounding"] == first
    assert (project.path / "cache/entries-1" / measurement).stat().st_ino == written


@pytest.mark.parametrize("in_the_file", [True, False])
def test_triage_finds_a_fault_that_only_measuring_sees(project, in_the_file):
    if in_the_file:
        pair(project, layers(w2=scaled(2e-4)), layers())
    else:
        project.model("m.onnx", layers())
        project.suite("""
            targets: {rig: {backend: rig, options: {wrong_node: dense2, wrong_by: 0.0002}}}
            models: {m: {path: m.onnx, tolerance: measured}}
        """)
    outcome = project.run(triage=True)
    found = outcome.only["triage"]
    assert (found["node"], found["nodes"]) == ("dense2", ["dense2"]), found["summary"]
    suite = outcome.folder / found["repro"] / "suite.yaml"
    [target] = yaml.safe_load(suite.read_text())["targets"].values()
    assert ("measured" in target["tolerance"]["outputs"]["p2"]) != in_the_file
    assert project.command(suite, "--no-triage", "--out", "again", folder="again").only["cause"] == "mismatch"


def test_triage_looks_past_amplified_rounding(project):
    pair(project, models.quantized(reordered=True, scale=1.1), models.quantized())
    found = project.run(triage=True).only["triage"]
    assert found["nodes"] == ["weights3"], found["summary"]


def test_a_known_failure_that_rounding_explains_is_an_unexpected_pass(project):
    pair(project, *REORDERED["argmax"], "")
    with (project.path / "suite.yaml").open("a") as suite:
        suite.write("\nknown_failures: [{match: 'm::*', cause: mismatch, reason: ties}]")
    job = project.run().only
    assert job["cause"] == "unexpected-pass" and "remove that entry" in job["message"]


@pytest.mark.parametrize("target", ["migraphx-ref", "webgpu"])
def test_other_runtimes_pass(project, needs_target, target):
    needs_target(target)
    names = ["layers", "unsorted", "masked", *["half-inside"] * (target != "webgpu")]  # SwiftShader has no fp16.
    entries = {name: {"path": str(project.model(f"{name}.onnx", HEALTHY[name]))} for name in names}
    project.suite(json.dumps({"targets": {target: {}}, "defaults": {"tolerance": "measured"}, "models": entries}))
    assert len(project.run().green().jobs) == len(names)


def test_int8_minilm_passes_against_itself_and_against_its_source(project, hub):
    project.suite(f"""
        defaults: {{path: "{MINILM.replace("model.onnx", "model_quantized.onnx")}", dims: {{batch_size: 2, sequence_length: 9}}}}
        models:
          itself: {{repeats: 3}}
          source: {{reference: {{path: "{MINILM}"}}, precision: int8, tolerance: measured}}
    """)
    assert project.run().green().of("source")[0]["case"] == "conversion"
