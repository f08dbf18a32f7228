"""Models that are wrong by themselves, and runtimes that break what a right model does."""

import numpy as np
import onnx
import pytest
from invariant_models import encoder, in_int8
from release_models import language, tokenizer
from support import DENSE, parse

from suiterun.jobs.batch import BatchWork, run_batch
from suiterun.results.records import Result

DIMS = "dims: {batch: [1, 3], tokens: [1, 9]}"
FOLDED = """folded (float[batch, 4] x) => (float[batch, rest] y) <int64[2] flat = {1, -1}> {
    [flatten] f = Reshape (x, flat)
    y = Sigmoid (f)
}"""
FAULTS = {
    "mean": (encoder(pool="mean"), "padding", "pool"),
    "max": (encoder(pool="max"), "padding", "pool"),
    "length": (encoder(pool="by length"), "padding", "pool"),
    "unmasked": (encoder(masked="Identity (scores)"), "padding", "attend"),
    "fixed-length": (encoder(pool="mean", tokens=8), "padding", "pool"),
    "over-rows": (encoder(mixed="Softmax <axis = 0> (looked)"), "batch", "mix"),
    "positions": (language(wrong_from=9), "cache", None),
}


@pytest.fixture
def checked(project, slot):
    """Runs only the invariants' job of one model, in the shared worker."""

    def run(model, keys=DIMS, target="{provider: cpu}"):
        if model is not None:
            project.model("m.onnx", model)
        events = []
        text = f"targets: {{t: {target}}}\nmodels: {{m: {{path: m.onnx, {keys}}}}}"
        [batch] = project.plan(text, patterns=("*::invariants",)).batches
        run_batch(BatchWork(batch), slot, events.append)
        [result] = [event for event in events if isinstance(event, Result)]
        return result

    return run


def rig(**options):
    return str({"backend": "rig", "options": options})


@pytest.mark.parametrize(
    ("model", "keys", "held"),
    [
        (encoder(), DIMS, "batch, padding and memory hold"),
        (encoder(), "", "batch, padding and memory hold"),
        (encoder(rows=2, tokens=8), "", "padding and memory hold"),
        (encoder(rows="n"), "dims: {n: 2, tokens: 5}, invariants: {batch: n}", "batch, padding and memory hold"),
        (language(), "steps: 5", "batch, padding, cache and memory hold"),
        (language(merged=True), "steps: 5", "batch, padding, cache and memory hold"),
        (encoder(pool="mean"), f"{DIMS}, invariants: {{padding: false}}", "batch and memory hold"),
        (DENSE, "dims: {batch: 1}", "memory holds; no rows were compared, since the suite fixes the batch at 1"),
    ],
)
def test_a_healthy_model_holds_them(checked, model, keys, held):
    result = checked(model, keys)
    assert (result.status, result.message) == ("passed", held)
    assert not [text for text in result.warnings if "invariant" in text]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_of_the_file_is_red_under_any_seed_and_any_tolerance(checked, name, seed):
    model, invariant, _ = FAULTS[name]
    keys = {"positions": "steps: 8", "fixed-length": "dims: {batch: 2}"}.get(name, DIMS)
    result = checked(model, f"{keys}, seed: {seed}, tolerance: {{atol: 100}}")
    assert (result.cause, result.invariant, result.blame) == ("invariant", invariant, "model")
    assert f"`invariants: {{{invariant}: false}}`" in result.message


def test_a_runtime_that_is_wrong_only_in_a_batch_is_blamed_unless_the_suite_allows_its_error(checked):
    target = rig(wrong_node="squash", wrong_from=2, wrong_by=0.01)
    result = checked(DENSE, "dims: {batch: 2}, reference: none", target)
    assert (result.cause, result.blame) == ("invariant", "runtime")
    assert result.message.startswith("batch: row 2 is not the same alone as in a batch of 2: y differs by up to 0.01")
    assert checked(DENSE, "dims: {batch: 2}, tolerance: {atol: 0.1}", target).cause is None


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        ("inputs", "a run changes its own input x"),
        ("outputs", "the output y of one run changes"),
        ("dangling", "the output y of one run changes"),
        ("view", None),
    ],
)
def test_memory(checked, misuse, words):
    same = "same (float[n] x) => (float[n] y) { y = Identity (x) }"
    result = checked(same, "dims: {n: 5}, invariants: {memory: true}", rig(misuses=misuse))
    assert (result.cause, result.blame) == (("invariant", "runtime") if words else (None, None))
    assert (words or "memory holds") in result.message


def test_dynamic_quantization_warns_but_hides_no_fault(project, checked):
    in_int8(encoder(), project.path / "m.onnx")
    result = checked(None)
    assert result.cause is None and result.warning_kinds[0] == "rounding"
    assert "(DynamicQuantizeLinear) takes one scale" in result.warnings[0]
    in_int8(encoder(pool="by length"), project.path / "m.onnx")
    result = checked(None)
    assert (result.invariant, result.blame) == ("padding", "model") and "activations in fp32" in result.message


def test_the_first_samples_are_used_even_in_batches_of_one(project, checked):
    project.write("lines.txt", "the cat sat on a mat\na dog\nthe dog sat")
    project.write("tokenizer.json", tokenizer())
    keys = "samples: {text: lines.txt, tokenizer: tokenizer.json}"
    assert checked(encoder(), keys).message == "batch, padding and memory hold"
    assert checked(FAULTS["over-rows"][0], keys).invariant == "batch"


@pytest.mark.parametrize(
    ("model", "keys", "words"),
    [
        (encoder(), "dims: {batch: 2, tokens: 1}", "`padding` was not checked: its inputs have only one position"),
        (DENSE, "dims: {batch: 2}, inputs: {x: {fill: 1}}", "`batch` was not checked: all the rows of its inputs"),
    ],
)
def test_an_invariant_that_could_not_be_checked_is_a_warning(checked, model, keys, words):
    result = checked(model, keys)
    assert result.cause is None and any(words in text for text in result.warnings)


@pytest.mark.parametrize(
    ("declared", "cause", "words"),
    [
        ("float[batch, 3]", None, ""),
        ("float[batch]", "invariant", "y has the shape [2, 3], but the file declares [batch]"),
        ("float[batch, 4]", "invariant", "y has the shape [2, 3], but the file declares [batch, 4]"),
        ("float[?, batch]", "invariant", "and batch is 2"),
        ("float[width, ?]", None, "the file calls axis 0 of y width"),
    ],
)
def test_declared_shapes(project, checked, declared, cause, words):
    graph = f"g (float[batch, width] x) => ({declared} y) {{ s = Shape (x)\n t = Abs (s)\n y = Reshape (x, t) }}"
    result = checked(graph, "dims: {batch: 2, width: 3}, invariants: {memory: true}")
    assert result.cause == cause and words in " ".join([result.message, *result.warnings])


@pytest.mark.parametrize(
    ("keys", "has_job"),
    [
        ("path: dense.onnx", True),
        ("path: dense.onnx, invariants: false", False),
        ("path: dense.onnx, invariants: {batch: false}", False),
        ("path: other.onnx", False),
        ("path: other.onnx, invariants: {memory: true}", True),
        ("path: stored, invariants: {memory: true}", False),
        ("path: 'random://2', invariants: {memory: true}", False),
    ],
)
def test_where_there_is_a_job(project, keys, has_job):
    project.model("dense.onnx", DENSE)
    project.model("other.onnx", DENSE.replace("batch", "n"))
    project.negation("stored")
    assert any(job.endswith("::invariants") for job in project.plan(f"models: {{m: {{{keys}}}}}").job_ids()) == has_job


def test_a_misspelt_name_is_a_mistake(project):
    project.model("m.onnx", encoder())
    problems = project.problems("models: {m: {path: m.onnx, invariants: {batch: bach, padding: mask}}}")
    assert ["bach" in text for _, text in problems] == [True, False] and "attention_mask" in problems[1][1]


@pytest.mark.whole_run
def test_triage_names_the_node_once_for_all_targets_and_its_reproducer_is_green_once_mended(project):
    entries = {"folded": {"path": "folded.onnx", "dims": {"batch": [1, 2, 4]}}}
    project.model("folded.onnx", FOLDED)
    for name in ("mean", "length", "unmasked", "fixed-length", "over-rows"):
        project.model(f"{name}.onnx", FAULTS[name][0])
        entries[name] = {"path": f"{name}.onnx", "dims": {"batch": 3} | ({} if "fixed" in name else {"tokens": 9})}
    project.suite(f"targets: {{cpu: {{}}, onnx-reference: {{}}}}\nmodels: {entries}")
    outcome = project.run(triage=True)
    found = {name: outcome.invariants[f"{name}::onnx-reference::invariants"]["triage"] for name in entries}
    assert {name: own["node"] for name, own in found.items()} == {
        name: FAULTS[name][2] if name in FAULTS else "flatten" for name in entries
    }
    assert len(outcome.results["bugs"]) == len(entries) and "Fails from batch=2; 1 passes" in found["folded"]["summary"]
    folder = outcome.folder / found["mean"]["repro"]
    first, second = (
        onnx.numpy_helper.to_array(onnx.load_tensor(folder / run / "output_1.pb")) for run in ("run_1", "run_2")
    )
    assert not np.allclose(first, second) and "## Run 2" in (folder / "README.md").read_text()
    assert project.command(folder / "suite.yaml").status == 1
    onnx.save(encoder(), folder / "model.onnx")
    project.command(folder / "suite.yaml").green()
    listed = project.command("accept", "--by-bug", outcome.folder / "results.json").green().stdout
    project.write("known.yaml", listed)
    project.suite(f"{(project.path / 'suite.yaml').read_text()}\nknown_failures: known.yaml")
    project.run().green()


@pytest.mark.whole_run
def test_known_failures_of_other_causes_neither_hide_nor_fail_it(project):
    project.model("leaks.onnx", encoder(pool="mean"))
    project.model("dense.onnx", DENSE)
    project.model("custom.onnx", parse(DENSE.replace("Tanh", "Unheard")))
    project.suite("""
        targets: {rig: {backend: rig, options: {wrong_ops: Tanh Softmax}}}
        defaults: {dims: {"*": 4}}
        models: {leaks: {path: leaks.onnx}, dense: {path: dense.onnx}, custom: {path: custom.onnx, reference: none}}
        known_failures: [{match: "*", cause: [mismatch, load, unsupported], reason: r}]
    """)
    statuses = {job["model"]: job["status"] for job in project.run().invariants.values()}
    assert statuses == {"leaks": "failed", "dense": "passed", "custom": "skipped"}
