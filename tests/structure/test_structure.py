"""The `structure` job."""

import onnx
import pytest
from support import ALTERED, AWKWARD, DENSE

from suiterun.graph.opening import open_model
from suiterun.storage.cache import Cache
from suiterun.structure.sameness import first_difference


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


OVERLOADED = """<ir_version: 10, opset_import: ["" : 18, "own" : 1]>
g (float[2] x) => (float[2] y) { y = own.f:one (x) }
<domain: "own", overload: "one", opset_import: ["" : 18]> f (a) => (b) { b = Neg (a) }
<domain: "own", overload: "two", opset_import: ["" : 18]> f (a) => (b) { b = Abs (a) }
"""


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("own.f:one", "own.f:two", "the operator is own.f:one, expected own.f:two"),
        ("Neg", "Exp", "in function own.f:one: node Neg#0: the operator is Neg, expected Exp"),
        ('["" : 18]>', '["" : 13]>', "in function own.f:one: the opset is"),
    ],
)
def test_functions_differ_by_their_overload_and_opset(project, before, after, words):
    models = map(onnx.parser.parse_model, (OVERLOADED, OVERLOADED.replace(before, after)))
    files = [project.model(f"{number}.onnx", model) for number, model in enumerate(models)]
    with Cache(None) as cache:
        assert words in first_difference(*(open_model(str(file), cache) for file in files))
