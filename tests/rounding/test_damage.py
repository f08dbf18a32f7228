"""No damage to the outputs that a user would get is a plain pass. `pytest -s` prints how the jobs ended."""

import json
from collections import Counter

import numpy as np
import onnx
import pytest
from rounding_models import layers, matrix, quantized, with_arrays
from support import WHOLE_RUN_SEEDS

ROWS, STEPS = list(range(20, 36)), 12


def with_rows(model):
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_param = "rows"
    return model


def dense(last, output="float", width=48, kind="float", **arrays):
    """Two layers that give `h`, and then the nodes `last`."""
    graph = f"""g ({kind}[rows, 48] x) => ({output}[rows, {width}] y) {{
        p = MatMul (x, w) t = Tanh (p) h = MatMul (t, v) {last}
    }}"""
    arrays = {"w": matrix(0), "v": matrix(1, 48, width)} | {name: np.array(value) for name, value in arrays.items()}
    dtype = np.float16 if kind == "float16" else np.float32
    typed = {name: value.astype(dtype) if value.dtype.kind == "f" else value for name, value in arrays.items()}
    return with_arrays(graph, **typed)


def recurrent(kind):
    model = dense("y = Add (h, new)", kind, kind=kind)
    model.graph.input.append(onnx.helper.make_value_info("new", model.graph.input[0].type))
    return model


MASKING = "keep = Greater (x, half) m = Where (keep, h, hidden) y = LogSoftmax (m)"
DETECTING = "s = Sigmoid (h) y = Mul (s, pixels)"
TO_BYTES = "y = QuantizeLinear (h, step, zero)"
THROUGH_BYTES = "q = QuantizeLinear (h, step, zero) d = DequantizeLinear (q, step, zero)"
BYTES = {"step": 0.02, "zero": np.uint8(128)}
BOXES = [640.0] * 4 + [1.0] * 2
MODELS = {
    "fp32": with_rows(layers()),
    "fp16": dense("y = Tanh (h)", "float16", kind="float16"),
    "int8": with_rows(quantized()),
    "bytes": dense(TO_BYTES, "uint8", **BYTES),
    "counts": dense("big = Mul (h, gain) y = Cast <to = 6> (big)", "int32", gain=100.0),
    "masked": dense(MASKING, half=0.3, hidden=-1e9),
    "masked-fp16": dense(MASKING, "float16", kind="float16", half=0.3, hidden=-3e4),
    "masked-int8": dense(f"{THROUGH_BYTES} {MASKING.replace('keep, h', 'keep, d')}", half=0.3, hidden=-1e9, **BYTES),
    "detector": dense(DETECTING, width=6, pixels=BOXES),
    "detector-fp16": dense(DETECTING, "float16", 6, "float16", pixels=BOXES),
    "stepped": recurrent("float"),
    "stepped-fp16": recurrent("float16"),
}


@pytest.mark.whole_run
@pytest.mark.parametrize("seed", WHOLE_RUN_SEEDS)
def test_a_damaged_output_is_red_or_said_to_prove_nothing(project, seed):
    targets = {
        "healthy": {"backend": "onnx-reference"},
        "damaging": {"backend": "rig", "options": {"damages": 1, "seed": seed}},
        "damaging-late": {"backend": "rig", "options": {"damages": STEPS, "seed": seed}},
    }
    entries = {}
    for name, model in MODELS.items():
        model.opset_import[0].version, model.ir_version = 19, 9  # The evaluator has no older DequantizeLinear.
        entries[name] = {"path": str(project.model(f"{name}.onnx", model)), "targets": ["healthy", "damaging"]}
        if name.startswith("stepped"):
            steps = {"count": STEPS, "carry": {"y": "x"}}
            entries[name] |= {"steps": steps, "dims": {"rows": ROWS[:6]}, "targets": ["healthy", "damaging-late"]}
    defaults = {"dims": {"rows": ROWS}, "seed": seed, "second_opinion": "none"}
    project.suite(json.dumps({"targets": targets, "defaults": defaults, "models": entries}))
    endings = Counter()
    for job in project.run().jobs.values():
        says_so = any("proves nothing" in words for words in (job["message"], *job.get("warnings", ())))
        if job["target"] == "healthy":
            assert job["status"] == "passed", (job["id"], job["message"])
        else:
            assert job["cause"] == "mismatch" or says_so, (job["id"], job["message"])
        endings[job["target"] == "healthy", job["model"] if says_so else "", job["status"]] += 1
    print(sorted(endings.items()))
    assert endings[False, "", "failed"] > 0.8 * sum(times for (healthy, *_), times in endings.items() if not healthy)
