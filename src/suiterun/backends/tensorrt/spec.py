"""What the parent knows of TensorRT, with its lines of a script that reproduces a failure."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from types import MappingProxyType

from suiterun.backends.api import Unsupported
from suiterun.backends.scripting import ScriptParts, ScriptRequest, literal
from suiterun.backends.spec import BuiltInSpec, PassesWith, TargetSettings, Vendor

_HELPER = "tensorrt_engines"
_LEVEL = "builder_optimization_level"
_USUAL_LEVEL = 3


class TensorrtSpec(BuiltInSpec):
    backend_class = "suiterun.backends.tensorrt.backend:TensorrtBackend"
    targets = MappingProxyType({"trt": {}, "trt-rtx": {"product": "rtx"}})
    implied_by = "product"
    keys = ("product", "libraries", "engine_cache")
    options = (_LEVEL, "max_workspace_size")
    variables = ("TRT_", "NVIDIA_TF32")
    unsupported_words = (*BuiltInSpec.unsupported_words, "plugin not found", "getplugincreatorversion", "only supports")
    needs_first_inputs = True
    error_preamble = r"\w+::\w+: Error Code \d+: "

    def runtime_name(self, target: TargetSettings) -> str:
        return "TensorRT-RTX, whose precision is the file's," if target.product == "rtx" else "TensorRT"

    def vendor(self, target: TargetSettings) -> Vendor:
        return "none" if target.product == "rtx" and target.compile_only else "nvidia"

    def precisions(self, target: TargetSettings) -> Sequence[str]:
        return ("fp32", "tf32") if target.product == "rtx" else ("fp32", "tf32", "fp16", "bf16")

    def mistakes(self, target: TargetSettings) -> Iterator[tuple[str, str]]:
        for name in self.options:
            if not str(target.options.get(name, 0)).isdecimal():
                yield "options", f"`{name}` must be a whole number, not {target.options[name]}"

    def environment(self, target: TargetSettings) -> dict[str, str]:
        """Keeps the two products in workers of their own, since Polygraphy serves only one in a process."""
        return super().environment(target) | {"POLYGRAPHY_USE_TENSORRT_RTX": str(int(target.product == "rtx"))}

    def needs_one_optimum(self, target: TargetSettings) -> bool:
        return True

    def may_leave_nodes(self, target: TargetSettings) -> bool:
        return False

    def needed_settings(
        self, target: TargetSettings, threads: int, passes_with: PassesWith
    ) -> Iterator[tuple[str, str]]:
        yield from super().needed_settings(target, threads, passes_with)
        level = int(target.options.get(_LEVEL, _USUAL_LEVEL))
        if level and passes_with(options=target.options | {_LEVEL: 0}):
            yield "optimization", str(level)

    def script_parts(self, request: ScriptRequest) -> ScriptParts:
        target, load = request.target, request.load
        if load.fed_initializers:
            raise Unsupported
        product, runs = target.get("product", "tensorrt"), not target.get("compile_only")
        settings = [product, target["precision"], target["options"], list(target["libraries"])]
        ranges = {name: [list(axis) for axis in axes] for name, axes in load.ranges.items()}
        return ScriptParts(
            needs=("tensorrt-rtx" if product == "rtx" else "tensorrt") + (" and Polygraphy" if runs else ""),
            imports=[
                f"from {_HELPER} import Compiler",
                f"compiler = Compiler({', '.join(map(literal, settings))}, has_gpu={runs})",
            ],
            load=[
                "network = compiler.parse(MODEL)",
                f"profile = network.profile({', '.join(map(literal, [ranges, load.first_shapes, load.first_values]))})",
                "plan = compiler.build(network, profile)",
                *["engine = compiler.load(network, plan)"] * runs,
            ],
            run="engine.run(feeds)",
            helpers={f"{_HELPER}.py": os.path.join(os.path.dirname(__file__), "engines.py")},
        )
