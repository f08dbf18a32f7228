"""The worker's side of OpenVINO."""

from __future__ import annotations

import json
import math
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from suiterun.backends.api import (
    Backend,
    CannotCarry,
    LoadRequest,
    NotInstalled,
    Runtime,
    Session,
    Unsupported,
    mapped_files,
)
from suiterun.backends.openvino import properties
from suiterun.backends.packing import packed, unpacked
from suiterun.errors import some
from suiterun.tensors.raw import RawTensor
from suiterun.tensors.wire import bits_type

os.environ.update(properties.NO_TELEMETRY)
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Its older versions ignore the variable.
try:
    import openvino as ov
except ModuleNotFoundError:
    raise NotInstalled("OpenVINO is not installed: pip install openvino, or suiterun's `openvino` extra") from None
_INTEL = "0x8086"
_TRAIL = re.compile(r"(?:Exception from|Check '.*?' failed at) (?:\S*/)?(\S+:\d+):\s*", re.DOTALL)
_PREAMBLE = re.compile(r"FrontEnd API failed with \w+:|Model wasn't fully converted. Failed operations detailed log:")
_UNCONVERTED = re.compile(r"No conversion rule found for operations: .*")
#: suiterun's names, to OpenVINO's.
_RARE = {
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
    "float8_e8m0fnu": "f8e8m0",
    "float4_e2m1fn": "f4e2m1",
    "int4": "i4",
    "uint4": "u4",
    "uint2": "u2",
}
_BY_THEIR_NAME = {theirs: ours for ours, theirs in _RARE.items()}


@contextmanager
def _readable_errors() -> Iterator[None]:
    """Shortens OpenVINO's errors, which have a line for each layer of its code before the reason."""
    try:
        yield
    except RuntimeError as error:
        text = str(error)
        if missing := _UNCONVERTED.search(text):
            raise Unsupported(missing[0]) from None
        place = "".join(f" ({found})" for found in _TRAIL.findall(text)[-1:])
        reason = " ".join(_PREAMBLE.sub("", _TRAIL.sub("", text)).split()).removeprefix("-- ")
        raise RuntimeError(reason + place) from None


def absence(device: str, why: str, root: Path = Path("/")) -> Exception:
    """Says why a device is missing. Only an Intel GPU with an OpenCL driver is expected to start."""
    cards = (card for card in root.glob("sys/class/drm/renderD*") if (root / "dev/dri" / card.name).exists())
    vendors = [vendor.read_text().strip() for card in cards for vendor in card.glob("device/vendor")]
    if _INTEL not in vendors:
        return NotInstalled("no Intel GPU was found")
    if not any(root.glob("etc/OpenCL/vendors/intel*.icd")):
        return NotInstalled("Intel's OpenCL driver is not installed: install intel-opencl-icd")
    return RuntimeError(f"an Intel GPU is present, but OpenVINO cannot start {device}: {why}")


class OpenvinoBackend(Backend):
    def __init__(self, target: dict[str, Any]) -> None:
        super().__init__(target)
        self.core, self.device = ov.Core(), properties.device_of(target)
        try:
            with _readable_errors():
                self.hardware = str(self.core.get_property(self.device, "FULL_DEVICE_NAME")).strip()
        except RuntimeError as error:
            raise error if self.device == "CPU" else absence(self.device, str(error)) from None

    def describe(self) -> Runtime:
        names = ("libopenvino.so", "libopenvino_onnx_frontend", f"libopenvino_intel_{self.device[:3].lower()}_plugin")
        files = [path for name in names for path in mapped_files(name)]
        return Runtime("OpenVINO", ov.__version__.partition("-")[0], files, self.device, self.hardware)

    def load(self, request: LoadRequest) -> Session:
        if request.fed_initializers:
            raise Unsupported(f"OpenVINO makes constants of inputs with a default: {some(request.fed_initializers)}")
        with _readable_errors():
            model = self.core.read_model(request.path)
            _bound_sizes(model, properties.bounds_of(request))
            compiled = self.core.compile_model(model, self.device, properties.properties_for(self.target, request))
            session = OpenvinoSession(compiled, request)
            session.provider, session.placement = properties.asked_for(self.target), _placement(compiled)
        if any(port.get_element_type() == ov.Type.f64 for port in (*compiled.inputs, *compiled.outputs)):
            session.warnings = ["OpenVINO computes float64 in 32 bits"]
        return session


def _bound_sizes(model: Any, bounds: dict[str, list[list[int]]]) -> None:
    """Sets the inputs' sizes directly, because `reshape` would also rewrite the graph to suit them."""
    for port in model.inputs:
        for name in port.get_names() & bounds.keys():
            port.get_node().set_partial_shape(ov.PartialShape([ov.Dimension(*axis) for axis in bounds[name]]))
    if bounds:
        model.validate_nodes_and_infer_types()


def _placement(compiled: Any) -> list[tuple[str, str, str]]:
    """Reads back what the device chose. A precision is only a hint, and a device may take another."""
    devices = compiled.get_property("EXECUTION_DEVICES")
    names = [devices] if isinstance(devices, str) else devices
    precision = compiled.get_property("INFERENCE_PRECISION_HINT").to_string()
    place = f"{' and '.join(name.removesuffix('.0') for name in names)} in {precision}"
    layers = compiled.get_runtime_model().get_ordered_ops()
    kinds = [(layer.get_friendly_name(), layer.get_rt_info()["layerType"].astype(str)) for layer in layers]
    return [(place, name, kind) for name, kind in kinds if kind not in properties.IDLE_LAYERS]


class OpenvinoSession(Session):
    def __init__(self, compiled: Any, request: LoadRequest) -> None:
        self.compiled, self.outputs, self.trace_prefix = compiled, list(request.outputs), request.profile_prefix
        self.input_names = [port.get_names() for port in compiled.inputs]
        self.events: list[dict[str, Any]] = []
        self.callers = threading.local()  # A request serves one thread at a time.
        if len(compiled.outputs) != len(self.outputs):
            raise RuntimeError(f"OpenVINO gives {len(compiled.outputs)} of the model's {len(self.outputs)} outputs")

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        with _readable_errors():
            if not hasattr(self.callers, "request"):
                self.callers.request = self.compiled.create_infer_request()
            request = self.callers.request
            for position, name in enumerate(_in_order(self.input_names, feeds)):
                _remark_if_narrowed(name, feeds[name])
                request.set_input_tensor(position, to_tensor(ov, feeds[name]))
            request.infer(share_outputs=True, decode_strings=False)
            if self.trace_prefix:
                self._note_times(request)
            # By position, since a port may carry several names, and two ports the same.
            return {name: from_tensor(request.get_output_tensor(at)) for at, name in enumerate(self.outputs)}

    def _note_times(self, request: Any) -> None:
        for layer in request.profiling_info:
            if microseconds := round(layer.real_time.total_seconds() * 1e6):
                start = self.events[-1]["ts"] + self.events[-1]["dur"] if self.events else 0
                about = {"op_name": layer.node_type, "provider": layer.exec_type}
                span = {"ph": "X", "cat": "Node", "pid": 0, "tid": 0, "ts": start, "dur": microseconds}
                self.events.append({"name": f"{layer.node_name}_kernel_time", "args": about, **span})

    def end_profile(self) -> str | None:
        if not self.trace_prefix:
            return None
        Path(path := f"{self.trace_prefix}.json").write_text(json.dumps(self.events), encoding="ascii")
        return path


def _in_order(ports: list[set[str]], feeds: dict[str, Any]) -> list[str]:
    """The feed for each port. An input that only passes through a Dropout is given the name of its result."""
    named = [min(names & feeds.keys(), default=None) for names in ports]
    spare = [name for name in feeds if name not in named]
    if len(spare) < named.count(None):  # OpenVINO would quietly use the last run's value.
        raise RuntimeError(f"{len(feeds)} values are given for {len(ports)} inputs")
    if None in named and len(spare) > 1:
        raise CannotCarry(f"OpenVINO has renamed inputs, and suiterun cannot tell which is which: {some(spare)}")
    return [spare[0] if name is None else name for name in named]


def _remark_if_narrowed(name: str, value: Any) -> None:
    """Notes in the log that OpenVINO narrows a type. A failure shows that log."""
    is_wide = isinstance(value, np.ndarray) and value.dtype in (np.int64, np.uint64)
    if is_wide and value.size and not -(2**31) <= int(value.min()) <= int(value.max()) < 2**31:
        print(f"suiterun: OpenVINO computes 64-bit integers in 32 bits, which cannot hold {name}", file=sys.stderr)


def to_tensor(ov: Any, value: Any) -> Any:
    if isinstance(value, RawTensor) and value.dtype in _RARE:
        kind = getattr(ov.Type, _RARE[value.dtype])
        tensor = ov.Tensor(kind, ov.Shape(list(value.bits.shape)))
        bits = value.bits.ravel()
        _bytes_of(tensor)[:] = packed(bits, kind.bitwidth) if kind.bitwidth < 8 else bits.view(np.uint8)
        return tensor
    if not isinstance(value, np.ndarray) or value.dtype.kind == "c":
        raise Unsupported(f"OpenVINO has no input of this type: {getattr(value, 'dtype', type(value).__name__)}")
    return ov.Tensor(np.asarray(value, str if value.dtype.kind == "O" else None, order="C"))


def from_tensor(tensor: Any) -> Any:
    """Copies a tensor out. Its own type decides, since NumPy is handed the bits of a bfloat16 as a float16."""
    kind, shape = tensor.element_type, tuple(tensor.shape)
    if kind.to_string() == "string":
        return np.array(tensor.str_data, object).reshape(shape)
    if not (name := _BY_THEIR_NAME.get(kind.to_string())):
        return np.array(tensor.data)
    content = _bytes_of(tensor).copy()
    if kind.bitwidth < 8:
        content = unpacked(content, kind.bitwidth, math.prod(shape))
    return RawTensor(name, content.view(bits_type(name)).reshape(shape))


def _bytes_of(tensor: Any) -> Any:
    return tensor.data.reshape(-1).view(np.uint8)
