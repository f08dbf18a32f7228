"""ONNX Runtime's lines of a script that reproduces a failure."""

from __future__ import annotations

from collections.abc import Iterator

from suiterun.backends.ort.options import FULL_NAMES, LEVELS, as_text, cuda_options, options_for
from suiterun.backends.scripting import ScriptParts, ScriptRequest, Source, literal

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
    provider, module = request.target["provider"], _plugin_module(request)
    return ScriptParts(
        needs=f"onnxruntime and {module.replace('_', '-')}" if module else _PACKAGES.get(provider, "onnxruntime"),
        imports=list(_imports(request)),
        load=[*_session_options(request), *_session(request)],
        run="dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds)))",
        variables={"ORT_DISABLE_TELEMETRY": "1"},
    )


def _is_plugin(request: ScriptRequest) -> bool:
    return " plugin" in request.binding


def _plugin_module(request: ScriptRequest) -> str | None:
    """The package that brings the provider, unless it is built in or comes from the target's `libraries`."""
    provider = request.target["provider"]
    is_packaged = provider == "webgpu" or (provider == "migraphx" and not request.target["libraries"])
    return f"onnxruntime_ep_{provider}" if is_packaged and _is_plugin(request) else None


def _imports(request: ScriptRequest) -> Iterator[str]:
    provider, libraries = request.target["provider"], request.target["libraries"]
    if libraries:
        yield "import ctypes"
    if provider == "tensorrt":
        yield "import importlib.util"
    yield "import onnxruntime as ort"
    if module := _plugin_module(request):
        yield f"import {module}"
        yield f"ort.register_execution_provider_library({literal(provider)}, {module}.get_library_path())"
    if provider in ("cuda", "tensorrt"):
        yield 'if hasattr(ort, "preload_dlls"):'
        yield "    ort.preload_dlls()"
    if provider == "tensorrt":
        yield from _PRELOAD_TENSORRT
    if libraries:
        yield f"libraries = {literal(list(libraries))}"
        yield 'plugins = [path for path in libraries if hasattr(ctypes.CDLL(path), "CreateEpFactories")]'
        yield "for number, path in enumerate(plugins):"
        yield '    ort.register_execution_provider_library(f"plugin-{number}", path)'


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
        yield "for path in libraries:"
        yield "    if path not in plugins:"
        yield "        options.register_custom_ops_library(path)"
    for name, value in target["session"].items():
        if "." in name:
            text = value if isinstance(value, Source) else as_text(value)
            yield f"options.add_session_config_entry({literal(name)}, {literal(text)})"
        elif name == "execution_mode":
            yield f"options.execution_mode = ort.ExecutionMode.ORT_{value.upper()}"
        else:  # The suite's schema lists these names.
            yield f"options.{name} = {literal(value)}"


def _session(request: ScriptRequest) -> Iterator[str]:
    target = request.target
    spelt, _ = options_for(target, request.load, plugin=_is_plugin(request))
    options = spelt | {name: value for name, value in target["options"].items() if isinstance(value, Source)}
    yield f"provider = {literal(FULL_NAMES.get(target['provider'], target['provider']))}"
    if _is_plugin(request):
        yield "devices = [device for device in ort.get_ep_devices() if device.ep_name == provider]"
        yield f"options.add_provider_for_devices(devices[:1], {literal(options)})"
        yield "session = ort.InferenceSession(MODEL, options, enable_fallback=False)"
    else:
        providers = [f"(provider, {literal(options)})" if options else "provider"]
        if target["provider"] == "tensorrt":
            providers.append(f"({literal(FULL_NAMES['cuda'])}, {literal(cuda_options(target['precision']))})")
        yield f"session = ort.InferenceSession(MODEL, options, [{', '.join(providers)}], enable_fallback=False)"
    if target["provider"] != "cpu":
        yield "session.disable_fallback()"
        yield "used = session.get_providers()[0]"
        yield 'assert used == provider, f"asked for {provider}, but the session is on {used}"'
    if request.needs_placement:
        yield "parts = session.get_provider_graph_assignment_info()"
        yield "placement = [(part.ep_name, node.name, node.op_type) for part in parts for node in part.get_nodes()]"
