"""The worker's side of onnx's evaluator."""

from __future__ import annotations

import glob
import os
from typing import Any

import numpy as np

from suiterun.backends.api import Backend, LoadRequest, NotInstalled, Runtime, Session
from suiterun.tensors.raw import RawTensor

try:
    import ml_dtypes
    import onnx
    from onnx.reference import ReferenceEvaluator
except ModuleNotFoundError as missing:
    raise NotInstalled(f"the onnx package is not installed in this environment ({missing})") from None

from suiterun.backends.weights import dense_array, embed_external


class ReferenceBackend(Backend):
    def describe(self) -> Runtime:
        folder = glob.escape(os.path.dirname(onnx.__file__))
        files = glob.glob(f"{folder}/reference/**/*.py", recursive=True)
        return Runtime("onnx reference", onnx.__version__, files, f"NumPy {np.__version__}")

    def load(self, request: LoadRequest) -> Session:
        model = onnx.load(request.path, format="protobuf", load_external_data=False)
        embed_external(model, os.path.dirname(request.path))
        for sparse in model.graph.sparse_initializer:  # The evaluator's operators take dense arrays only.
            model.graph.initializer.append(onnx.numpy_helper.from_array(dense_array(sparse), sparse.values.name))
        del model.graph.sparse_initializer[:]
        return ReferenceSession(model)


class ReferenceSession(Session):
    def __init__(self, model: onnx.ModelProto) -> None:
        self.evaluator = ReferenceEvaluator(model)
        self.optionals = {output.name for output in model.graph.output if output.type.HasField("optional_type")}

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        with np.errstate(all="ignore"):
            values = self.evaluator.run(None, {name: _typed(value) for name, value in feeds.items()})
        outputs = dict(zip(self.evaluator.output_names, values, strict=True))
        return {name: _unwrapped(value) if name in self.optionals else value for name, value in outputs.items()}


def _unwrapped(value: Any) -> Any:
    return None if isinstance(value, list) and len(value) == 1 and value[0] is None else value


def _typed(value: Any) -> Any:
    if isinstance(value, list):
        return [_typed(item) for item in value]
    return value.bits.view(getattr(ml_dtypes, value.dtype)) if isinstance(value, RawTensor) else value
