"""The generator of random graphs."""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

from suiterun.random_models import export
from suiterun.random_models.export import grow_graph, make_model, to_model
from suiterun.random_models.source import OPERATORS
from suiterun.random_models.values import FREE, FREE_SIZES

pytestmark = pytest.mark.xdist_group("generating")  # So that the graphs are grown once.


@pytest.fixture(scope="module")
def graphs():
    return [grow_graph(1, number, OPERATORS) for number in range(1, 2001)]


def operators_of(model):
    return {node.op_type for node in model.graph.node}


def has_free_size(graph):
    return any(FREE in value.shape for value in graph.inputs)


def test_graphs_pass_the_strict_checker_at_the_first_attempt(graphs):
    for graph in graphs:
        model = to_model(graph)
        onnx.checker.check_model(model, full_check=True)
        assert model.ir_version <= 13


def test_every_operator_appears(graphs):
    assert tuple(sorted({node.operator for graph in graphs for node in graph.nodes})) == OPERATORS
    assert len(OPERATORS) > 100


def test_graphs_vary_in_length_opset_and_free_size(graphs):
    lengths = Counter(len(graph.nodes) for graph in graphs)
    assert set(range(1, 13)) <= set(lengths) <= set(range(1, 14))
    assert 0.28 < (lengths[1] + lengths[2] + lengths[3]) / len(graphs) < 0.4
    assert 0.15 < sum(map(has_free_size, graphs)) / len(graphs) < 0.25
    assert {graph.opset for graph in graphs} == set(range(13, 27))


def test_nothing_is_dead_or_constant(graphs):
    for graph in graphs:
        needed = {value.name for value in graph.outputs}
        for node in reversed(graph.nodes):
            assert needed & set(node.outputs), node
            assert set(node.reads) - {"", *graph.constants}, node
            needed.update(node.reads)
        assert {*graph.constants, *(value.name for value in graph.inputs)} <= needed
        assert len({node.name for node in graph.nodes}) == len(graph.nodes)


def test_neighbours_that_compilers_fuse_are_common(graphs):
    pairs = Counter(
        (first.operator, second.operator)
        for graph in graphs
        for first in graph.nodes
        for second in graph.nodes
        if first.outputs[0] in second.inputs
    )
    for pair in ["Pad MaxPool", "Pad Conv", "Conv BatchNormalization", "Conv Relu", "Transpose MatMul", "MatMul Add"]:
        assert pairs[tuple(pair.split())] >= 5, pair


def test_each_operator_can_be_generated_alone():
    for operator in OPERATORS:
        for number in range(1, 5):
            model = to_model(grow_graph(2, number, [operator]))
            onnx.checker.check_model(model, full_check=True)
            assert operators_of(model) == {operator}


@pytest.mark.parametrize("chosen", [["Conv", "Pad", "Relu"], ["Log", "Mul", "Pow"], ["Gelu", "MatMul", "Softmax"]])
def test_a_list_of_operators_is_obeyed(chosen):
    assert set().union(*(operators_of(make_model(3, number, chosen)) for number in range(1, 41))) == set(chosen)


@pytest.mark.parametrize("chosen, message", [(["Add", "Convv"], "Convv"), ([], "no operators")])
def test_a_bad_list_of_operators_is_refused(chosen, message):
    with pytest.raises(ValueError, match=message):
        make_model(1, 1, chosen)


def test_a_model_depends_on_its_seed_and_number_but_not_on_the_order_of_operators():
    models = [make_model(seed, number, OPERATORS) for seed in (0, 1, -1, 10**5000) for number in (1, 2)]
    assert len({model.SerializeToString() for model in models}) == len(models)
    assert make_model(0, 1, [*reversed(OPERATORS), "Add"]) == models[0]


def test_a_refused_graph_gives_way_to_another(monkeypatch):
    def broken_at_first(seed, number, operators, attempt):
        graph = grow_graph(seed, number, operators, attempt)
        if attempt == 0:
            graph.inputs.clear()
        return graph

    monkeypatch.setattr(export, "grow_graph", broken_at_first)
    assert make_model(1, 1, OPERATORS) == to_model(grow_graph(1, 1, OPERATORS, attempt=1))


@pytest.mark.parametrize("count", [3, 60])
def test_the_command_writes_the_same_bytes_whatever_the_count_and_process(tmp_path, count):
    command = [sys.executable, "-P", "-m", export.__name__, tmp_path / "models", "-7", str(count), *OPERATORS]
    subprocess.run(command, check=True, env={**os.environ, "PYTHONHASHSEED": str(count)})
    assert {path.name: path.read_bytes() for path in (tmp_path / "models").iterdir()} == {
        f"{number:04}.onnx": make_model(-7, number, OPERATORS).SerializeToString() for number in range(1, count + 1)
    }


def test_the_catalogue_does_not_import_onnx():
    code = "import sys, suiterun.random_models.source; print('onnx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "False\n"


def test_a_runtime_gives_the_declared_shapes_and_stays_within_the_spans(graphs):
    random = np.random.default_rng(0)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1

    def shape_at(value, free_size):
        return tuple(free_size if size == FREE else size for size in value.shape)

    def draw(value, free_size):
        low, high = value.span
        numbers = random.uniform(low, high if value.is_float else high + 1, shape_at(value, free_size))
        return np.asarray(numbers if value.is_float else np.floor(numbers)).astype(value.dtype)

    for graph in graphs[:400]:
        session = onnxruntime.InferenceSession(to_model(graph).SerializeToString(), options)
        for free_size in FREE_SIZES[not graph.may_be_empty :] if has_free_size(graph) else [1]:
            results = session.run(None, {value.name: draw(value, free_size) for value in graph.inputs})
            for value, result in zip(graph.outputs, results, strict=True):
                assert (result.dtype.name, result.shape) == (value.dtype, shape_at(value, free_size))
                slack = 0.01 * (1 + value.span.magnitude)
                assert (
                    (value.span.low - slack <= result.astype(float)) & (result.astype(float) <= value.span.high + slack)
                ).all()


def test_graphs_have_loops_with_no_trips_computed_shapes_tiles_and_empty_sizes(graphs):
    loops = [(graph, node) for graph in graphs for node in graph.nodes if node.operator == "Loop"]
    assert {0, 1, 4} <= {int(graph.constants[node.inputs[0]]) for graph, node in loops}
    computed = [
        node
        for graph in graphs
        for node in graph.nodes
        if node.operator == "Reshape" and node.inputs[1] not in graph.constants
    ]
    assert len(computed) >= 3
    assert {127, 128, 129, 257} <= {size for graph in graphs for value in graph.inputs for size in value.shape}
    free = [graph for graph in graphs if has_free_size(graph)]
    assert 0.5 < sum(graph.may_be_empty for graph in free) / len(free) < 0.95
