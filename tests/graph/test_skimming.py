import random

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from suiterun.backends.weights import embed_external
from suiterun.errors import InputError
from suiterun.graph.reading import load_lazily, read_facts
from suiterun.graph.skimming import skim
from suiterun.storage.files import digest_of_file


def heavy_model(seed):
    chance = random.Random(seed)
    sizes = [300_000, *(chance.choice([0, 1, 64, 1024, 1025, 5000, 40_000]) for _ in range(12))]
    chance.shuffle(sizes)
    weights = [numpy_helper.from_array(np.full(size, n, np.float32), f"w{n}") for n, size in enumerate(sizes)]
    weights.append(helper.make_tensor("typed", onnx.TensorProto.FLOAT, [2000], [0.5] * 2000))
    for tensor in weights:
        tensor.doc_string = "d" * chance.choice([0, 5000])  # It is written after the raw data.
    nodes = [
        helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(np.ones(3000, np.float32))),
        helper.make_node("Gather", [f"w{sizes.index(300_000)}", "x"], ["y"]),
    ]
    x, y = helper.make_tensor_value_info("x", 7, ["n"]), helper.make_tensor_value_info("y", 1, ["n"])
    return helper.make_model(helper.make_graph(nodes, "g", [x], [y], weights), model_version=-1, doc_string="m" * 5000)


def without_weights(model):
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) > 4096:
            tensor.raw_data = b""
    return model


@pytest.mark.parametrize("seed", range(5))
def test_only_large_weights_are_left_out(tmp_path, seed):
    onnx.save(heavy_model(seed), path := str(tmp_path / "m.onnx"))
    assert onnx.ModelProto.FromString(skim(path)) == without_weights(heavy_model(seed))
    facts, _ = read_facts(path, path)
    assert (facts.digest, facts.table_sizes) == (digest_of_file(path), {"x": 300_000})


def parsed(content):
    try:
        return without_weights(onnx.ModelProto.FromString(content))
    except DecodeError:
        return None


def test_a_damaged_file_is_refused_or_read_just_as_protobuf_would(tmp_path):
    chance, whole, path = random.Random(0), heavy_model(0).SerializeToString(), tmp_path / "m.onnx"
    near_a_weight = [whole.index(b"w%d" % n) + shift for n in range(13) for shift in range(-12, 8)]
    outcomes = set()
    for place in [*range(12), *chance.sample(near_a_weight, 100)]:
        path.write_bytes(damaged := whole[:place] + chance.randbytes(1) + whole[place + 1 :])
        expected = parsed(damaged)
        assert parsed(skim(str(path))) == expected
        outcomes.add(expected is None)
    assert outcomes == {True, False}


def test_a_download_that_was_cut_off_in_its_weights_is_no_model(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(heavy_model(0).SerializeToString()[:1_200_000])
    with pytest.raises(InputError, match="is not an ONNX model"):
        read_facts(str(path), "m.onnx")


@pytest.mark.parametrize("name", ["m.onnx", "m\udcff.onnx"])
def test_a_lazy_load_finds_every_weight_in_the_file_itself(tmp_path, name):
    model = heavy_model(0)
    for tensor in model.graph.initializer:
        tensor.data_location = onnx.TensorProto.DEFAULT  # As in a file whose weights were once external.
    (tmp_path / name).write_bytes(model.SerializeToString())
    lazy = load_lazily(str(tmp_path / name))
    assert (lazy.ByteSize() < 200_000) == name.isascii()
    embed_external(lazy, str(tmp_path))
    for ours, theirs in zip(lazy.graph.initializer, model.graph.initializer, strict=True):
        assert np.array_equal(numpy_helper.to_array(ours), numpy_helper.to_array(theirs))
