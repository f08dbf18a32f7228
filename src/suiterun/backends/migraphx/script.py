"""MIGraphX's lines of a script that reproduces a failure."""

from __future__ import annotations

import os
from typing import Any

from suiterun.backends.migraphx.options import COMPILE_OPTIONS, parse_options
from suiterun.backends.scripting import ScriptParts, ScriptRequest, SourceCode, literal

_HELPER = "migraphx_ctypes"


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
