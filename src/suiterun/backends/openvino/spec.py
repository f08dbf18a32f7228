"""What the parent knows of OpenVINO."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from types import MappingProxyType

from suiterun.backends.openvino import script
from suiterun.backends.openvino.properties import NO_TELEMETRY, PRECISIONS
from suiterun.backends.scripting import ScriptParts, ScriptRequest
from suiterun.backends.spec import BuiltInSpec, TargetSettings


class OpenvinoSpec(BuiltInSpec):
    backend_class = "suiterun.backends.openvino.backend:OpenvinoBackend"
    targets = MappingProxyType({"openvino-cpu": {"device": "cpu"}, "openvino-gpu": {"device": "gpu"}})
    keys = ("device", "min_offload")
    variables = ("OV_", "ONEDNN_", "DNNL_")
    unsupported_words = (*BuiltInSpec.unsupported_words, "no conversion rule found")
    follows_linked_model = False
    device_errors = r"\bCL_[A-Z_]+|\bZE_RESULT_"

    def precisions(self, target: TargetSettings) -> Sequence[str]:
        return list(PRECISIONS)

    def mistakes(self, target: TargetSettings) -> Iterator[tuple[str, str]]:
        if not re.fullmatch(r"cpu|gpu(\.\d+)?", target.device.lower()):
            yield "device", f"OpenVINO's `device` is cpu, gpu or one such as gpu.1, not {target.device}"

    def may_leave_nodes(self, target: TargetSettings) -> bool:
        return True

    def inherited(self, variables: dict[str, str]) -> dict[str, str]:
        return variables | NO_TELEMETRY

    def script_parts(self, request: ScriptRequest) -> ScriptParts:
        return script.parts(request)
