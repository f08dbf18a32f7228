"""What the parent knows of onnx's evaluator."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType

from suiterun.backends.scripting import ScriptParts, ScriptRequest
from suiterun.backends.spec import BuiltInSpec, TargetSettings


class ReferenceSpec(BuiltInSpec):
    backend_class = "suiterun.backends.onnx_reference.backend:ReferenceBackend"
    targets = MappingProxyType({"onnx-reference": {}})
    keys = ()
    options = ()
    reference_options = MappingProxyType({"as_reference": True})
    unsupported_words = (*BuiltInSpec.unsupported_words, "no implementation for operator")

    def precisions(self, target: TargetSettings) -> Sequence[str]:
        return ("fp32",)

    def compiles(self, target: TargetSettings) -> bool:
        return False

    def script_parts(self, request: ScriptRequest) -> ScriptParts:
        return ScriptParts(
            needs="onnx",
            imports=["import onnx", "from onnx.reference import ReferenceEvaluator"],
            load=["evaluator = ReferenceEvaluator(onnx.load(MODEL))"],
            run="dict(zip(evaluator.output_names, evaluator.run(None, feeds)))",
        )
