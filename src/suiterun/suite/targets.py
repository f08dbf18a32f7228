"""Targets: the built-in ones, and a suite's own."""

import os
from typing import Any, Literal

import msgspec

from suiterun.backends import mgx
from suiterun.backends.ort_providers import FULL_NAMES
from suiterun.backends.serve import BUILT_IN as BUILT_IN_BACKENDS
from suiterun.backends.serve import ENTRY_POINTS
from suiterun.errors import COMMAND_LINE, Problem, unknown
from suiterun.suite import scalars
from suiterun.suite.document import Mapping, placed, plain, text

_MIGRAPHX = {"backend": "migraphx", "python": "${SUITERUN_MIGRAPHX_PYTHON:-}"}
BUILT_IN: dict[str, dict[str, str]] = {
    "cpu": {"backend": "onnxruntime"},
    "cpu-unoptimized": {"backend": "onnxruntime", "optimization": "none"},
    "cuda": {"backend": "onnxruntime", "provider": "cuda"},
    "tensorrt": {"backend": "onnxruntime", "provider": "tensorrt"},
    "webgpu": {"backend": "onnxruntime", "provider": "webgpu"},
    "ort-migraphx": {"backend": "onnxruntime", "provider": "migraphx"},
    "migraphx-gpu": {**_MIGRAPHX, "device": "gpu"},
    "migraphx-ref": {**_MIGRAPHX, "device": "ref"},
    "onnx-reference": {"backend": "onnx-reference"},
}
GPU_TARGETS = ("cuda", "tensorrt", "webgpu", "ort-migraphx", "migraphx-gpu")

_VENDORS = {"cuda": "nvidia", "tensorrt": "nvidia", "migraphx": "amd", "webgpu": "any"}
_PRECISIONS = {"cuda": ["tf32"], "tensorrt": ["tf32", "fp16", "bf16"], "migraphx": ["fp16", "bf16"]}
_ONLY_FOR = {"device": "migraphx"} | dict.fromkeys(
    ["provider", "optimization", "session", "libraries", "engine_cache", "min_offload"], "onnxruntime"
)


class Target(msgspec.Struct, frozen=True):
    name: str
    backend: str
    provider: str = "cpu"
    device: str = "gpu"
    precision: str = "fp32"
    optimization: str = "all"
    shapes: str = "auto"
    min_offload: float | None = None
    options: dict[str, Any] = {}
    session: dict[str, Any] = {}
    libraries: tuple[str, ...] = ()
    engine_cache: bool = False
    python: str = ""
    env: dict[str, str] = {}
    vendor: Literal["nvidia", "amd", "any", "none"] = "none"
    devices: tuple[int, ...] | None = None
    jobs_per_device: int = 1
    optional: bool = False
    unset: str = ""  # Why it is unavailable, if a variable that it needs is not set.
    written: dict[str, Any] = {}  # Its keys with variables unexpanded, so that no secret reaches a reproducer.

    def settings(self) -> dict[str, Any]:
        """All that decides its answers. Two targets with equal settings are one."""
        keys = "backend provider device precision optimization shapes min_offload options session libraries python env"
        return {key: getattr(self, key) for key in keys.split()}


def merge_target(name: str, layers: list[Mapping]) -> Mapping:
    """A target's keys, over the built-in's of that name unless they choose another backend."""
    merged = Mapping(layers[0].place if layers else COMMAND_LINE)
    built_in = BUILT_IN.get(name)
    if built_in and all(layer.get("backend", built_in["backend"]) == built_in["backend"] for layer in layers):
        merged.take_from(placed(built_in, COMMAND_LINE))
    for layer in layers:
        earlier = {key: merged[key] for key in ("options", "session", "env", "tolerance") if key in merged}
        merged.take_from(layer)
        for key in earlier.keys() & layer.keys():
            merged[key] = Mapping(layer[key].place)
            merged[key].take_from(earlier[key])
            merged[key].take_from(layer[key])
    return merged


def build_target(name: str, keys: Mapping, problems: list[Problem]) -> Target:
    fields = plain({key: value for key, value in keys.items() if key != "tolerance"})
    implied = "onnxruntime" if "provider" in keys else "migraphx" if "device" in keys else ""
    backend = fields["backend"] = text(keys.get("backend", implied))
    provider = keys.get("provider", "cpu")
    provider = fields["provider"] = next((short for short, full in FULL_NAMES.items() if full == provider), provider)
    if backend == "migraphx":
        fields.setdefault("vendor", "amd" if keys.get("device", "gpu") == "gpu" else "none")
    elif backend == "onnxruntime":
        fields.setdefault("vendor", _VENDORS.get(provider, "none"))
    problems += _mistakes(name, keys, backend, provider)
    written = {key: plain(value) for key, value in keys.items() if key not in ("tolerance", "optional", "devices")}
    fields |= {"libraries": (), "devices": tuple(fields["devices"]) if "devices" in keys else None}
    try:
        _expand(keys, fields, written)
    except scalars.UnsetVariable as unset:
        fields |= {"unset": str(unset), "env": {}}
    return Target(name=name, written=written, **fields)


def unchecked_keys(target: Target) -> str | None:
    """A warning for a plugin's target, since only the plugin knows which of these it takes."""
    keys = [key for key in (*_ONLY_FOR, "precision") if key in target.written]
    keys += [f"options.{key}" for key in target.options]
    if target.backend in BUILT_IN_BACKENDS or not keys:
        return None
    return (
        f"target '{target.name}': only the backend {target.backend} can check {', '.join(keys)}; "
        "a run warns of those that it makes no use of"
    )


def _expand(keys: Mapping, fields: dict[str, Any], written: dict[str, Any]) -> None:
    fields["env"] = {key: scalars.expand(text(value)) for key, value in keys.get("env", {}).items()}
    for group in ("options", "session"):
        fields[group] = {
            key: scalars.expand(value) if isinstance(value, str) else value
            for key, value in fields.get(group, {}).items()
        }
    fields["python"] = scalars.expand(keys.get("python", ""))
    if "/" in fields["python"]:  # A bare name is looked up on PATH. Links are kept: they select the environment.
        fields["python"] = scalars.locate(keys["python"], keys.places["python"])
        written["python"] = _portable(keys["python"], fields["python"])
    if "libraries" in keys:
        fields["libraries"] = tuple(scalars.locate(path, keys.places["libraries"]) for path in keys["libraries"])
        written["libraries"] = list(map(_portable, keys["libraries"], fields["libraries"]))


def _portable(as_written: str, located: str) -> str:
    return as_written if os.path.isabs(scalars.expand(as_written)) else located


def _mistakes(name: str, keys: Mapping, backend: str, provider: str) -> list[Problem]:
    found = []

    def report(key: str, message: str) -> None:
        found.append(Problem(keys.places.get(key, keys.place), f"target '{name}': {message}"))

    if not backend:
        # Guessing the CPU would turn a misspelt `cuda` green.
        if "backend" not in keys.places:
            report("", f"needs a `backend`, or a built-in name ({unknown('target', name, BUILT_IN)})")
        return found
    if backend not in BUILT_IN_BACKENDS:
        from importlib.metadata import entry_points

        plugins = entry_points(group=ENTRY_POINTS).names
        if backend not in plugins and "python" not in keys:
            report("backend", unknown("backend", backend, [*BUILT_IN_BACKENDS, *plugins]))
        return found
    for key, owner in _ONLY_FOR.items():
        if key in keys and owner != backend:
            report(key, f"`{key}` is for the {owner} backend, not {backend}")
    if provider not in FULL_NAMES and not provider.endswith("ExecutionProvider"):
        report("provider", unknown("provider", provider, FULL_NAMES))
    elif keys.get("engine_cache") and provider != "tensorrt":
        report("engine_cache", "`engine_cache` is for the tensorrt provider")
    runtime = provider if backend == "onnxruntime" else backend
    if (precision := keys.get("precision", "fp32")) not in (allowed := ["fp32", *_PRECISIONS.get(runtime, [])]):
        report("precision", f"{runtime} offers {', '.join(allowed)}, not {precision}; suiterun never converts a model")
    for option in keys.get("options", {}) if backend != "onnxruntime" else ():
        if option not in (offered := mgx.OPTIONS if backend == "migraphx" else ()):
            found.append(Problem(keys["options"].places[option], unknown(f"{backend} option", option, offered)))
    return found
