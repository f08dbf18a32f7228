"""From a suite to job ids: sweeps, filters, shards and tolerances."""

import itertools

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DENSE, NEGATE, parse

from suiterun.results.records import Shard
from suiterun.spec.space import Dimension, Space, Sweep
from suiterun.suite.keys import FLAGS, keys_from

TWO = "two (float[b, s] x, float[b, t] z) => (float[b, u] y) { y = Concat <axis = 1> (x, z) }"


@pytest.fixture(autouse=True)
def models(project):
    project.model("dense.onnx", DENSE)
    project.model("two.onnx", TWO)


@pytest.mark.parametrize(
    ("keys", "sizes"),
    [
        ("", [1]),
        ("dims: {batch: [7, 0, 7]}", [7, 0]),
        ("dims: {batch: {min: 1, max: 8}}", [1, 4, 8]),
        ("dims: {batch: {min: 1, max: 8, opt: [2, 3]}}", [1, 2, 3, 8]),
        ("dims: {batch: {min: 2, max: 9, step: 2}}, sweep: {points: all}", [2, 4, 6, 8]),
        ("dims: {batch: {min: 3, max: 20, opt: 3}}, sweep: {points: edges}", [3, 4, 5, 7, 8, 9, 15, 16, 17, 20]),
        ("dims: {batch: {min: 1, max: 6}}, sweep: {points: all, where: batch % 2 == 0}", [2, 4, 6]),
        ("inputs: {x: {shape: [{min: 2, max: 3}, 3]}}", [2, 3]),
        ("inputs: {x: {value: [[1, 2, 3], [4, 5, 6]]}}", [2]),
    ],
)
def test_sizes_of_one_dimension(project, keys, sizes):
    assert project.ids(f"models: {{m: {{path: dense.onnx, {keys}}}}}") == [f"m::cpu::batch={size}" for size in sizes]


@pytest.mark.parametrize(
    ("keys", "cases"),
    [
        ("dims: {'*': [2, 3], b: 1}", ["b=1,s=2,t=2", "b=1,s=3,t=3"]),
        ("dims: {b: 1, t: s + b}, sweep: {cases: [{s: 4}, {s: 0}]}", ["b=1,s=4", "b=1,s=0"]),
        ("dims: {b: 1, s: 8 * k, t: s, k: [1, 2]}", ["b=1,k=1", "b=1,k=2"]),
        ("inputs: {z: {shape: [b, s]}}, dims: {s: 5}", ["b=1,s=5"]),
    ],
)
def test_cases_of_several_dimensions(project, keys, cases):
    assert project.ids(f"models: {{m: {{path: two.onnx, {keys}}}}}") == [f"m::cpu::{case}" for case in cases]


def test_unnamed_negative_and_expression_named_axes(project):
    model = parse("g (float[?, 1, n] x, float[e] z) => (float[e] y) { y = Neg (z) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = -1
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "2*n + 1"
    project.model("odd.onnx", model)
    [batch] = project.plan("models: {m: {path: odd.onnx, dims: {x.0: 4, n: 3}}}").batches
    assert [(case.name, case.dims["2*n + 1"]) for case in batch.cases] == [("n=3,x.0=4,x.1=1", 7)]
    assert batch.spec.warnings == (("coverage", "no size is given for x.1, so only 1 is tested; set `dims`"),)


def test_random_shapes_never_change(project):
    ids = project.ids("models: {m: {path: dense.onnx, dims: {batch: {min: 1, max: 999}}, sweep: {random: 3}}}")
    assert [name.partition("=")[2] for name in ids] == ["1", "500", "999", "443", "61", "982"]


dimensions = st.builds(
    lambda low, span, step: Dimension(low, low + span, step), *map(st.integers, (0, 0, 1), (5, 9, 3))
)
spaces = st.lists(dimensions, min_size=1, max_size=4).map(lambda found: Space(dict(zip("abcd", found, strict=False))))
rules = st.sampled_from(["bounds", "edges", "all"])


@given(spaces, rules, st.sampled_from(["product", "pairwise"]), st.integers(0, 6), st.integers(0, 99))
def test_a_sweep_is_distinct_valid_repeatable_and_covers_every_pair(space, points, combine, extra, seed):
    sweep = Sweep(points, combine, extra, seed)
    shapes = sweep.shapes(space)
    assert shapes == sweep.shapes(space)
    assert len(shapes) == len({space.case_name(shape) for shape in shapes}) <= sweep.effort(space)
    assert all(shape[name] in dim.domain() for shape in shapes for name, dim in space.dimensions.items())
    for (first, one), (second, other) in itertools.combinations(space.dimensions.items(), 2):
        pairs = {(shape[first], shape[second]) for shape in shapes}
        assert pairs >= set(itertools.product(one.points(points), other.points(points)))


def test_pairwise_is_far_smaller_and_obeys_where():
    space = Space(dict.fromkeys("abcde", Dimension(1, 4)), where="a <= b")
    shapes = Sweep("all", "pairwise").shapes(space)
    assert len(shapes) < 40 and all(shape["a"] <= shape["b"] for shape in shapes)
    assert {(shape["a"], shape["e"]) for shape in shapes} == set(itertools.product(range(1, 5), repeat=2))


SEVERAL = """
    targets: {cpu: {}, cuda: {optional: true}, cpu-unoptimized: {}}
    models:
      a: {path: dense.onnx, dims: {batch: [1, 2]}, tags: [quick], overrides: {cuda: {dims: {batch: 9}}}}
      b: {path: two.onnx, targets: [cpu], structure: {opset: 17}}
"""


@pytest.mark.parametrize(
    ("selection", "ids"),
    [
        ({}, "a::cpu::batch=1 a::cpu::batch=2 a::cuda::batch=9 b::graph::structure b::cpu::b=1,s=1,t=1"),
        ({"patterns": ("*::cpu::batch=2", "b::g*")}, "a::cpu::batch=2 b::graph::structure"),
        ({"tags": ("quick",), "targets": ("cuda",)}, "a::cuda::batch=9"),
        ({"targets": ("webgpu",)}, "a::webgpu::batch=1 a::webgpu::batch=2 b::webgpu::b=1,s=1,t=1"),
        ({"tags": ("quick",), "keys": keys_from({"dims": {"batch": [3]}}, FLAGS)}, "a::cpu::batch=3 a::cuda::batch=3"),
    ],
)
def test_filters(project, selection, ids):
    assert project.ids(SEVERAL, **selection) == ids.split()


def test_requiring_a_target_that_does_not_run_is_an_error(project):
    assert "no job of this run" in project.problems(SEVERAL, required=("tensorrt",))[0][1]


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_shards_are_disjoint_complete_and_keep_batches_whole(project, count):
    project.suite(SEVERAL + "      c: {path: dense.onnx, dims: {batch: {min: 1, max: 600}}, sweep: {points: all}}")
    whole = project.plan()
    shards = [project.plan(shard=Shard(index=index + 1, count=count)) for index in range(count)]
    assert sorted(job for shard in shards for job in shard.job_ids()) == sorted(whole.job_ids())
    assert {shard.digest for shard in shards} == {whole.digest}
    assert sum(len(shard.batches) for shard in shards) == len(whole.batches)


@pytest.mark.whole_run
def test_a_missing_model_is_one_job_and_validate_refuses_it(project):
    project.write("junk.onnx", "version https://git-lfs.github.com/spec/v1")
    project.suite("models: {gone: {path: gone.onnx}, junk: {path: junk.onnx}, fine: {path: dense.onnx}}")
    outcome = project.run()
    assert outcome.causes == {"gone::cpu::default": "input", "junk::cpu::default": "input", "fine::cpu::batch=1": None}
    assert outcome.status == 1 and "Git LFS pointer" in outcome.out
    assert project.command("validate", "suite.yaml").status == 2
    assert project.command("list", "suite.yaml").stdout.split() == [*outcome.jobs, *outcome.invariants]


@pytest.mark.parametrize(
    ("defaults", "target", "model", "override", "largest", "expected"),
    [
        ("", "", "", "", 50, (1e-3, 1e-3)),
        ("", "", "", "", 0.01, (1e-3, 1e-5)),
        ("", "", "", "", 0, (1e-3, 1e-7)),
        ("", "precision: fp16", "", "", 1, (1e-2, 1e-2)),
        ("", "precision: bf16", "", "", 1, (5e-2, 5e-2)),
        ("rtol: 1, atol: 2", "tolerance: {rtol: 3}", "", "", 1, (3, 2)),
        ("", "tolerance: {rtol: 3, atol: 4}", "rtol: 5", "", 1, (5, 4)),
        ("", "", "rtol: 5, atol: 6", "atol: 7", 1, (5, 7)),
        ("rtol: 1e-9", "precision: fp16", "atol: 1e-9", "", 1, (1e-2, 1e-2)),
        ("", "precision: fp16, tolerance: {rtol: 1e-9}", "", "atol: 1e-8", 1, (1e-9, 1e-8)),
        ("", "", "rtol: 5, outputs: {y: {rtol: 2}, '*': {rtol: 9, atol: 8}}", "", 1, (2, 1e-3)),
    ],
)
def test_which_tolerance_holds(project, defaults, target, model, override, largest, expected):
    [batch] = project.plan(f"""
        targets: {{tensorrt: {{{target}}}}}
        defaults: {{tolerance: {{{defaults}}}}}
        models: {{m: {{path: dense.onnx, tolerance: {{{model}}}, overrides: {{tensorrt: {{tolerance: {{{override}}}}}}}}}}}
    """).batches
    assert batch.spec.tolerances["y"].for_floats(["float32"], largest) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("target", "keys", "mode", "words"),
    [
        ("migraphx-gpu: {}", "dense.onnx, dims: {batch: {min: 1, max: 8}}", "dynamic", "batch 1..8"),
        ("migraphx-gpu: {}", "dense.onnx, dims: {batch: {min: 1, max: 512}}", "static", "512 copies"),
        ("migraphx-ref: {}", "dense.onnx, dims: {batch: {min: 1, max: 512}}", "dynamic", "batch 1..512"),
        ("migraphx-gpu: {}", "two.onnx, dims: {b: [1, 2], s: [1, 2]}", "static", "one varying dimension"),
        ("migraphx-gpu: {shapes: dynamic}", "two.onnx, dims: {b: [1, 2], s: [1, 2]}", "dynamic", "the target says"),
        ("tensorrt: {}", "two.onnx, dims: {b: [1, 2], s: [1, 2]}", "dynamic", "b 1..2, s 1..2"),
    ],
)
def test_the_shape_mode_is_chosen_before_compiling(project, target, keys, mode, words):
    [batch] = project.plan(f"targets: {{{target}}}\nmodels: {{m: {{path: {keys}}}}}").batches
    assert batch.spec.load.shapes == mode and words in batch.spec.load.shapes_reason


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        ("cpu[n=2]", ["a::cpu::n=2", "v1.5::cpu::n=2"]),
        ("suite.a", ["a::cpu::n=1", "a::cpu::n=2"]),
        ("suite.v1_5.cpu[n=1]", ["v1.5::cpu::n=1"]),
        ("a::cpu::n=[1]", ["a::cpu::n=1"]),
    ],
)
def test_jobs_are_chosen_by_their_names_in_jenkins(project, name, chosen):
    project.model("m.onnx", NEGATE)
    suite = "defaults: {path: m.onnx, dims: {n: [1, 2]}}\nmodels: {a: {}, v1.5: {}}"
    assert project.ids(suite, patterns=(name,)) == chosen


def test_a_large_model_is_read_once_for_its_facts_and_for_what_it_does_with_its_inputs(project, monkeypatch):
    model = parse("g (float[n, 600] x) => (float[n, 600] y) { root = Sqrt (x)\n y = MatMul (root, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((600, 600), np.float32), "w"))
    project.model("large.onnx", model)
    monkeypatch.setattr(onnx, "load", lambda *_, **__: pytest.fail("it was read again"))
    monkeypatch.setattr("suiterun.graph.outline.skim", lambda _: pytest.fail("it was skimmed again"))
    [batch] = project.plan("models: {m: {path: large.onnx}}").batches
    assert [use.op for use in batch.spec.inputs.uses.ruled] == ["Sqrt"]


def test_each_model_of_a_tree_has_its_own_tolerance_on_each_target(project):
    stored = {"a": '{"rtol": 0.25}', "b": '{"atol": 0.25}', "c": "{}", "d": '{"rtol": 0.25}', "e": '{"rtol": 0.25}'}
    for name, text in stored.items():
        project.negation(f"tree/{name}")
        project.write(f"tree/{name}/data.json", text)
    plan = project.plan(
        "targets: {cpu: {}, loose: {backend: onnxruntime, provider: cpu, tolerance: {atol: 2}}}\n"
        "models: {t: {path: tree, each: {d: {tolerance: {rtol: 0.5}}}}}"
    )
    usual = [(0.25, 0.001), (0.001, 0.25), (0.001, 0.001), (0.5, 0.001), (0.25, 0.001)]
    found = [batch.spec.tolerances["y"].for_floats(["float32"], 1) for batch in plan.batches]
    assert found[::2] == usual and found[1::2] == [(rtol, 2) for rtol, _ in usual]
