"""A program that writes ONNX's own operator cases out as test folders. The onnx wheel only builds them in memory."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
from onnx.backend.test.loader import load_model_tests

from suiterun.tensors.protos import value_type, write_set

_BFLOAT16_RTOL = 2**-6  # The least that ONNX's own runner allows that type.


def export(root: Path) -> None:
    np.random.seed(0)  # The cases draw from NumPy's global generator.
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    for case in cases:
        assert case.model and case.data_sets
        folder = root / case.name
        folder.mkdir()
        (folder / "model.onnx").write_bytes(case.model.SerializeToString())
        graph = case.model.graph
        types = {value.name: value_type(value.type) for value in (*graph.input, *graph.output)}
        narrow = any(types[output.name].dtype == "bfloat16" for output in graph.output)
        rtol = max(case.rtol, _BFLOAT16_RTOL) if narrow else case.rtol
        (folder / "data.json").write_text(json.dumps({"rtol": rtol, "atol": case.atol}))
        for number, (inputs, outputs) in enumerate(case.data_sets):
            feeds = {value.name: array for value, array in zip(graph.input, inputs, strict=False)}
            answers = {value.name: array for value, array in zip(graph.output, outputs, strict=False)}
            write_set(folder / f"test_data_set_{number}", feeds, answers, types)


if __name__ == "__main__":
    export(Path(sys.argv[1]))
