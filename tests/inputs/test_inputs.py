"""Generated inputs."""

import numpy as np
import pytest
from PIL import Image
from support import DENSE

from suiterun.feeds import feeds_of
from suiterun.storage.contents import Contents


def feeds(project, graph, keys="", draw=0):
    project.model("m.onnx", graph)
    [batch] = project.plan(f"models: {{m: {{path: m.onnx, {keys}}}}}").batches
    return feeds_of(batch.spec.inputs, batch.cases[0], Contents(lambda *_: "")).step(draw).feeds


def taking(inputs):
    return f"g ({inputs}) => (float y) {{ y = Constant <value = float {{1}}> () }}"


def test_defaults(project):
    made = feeds(project, taking("float[500] f, int32[500] i, bool[2] b, float s, float[0, 2] e, int64[9, 6] pad_mask"))
    assert -1 <= made["f"].min() < -0.9 and 0.9 < made["f"].max() <= 1
    assert set(made["i"]) == set(range(1, 10)) and set(made["b"]) == {True, False}
    assert (made["s"].shape, made["e"].shape) == ((), (0, 2)) and isinstance(made["s"], np.ndarray)
    mask = made["pad_mask"]
    assert mask[0].all() and mask[:, 0].all() and not mask.all() and (np.diff(mask) <= 0).all()


def test_an_index_covers_its_smallest_table_through_casts_and_reshapes(project):
    graph = """g (int32[8, 8] ids) => (float[64] y, float[1, 8, 8] z)
        <float[5] big = {1, 2, 3, 4, 5}, float[1, 3] small = {1, 2, 3}, int64[1] flat = {-1}> {
        wide = Cast <to = 7> (ids)
        line = Reshape (wide, flat)
        y = Gather (big, line)
        z = Gather <axis = 1> (small, wide)
    }"""
    assert set(feeds(project, graph)["ids"].flat) == {0, 1, 2}


def test_values_depend_on_seed_name_shape_and_draw_alone(project):
    first = feeds(project, DENSE)["x"]
    assert np.array_equal(first, feeds(project, taking("float[4] before, float[1, 3] x"))["x"])
    assert not np.array_equal(first, feeds(project, DENSE, "seed: 1")["x"])
    assert not np.array_equal(first, feeds(project, DENSE, draw=1)["x"])
    assert not np.array_equal(first, feeds(project, taking("float[1, 3] z"))["z"])


def test_rules_and_globs(project):
    graph = taking("int64[2, n] at, int64[2] fill, float[2] value, float[4000] k0, float[4000] k1, uint8[999] r")
    rules = "{at: {arange: n}, fill: {fill: n * 2}, value: {value: [1.5, .inf]}, 'k*': {normal: [5, 0.1]}, k1: {}, r: {range: [254, 255]}}"
    made = feeds(project, graph, f"dims: {{n: 3}}, inputs: {rules}")
    assert made["at"].tolist() == [[3, 4, 5]] * 2 and made["fill"].tolist() == [6, 6]
    assert made["value"].tolist() == [1.5, np.inf] and set(made["r"]) == {254, 255}
    assert (made["k0"].mean(), made["k0"].std(), made["k1"].mean()) == pytest.approx((5, 0.1, 0), abs=0.03)


def test_a_value_that_the_type_cannot_hold_is_refused(project):
    project.model("m.onnx", taking("int8[1] x"))
    assert "int8 cannot hold 300" in project.problems("models: {m: {path: m.onnx, inputs: {x: {fill: 300}}}}")[0][1]


def test_a_file_gives_the_values_and_the_size(project):
    np.save(project.path / "x.npy", np.arange(6.0).reshape(2, 3))
    made = feeds(project, DENSE, "inputs: {x: {file: x.npy}}")["x"]
    assert made.dtype == np.float32 and made.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("declared", "keys", "shape", "pixel"),
    [
        ("float[2, 3, 4, 5]", "", (2, 3, 4, 5), [1, 0, 0.2]),
        ("float[1, 4, 5, 3]", ", mean: [1, 0, 0], std: 0.5", (1, 4, 5, 3), [0, 0, 0.4]),
        ("uint8[1, h, w, 3]", "", (1, 7, 9, 3), [255, 0, 51]),
    ],
)
def test_images(project, declared, keys, shape, pixel):
    Image.new("RGBA", (9, 7), (255, 0, 51, 255)).save(project.path / "cat.png")
    made = feeds(project, taking(f"{declared} x"), f"inputs: {{x: {{image: cat.png{keys}}}}}")["x"]
    assert made.shape == shape
    assert (made[-1, :, 1, 1] if shape[1] == 3 else made[-1, 1, 1]).tolist() == pytest.approx(pixel)
