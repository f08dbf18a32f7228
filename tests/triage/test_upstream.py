"""The report and the script that a reproducer gains, on real faults."""

import ast
import sys
import threading
from contextlib import closing

import numpy as np
import onnx
import psutil
import pytest
from msgspec.structs import replace
from support import CRASH_IN_LOAD, DIVIDE, ENDLESS, NEGATE, need, parse, wait_for

from suiterun.jobs.batch import BatchWork, run_batch
from suiterun.results.records import Result
from suiterun.tensors.protos import write_set
from suiterun.text import block, prose
from suiterun.triage.upstream import Evidence, write_report
from suiterun.triage.upstream.report import shows
from suiterun.triage.upstream.tolerances import script_tolerances
from suiterun.workers.faults import Aborted
from suiterun.workers.programs import Ending
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

slow = pytest.mark.whole_run
BACKWARD_SLICE = """g (float[3] x) => (float[?] y) <int64[1] start = {-100}, int64[1] end = {-200}, int64[1] axis = {0}, int64[1] step = {-1}> {
    y = Slice (x, start, end, axis, step)
}"""
GATHER = "g (int64[1] i) => (float[1] y) <float[2] t = {1, 2}> { y = Gather (t, i) }"
LEAST = np.iinfo(np.int64).min


def floats(*values):
    return np.array(values, np.float32)


OFF_BY_ONE = [({"x": floats(1, 2)}, {"y": floats(-1, -3)})]
SPINS = [({"spin": np.array(True), "x": floats(1)}, {})]


@pytest.fixture
def failing(project, slot):
    """Writes a reproducer and runs its suite, as triage does."""

    def make(graph, runs, target="cpu", keys="{}", entry=""):
        model = parse(graph) if isinstance(graph, str) else graph
        folder = project.model("repro/model.onnx", model).parent
        suite = f"targets: {{{target}: {keys}}}\nmodels: {{m: {{path: %s, reference: none, {entry}}}}}"
        facts = project.plan(suite % "repro/model.onnx").batches[0].spec.load.model.facts
        for number, (feeds, expected) in enumerate(runs):
            write_set(folder / f"test_data_set_{number}", feeds, expected, facts.inputs | facts.outputs)
        [batch], events = project.plan(suite % ("repro" if runs else "repro/model.onnx")).batches, []
        run_batch(BatchWork(batch), slot, events.append)
        failure, load = [event for event in events if isinstance(event, Result)][-1], batch.spec.load
        need(failure.cause != "unavailable", failure.message)
        got = RemoteSession(slot, load, may_fall_back=True).run(runs[-1][0], {}) if failure.cause == "mismatch" else {}
        return Evidence(folder, load, failure, runs, got, "The first wrong node is it.", None)

    return make


def reported(evidence, slot, cause):
    assert evidence.failure.cause == cause, evidence.failure.message
    kept = write_report(evidence, slot, 30)
    text = (evidence.folder / "README.md").read_text()
    assert kept, text
    assert str(evidence.folder) not in text and not list(evidence.folder.rglob("__pycache__"))
    return text


def rerun(evidence, slot, **values):
    """The script's ending, with some of its values replaced."""
    path = evidence.folder / "values.npz"
    np.savez(path, **(dict(np.load(path)) | values))
    return slot.run_script(evidence.load.target, (str(evidence.folder / "reproduce.py"),), 30, {})


def imported(folder):
    nodes = [node for file in folder.glob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"numpy"}


def without_script(evidence, slot, seconds=30):
    before = {path.name for path in evidence.folder.iterdir()}
    assert not write_report(evidence, slot, seconds)
    assert {path.name for path in evidence.folder.iterdir()} == before | {"README.md"}
    return (evidence.folder / "README.md").read_text()


@slow
@pytest.mark.parametrize(
    ("target", "runtime", "modules"),
    [
        ("onnx-reference", "onnx reference", {"onnx"}),
        ("migraphx-ref", "MIGraphX", {"migraphx", "migraphx_ctypes"}),
        ("webgpu", "ONNX Runtime", {"onnxruntime", "onnxruntime_ep_webgpu"}),
    ],
)
def test_a_wrong_result_on_each_runtime(failing, slot, target, runtime, modules):
    evidence = failing(BACKWARD_SLICE, [({"x": floats(1.5, 2, 3)}, {"y": floats(1.5)})], target)
    text = reported(evidence, slot, "mismatch")
    assert text.startswith(f"# Slice: wrong result on {runtime} ")
    assert all(words in text for words in ("y = Slice (x, start", "[1.5, 2. , 3. ]", "ai.onnx 17", "| Python | 3."))
    assert imported(evidence.folder) == modules
    assert len((evidence.folder / "reproduce.py").read_text().splitlines()) < 60


@slow
def test_ranges_precision_and_a_scalar_where_there_is_no_rank_0(failing, slot):
    graph = "g (float[n] x, float s) => (float[n] y, float t) { y = Neg (x)\n t = Neg (s) }"
    runs = [({"x": floats(1, 2), "s": np.array(2, np.float32)}, {"y": floats(-1, -3), "t": np.array(-2, np.float32)})]
    evidence = failing(graph, runs, "migraphx-ref", "{precision: fp16, shapes: static}")
    evidence = evidence._replace(load=replace(evidence.load, shapes="dynamic", ranges={"x": [(1, 4, [2])]}))
    reported(evidence, slot, "mismatch")
    script = (evidence.folder / "reproduce.py").read_text()
    assert "dynamic_dimension(1, 4, {2})" in script and "quantize_fp16(program)" in script
    assert rerun(evidence, slot, expected_0=floats(-1, -2)).status == 0


@slow
def test_awkward_names_and_secrets_stay_text_and_a_right_answer_passes(failing, slot, monkeypatch):
    monkeypatch.setenv("UPSTREAM_TOKEN", "hunter2-token")
    source, result = "a/'\"{x}\\ ${HOME}", '```\n# é """'
    model = parse(NEGATE)
    model.graph.input[0].name = model.graph.node[0].input[0] = source
    model.graph.output[0].name = model.graph.node[0].output[0] = result
    keys = "{shapes: static, session: {my.key: 'a\"${UPSTREAM_TOKEN}'}, env: {KEY: '${UPSTREAM_TOKEN}${NONE:-x}'}}"
    runs = [({source: floats(5)}, {result: floats(-5)}), ({source: floats(1, np.nan)}, {result: floats(-2, np.nan)})]
    evidence = failing(model, runs, keys=keys)
    evidence = evidence._replace(
        failure=replace(evidence.failure, log=f"hunter2-token in {evidence.folder}/model.onnx")
    )
    monkeypatch.delenv("UPSTREAM_TOKEN")  # As on a cluster's node.
    assert "${UPSTREAM_TOKEN} in model.onnx" in reported(evidence, slot, "mismatch")
    assert not any(b"hunter2" in path.read_bytes() for path in evidence.folder.glob("*.*"))
    assert imported(evidence.folder) == {"onnxruntime"}
    monkeypatch.setenv("UPSTREAM_TOKEN", "another")
    assert rerun(evidence, slot, expected_0=floats(-1.00001, np.nan)).status == 0
    assert rerun(evidence, slot, expected_0=floats(-1, 0)).status == 1


@slow
def test_strings_need_no_pickle(failing, slot):
    runs = [({"x": np.array(["é", "b"], object)}, {"y": np.array(["é", "c"], object)})]
    evidence = failing("g (string[2] x) => (string[2] y) { y = Identity (x) }", runs)
    reported(evidence, slot, "mismatch")
    assert rerun(evidence, slot, expected_0=np.array(["é", "b"])).status == 0


@slow
def test_a_right_answer_may_come_in_another_order(failing, slot):
    graph = "g (float[3] x) => (float[2] v, int64[2] i) <int64[1] k = {2}> { v, i = TopK <sorted = 0> (x, k) }"
    evidence = failing(graph, [({"x": floats(1, 2, 3)}, {"v": floats(3, 1), "i": np.array([2, 0])})])
    reported(evidence, slot, "mismatch")
    reordered = {"expected_0": evidence.got["v"][::-1], "expected_1": evidence.got["i"][::-1]}
    assert rerun(evidence, slot, **reordered).status == 0


@slow
def test_a_crash_after_an_earlier_run(failing, slot):
    runs = [({"a": np.array([LEAST]), "b": np.array([divisor])}, {}) for divisor in (1, -1)]
    evidence = failing(DIVIDE, runs)
    assert reported(evidence, slot, "crash").startswith("# Div: crash (SIGFPE)")
    fixed = rerun(evidence, slot, input_1_1=np.array([2]))
    assert fixed.status == 0 and "running data set 0\nrunning data set 1" in fixed.printed


@slow
@pytest.mark.parametrize(
    ("graph", "runs", "target", "entry", "cause", "words"),
    [
        (CRASH_IN_LOAD, [], "cpu", "", "crash", "SIGFPE, in load"),
        (GATHER, [({"i": np.array([7])}, {})], "cpu", "", "run", "out of data bounds"),
        ("g (float[2] x) => (float[2] y) { y = Add (x) }", [({"x": floats(1, 2)}, {})], "cpu", "", "load", "input size 1"),
        ("g (float[1, 1] x) => (float y) { y = Det (x) }", [({"x": floats([1])}, {})], "migraphx-ref", "", "unsupported", "Det"),
        (ENDLESS, SPINS, "cpu", "timeout: 200ms", "timeout", "no answer within 0.2 s"),
        ("g (float[1, 1] x) => (float y) { y = Det (x) }", [({"x": floats([1])}, {})], "webgpu", "", "fallback", "took 0 of 1"),
    ],
    ids=["crash", "run", "load", "unsupported", "timeout", "fallback"],
)  # fmt: skip
def test_the_other_causes(failing, slot, graph, runs, target, entry, cause, words):
    assert words in reported(failing(graph, runs, target, entry=entry), slot, cause)


@slow
def test_a_script_that_passes_is_removed(failing, slot):
    evidence = failing(NEGATE, OFF_BY_ONE, "migraphx-ref")
    evidence = evidence._replace(runs=[({"x": floats(1, 3)}, {"y": floats(-1, -3)})])
    assert "no script, because the one that was tried passed" in without_script(evidence, slot)


def test_no_script_for_a_sequence_and_no_large_weights(failing, slot):
    model = parse("g (float[1] x) => (seq(float[?]) y) { s = Add (x, w)\n y = SequenceConstruct (s) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(1000, 0.125, np.float32), "w"))
    text = without_script(failing(model, [({"x": floats(1)}, {"y": [floats(1)]})]), slot)
    assert "cannot hold sequence(float32" in text and "float[1000] w" in text and "0.125" not in text


def test_no_script_for_a_plugin(failing, slot):
    assert "is a plugin" in without_script(failing(NEGATE, OFF_BY_ONE, "own", "{backend: rig}"), slot)


def test_a_tolerance_lies_between_rounding_and_the_error(failing):
    evidence = failing(NEGATE, OFF_BY_ONE)

    def allowed(y, other):
        runs = [({}, {"y": floats(1), "other": floats(1)})]
        return script_tolerances(evidence._replace(runs=runs, got={"y": floats(y), "other": floats(other)}))

    assert allowed(100, 1.000001) == allowed(np.nan, 1) == {"y": (0.01, 0.01), "other": (0.01, 0.01)}
    assert allowed(1.0001, 7) == {"y": (2.5e-5, 2.5e-5)}


@pytest.mark.parametrize(
    ("cause", "status", "printed"),
    [
        ("mismatch", 1, "Traceback (most recent call last):\nImportError: no runtime"),
        ("mismatch", -11, "running data set 0\nWRONG: output 'y'"),
        ("run", 1, "running data set 0\nTraceback (most recent call last):\nNameError: feeds"),
        ("crash", 1, "running data set 0\nTraceback (most recent call last):\nKeyError: 'x'"),
        ("crash", -9, "running data set 0"),
        ("crash", -8, "loading the model"),
        ("crash", -8, "running data set 0\nevery run has finished"),
        ("timeout", 1, "running data set 0"),
    ],
)
def test_another_failure_is_no_reproduction(cause, status, printed):
    failure = Result(
        id="id", model="m", target="t", case="c", dims={}, status="error", cause=cause, message="index out of bounds",
        change=None, benchmark=None, triage=None, phase="run", signal="SIGFPE",
    )  # fmt: skip
    assert not shows(failure, Ending(status, printed))


@slow
def test_a_script_ends_with_its_time_or_its_slot(project, slot):
    project.model("m.onnx", NEGATE)
    target = project.plan("models: {m: {path: m.onnx}}").batches[0].target
    note = project.path / "pid"
    sleeper = ("-c", f"import os, time; print(os.getpid(), file=open({str(note)!r}, 'w'), flush=True); time.sleep(60)")
    assert slot.run_script(target, ("-c", "import time; time.sleep(60)"), 0.1, {}).status is None
    with closing(WorkerSlot(slot.cache)) as own:
        threading.Thread(target=lambda: (wait_for(lambda: note.exists() and note.read_text()), own.abort())).start()
        with pytest.raises(Aborted):
            own.run_script(target, sleeper, 30, {})
    assert not psutil.pid_exists(int(note.read_text()))


def test_markdown_keeps_text_as_text():
    assert prose("a_b *c* <i>\n# [x](y) | _z_") == r"a_b \*c\* \<i\> \# \[x\](y) \| \_z\_"
    assert block("```\n\x1b") == "````text\n```\n\\x1b\n````"
