"""What the parent knows of MIGraphX, with its lines of a script that reproduces a failure."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import Any

from suiterun.backends.migraphx.options import COMPILE_OPTIONS, PARSE_OPTIONS, parse_options
from suiterun.backends.scripting import ScriptParts, ScriptRequest, SourceCode, literal
from suiterun.backends.spec import BuiltInSpec, PassesWith, TargetSettings, Vendor, Workload
from suiterun.errors import some, unknown

_PYTHON = "${SUITERUN_MIGRAPHX_PYTHON:-}"
# Operators that MIGraphX takes with a dynamic input. Those that compute on shapes are left out: they work
# in some graphs only, and the choice may not be revised after a failure. So is AveragePool, for `count_include_pad`.
_DYNAMIC_OPERATORS = """
    Abs Acos Acosh Add And ArgMax Asin Asinh Atan Atanh BatchNormalization Cast Ceil Clip Concat
    Constant Conv Cos Cosh Div Elu Equal Erf Exp Flatten Floor Gather Gemm GlobalAveragePool GlobalMaxPool Greater
    Identity InstanceNormalization LeakyRelu Less Log MatMul Max MaxPool Mean Min Mul Neg Not Or PRelu Pow
    Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Round
    Sigmoid Sign Sin Sinh Softmax Sqrt Squeeze Sub Sum Tan Tanh Transpose Unsqueeze Xor
"""
_COPIES_WORTH_A_CASE = 4
_DEVICES = ("gpu", "ref")
_HELPER = "migraphx_ctypes"


class MigraphxSpec(BuiltInSpec):
    backend_class = "suiterun.backends.migraphx.backend:MigraphxBackend"
    targets = MappingProxyType(
        {"migraphx-gpu": {"python": _PYTHON, "device": "gpu"}, "migraphx-ref": {"python": _PYTHON, "device": "ref"}}
    )
    aliases = MappingProxyType({"ref": "migraphx-ref", "gpu": "migraphx-gpu"})
    has_rank_0 = False
    implied_by = "device"
    keys = ("device",)
    options = PARSE_OPTIONS + COMPILE_OPTIONS
    variables = ("MIGRAPHX_", "MIOPEN_", "ROCBLAS_", "HSA_")
    unsupported_words = (*BuiltInSpec.unsupported_words, "unknown operator")
    error_preamble = r"migraphx_\w+: Error: (src/\S+ )?"

    def vendor(self, target: TargetSettings) -> Vendor:
        return "amd" if target.device == "gpu" else "none"

    def precisions(self, target: TargetSettings) -> Sequence[str]:
        return "fp32", "fp16", "bf16"

    def mistakes(self, target: TargetSettings) -> Iterator[tuple[str, str]]:
        if target.device not in _DEVICES:
            yield "device", unknown("MIGraphX device", target.device, _DEVICES)

    def against_dynamic(self, target: TargetSettings, workload: Workload) -> str | None:
        if len(workload.varying) > 1:
            return f"MIGraphX handles one varying dimension, and {some(workload.varying)} vary"
        [(name, (least, greatest))] = workload.varying.items()
        if least == 0:
            return f"{name} may be 0, which MIGraphX's ranges cannot hold"
        if any(shape.count(name) > 1 for shape in workload.input_shapes.values()):
            return f"{name} is two axes of one input"
        if static_only := sorted(set(workload.operators).difference(_DYNAMIC_OPERATORS.split())):
            return f"MIGraphX is not known to handle dynamic shapes in {some(static_only)}"
        copies = greatest - least + 1
        if target.device == "gpu" and copies > _COPIES_WORTH_A_CASE * workload.cases:
            return f"MIGraphX would compile {copies} copies, one for each {name}, to run {workload.cases} cases"
        return None

    def needed_settings(
        self, target: TargetSettings, threads: int, passes_with: PassesWith
    ) -> Iterator[tuple[str, str]]:
        yield from super().needed_settings(target, threads, passes_with)
        is_fast = target.device == "gpu" and target.options.get("fast_math", True)
        if is_fast and passes_with(options=target.options | {"fast_math": False}):
            yield "fast_math", "true"

    def script_parts(self, request: ScriptRequest) -> ScriptParts:
        return parts(request)


def parts(request: ScriptRequest) -> ScriptParts:
    target, options = request.target, request.target["options"]
    parse, _ = parse_options(options, request.load, lambda *axis: SourceCode(f"shape.dynamic_dimension{axis}"))
    compile_options = {name: options[name] for name in COMPILE_OPTIONS if name in options}
    quantizers = [] if target["precision"] == "fp32" else [f"quantize_{target['precision']}"]
    names = ", ".join(["get_target", "parse_onnx", *quantizers, *(["shape"] if "map_dyn_input_dims" in parse else [])])
    return ScriptParts(
        needs="MIGraphX (its Python module, or else its C library)",
        imports=[
            'sys.path.append(os.path.join(os.environ.get("ROCM_PATH") or "/opt/rocm", "lib"))',
            "try:",
            f"    from migraphx import {names}",
            "except ImportError:  # The same calls, over libmigraphx_c.",
            f"    from {_HELPER} import {names}",
        ],
        load=[
            f"program = parse_onnx(MODEL{_keywords(parse)})",
            *(f"{quantizer}(program)" for quantizer in quantizers),
            f"program.compile(get_target({literal(target['device'])}), offload_copy=True{_keywords(compile_options)})",
        ],
        run=f"dict(zip({literal(list(request.load.outputs))}, map(np.array, program.run(feeds)), strict=True))",
        helpers={f"{_HELPER}.py": os.path.join(os.path.dirname(__file__), "c_api.py")},
    )


def _keywords(options: dict[str, Any]) -> str:
    return "".join(f", {name}={literal(value)}" for name, value in options.items() if value != {})
