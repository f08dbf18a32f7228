"""Which If nodes can go either way."""

import onnx
import onnx.parser
import pytest

from suiterun.graph.outline import Outline
from suiterun.inputs.validity.branches import varying_ifs
from suiterun.inputs.validity.tracing import trace


def fork(name, condition, result):
    sides = (f"{side} () => (float[1] {result}{side}) {{ {result}{side} = Neg (one) }}" for side in "ab")
    return "[{}] {} = If ({}) <then_branch = {}, else_branch = {}>".format(name, result, condition, *sides)


BY_SIZE = f"size = Size (h) c = Greater (size, two) {fork('fork', 'c', 'y')}"
IN_A_LOOP = f"""y = Loop (two, , one) <body = b (int64 i, bool go, float[1] v) => (bool on, float[1] w) {{
    on = Identity (go) {fork("fixed", "yes", "u")} late = Less (i, two) {fork("fork", "late", "w")}
}}>"""


@pytest.mark.parametrize(
    ("inputs", "nodes", "numbers"),
    [
        ("bool c", fork("fork", "c", "y"), [0]),
        ("bool yes", fork("fixed", "yes", "y"), []),
        ("float[n] h", BY_SIZE, [0]),
        ("float[3] h", BY_SIZE, []),
        ("float[n] x", f"h = Abs (x) {BY_SIZE}", [0]),
        ("float[3] x", f"h = Abs (x) {BY_SIZE}", []),
        ("float[3] x", f"h = NonZero (x) {BY_SIZE}", [0]),
        ("bool c", f"{fork('fixed', 'yes', 'u')} d = Not (c) {fork('fork', 'd', 'y')}", [1]),
        ("float[1] x", IN_A_LOOP, [1]),
    ],
)
def test_an_if_counts_when_an_inputs_values_or_free_sizes_decide_it(tmp_path, inputs, nodes, numbers):
    constants = "float[1] one = {1}, int64 two = {2}, bool yes = {1}"
    text = f'<ir_version: 8, opset_import: ["" : 17]> g ({inputs}) => (float[1] y) <{constants}> {{ {nodes} }}'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    outline = Outline(str(tmp_path / "m.onnx"))
    assert varying_ifs(outline) == trace(outline).branching == dict.fromkeys(numbers, "the If node fork")
