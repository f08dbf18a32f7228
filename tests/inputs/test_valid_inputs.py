"""Generated inputs are valid for what reads them. ONNX Runtime is the judge of that."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Project, parse

from suiterun.feeds import feeds_of
from suiterun.inputs.values import make_inputs
from suiterun.storage.contents import Contents


def draws(project, graph, keys="", opset=18):
    """Every draw of every case, each beside what the default rules alone give."""
    project.model("m.onnx", graph, opset=opset)
    [batch] = project.plan(f"models: {{m: {{path: m.onnx, {keys}}}}}").batches
    inputs = batch.spec.inputs
    for case in batch.cases:
        feeds = feeds_of(inputs, case, Contents(lambda *_: ""))
        for draw in range(inputs.draws):
            yield feeds.step(draw).feeds, make_inputs(inputs.rules, case.dims, inputs.seed, draw)


def session_for(project):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(project.path / "m.onnx", options, providers=["CPUExecutionProvider"])


def one_node(inputs, node, outputs="float[] y", constants=""):
    return f"g ({inputs}) => ({outputs}) {constants} {{ {node} }}"


GRAPHS = {
    "gather": one_node("float[n, 3] x, int64[20] i", "y = Gather (x, i)"),
    "elements": one_node("float[5, n] x, int32[5, 7] i", "y = GatherElements <axis = -1> (x, i)"),
    "points": one_node("float[2, n, 3] x, int64[2, 6, 2] i", "y = GatherND <batch_dims = 1> (x, i)"),
    "scatter": one_node("float[n, 2] x, int64[n, 2] i, float[n, 2] u", "y = ScatterElements (x, i, u)"),
    "labels": one_node("float[12, n] x, int64[12] t", "y = SoftmaxCrossEntropyLoss (x, t)"),
    "reduce": one_node("float[n, 2, 3] x, int64[2] a", "y = ReduceMean (x, a)"),
    "squeeze": one_node("float[3, 1, 2] x, int64[1] a", "y = Squeeze (x, a)"),
    "unsqueeze": one_node("float[n] x, int64[3] a", "y = Unsqueeze (x, a)"),
    "cumsum": one_node("float[n, 2] x, int32 a", "y = CumSum (x, a)"),
    "reshape": one_node("float[n, 6] x, int64[3] s", "y = Reshape (x, s)"),
    "expand": one_node("float[n, 1] x, int64[3] s", "y = Expand (x, s)"),
    "pad": one_node("float[n, 3] x, int64[2] p, int64[1] a", 'y = Pad <mode = "reflect"> (x, p, , a)'),
    "split": one_node("float[2, 7] x, int64[2] s", "y, z = Split <axis = 1> (x, s)", "float[] y, float[] z"),
    "slice": one_node("float[n, 4, 2] x, int64[2] s, int64[2] e, int64[2] a, int64[2] d", "y = Slice (x, s, e, a, d)"),
    "topk": one_node("float[2, n] x, int64[1] k", "y, i = TopK (x, k)"),
    "depth": one_node("int64[6] i, float d, float[2] v", "y = OneHot (i, d, v)"),
    "lengths": one_node(
        "float[n, 9, 2] x, float[1, 3, 2] w, float[1, 3, 3] r, int32[9] l", "y = RNN <hidden_size = 3> (x, w, r, , l)"
    ),
    "resize": one_node("float[1, 2, n, 4] x, float[4] s", 'y = Resize <mode = "cubic"> (x, , s)'),
    "variance": one_node("float[2, 9, n] x, float[9] a, float[9] v", "y = BatchNormalization (x, a, a, a, v)"),
    "domains": one_node("float[30] x, float[30] z", "a = Log (x) b = Acosh (z) c = Sqrt (x) y = Sum (a, b, c)"),
    "two domains": one_node("float[30] x", "a = Log (x) b = Asin (x) y = Add (a, b)"),
    "power": one_node("float[30] x", "y = Pow (x, e)", constants="<float e = {0.3}>"),
    "divisor through a cast": one_node(
        "int32[9] a, float[9] b", "c = Cast <to = 6> (b) q = Div (a, c) y = Cast <to = 1> (q)"
    ),
    "shifted and reshaped": one_node(
        "float[4] x, int32[3, 5] i",
        "j = Cast <to = 7> (i) k = Add (j, two) l = Reshape (k, flat) y = Gather (x, l)",
        constants="<int64 two = {2}, int64[1] flat = {-1}>",
    ),
    "of a computed size": one_node("float[n] x, int64[20] i", "both = Concat <axis = 0> (x, x) y = Gather (both, i)"),
    "in a branch": one_node(
        "bool c, float[n] x, int64[20] i",
        "y = If (c) <then_branch = a () => (float[] p) { p = Gather (x, i) }, "
        "else_branch = b () => (float[] q) { q = Log (x) }>",
    ),
    "carried by a loop": one_node(
        "float[3] x, int64[20] i",
        "j, y = Loop (twice, , i) <body = b (int64 k, bool c, int64[20] at) => (bool d, int64[20] on, float[20] r) "
        "{ d = Identity (c) on = Identity (at) r = Gather (x, at) }>",
        constants="<int64 twice = {2}>",
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_every_draw_runs_and_the_plain_ones_give_something_finite(project, name):
    sizes = "dims: {n: [1, 2, 5]}, " if re.search(r"\bn\b", GRAPHS[name]) else ""
    plain = list(draws(project, GRAPHS[name], f"{sizes}repeats: 4"))
    session = session_for(project)
    for feeds, _ in plain:
        result = session.run(None, feeds)[0]
        assert result.size and np.isfinite(result).all()
    for feeds, _ in draws(project, GRAPHS[name], f"{sizes}values: [wide, special]"):
        assert session.run(None, feeds)[0].size


def test_an_index_inside_a_function(project):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18, "own" : 1]>
        g (float[3] x, int64[20] i) => (float[20] y) { y = own.Pick (x, i) }
        <domain: "own", opset_import: ["" : 18]> Pick (a, b) => (c) { c = Gather (a, b) }""")
    [(feeds, _)] = draws(project, model)
    assert set(feeds["i"]) == {0, 1, 2}


def test_scales_are_positive(project):
    graph = one_node("float[2, 20] x, float[20] s", "q = QuantizeLinear (x, s) y = DequantizeLinear (q, s)")
    [(feeds, default)] = draws(project, graph)
    assert (feeds["s"] > 0).all() and np.array_equal(feeds["x"], default["x"])


@pytest.mark.parametrize("reduction, distinct", [("none", True), ("add", False)])
def test_scattered_rows_repeat_only_where_the_node_reduces(project, reduction, distinct):
    graph = one_node(
        "float[15, 2] x, int64[12, 1] i, float[12, 2] u", f'y = ScatterND <reduction = "{reduction}"> (x, i, u)'
    )
    [(feeds, default)] = draws(project, graph)
    assert (len(set(feeds["i"].flat)) == 12) == distinct != np.array_equal(feeds["i"], default["i"])


@pytest.mark.parametrize(
    "graph",
    [
        one_node("float[n, 2] x, int64[20] i", "y = Gather (x, i)"),
        one_node("float[n] x, int64[1] r", "y = Tile (x, r)"),
        one_node("float[n] x", "z = Add (x, two) y = Log (z)", constants="<float two = {2}>"),
        one_node("float[n] x", "y = Pow (x, two)", constants="<float two = {2}>"),
        one_node("float[n] x, float[n] z", "y = Div (x, z)"),
        one_node("float[n] x", "p = Greater (x, o) l = Log (x) y = Where (p, l, o)", constants="<float o = {0}>"),
    ],
)
def test_inputs_that_were_valid_keep_their_bytes(project, graph):
    for feeds, default in draws(project, graph, "dims: {n: 10}, repeats: 3"):
        assert all(feeds[name].tobytes() == default[name].tobytes() for name in default)


def test_a_rule_is_obeyed_even_where_it_is_invalid(project):
    made = list(draws(project, GRAPHS["domains"], "inputs: {x: {range: [-2, -1]}}, values: [wide, special]"))
    assert len(made) > 1 and all(np.array_equal(feeds["x"], made[0][0]["x"]) for feeds, _ in made)
    assert made[0][0]["x"].max() <= -1


@given(shape=st.lists(st.integers(1, 5), min_size=1, max_size=4), length=st.integers(1, 4), seed=st.integers(0, 99))
def test_shapes_axes_and_slices_are_valid_for_any_sizes(tmp_path_factory, shape, length, seed):
    project, some = Project(tmp_path_factory.mktemp("any")), min(length, len(shape))
    graph = one_node(
        f"float{shape} x, int64[{length}] s, int64[{some}] a, int64[{some}] b, int64[{some}] e, int64[{some}] d",
        "y = Reshape (x, s) z = Slice (x, b, e, a, d) w = ReduceSum (z, a)",
        "float[] y, float[] z, float[] w",
    )
    [(feeds, _)] = draws(project, graph, f"seed: {seed}")
    assert all(result.size for result in session_for(project).run(None, feeds))


def further(project, graph, kinds, more=""):
    return [feeds for feeds, _ in draws(project, graph, f"values: [{kinds}], {more}")][1:]


def test_wide_and_special_values(project):
    graph = one_node("float[200] x, int32[200] i, int64[6, 9] pad_mask", "y = Neg (x) j = Identity (i)")
    large, tiny, offset, left = further(project, graph, "wide")
    assert large["x"].min() == -1e4 and (np.abs(tiny["x"]) < 1e-6).any() and abs(offset["x"].mean() - 1e4) < 1
    assert (large["i"].min(), large["i"].max()) == (-(2**31), 2**31 - 1)
    assert left["pad_mask"][:, -1].all() and not left["pad_mask"][:, 0].all() and large["pad_mask"][:, 0].all()
    ties, odd = further(project, graph, "special")
    assert {*np.signbit(ties["x"][ties["x"] == 0])} == {True, False} and len(set(ties["x"])) < 10
    assert np.isnan(odd["x"]).any() and {np.inf, -np.inf} <= set(odd["x"])


def test_further_values_stay_within_what_onnx_defines(project):
    graph = one_node(
        "float[99] cast, float[99] later, float[99] ranked, int32[99] factor, float[99] y",
        "a = Cast <to = 3> (cast) e = Exp (later) b = Cast <to = 6> (e) c = ArgMax (ranked) d = Mul (factor, factor)",
    )
    made = further(project, graph, "wide, special")
    assert all(np.abs(feeds["cast"]).max() < 129 and np.abs(feeds["later"]).max() <= 1 for feeds in made)
    assert not any(np.isnan(feeds["ranked"]).any() for feeds in made)
    assert 1e4 < max(np.abs(feeds["factor"]).max() for feeds in made) < 2**15.5


def test_no_draw_is_spent_on_values_that_cannot_vary(project):
    graph = one_node("int64[20] ids", "y = Gather (table, ids)", constants="<float[3] table = {1, 2, 3}>")
    assert further(project, graph, "special") == []


def test_further_values_stay_within_fp16(project):
    for graph, keys in (("float16[99] y", ""), ("float[99] y", "precision: fp16")):
        made = further(project, f"g ({graph}) => ({graph}) {{ }}", "wide", keys)
        assert 10 < max(np.abs(feeds["y"]).max() for feeds in made) < 30


def test_an_outline_of_an_old_opset_sees_through_a_computed_reshape(project):
    graph = parse(
        one_node("float[n, 2] x, int64[20] i", "s = Shape (x) r = Reshape (x, s) y = Gather (r, i)"), opset=12
    )
    [(feeds, _)] = draws(project, graph, "dims: {n: 3}")
    assert set(feeds["i"]) == {0, 1, 2}
