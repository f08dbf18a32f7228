"""MiniLM, optimized against not, through Polygraphy's API with a loader written for it."""

import itertools
import sys

import numpy as np
import onnxruntime
from polygraphy.backend.onnxrt import OnnxrtRunner
from polygraphy.comparator import Comparator, CompareFunc
from polygraphy.logger import G_LOGGER


def session(level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    return lambda: onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])


def feeds(random, batch, length):
    return {
        "input_ids": random.integers(0, 30522, (batch, length)),
        "attention_mask": np.ones((batch, length), np.int64),
        "token_type_ids": random.integers(0, 2, (batch, length)),
    }


G_LOGGER.module_severity = G_LOGGER.ERROR
generator, levels = np.random.default_rng(0), onnxruntime.GraphOptimizationLevel
data = [feeds(generator, *shape) for shape in itertools.product([1, 3, 8], [1, 17, 64, 128, 256, 512])]
runners = [OnnxrtRunner(session(level), name=str(level)) for level in (levels.ORT_DISABLE_ALL, levels.ORT_ENABLE_ALL)]
results = Comparator.run(runners, data_loader=data)
sys.exit(0 if Comparator.compare_accuracy(results, compare_func=CompareFunc.simple(rtol=1e-3, atol=1e-3)) else 1)
