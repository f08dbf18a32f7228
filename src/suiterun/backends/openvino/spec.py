"""What the parent knows of OpenVINO, with its lines of a script that reproduces a failure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from types import MappingProxyType

from suiterun.backends.api import Unsupported
from suiterun.backends.openvino.properties import (
    NO_TELEMETRY,
    PRECISIONS,
    asked_for,
    bounds_of,
    device_of,
    properties_for,
)
from suiterun.backends.scripting import ScriptParts, ScriptRequest, literal
from suiterun.backends.spec import BuiltInSpec, PassesWith, TargetSettings

_NO_TELEMETRY_MODULE = 'sys.modules["openvino_telemetry"] = None  # Its older versions ignore the variable.'
_THREADS = "INFERENCE_NUM_THREADS"
_FEEDS = "[feeds[min(port.get_names() & feeds.keys())] for port in compiled.inputs]"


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

    def needed_settings(
        self, target: TargetSettings, threads: int, passes_with: PassesWith
    ) -> Iterator[tuple[str, str]]:
        yield from super().needed_settings(target, threads, passes_with)
        threads = target.options.get(_THREADS, threads)
        if threads != 1 and target.device.lower() == "cpu" and passes_with(options=target.options | {_THREADS: 1}):
            yield "threads", str(threads)

    def inherited(self, variables: dict[str, str]) -> dict[str, str]:
        return variables | NO_TELEMETRY

    def script_parts(self, request: ScriptRequest) -> ScriptParts:
        return parts(request)


def parts(request: ScriptRequest) -> ScriptParts:
    if request.load.fed_initializers:
        raise Unsupported
    return ScriptParts(
        needs="openvino",
        imports=[_NO_TELEMETRY_MODULE, "import openvino as ov"],
        load=list(_load(request)),
        run=f"dict(zip({literal(list(request.load.outputs))}, compiled({_FEEDS}).to_tuple()))",
        variables=NO_TELEMETRY,
    )


def _load(request: ScriptRequest) -> Iterator[str]:
    yield "core = ov.Core()"
    yield "model = core.read_model(MODEL)"
    if bounds := bounds_of(request.load):
        yield f"bounds = {literal(bounds)}"
        yield "for port in model.inputs:"
        yield "    for name in port.get_names() & bounds.keys():"
        yield "        shape = ov.PartialShape([ov.Dimension(*axis) for axis in bounds[name]])"
        yield "        port.get_node().set_partial_shape(shape)"
        yield "model.validate_nodes_and_infer_types()"
    properties = properties_for(request.target, request.load)
    yield f"compiled = core.compile_model(model, {literal(device_of(request.target))}, {literal(properties)})"
    if request.needs_placement:
        yield f"provider = {literal(asked_for(request.target))}"
        yield 'device = "".join(compiled.get_property("EXECUTION_DEVICES")).removesuffix(".0")'
        yield 'precision = compiled.get_property("INFERENCE_PRECISION_HINT").to_string()'
        yield 'placement = [(f"{device} in {precision}", "the whole model", "")]'
