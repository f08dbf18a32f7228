"""An example backend: ONNX Runtime on a model that it has optimized, saved and loaded again."""

import tempfile
from typing import Any

import onnxruntime

from suiterun.backends import Backend, LoadRequest, RawTensor, Runtime, Session, Unsupported

CPU = ["CPUExecutionProvider"]


class Reloaded(Backend):
    def describe(self) -> Runtime:
        return Runtime("ONNX Runtime, reloaded", onnxruntime.__version__, files=[__file__])

    def load(self, request: LoadRequest) -> Session:
        with tempfile.TemporaryDirectory() as folder:
            saving = onnxruntime.SessionOptions()
            saving.optimized_model_filepath = f"{folder}/optimized.{self.target['options'].get('format', 'onnx')}"
            onnxruntime.InferenceSession(request.path, saving, providers=CPU)
            saved = onnxruntime.InferenceSession(saving.optimized_model_filepath, providers=CPU)
        return ReloadedSession(saved, list(request.outputs))


class ReloadedSession(Session):
    def __init__(self, session: Any, outputs: list[str]) -> None:
        self.session, self.outputs = session, outputs

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        if any(isinstance(value, RawTensor) for value in feeds.values()):
            raise Unsupported("this backend carries only the types that NumPy has")
        return dict(zip(self.outputs, self.session.run(self.outputs, feeds), strict=True))
