"""Every type, awkward graphs, external weights and ONNX's own cases."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import AWKWARD, DENSE, ROOT, parse

pytestmark = pytest.mark.whole_run

NARROW = "FLOAT16 BFLOAT16 FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ INT4 UINT4 INT2 UINT2"


def test_narrow_types_are_fed_and_read_by_value(project):
    """ONNX Runtime and onnx's evaluator pack them differently, so a slip on either side shows."""
    for name in NARROW.split():
        graph = f"""g ({name.lower()}[5, 3] x, int32[7] whole) => (float[5, 3] wide, {name.lower()}[7] narrow)
            <int32 two = {{2}}> {{
            wide = Cast <to = 1> (x)
            bit = Mod (whole, two)
            narrow = Cast <to = {getattr(TensorProto, name)}> (bit)
        }}"""
        project.model(f"zoo/{name}.onnx", graph, opset=25, ir=13)
    project.suite("models: {zoo: {path: zoo, reference: onnx-reference, tolerance: {rtol: 0, atol: 0}}}")
    assert len(project.run().green().jobs) == len(NARROW.split())


def test_strings_sequences_optionals_and_maps(project):
    project.model(
        "zoo/string.onnx", "g (string[9] a, string[9] b) => (string[9] y) { y = StringConcat (a, b) }", opset=20, ir=9
    )
    project.model(
        "zoo/sequence.onnx", "g (seq(float[2]) s, float[2] x) => (seq(float[2]) y) { y = SequenceInsert (s, x) }"
    )
    project.model(
        "zoo/optional.onnx",
        """g (optional(float[2]) o) => (float[2] y, optional(float[2]) none) {
        y = OptionalGetElement (o)
        none = Optional <type = float[2]> ()
    }""",
        opset=18,
    )
    maps = parse("""g (map(string, float) m, float[2, 2] p) => (float[1, 2] v, seq(map(int64, float)) z) {
        v = ai.onnx.ml.DictVectorizer <string_vocabulary = ["alpha", "Beta"]> (m)
        z = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 7]> (p)
    }""")
    maps.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    project.model("maps.onnx", maps)
    project.model("complex.onnx", "g (complex64[2] x) => (complex64[2] y) { y = Identity (x) }")
    project.suite("""
        models:
          zoo: {path: zoo, reference: onnx-reference}
          maps: {path: maps.onnx, data: recorded, checks: {v: {range: [-1, 1]}}}
          complex: {path: complex.onnx, reference: onnx-reference}
    """)
    project.command("record", "suite.yaml").green()
    assert list(project.run().causes.values()) == [None, None, None, None, "unsupported"]


def test_awkward_graphs(project):
    for name, graph in AWKWARD.items():
        project.model(f"zoo/{name}.onnx", graph)
    sparse = parse("g (float[2, 3] x) => (float[2, 3] y) { y = Add (x, w) }")
    parts = numpy_helper.from_array(np.array([7, 8], np.float32), "w"), numpy_helper.from_array(np.array([1, 5]))
    sparse.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    project.model("zoo/sparse.onnx", sparse)
    project.suite("""
        defaults: {reference: onnx-reference}
        models:
          zoo: {path: zoo, dims: {n: 3}, repeats: 2}
          ranked: {path: zoo/unknown-rank.onnx, inputs: {x: {shape: [2, n, 1]}}, checks: {y: {shape: [2, n, 1]}}}
          kept: {path: zoo/overridable.onnx, inputs: {x: {fill: 0}}, checks: {y: {range: [1, 2]}}}
          fed: {path: zoo/overridable.onnx, inputs: {x: {fill: 0}, w: {fill: 9}}, checks: {y: {range: [9, 9]}}}
    """)
    assert len(project.run().green().jobs) == len(AWKWARD) + 4


def external(name, shape, location):
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location)
    return tensor


def test_external_weights_through_links_and_a_change_in_them(project):
    model = parse("g (float[4] x) => (float[4] y) { y = Add (x, w) }")
    model.graph.initializer.append(external("w", [4], "weights.bin"))
    project.model("blobs/first", model)
    (project.path / "snapshot").mkdir()
    (project.path / "snapshot/m.onnx").symlink_to("../blobs/first")
    (project.path / "snapshot/weights.bin").symlink_to("../elsewhere")
    project.suite("models: {m: {path: snapshot/m.onnx, reference: onnx-reference}}")
    assert "weights.bin" in project.run().only["message"]
    for value in (1, 2):  # The second would fail against a stale reference.
        np.full(4, value, np.float32).tofile(project.path / "elsewhere")
        project.run().green()
    (project.path / "elsewhere").rename(project.path / "blobs/second")  # As in the hub's cache.
    (project.path / "snapshot/weights.bin").unlink()
    (project.path / "snapshot/weights.bin").symlink_to("../blobs/second")
    project.run().green()
    model.graph.initializer[0].external_data[0].value = "../elsewhere"
    project.model("blobs/first", model)
    assert "outside its own folder" in project.run().only["message"]


def test_a_model_over_2_gb(project):
    rows = 2_200_000_000 // 4096
    model = parse("g (int64[8] ids) => (float[8, 1024] y) { y = Gather (table, ids) }")
    model.graph.initializer.append(external("table", [rows, 1024], "table.bin"))
    project.model("big.onnx", model)
    with open(project.path / "table.bin", "wb") as table:
        table.seek((rows - 1) * 4096)
        table.write(np.full(1024, 5, np.float32).tobytes())
    project.suite("models: {m: {path: big.onnx, checks: {y: {range: [0, 4]}}}}")
    assert "span 0 to 5" in project.run().only["message"]  # Compared first, and the last row was reached.


def test_a_variant_in_another_float_width(project):
    project.model("full.onnx", DENSE)
    project.model(
        "half.onnx",
        """g (float16[batch, 3] x) => (float16[batch, 2] y) <float[3, 2] w = {0.5, -1, 2, 0.25, -0.75, 1.5}> {
        narrow = Cast <to = 10> (w)
        p = MatMul (x, narrow)
        y = Tanh (p)
    }""",
    )
    project.suite("""
        defaults: {path: half.onnx, reference: {path: full.onnx}, dims: {batch: 30}}
        models: {usual: {}, strict: {tolerance: {snr_db: 100}}}
    """)
    assert list(project.run().causes.values()) == [None, "mismatch"]


def test_onnx_cases_on_the_cpu(project, shared_cache, onnx_cases):
    outcome = project.command(
        ROOT / "suites/conformance.yaml",
        "--target",
        "cpu",
        "--cache-dir",
        shared_cache,
        "--no-triage",
        folder="reports/conformance",
    )
    causes = list(outcome.causes.values())
    assert len(causes) == len(list(onnx_cases.iterdir()))
    assert sum(job["status"] == "passed" for job in outcome.jobs.values()) >= 1740
    assert not {"input", "cancelled"} & set(causes)
    assert all("random operator" in job["message"] for job in outcome.jobs.values() if job["cause"] == "reference")
