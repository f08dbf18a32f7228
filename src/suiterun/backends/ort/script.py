"""ONNX Runtime's lines of a script that reproduces a failure."""

from __future__ import annotations

import os
from collections.abc import Iterator

from suiterun.backends.ort.options import (
    FULL_NAMES,
    LEVELS,
    ON_CUDA,
    PROFILES_REFUSED,
    as_text,
    cuda_options,
    options_for,
    options_without_profiles,
)
from suiterun.backends.scripting import ScriptParts, ScriptRequest, SourceCode, literal

_HELPER = "ort_plugins"
_PACKAGES = {
    "cuda": "onnxruntime-gpu",
    "tensorrt": "onnxruntime-gpu and TensorRT 10",
    "migraphx": "onnxruntime-migraphx",
}
_PRELOAD_TENSORRT = (
    'if importlib.util.find_spec("tensorrt_libs"):  # Importing the wheel loads its libraries.',
    "    import tensorrt_libs",
)


def parts(request: ScriptRequest) -> ScriptParts:
    helper = os.path.join(os.path.dirname(__file__), "plugins.py")
    return ScriptParts(
        needs=_needs(request),
        imports=list(_imports(request)),
        load=[*_session_options(request), *_session(request)],
        run="dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds)))",
        variables={"ORT_DISABLE_TELEMETRY": "1"},
        helpers={f"{_HELPER}.py": helper} if _needs_helper(request) else {},
    )


def _needs(request: ScriptRequest) -> str:
    if not _is_plugin(request):
        return _PACKAGES.get(request.target["provider"], "onnxruntime")
    plugin = f"the plugin for {_full_name(request)}" if _needs_helper(request) else "onnxruntime-ep-webgpu"
    return f"onnxruntime and {plugin}"


def _full_name(request: ScriptRequest) -> str:
    provider: str = request.target["provider"]
    return FULL_NAMES.get(provider, provider)


def _is_plugin(request: ScriptRequest) -> bool:
    return " plugin" in request.binding


def _needs_helper(request: ScriptRequest) -> bool:
    """Whether a script needs our helper for plugins. WebGPU's package takes two lines, and picks its own adapter."""
    return bool(request.target["libraries"]) or (_is_plugin(request) and request.target["provider"] != "webgpu")


def _imports(request: ScriptRequest) -> Iterator[str]:
    provider = request.target["provider"]
    if provider == "tensorrt":
        yield "import importlib.util"
    yield "import onnxruntime as ort"
    if provider in ON_CUDA:
        yield 'if hasattr(ort, "preload_dlls"):'
        yield "    ort.preload_dlls()"
    if provider == "tensorrt":
        yield from _PRELOAD_TENSORRT
    yield f"provider = {literal(_full_name(request))}"
    if _needs_helper(request):
        yield f"import {_HELPER}"
        yield f"libraries = {_HELPER}.register(ort, provider, tuple({literal(list(request.target['libraries']))}))"
    elif _is_plugin(request):
        yield "import onnxruntime_ep_webgpu"
        yield "ort.register_execution_provider_library(provider, onnxruntime_ep_webgpu.get_library_path())"


def _session_options(request: ScriptRequest) -> Iterator[str]:
    target = request.target
    yield "options = ort.SessionOptions()"
    yield f"options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_{LEVELS[target['optimization']]}"
    if "intra_op_num_threads" not in target["session"]:
        yield f"options.intra_op_num_threads = {request.load.threads}"
    if request.needs_placement:
        yield 'options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")'
    for name, size in request.load.dims.items():
        yield f"options.add_free_dimension_override_by_name({literal(name)}, {size})"
    if target["libraries"]:
        yield "for path in libraries.custom_operators:"
        yield "    options.register_custom_ops_library(path)"
    for name, value in target["session"].items():
        if "." in name:
            text = value if isinstance(value, SourceCode) else as_text(value)
            yield f"options.add_session_config_entry({literal(name)}, {literal(text)})"
        elif name == "execution_mode":
            yield f"options.execution_mode = ort.ExecutionMode.ORT_{value.upper()}"
        else:  # The suite's schema lists these names.
            yield f"options.{name} = {literal(value)}"


def _session(request: ScriptRequest) -> Iterator[str]:
    target = request.target
    spelt, _ = options_for(target, request.load, plugin=_is_plugin(request))
    if _is_plugin(request):
        first = "[device for device in ort.get_ep_devices() if device.ep_name == provider][:1]"
        yield f"devices = {f'{_HELPER}.devices_for(ort, provider)' if _needs_helper(request) else first}"
        yield f"options.add_provider_for_devices(devices, {_provider_options(request, spelt)})"
        yield "session = ort.InferenceSession(MODEL, options, enable_fallback=False)"
    elif (plainer := options_without_profiles(target, request.load)) != spelt:
        yield from ("try:", f"    {_creation(request, spelt)}")
        yield "except Exception as error:  # Profiles must cover the inputs of every partition, or be left out."
        yield from (f'    if "{PROFILES_REFUSED}" not in str(error):', "        raise")
        yield f"    {_creation(request, plainer)}"
    else:
        yield _creation(request, spelt)
    if target["provider"] != "cpu":
        yield "session.disable_fallback()"
        yield "used = session.get_providers()[0]"
        yield 'assert used == provider, f"asked for {provider}, but the session is on {used}"'
    if request.needs_placement:
        yield "parts = session.get_provider_graph_assignment_info()"
        yield "placement = [(part.ep_name, node.name, node.op_type) for part in parts for node in part.get_nodes()]"


def _provider_options(request: ScriptRequest, spelt: dict[str, str]) -> str:
    variables = {name: value for name, value in request.target["options"].items() if isinstance(value, SourceCode)}
    return literal(spelt | variables)


def _creation(request: ScriptRequest, spelt: dict[str, str]) -> str:
    providers = [f"(provider, {_provider_options(request, spelt)})" if spelt else "provider"]
    if request.target["provider"] == "tensorrt":
        providers.append(f"({literal(FULL_NAMES['cuda'])}, {literal(cuda_options(request.target['precision']))})")
    return f"session = ort.InferenceSession(MODEL, options, [{', '.join(providers)}], enable_fallback=False)"
