"""The worker's side of onnx's evaluator."""

from __future__ import annotations

import glob
import os
from typing import Any

import numpy as np

from suiterun.backends.api import Backend, LoadRequest, NotInstalled, Runtime, Session, Unsupported
from suiterun.tensors.raw import RawTensor

try:
    import ml_dtypes
    import onnx
    import onnx.inliner
    import onnx.version_converter
    from onnx.reference import ReferenceEvaluator
except ModuleNotFoundError as missing:
    raise NotInstalled(f"the onnx package is not installed in this environment ({missing})") from None

from suiterun.backends.weights import all_nodes, dense_array, embed_external

#: The opset in which an operator's meaning, or the place of its operands, last changed.
_CHANGED_IN = {
    **dict.fromkeys(("Add", "Div", "Mul", "Pow", "Sub", "PRelu", "And", "Or", "Xor", "Equal", "Greater", "Less"), 7),
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), 13),
    "Scan": 9,
    "Upsample": 11,
    "Scatter": 11,
    "Resize": 11,
    "BatchNormalization": 14,
    "RoiAlign": 16,
    "GridSample": 20,
    "GroupNormalization": 21,
}


class ReferenceBackend(Backend):
    def describe(self) -> Runtime:
        folder = glob.escape(os.path.dirname(onnx.__file__))
        files = glob.glob(f"{folder}/reference/**/*.py", recursive=True)
        return Runtime("onnx reference", onnx.__version__, files, f"NumPy {np.__version__}")

    def load(self, request: LoadRequest) -> Session:
        model = onnx.load(request.path, format="protobuf", load_external_data=False)
        as_reference = bool(self.target["options"].get("as_reference"))
        if as_reference:
            model = _with_newest_meaning(model)
        embed_external(model, os.path.dirname(request.path))
        for sparse in model.graph.sparse_initializer:  # The evaluator's operators take dense arrays only.
            model.graph.initializer.append(onnx.numpy_helper.from_array(dense_array(sparse), sparse.values.name))
        del model.graph.sparse_initializer[:]
        return ReferenceSession(model, as_reference)


def _with_newest_meaning(model: onnx.ModelProto) -> onnx.ModelProto:
    """Converts the operators whose meaning has changed. The evaluator gives most their newest, whatever the opset."""
    version = next((opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")), None)
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    present = {node.op_type for body in bodies for node in all_nodes(body)}
    wanted = max((_CHANGED_IN.get(op, 0) for op in present), default=0)
    if version is None or version >= wanted:
        return model
    try:
        inlined = onnx.inliner.inline_local_functions(model) if model.functions else model
        return onnx.version_converter.convert_version(inlined, wanted)
    except Exception as error:  # The converter raises several types.
        raise Unsupported(f"the evaluator misreads opset {version}, which cannot be converted: {error}") from None


class ReferenceSession(Session):
    def __init__(self, model: onnx.ModelProto, as_reference: bool) -> None:
        self.evaluator = ReferenceEvaluator(model)
        declared = {output.name: output.type.tensor_type.elem_type for output in model.graph.output}
        self.types = {name: number for name, number in declared.items() if number and as_reference}
        self.optionals = {output.name for output in model.graph.output if output.type.HasField("optional_type")}

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        with np.errstate(all="ignore"):
            values = self.evaluator.run(None, {name: _typed(value) for name, value in feeds.items()})
        outputs = dict(zip(self.evaluator.output_names, values, strict=True))
        for name, number in self.types.items():  # NumPy widens some results.
            if isinstance(outputs[name], np.ndarray | np.generic) and number != onnx.TensorProto.STRING:
                outputs[name] = outputs[name].astype(onnx.helper.tensor_dtype_to_np_dtype(number), copy=False)
        return {name: _unwrapped(value) if name in self.optionals else value for name, value in outputs.items()}


def _unwrapped(value: Any) -> Any:
    return None if isinstance(value, list) and len(value) == 1 and value[0] is None else value


def _typed(value: Any) -> Any:
    if isinstance(value, list):
        return [_typed(item) for item in value]
    return value.bits.view(getattr(ml_dtypes, value.dtype)) if isinstance(value, RawTensor) else value
