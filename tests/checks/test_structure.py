"""The `structure` job."""

import pytest
from support import ALTERED, DENSE

from suiterun.models.opening import open_model
from suiterun.models.sameness import first_difference
from suiterun.storage.cache import Cache

AWKWARD = {
    "initializer-output": "g (float[2] x) => (float[2] y, float[2] w) <float[2] w = {1, 2}> { y = Add (x, w) }",
    "overridable": "g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add (x, w) }",
    "no-inputs": "g () => (float[2] y) <float[2] c = {1, 2}> { d = Exp (c)\n y = Neg (d) }",
    "shape-cast": "g (float[n, 3] x) => (float[2] y) { s = Shape (x)\n y = Cast <to = 1> (s) }",
    "empty": "g (float[0, 3] x) => (float[0, 3] y) { y = Relu (x) }",
    "colon": 'g (float[n] "Input:0") => (float[n] "Output:0") { "Output:0" = Neg ("Input:0") }',
    "unknown-rank": "g (float[] x) => (float[] y) { y = Neg (x) }",
    "repeated-names": """g (bool c, float[2] start, float[n, 2] rows) => (float[2] y, float[n, 2] sums) {
        total, sums = Scan <num_scan_inputs = 1, body = b (float[2] a, float[2] r) => (float[2] t, float[2] u) {
            t = Add (a, r)
            u = Neg (t)
        }> (start, rows)
        y = If (c) <
            then_branch = one () => (float[2] t) { t = Abs (total) },
            else_branch = other () => (float[2] t) { t = Neg (total) }
        >
    }""",
}


@pytest.mark.whole_run
def test_structure(project):
    project.model("dense.onnx", DENSE)
    project.model("altered.onnx", ALTERED)
    project.suite("""
        defaults: {path: dense.onnx, targets: []}
        models:
          right: {structure: {opset: 17, inputs: {x: "float32[batch, 3]"}, ops: {Tanh: 1, Relu: 0}, same_as: dense.onnx}}
          wrong: {structure: {opset: 13, outputs: {y: "float16[batch,2]"}, inputs: {}, ops: {Tanh: 2}, same_as: altered.onnx}}
    """)
    right, wrong = project.run().jobs.values()
    assert (right["id"], right["status"], wrong["cause"]) == ("right::graph::structure", "passed", "structure")
    assert wrong["message"].splitlines() == [
        "the opset of ai.onnx is 17, expected 13",
        "the input x (float32[batch,3]) is not expected",
        "the output y is float32[batch,2], expected float16[batch,2]",
        "the graph has 1 Tanh node, expected 2",
        "against altered.onnx: initializer w differs in 1 of 6 values: at [1, 1] it is 0.25, expected 0.3",
    ]


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (
            "Abs (total)",
            "Exp (total)",
            "node If#1: attribute then_branch: node Abs#0: the operator is Abs, expected Exp",
        ),
        ("num_scan_inputs = 1", "num_scan_inputs = 2", "attribute num_scan_inputs is 1, expected 2"),
        ("Add (a, r)", "Add (r, a)", "the list of inputs is ['a', 'r'], expected ['r', 'a']"),
        ("g (bool c", "renamed (bool c", None),
    ],
)
def test_the_first_difference_reaches_into_subgraphs(project, before, after, words):
    graph = AWKWARD["repeated-names"]
    with Cache(None) as cache:
        files = project.model("a.onnx", graph), project.model("b.onnx", graph.replace(before, after))
        found = first_difference(*(open_model(str(file), cache) for file in files))
    assert found is None if words is None else words in found
