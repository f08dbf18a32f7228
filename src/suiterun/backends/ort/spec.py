"""What the parent knows of ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType

from suiterun.backends.ort import script
from suiterun.backends.ort.optimizers import needed_optimization
from suiterun.backends.ort.options import FULL_NAMES, ON_CUDA
from suiterun.backends.scripting import ScriptParts, ScriptRequest
from suiterun.backends.spec import BuiltInSpec, PassesWith, TargetSettings, Vendor
from suiterun.errors import unknown

_VENDORS: dict[str, Vendor] = {**dict.fromkeys(ON_CUDA, "nvidia"), "migraphx": "amd", "webgpu": "any"}
_REDUCED_PRECISIONS = {"cuda": ["tf32"], "tensorrt": ["tf32", "fp16", "bf16"], "migraphx": ["fp16", "bf16"]}
# WGSL's table of accuracy gives `sin` and `cos` 2^-11, `atan` 4,096 ULP, and `log` 2^-21 near 1. The others inherit
# from these, or from a difference of two `exp`.
_ROUGH_IN_WEBGPU = dict.fromkeys(("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"), 2.0**-11)
_ROUGH_IN_WEBGPU |= dict.fromkeys(("Log", "Asinh", "Acosh", "Atanh", "Sinh"), 2.0**-21)
_THREADS = "intra_op_num_threads"
# Behind a suite's back, these change the precision, or turn on a cache whose key may ignore the weights.
_OVERRIDING = ("ORT_TENSORRT_", "ORT_MIGRAPHX_", "ORT_DUMP_EP_CONTEXT_MODEL")


class OrtSpec(BuiltInSpec):
    backend_class = "suiterun.backends.ort.backend:OrtBackend"
    targets = MappingProxyType(
        {
            "cpu": {},
            "cpu-unoptimized": {"optimization": "none"},
            "cuda": {"provider": "cuda"},
            "tensorrt": {"provider": "tensorrt"},
            "webgpu": {"provider": "webgpu"},
            "ort-migraphx": {"provider": "migraphx"},
        }
    )
    implied_by = "provider"
    keys = ("provider", "optimization", "session", "libraries", "engine_cache", "min_offload")
    variables = ("ORT_", "NVIDIA_TF32", "CUBLAS_", "CUDNN_", "TRT_", "MIGRAPHX_", "MIOPEN_", "ROCBLAS_", "HSA_")
    unsupported_words = (
        *BuiltInSpec.unsupported_words,
        *("under development", "not a registered function", "no op registered", "unknown operator"),
    )
    too_new = "is under development|Unsupported model IR version"
    error_preamble = "Non-zero status code returned "

    def runtime_name(self, target: TargetSettings) -> str:
        return target.provider

    def usual_provider(self, written: str) -> str:
        return next((short for short, full in FULL_NAMES.items() if full == written), written)

    def vendor(self, target: TargetSettings) -> Vendor:
        return _VENDORS.get(target.provider, "none")

    def precisions(self, target: TargetSettings) -> Sequence[str]:
        return ["fp32", *_REDUCED_PRECISIONS.get(target.provider, [])]

    def rough_operators(self, target: TargetSettings) -> Mapping[str, float]:
        return _ROUGH_IN_WEBGPU if target.provider == "webgpu" else {}

    def mistakes(self, target: TargetSettings) -> Iterator[tuple[str, str]]:
        if target.provider not in FULL_NAMES and not target.provider.endswith("ExecutionProvider"):
            yield "provider", unknown("provider", target.provider, FULL_NAMES)
        elif target.engine_cache and target.provider != "tensorrt":
            yield "engine_cache", "`engine_cache` is for the tensorrt provider"

    def compiles(self, target: TargetSettings) -> bool:
        return target.provider == "tensorrt"

    def needs_one_optimum(self, target: TargetSettings) -> bool:
        return True

    def needed_settings(
        self, target: TargetSettings, threads: int, passes_with: PassesWith
    ) -> Iterator[tuple[str, str]]:
        yield from needed_optimization(target, passes_with)
        yield from super().needed_settings(target, threads, passes_with)
        threads = target.session.get(_THREADS, threads)
        if threads != 1 and passes_with(session=target.session | {_THREADS: 1}):
            yield "threads", str(threads)

    def inherited(self, variables: dict[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in variables.items() if not name.startswith(_OVERRIDING)}
        return {"ORT_DISABLE_TELEMETRY": "1", **kept}

    def script_parts(self, request: ScriptRequest) -> ScriptParts:
        return script.parts(request)
