"""Builds TensorRT engines from ONNX files, and runs them through Polygraphy.

This file imports nothing of suiterun, because each reproducer carries a copy of it.
"""

from __future__ import annotations

import ctypes
import functools
import glob
import importlib
import math
import os
import re
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

MODULES = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}
#: For each of TensorRT's types, the NumPy type that holds its bits. Those of four bits are packed, and have none.
_BITS = {"FLOAT": "f4", "HALF": "f2", "BF16": "u2", "FP8": "u1", "E8M0": "u1", "BOOL": "?"}
_BITS |= {"INT8": "i1", "UINT8": "u1", "INT32": "i4", "INT64": "i8"}
# With no GPU, TensorRT-RTX follows any error with one about the missing driver.
_NO_DRIVER = re.compile(r" ?\[checkMacros\.cpp::catchCudaError.*?\)\)")

#: For each input and axis: the least size, the greatest, and the optimal ones.
Ranges = Mapping[str, Sequence[Sequence[Any]]]
#: For each input: its least, optimal and greatest shape. An input that gives a shape has its values there instead.
Profile = dict[str, list[list[int]]]


@functools.cache
def _logger(trt: Any) -> Any:
    """Returns the process's one logger. TensorRT gives the reason for a failure only there."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.WARNING):
                print(message, file=sys.stderr)
            if int(severity) <= int(trt.ILogger.ERROR):
                self.errors.append(message)

        def failure(self, otherwise: str) -> RuntimeError:
            return RuntimeError("\n".join(dict.fromkeys(self.errors)) or otherwise)

    return Logger()


class Compiler:
    """TensorRT's parser and builder, with one target's settings."""

    def __init__(
        self, product: str, precision: str, options: Mapping[str, Any], libraries: Sequence[str], has_gpu: bool
    ) -> None:
        self.trt = trt = importlib.import_module(MODULES[product])
        self._product, self._precision, self._options, self._has_gpu = product, precision, options, has_gpu
        self._lowers_precision = precision in ("fp16", "bf16")
        if self._lowers_precision and not hasattr(trt.BuilderFlag, precision.upper()):
            raise RuntimeError(
                f"TensorRT {trt.__version__} computes in the types that the file has, "
                f"so it would ignore `precision: {precision}`; convert the file instead"
            )
        self._logger = _logger(trt)
        trt.init_libnvinfer_plugins(self._logger, "")
        for path in libraries:
            ctypes.CDLL(path, ctypes.RTLD_GLOBAL)  # A plugin registers itself as it loads.
        try:
            self._builder = trt.Builder(self._logger)
        except TypeError:  # That is how the binding says that it got no builder.
            raise self._logger.failure("TensorRT could not make a builder") from None

    def parse(self, path: str) -> Network:
        """Raises NotImplementedError for what the parser says that it does not support."""
        trt = self.trt
        flags = 0 if self._lowers_precision else 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        definition = self._builder.create_network(flags)
        parser = trt.OnnxParser(definition, self._logger)
        self._logger.errors.clear()
        is_parsed = parser.parse_from_file(path)
        if errors := [parser.get_error(index) for index in range(parser.num_errors)]:
            kind = NotImplementedError if errors[0].code().name.startswith("UNSUPPORTED") else RuntimeError
            words = "\n".join(map(_in_words, errors))
            raise kind(words if self._has_gpu else _NO_DRIVER.sub("", words))
        if not is_parsed:
            raise self._logger.failure("TensorRT's parser refuses the model, and gives no reason")
        return Network(definition, parser)

    def build(self, network: Network, profile: Profile) -> Any:
        """Returns the engine's bytes."""
        self._logger.errors.clear()
        config, shapes = self._config(), self._builder.create_optimization_profile()
        for tensor in network.inputs.values():
            setter = shapes.set_shape_input if tensor.is_shape_tensor else shapes.set_shape
            setter(tensor.name, *profile[network.fed_as(tensor.name)])
        config.add_optimization_profile(shapes)
        if (plan := self._builder.build_serialized_network(network.definition, config)) is None:
            if not self._has_gpu:
                self._logger.errors[:] = [own for own in self._logger.errors if not _NO_DRIVER.match(own)]
            raise self._logger.failure("TensorRT built no engine, and gives no reason")
        return plan

    def _config(self) -> Any:
        trt, options, config = self.trt, self._options, self._builder.create_builder_config()
        (config.set_flag if self._precision == "tf32" else config.clear_flag)(trt.BuilderFlag.TF32)
        if self._lowers_precision:
            config.set_flag(getattr(trt.BuilderFlag, self._precision.upper()))
        if self._product == "rtx" and self._has_gpu:  # Its default engine leaves out the oldest GPUs that it runs on.
            config.num_compute_capabilities = 1
            config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
        if "builder_optimization_level" in options:
            config.builder_optimization_level = int(options["builder_optimization_level"])
        if "max_workspace_size" in options:
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, int(options["max_workspace_size"]))
        return config

    def load(self, network: Network, plan: Any) -> Engine:
        """Puts an engine on the GPU."""
        self._logger.errors.clear()
        runtime = self.trt.Runtime(self._logger)
        if (engine := runtime.deserialize_cuda_engine(plan)) is None:
            raise self._logger.failure("TensorRT could not load the engine, and gives no reason")
        inputs = {tensor.name: (name, _bits_of(tensor)) for name, tensor in network.inputs.items()}
        outputs = {tensor.name: _bits_of(tensor) for tensor in network.outputs.values()}
        return Engine(polygraphy_runner(self._product)(engine), runtime, inputs, outputs, self._logger)


def _in_words(error: Any) -> str:
    node = error.node_operator() + (f" '{error.node_name()}'" if error.node_name() else "")
    reason = " ".join(error.desc().removeprefix(f"Invalid Node - {error.node_name()}").split())
    reason = "" if reason == "false" else f": {reason}"  # So reads a check that no such node can pass.
    has_own_place = error.code().name == "INVALID_NODE" and " Error Code " in reason
    place = f" at {error.file()}:{error.line()}" if error.file().endswith(".cpp") and not has_own_place else ""
    return f"the parser refuses {node or 'the model'}{reason} [{error.code().name}{place}]"


def _bits_of(tensor: Any) -> Any:
    if tensor.dtype.name not in _BITS:
        raise NotImplementedError(f"no array can hold '{tensor.name}', whose type is {tensor.dtype.name}")
    return np.dtype(_BITS[tensor.dtype.name])


class Network:
    """A parsed model. Its inputs and outputs are by their names in the file."""

    def __init__(self, definition: Any, parser: Any) -> None:
        self.definition, self._parser = definition, parser  # The parser owns the weights.
        self.outputs = {own.name: own for own in map(definition.get_output, range(definition.num_outputs))}
        self.inputs = {self.fed_as(own.name): own for own in map(definition.get_input, range(definition.num_inputs))}
        self.shape_inputs = [name for name, tensor in self.inputs.items() if tensor.is_shape_tensor]

    def fed_as(self, name: str) -> str:
        """The parser puts two underscores before an input that is also an output."""
        return name[2:] if name.startswith("__") and name[2:] in self.outputs else name

    def profile(self, ranges: Ranges, shapes: Mapping[str, Sequence[int]], values: Mapping[str, list[int]]) -> Profile:
        """Returns the one profile for the `ranges`. The `shapes` and `values` are those of the inputs at hand.

        The optimal shapes must fit each other, and the values of the inputs that give shapes. The inputs at hand do.
        """
        for name, tensor in self.inputs.items():
            if len(tensor.shape) != len(shapes[name]):
                raise NotImplementedError(f"TensorRT needs a declared rank, and the input '{name}' has none")
            if tensor.is_shape_tensor and name not in values:
                raise NotImplementedError(f"the input '{name}' gives a shape, but is no short list of integers")
        exact: Ranges = {name: [(size, size, []) for size in shapes[name]] for name in self.inputs}
        axes = exact if self.shape_inputs else {name: ranges.get(name, own) for name, own in exact.items()}
        has_optimum = all(optimal or low == high for own in axes.values() for low, high, optimal in own)
        profile = {}
        for name, own in axes.items():
            best = [(optimal or [low])[-1] for low, _, optimal in own] if has_optimum else list(shapes[name])
            profile[name] = [[low for low, _, _ in own], best, [high for _, high, _ in own]]
        return profile | {name: [values[name]] * 3 for name in self.shape_inputs}


@functools.cache
def polygraphy_runner(product: str) -> Any:
    """Imports Polygraphy for this product, and returns its runner's class."""
    os.environ.update(POLYGRAPHY_AUTOINSTALL_DEPS="0", POLYGRAPHY_USE_TENSORRT_RTX=str(int(product == "rtx")))
    # Polygraphy searches this variable for CUDA's runtime. It knows where the wheel of CUDA 12 has that, but not 13.
    wheels = [own for path in sys.path for own in glob.glob(os.path.join(glob.escape(path), "nvidia/cu[0-9]*/lib"))]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *wheels]))
    return importlib.import_module("polygraphy.backend.trt").TrtRunner


class Engine:
    """An engine on the GPU."""

    def __init__(
        self, runner: Any, runtime: Any, inputs: dict[str, tuple[str, Any]], outputs: dict[str, Any], logger: Any
    ) -> None:
        self._runner, self._inputs, self._outputs, self._logger = runner, inputs, outputs, logger
        self._lock = threading.Lock()  # A runner has one execution context, and one set of buffers.
        self._call(runner.activate)
        weakref.finalize(self, _free, runner, runtime).atexit = False

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        given = {own: np.asarray(feeds[name], bits, order="C") for own, (name, bits) in self._inputs.items()}
        with self._lock:
            # Polygraphy's own check and its arrays know only NumPy's types.
            raw = self._call(self._runner.infer, given, check_inputs=False, return_raw_buffers=True)
            return {name: _copy_of(raw[name], bits) for name, bits in self._outputs.items()}

    def _call(self, method: Any, *arguments: Any, **keywords: Any) -> Any:
        self._logger.errors.clear()
        try:
            return method(*arguments, **keywords)
        except Exception as error:  # Polygraphy's error only points to TensorRT's log.
            raise self._logger.failure(str(error)) from None


def _copy_of(raw: Any, bits: Any) -> Any:
    """Copies an output, since the runner writes the next one into the same buffer."""
    shape = tuple(raw.shape)
    return np.frombuffer(raw.array, bits, math.prod(shape)).reshape(shape).copy()


def _free(runner: Any, _runtime: Any) -> None:
    """Frees an engine's memory. Its runtime must outlive it."""
    for buffer in runner.output_allocator.buffers.values():  # `deactivate` leaves these.
        buffer.free()
    runner.deactivate()
    runner.__dict__.clear()
