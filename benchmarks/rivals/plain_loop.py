"""Test folders in one process, with no isolation and no reports. Usage: plain_loop.py ROOT [PART PARTS]

With parts, it takes its share of the folders, on one thread.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper


def read(path, ort_type):
    if ort_type.startswith("seq"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if ort_type.startswith("optional"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.TensorProto.FromString(path.read_bytes()))


def same(got, want, tolerance):
    if isinstance(want, list):
        return len(got) == len(want) and all(same(*pair, tolerance) for pair in zip(got, want, strict=True))
    if want is None or want.dtype == object:
        return np.array_equal(got, want)
    return got.shape == want.shape and np.allclose(got, want, equal_nan=True, **tolerance)


def passes(case):
    tolerance = json.loads((case / "data.json").read_bytes())
    session = onnxruntime.InferenceSession(case / "model.onnx", options, providers=["CPUExecutionProvider"])
    for data in case.glob("test_data_set_*"):
        feeds = {arg.name: read(data / f"input_{n}.pb", arg.type) for n, arg in enumerate(session.get_inputs())}
        wanted = [read(data / f"output_{n}.pb", arg.type) for n, arg in enumerate(session.get_outputs())]
        if not same(session.run(None, feeds), wanted, tolerance):
            return False
    return True


onnxruntime.set_default_logger_severity(4)
folders, options = sorted(Path(sys.argv[1]).iterdir()), None
if sys.argv[2:]:
    folders, options = folders[int(sys.argv[2]) :: int(sys.argv[3])], onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
passed = 0
for folder in folders:
    try:
        passed += passes(folder)
    except Exception:
        continue
print(passed, "passed")
