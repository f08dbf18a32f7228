"""Stands in for the GPU under TensorRT-RTX. A worker gets it through PYTHONPATH.

The parser, the builder, Polygraphy's runner and its buffers are real. Only the loaded engine is not: onnx's evaluator
computes its answers. It refuses what the real one would, such as a shape outside the profile.

RIG_TENSORRT   a version of plain TensorRT, which this then poses as
RIG_CALLS      a file that gets a line for each build
"""

import ctypes
import json
import math
import os
import sys
import types

import ml_dtypes
import numpy as np
import onnx
import tensorrt_rtx as trt
from onnx.reference import ReferenceEvaluator

TYPES = {"FLOAT": "f4", "HALF": "f2", "BF16": ml_dtypes.bfloat16, "BOOL": "?", "INT32": "i4", "INT64": "i8"}
seen = {"profile": {}, "flags": []}


def watch(kind, name, note):
    real = getattr(kind, name)
    setattr(kind, name, lambda *arguments: (note(*arguments[1:]), real(*arguments))[1])


def tensors_of(network):
    tensors = [*map(network.get_input, range(network.num_inputs)), *map(network.get_output, range(network.num_outputs))]
    return {
        own.name: (own.dtype, own.is_network_input, own.is_network_input and own.is_shape_tensor) for own in tensors
    }


def note_build(_, config):
    tf32 = config.get_flag(trt.BuilderFlag.TF32)
    if "RIG_CALLS" in os.environ:
        with open(os.environ["RIG_CALLS"], "a") as calls:
            facts = {"tf32": tf32, **{name: seen[name] for name in ("profile", "flags", "strongly_typed")}}
            print(json.dumps(facts), file=calls)


def note_profile(name, *ends):
    seen["profile"][name] = [list(end) for end in ends]


class Engine:
    def __init__(self):
        self.tensors, self.profile = tensors_of(seen["network"]), dict(seen["profile"])
        self.model = onnx.load(seen["path"])
        self.num_io_tensors = len(self.tensors)

    def create_execution_context(self):
        return Context(self)

    def get_tensor_name(self, index):
        return list(self.tensors)[index]

    def get_tensor_mode(self, name):
        return trt.TensorIOMode.INPUT if self.tensors[name][1] else trt.TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return self.tensors[name][0]

    def get_tensor_format(self, *_):
        return trt.TensorFormat.LINEAR

    def is_shape_inference_io(self, name):
        return self.tensors[name][2]


class Context:
    active_optimization_profile = 0

    def __init__(self, engine):
        self.engine, self.shapes, self.addresses = engine, {}, {}
        self.get_tensor_shape, self.get_tensor_address = self.shapes.get, self.addresses.get

    def set_input_shape(self, name, shape):
        self.shapes[name] = tuple(shape)
        return self.engine.is_shape_inference_io(name) or self.is_in_profile(name, shape)

    def is_in_profile(self, name, sizes):
        low, _, high = self.engine.profile.get(name, [sizes] * 3)  # A cached engine's is not known here.
        return all(least <= size <= most for least, size, most in zip(low, sizes, high, strict=True))

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def set_output_allocator(self, name, allocator):
        self.allocator = allocator
        return True

    def read(self, name):
        dtype, shape = np.dtype(TYPES[self.engine.get_tensor_dtype(name).name]), self.shapes[name]
        return np.frombuffer(ctypes.string_at(self.addresses[name], dtype.itemsize * math.prod(shape)), dtype).reshape(
            shape
        )

    def execute_async_v3(self, stream):
        feeds = {name: self.read(name) for name in self.shapes}
        if not all(
            self.is_in_profile(name, feeds[name].ravel()) for name in feeds if self.engine.is_shape_inference_io(name)
        ):
            return False
        evaluator = ReferenceEvaluator(self.engine.model)
        outputs = evaluator.run(None, {name.removeprefix("__"): value for name, value in feeds.items()})
        for name, value in zip(evaluator.output_names, outputs, strict=True):
            content = np.asarray(value, TYPES[self.engine.get_tensor_dtype(name).name]).tobytes()
            ctypes.memmove(self.allocator.reallocate_output(name, 0, max(len(content), 1), 256), content, len(content))
            self.allocator.notify_shape(name, np.shape(value))
        return True


watch(trt.Builder, "create_network", lambda flags: seen.update(strongly_typed=bool(flags), profile={}, flags=[]))
watch(trt.OnnxParser, "parse_from_file", lambda path: seen.update(path=path))
watch(trt.IOptimizationProfile, "set_shape", note_profile)
watch(trt.IOptimizationProfile, "set_shape_input", note_profile)
watch(trt.Builder, "build_serialized_network", note_build)
watch(trt.OnnxParser, "__init__", lambda network, _: seen.update(network=network))
trt.ICudaEngine = Engine
trt.Runtime = lambda _: types.SimpleNamespace(
    deserialize_cuda_engine=lambda plan: Engine() if len(bytes(plan)) > 1000 else None
)
trt.ComputeCapability = types.SimpleNamespace(CURRENT=trt.ComputeCapability.SM86)

if version := os.environ.get("RIG_TENSORRT"):
    trt.__version__, sys.modules["tensorrt"] = version, trt
    if version.startswith("10."):  # Its two flags for precision.
        set_flag = trt.IBuilderConfig.set_flag
        trt.BuilderFlag = types.SimpleNamespace(TF32=trt.BuilderFlag.TF32, FP16="FP16", BF16="BF16")
        trt.IBuilderConfig.set_flag = lambda config, flag: (
            seen["flags"].append(flag) if isinstance(flag, str) else set_flag(config, flag)
        )
