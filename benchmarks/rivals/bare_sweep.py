"""MiniLM's sweep in ONNX Runtime alone, with no comparison. Usage: bare_sweep.py MODEL LEVEL..."""

import itertools
import sys

import numpy as np
import onnxruntime

for level in sys.argv[2:]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
    for shape in itertools.product([1, 3, 8], [1, 17, 64, 128, 256, 512]):
        session.run(None, {value.name: np.ones(shape, np.int64) for value in session.get_inputs()})
