"""ONNX's own operator cases, written out as test folders. The onnx wheel only builds them in memory."""

import json
import sys
import warnings
from pathlib import Path

from suiterun.cache import Cache
from suiterun.errors import InputError
from suiterun.files import digest_of, digest_of_file

_BFLOAT16_RTOL = 2**-6  # The least that ONNX's own runner allows that type.


def exported_cases(cache: Cache) -> Path:
    import onnx

    exporter = [digest_of_file(Path(__file__).with_name(name)) for name in ("conformance.py", "tensor_files.py")]
    return cache.folder(digest_of("onnx://node", onnx.__version__, exporter), _export_elsewhere)


def _export_elsewhere(folder: Path) -> None:
    """In a process of its own: building the cases runs the evaluator, and leaves 100 MB behind."""
    import subprocess

    done = subprocess.run([sys.executable, "-P", "-m", __name__, folder], capture_output=True, check=False)
    if done.returncode:
        raise InputError(f"cannot export ONNX's cases: {done.stderr.decode(errors='replace')[-500:]}")


def export(root: Path) -> None:
    import numpy as np
    from onnx.backend.test.loader import load_model_tests

    from suiterun.models.reading import value_type
    from suiterun.models.tensor_files import write_set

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
