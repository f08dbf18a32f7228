"""Narrowing: planted faults, and real ones buried in longer graphs."""

import copy
import itertools
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import DENSE, parse

pytestmark = pytest.mark.whole_run


def ladder(length, named=True, **replaced):
    """A branching graph, in which every third node joins two paths. Node N makes the tensor `tN`."""
    lines = []
    for index in range(length):
        last, earlier = (f"t{index - back}" if index >= back else "x" for back in (1, 3))
        call = replaced.get(f"t{index}") or [f"Sin ({last})", f"Mul ({last}, w)", f"Add ({last}, {earlier})"][index % 3]
        lines.append(f"{f'[n{index}] ' if named else ''}t{index} = {call}")
    head = f"g (float[batch, 4] x) => (float[batch, 4] t{length - 1}) <float[4] w = {{0.02, -0.01, 0.03, -0.02}}>"
    return head + " {\n" + "\n".join(lines) + "\n}"


def planted(project, graph, options, dims="{min: 1, max: 64}", *flags):
    project.model("m.onnx", graph)
    project.suite(
        f"targets: {{rig: {{backend: rig, options: {{{options}}}}}}}\nmodels: {{m: {{path: m.onnx, dims: {{batch: {dims}}}}}}}"
    )
    return project.run(*flags, triage=True)


def finding(outcome):
    findings = [job["triage"] for job in outcome.jobs.values() if job["status"] != "passed"]
    assert findings and all(other == findings[0] for other in findings), outcome.out
    return findings[0]


def replayed(project, outcome):
    """The reproducer's operators and causes, when run from a copy somewhere else."""
    moved = project.path / "a copy"
    shutil.copytree(outcome.folder / finding(outcome)["repro"], moved)
    onnx.checker.check_model(model := onnx.load(moved / "model.onnx"))
    again = project.command(moved / "suite.yaml", "--no-triage", "--out", "again", folder="again")
    return [node.op_type for node in model.graph.node], list(again.causes.values())


def test_a_fault_in_one_of_200_nodes_from_one_size_up(project):
    outcome = planted(project, ladder(200), "wrong_node: n137, wrong_from: 23")
    found = finding(outcome)
    assert (found["dims"], found["passes"], found["node"], found["op"]) == (
        {"batch": 23},
        [{"batch": 22}],
        "n137",
        "Add",
    )
    assert found["summary"].startswith("Fails from batch=23; 22 passes. The first wrong node is n137 (Add).")
    assert replayed(project, outcome) == (["Add"], ["mismatch"])
    assert outcome.junit.find(".//failure").text.splitlines()[1] == found["summary"]
    assert f"[[ATTACHMENT|{outcome.folder / found['repro']}.zip]]" in outcome.junit.find(".//system-out").text
    assert found["summary"] in outcome.out and found["summary"] in (outcome.folder / "index.html").read_text()


def test_unnamed_nodes_in_few_compiles(project):
    found = finding(planted(project, ladder(300, named=False), "wrong_node: t5", "2"))
    assert found["node"] == "Add#5" and found["compiles"] <= 13


def test_a_fault_that_needs_two_nodes_together(project):
    outcome = planted(project, ladder(60), "wrong_node: n32, wrong_with: n31", "2")
    assert finding(outcome)["nodes"] == ["n31", "n32"]
    assert replayed(project, outcome) == (["Mul", "Add"], ["mismatch"])


def test_a_fault_that_needs_an_earlier_shape(project):
    outcome = planted(project, ladder(30), "wrong_node: n14, wrong_after: 3", "[1, 2, 3, 4]")
    assert (finding(outcome)["after"], finding(outcome)["node"]) == (["batch=3"], "n14")
    assert replayed(project, outcome) == (["Add"], [None, "mismatch"])


AMPLIFIED = """g (float[batch, 4] x) => (float[batch, 4] y) <float big = {300000}, float two = {2}> {
    [source] a = Add (x, two)
    [carry] b = Abs (a)
    [scale] c = Mul (b, big)
    [amplifier] d = Sin (c)
    [after] y = Neg (d)
}"""


def test_a_node_that_amplifies_rounding_is_not_blamed(project):
    found = finding(planted(project, AMPLIFIED, "wrong_node: source, wrong_by: 3e-7", "8"))
    assert (found["node"], found["amplified_at"]) == (None, "amplifier")


def test_a_small_fault_is_traced_past_its_amplifier(project):
    outcome = planted(project, AMPLIFIED, "wrong_node: source, wrong_by: 5e-4", "8")
    assert finding(outcome)["node"] == "source" and replayed(project, outcome) == (["Add"], ["mismatch"])


def test_a_variant_with_a_fault_inside_a_subgraph(project):
    branch = "If (yes) <then_branch = a () => (float[batch, 4] p) { p = %s (t19) }, else_branch = b () => (float[batch, 4] q) { q = Neg (t19) }>"
    for name, operator in (("right", "Tanh"), ("wrong", "Cos")):
        project.model(
            f"{name}.onnx", ladder(40, t20=branch % operator).replace("<float[4] w", "<bool yes = {1}, float[4] w")
        )
    project.suite("models: {m: {path: wrong.onnx, reference: {path: right.onnx}}}")
    outcome = project.run(triage=True)
    assert finding(outcome)["node"] == "n20" and replayed(project, outcome) == (["If"], ["mismatch"])


def test_where_most_nodes_differ_the_largest_jumps_are_listed(project):
    generator = np.random.default_rng(0)
    weights = generator.normal(0, 0.5, (6, 4, 4)).astype(np.float32)
    for name, errors in (("right", [0] * 6), ("rough", [1e-3, 1e-3, 1e-3, 0.3, 1e-3, 1e-3])):
        layers = "\n".join(f"[layer{n}] t{n + 1} = MatMul (t{n}, w{n})" for n in range(6))
        model = parse(f"g (float[5, 4] t0) => (float[5, 4] t6) {{ {layers} }}")
        for n, error in enumerate(errors):
            model.graph.initializer.append(numpy_helper.from_array(weights[n] * np.float32(1 + error), f"w{n}"))
        project.model(f"{name}.onnx", model)
    project.suite("models: {m: {path: rough.onnx, reference: {path: right.onnx}}}")
    found = finding(project.run(triage=True))
    assert (
        found["node"] is None
        and found["jumps"][0]["node"] == "layer3"
        and "differ from the reference" in found["summary"]
    )


@pytest.mark.parametrize("reference", ["none", "onnx-reference"])
def test_onnx_runtimes_integer_division_crash(project, reference):
    before = "\n".join(f"a{n + 1} = Max (a{n}, a{n})\nb{n + 1} = Neg (b{n})" for n in range(20))
    after = "\n".join(f"q{n + 1} = Abs (q{n})" for n in range(20))
    project.model(
        "m.onnx", f"g (int64[n] a0, int64[n] b0) => (int64[n] q20) {{ {before}\n[fatal] q0 = Div (a20, b20)\n{after} }}"
    )
    project.suite(f"""
        models:
          m:
            path: m.onnx
            reference: {reference}
            dims: {{n: {{min: 1, max: 9}}}}
            inputs: {{a0: {{fill: -9223372036854775808}}, b0: {{fill: 1 - 2 * (n > 2)}}}}
    """)
    outcome = project.run(triage=True)
    assert (finding(outcome)["node"], finding(outcome)["dims"]) == ("fatal", {"n": 3})
    assert replayed(project, outcome) == (["Div"], ["crash"])


def test_an_error_in_run(project):
    project.model(
        "m.onnx",
        ladder(30, t16="Gather (t15, rows)").replace("(float[batch, 4] x)", "(float[batch, 4] x, int64[batch] rows)"),
    )
    project.suite("models: {m: {path: m.onnx, reference: none, dims: {batch: 2}, inputs: {rows: {fill: 5}}}}")
    outcome = project.run(triage=True)
    assert finding(outcome)["node"] == "n16" and replayed(project, outcome) == (["Gather"], ["run"])


def buried(case, depth=20):
    """An ONNX case between two long runs of nodes that change nothing."""
    model = onnx.load(case / "model.onnx")
    graph, [node] = model.graph, model.graph.node
    source, result = node.input[0], node.output[0]
    inward, outward = [source, *(f"in{n}" for n in range(depth))], [*(f"out{n}" for n in range(depth)), result]
    node.input[0], node.output[0], node.name = inward[-1], outward[0], "buried"
    chains = [[helper.make_node("Neg", [a], [b]) for a, b in itertools.pairwise(names)] for names in (inward, outward)]
    nodes = [*chains[0], copy.deepcopy(node), *chains[1]]
    del graph.node[:]
    graph.node.extend(nodes)
    return model


@pytest.mark.parametrize(
    ("target", "case"),
    [("migraphx-ref", "test_spacetodepth_crd_mode_example"), ("webgpu", "test_averagepool_1d_dilations_same_lower")],
)
def test_real_wrong_results_buried_in_a_longer_graph(project, needs_target, onnx_cases, target, case):
    needs_target(target)
    shutil.copytree(onnx_cases / case, project.path / "case")
    project.model("case/model.onnx", buried(onnx_cases / case))
    project.suite(f"models: {{m: {{path: case, targets: [{target}]}}}}")
    outcome = project.run(triage=True)
    assert outcome.only["cause"] == "mismatch" and finding(outcome)["node"] == "buried"
    assert replayed(project, outcome) == ([finding(outcome)["op"]], ["mismatch"])


def test_a_model_that_changed_since_its_recording_is_told_from_stale_data_and_known_failures_are_left(project):
    project.model("m.onnx", DENSE)
    suite = "models: {m: {path: m.onnx, data: stored}}\n"
    project.suite(suite)
    project.command("record", "suite.yaml").green()
    project.model("m.onnx", DENSE.replace("Tanh", "Cos"))
    changed = project.run(triage=True)
    assert "has changed since this data was recorded" in changed.only["message"] and "stale" not in changed.out
    assert finding(changed)["node"] == "squash" and "The model file has changed since" in finding(changed)["summary"]
    (project.path / "stored/recorded.json").unlink()
    found = finding(project.run(triage=True))
    assert found["node"] is None and "may be stale" in found["summary"]
    project.suite(suite + "known_failures: [{match: 'm::*', cause: mismatch, reason: stale}]")
    assert project.run(triage=True).green().only["triage"] is None


def test_a_spent_budget_leaves_the_verdicts_and_says_so(project):
    outcome = planted(project, ladder(200), "wrong_node: n137, sleep: 0.5", "[1, 2]", "--triage-budget", "2s")
    assert list(outcome.causes.values()) == ["mismatch"] * 2
    assert finding(outcome)["out_of_time"] and "--triage-budget" in finding(outcome)["summary"]
