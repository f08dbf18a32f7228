"""ONNX Runtime, with every route to a silent CPU fallback closed."""

from __future__ import annotations

import glob
import os
import re
from typing import Any

import numpy as np

from suiterun.backends.api import (
    Backend,
    CannotCarry,
    LoadRequest,
    NoAdapter,
    NotInstalled,
    Runtime,
    Session,
    Unsupported,
    mapped_files,
)
from suiterun.backends.ort import plugins
from suiterun.backends.ort import providers as ort_providers
from suiterun.backends.ort import values as ort_values
from suiterun.backends.ort.options import (
    FULL_NAMES,
    LEVELS,
    PROFILES_REFUSED,
    WITHOUT_PROFILES,
    as_text,
    cuda_options,
    options_for,
    options_without_profiles,
)
from suiterun.backends.ort.providers import CUDNN_ADVICE, explained

try:
    import onnxruntime as ort
except ModuleNotFoundError as missing:
    raise NotInstalled(f"ONNX Runtime is not installed in this environment ({missing})") from None

CPU = "CPUExecutionProvider"
_SOFTWARE_ADAPTERS = {"swiftshader": "SwiftShader", "vulkan_lvp": "lavapipe"}
_PREAMBLE = re.compile(r"\[ONNXRuntimeError\] : \d+ : |Load model from .*? failed:")
_SIGNATURE = re.compile(
    r"/onnxruntime_src/\S*/(\S+:\d+) [^()]*\((?:[^()]|\([^()]*\))*\)(?:::<lambda\(\)>)?(?: const)?(?: \[with [^]]*\])? "
)
_SPINNING = "session.intra_op.allow_spinning"
_CONVOLUTION = os.path.join(os.path.dirname(__file__), "convolution.onnx")  # y = Conv(x, x), for x of 1x1x2x2.


def _readable(error: Exception) -> str:
    """Shortens an error. ONNX Runtime puts a path and a long C++ signature before its reason."""
    text = str(error)
    # It is cut between words, since the parent would not recognize half of a secret.
    message = _PREAMBLE.sub("", text if len(text) <= 4000 else text[: max(text.rfind(" ", 0, 4000), 0)])
    places = [found[1] for found in _SIGNATURE.finditer(message)]
    return explained(_SIGNATURE.sub("", message).strip() + "".join(f" ({place})" for place in places), ort)


def _is_plain(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind != "c"


class WrongProvider(Exception):
    reason_in_log = True


class OrtBackend(Backend):
    def __init__(self, target: dict[str, Any]) -> None:
        super().__init__(target)
        self.provider = FULL_NAMES.get(target["provider"], target["provider"])
        self.warnings = ort_providers.prepare(ort, target)
        self.libraries = plugins.register(ort, self.provider, tuple(target["libraries"]))
        has_plugin = bool(self.libraries.plugins) and self.provider != CPU
        self.plugin_devices = plugins.devices_for(ort, self.provider) if has_plugin else []
        if not self.plugin_devices and self.provider not in ort.get_available_providers():
            raise ort_providers.absence(self.provider, has_plugin)
        self.can_place = hasattr(ort.InferenceSession, "get_provider_graph_assignment_info")
        if self.provider != CPU and not self.can_place and target["min_offload"] != 0:
            raise RuntimeError(
                f"ONNX Runtime {ort.__version__} cannot say where nodes ran (1.24 can); "
                "set `min_offload: 0` to test it without that proof"
            )

    def describe(self) -> Runtime:
        if self.target["provider"] == "cuda":  # Here, so that only a worker that tries the target pays for it.
            self._require_cudnn()
        folder = glob.escape(os.path.join(os.path.dirname(ort.__file__), "capi"))
        files = [
            *glob.glob(f"{folder}/onnxruntime_pybind11_state*"),
            *self.libraries.plugins,
            *self.libraries.custom_operators,
        ]
        if self.provider != CPU:
            files += mapped_files("onnxruntime_providers")
        adapter, software = "", False
        for device in self.plugin_devices:
            software = device.device.type == ort.OrtHardwareDeviceType.CPU
            adapter = f"{device.device.vendor or hex(device.device.vendor_id)} device {device.device.device_id:#x}"
            adapter += f" at {place}" if (place := plugins.bus_id(device)) else ""
            if software:
                names = [name for library, name in _SOFTWARE_ADAPTERS.items() if mapped_files(library)]
                adapter = " ".join([*names[:1], "software adapter"])
        plugin = "".join(f" plugin {device.ep_metadata.get('version', '')}" for device in self.plugin_devices)
        return Runtime("ONNX Runtime", ort.__version__, files, self.provider + plugin, adapter, software)

    def _require_cudnn(self) -> None:
        """Insists on cuDNN. Without it the provider takes every Conv, which then fails as if it were unsupported."""
        if as_text(self.target["options"].get("enable_cudnn", True)) == "0":
            return
        try:
            self.load(LoadRequest(_CONVOLUTION, {"y": 4}, threads=1)).run({"x": np.ones((1, 1, 2, 2), np.float32)})
        except RuntimeError as error:
            advice = f"; {CUDNN_ADVICE}" if "cuDNN is unavailable" in str(error) else ""
            raise RuntimeError(f"it cannot run a convolution{advice}: {error}") from None

    def load(self, request: LoadRequest) -> Session:
        options, warnings = options_for(self.target, request, plugin=bool(self.plugin_devices))
        try:
            session = self._create(request, options)
        except RuntimeError as error:
            # Only the provider knows how it partitions a model, and which inputs TensorRT takes for shapes.
            _, refused, names = str(error).partition(f"{PROFILES_REFUSED} provided: ")
            if not refused or (plainer := options_without_profiles(self.target, request)) == options:
                raise
            session = self._create(request, plainer)
            warnings.append(
                f"TensorRT has no shape profile, since `dims` cannot give one for {names}, {WITHOUT_PROFILES}"
            )
        if self.target.get("compile_only") and (late := [own for own in warnings if WITHOUT_PROFILES in own]):
            raise CannotCarry(f"nothing was compiled: {late[0]}")
        loaded = OrtSession(session)
        loaded.warnings = [*self.warnings, *warnings]
        if self.can_place:
            loaded.provider = None if self.provider == CPU else self.provider
            loaded.placement = self._placement(session)
        return loaded

    def _placement(self, session: Any) -> list[tuple[str, str, str]]:
        """Finds where the nodes run. Those that the provider took are only counted, since names are slow to get."""
        placement = []
        for part in session.get_provider_graph_assignment_info():
            provider, nodes = part.ep_name, part.get_nodes()
            if provider == self.provider:
                placement += [(provider, "", "")] * len(nodes)
            else:
                placement += [(provider, node.name, node.op_type) for node in nodes]
        return placement

    def _create(self, request: LoadRequest, options: dict[str, str]) -> Any:
        settings = self._session_options(request)
        providers: list[Any] | None = [(self.provider, options) if options else self.provider]
        if self.plugin_devices:
            settings.add_provider_for_devices(self.plugin_devices, options)
            providers = None  # A list would take precedence over the plugin.
        elif self.target["provider"] == "tensorrt":
            cuda = cuda_options(self.target["precision"])
            providers = [(self.provider, options), (FULL_NAMES["cuda"], cuda)]
        # No retry on the CPU when creation fails...
        try:
            session = ort.InferenceSession(request.path, settings, providers=providers, enable_fallback=False)
        except Exception as error:
            raise (NoAdapter if "get a WebGPU adapter" in str(error) else RuntimeError)(_readable(error)) from None
        session.disable_fallback()  # ...none when a run fails...
        if session.get_providers()[0] != self.provider:  # ...and no provider dropped with a mere warning.
            raise WrongProvider(
                f"asked for {self.provider}, but the session is on {session.get_providers()[0]}"
                + ort_providers.ADVICE.get(self.provider, "")
            )
        return session

    def _session_options(self, request: LoadRequest) -> Any:
        settings = ort.SessionOptions()
        level = LEVELS[self.target["optimization"]]
        settings.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{level}")
        settings.intra_op_num_threads = request.threads
        if request.saves_memory:  # A second run of one shape would allocate all that the first did once more.
            settings.enable_mem_pattern = False
        if request.shares_cores and _SPINNING not in self.target["session"]:
            settings.add_session_config_entry(_SPINNING, "0")
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        for name, size in request.dims.items():
            settings.add_free_dimension_override_by_name(name, size)
        for path in self.libraries.custom_operators:
            settings.register_custom_ops_library(path)
        if request.profile_prefix:
            settings.enable_profiling = True
            settings.profile_file_prefix = request.profile_prefix
        for name, value in self.target["session"].items():
            if "." in name:
                settings.add_session_config_entry(name, as_text(value))
            elif name == "execution_mode":
                settings.execution_mode = getattr(ort.ExecutionMode, f"ORT_{value.upper()}")
            else:
                setattr(settings, name, value)
        return settings


class OrtSession(Session):
    def __init__(self, session: Any) -> None:
        self.session = session
        self.types = {output.name: output.type for output in session.get_outputs()}
        self.names = list(self.types)
        self.raw_outputs = any(map(ort_values.is_rare, self.types.values()))
        self.gives_tensors = all(name.startswith("tensor(") for name in self.types.values())

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._run(feeds)
        except Unsupported:
            raise
        except Exception as error:
            raise RuntimeError(_readable(error)) from None

    def _run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        if self.raw_outputs:
            wrapped = {name: ort_values.to_ort_value(ort, value) for name, value in feeds.items()}
            outputs = map(ort_values.from_ort_value, self.session.run_with_ort_values(self.names, wrapped))
            return dict(zip(self.names, outputs, strict=True))
        if self.gives_tensors and all(map(_is_plain, feeds.values())):
            return dict(zip(self.names, self.session.run(self.names, feeds), strict=True))
        plain = self.session.run(self.names, {name: ort_values.to_feed(ort, value) for name, value in feeds.items()})
        return {
            name: ort_values.from_output(value, self.types[name]) for name, value in zip(self.names, plain, strict=True)
        }

    def end_profile(self) -> str | None:
        return self.session.end_profiling() or None
