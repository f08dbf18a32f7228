"""TensorRT as a backend: what it refuses, and its cache of engines. `engines.py` builds and runs them."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import tempfile
from typing import Any

from suiterun.backends import nvidia
from suiterun.backends.api import Backend, LoadRequest, NotInstalled, Runtime, Session, Unsupported, mapped_files
from suiterun.backends.tensorrt.engines import MODULES, Compiler, Engine, Network, Profile, polygraphy_runner
from suiterun.tensors.raw import RawTensor
from suiterun.tensors.wire import PLAIN_TYPES

_NAMES = {"tensorrt": "TensorRT", "rtx": "TensorRT-RTX"}
_EXTRAS = {"tensorrt": "trt", "rtx": "trt-rtx"}
_OLDEST = 10


class TensorrtBackend(Backend):
    def __init__(self, target: dict[str, Any]) -> None:
        super().__init__(target)
        self.product = product = target.get("product", "tensorrt")
        self.runs = not target.get("compile_only")
        advice = f"install suiterun's `{_EXTRAS[product]}` extra"
        if not importlib.util.find_spec(MODULES[product]):
            raise NotInstalled(f"{_NAMES[product]} is not installed: {advice}")
        if self.runs and not importlib.util.find_spec("polygraphy"):
            raise NotInstalled(f"Polygraphy, which runs the engines, is not installed: {advice}")
        version = importlib.import_module(MODULES[product]).__version__
        if product == "tensorrt" and int(version.partition(".")[0]) < _OLDEST:
            raise RuntimeError(f"TensorRT {version} is too old: {_OLDEST} or later is needed")
        self.compiler = Compiler(product, target["precision"], target["options"], target["libraries"], self.runs)
        if target["precision"] == "bf16":
            nvidia.require_bf16(0)
        if self.runs:
            polygraphy_runner(product)

    def describe(self) -> Runtime:
        files = [*mapped_files("libnvinfer.so"), *mapped_files("libtensorrt_rtx.so"), *mapped_files("onnxparser")]
        binding = f"Polygraphy {importlib.import_module('polygraphy').__version__}" if self.runs else ""
        return Runtime(_NAMES[self.product], self.compiler.trt.__version__, files, binding)

    def load(self, request: LoadRequest) -> Session:
        if request.fed_initializers:
            raise Unsupported(f"TensorRT would ignore the value fed to the initializer {request.fed_initializers[0]}")
        network = self.compiler.parse(request.path)
        profile = network.profile(request.ranges, request.first_shapes, request.first_values)
        plan = self._plan(network, profile, request.engine_folder)
        session = TensorrtSession(self.compiler.load(network, plan) if self.runs else None, request)
        session.tied_to, session.warnings = network.shape_inputs, _warnings(network, request)
        return session

    def _plan(self, network: Network, profile: Profile, folder: str | None) -> Any:
        """Builds an engine, unless the cache has it. The folder's name already covers the model and the settings."""
        if folder is None:
            return self.compiler.build(network, profile)
        key = json.dumps([self.compiler.trt.__version__, profile], sort_keys=True)
        path = os.path.join(folder, f"{hashlib.sha256(key.encode()).hexdigest()}.engine")
        if not os.path.exists(path):
            plan = self.compiler.build(network, profile)
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:  # Another worker may be reading.
                file.write(plan)
            os.replace(file.name, path)
        with open(path, "rb") as engine:
            return engine.read()


def _warnings(network: Network, request: LoadRequest) -> list[str]:
    declared = request.input_signatures | request.output_signatures
    warnings = ["TensorRT computes float64 in float32"] * any(own.dtype == "float64" for own in declared.values())
    if network.shape_inputs and any(low < high for axes in request.ranges.values() for low, high, _ in axes):
        warnings.append(f"{network.shape_inputs[0]} gives a shape, so TensorRT builds an engine for each case")
    return warnings


class TensorrtSession(Session):
    def __init__(self, engine: Engine | None, request: LoadRequest) -> None:
        """With no `engine`, the model was only compiled."""
        self._engine, self._outputs = engine, request.output_signatures

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        assert self._engine
        bits = {name: value.bits if isinstance(value, RawTensor) else value for name, value in feeds.items()}
        return {name: self._as_declared(name, value) for name, value in self._engine.run(bits).items()}

    def _as_declared(self, name: str, value: Any) -> Any:
        dtype = self._outputs[name].dtype
        if dtype == "float64":
            return value.astype(dtype)
        return RawTensor(dtype, value) if dtype and dtype not in PLAIN_TYPES and value.dtype.kind == "u" else value
