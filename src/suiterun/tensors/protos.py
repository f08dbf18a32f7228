"""Types and values in ONNX's protobuf form. A `.pb` file does not say what it holds: the graph's type decides."""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from suiterun.errors import InputError
from suiterun.storage.files import lfs_hint
from suiterun.tensors.raw import Values
from suiterun.tensors.types import ValueType
from suiterun.tensors.wire import PLAIN_TYPES

DTYPE_NAMES = {
    number: "string" if number == onnx.TensorProto.STRING else onnx.helper.tensor_dtype_to_np_dtype(number).name
    for number in onnx.helper.get_all_tensor_dtypes()
}
_PROTOS: dict[str, Any] = {
    "tensor": onnx.TensorProto,
    "sequence": onnx.SequenceProto,
    "optional": onnx.OptionalProto,
    "map": onnx.MapProto,
}
_PLAIN = {number: PLAIN_TYPES[name] for number, name in DTYPE_NAMES.items() if name in PLAIN_TYPES}


def as_text(field: str | bytes) -> str:
    """Returns a protobuf string as text. protobuf hands over bytes where a string is not UTF-8."""
    return field.decode(errors="replace") if isinstance(field, bytes) else field


def value_type(proto: onnx.TypeProto) -> ValueType:
    return _value_type(proto.SerializeToString())


@functools.lru_cache(maxsize=4096)
def _value_type(serialized: bytes) -> ValueType:
    """Reads a type once for all the tensors that share it, since walking a message is slow."""
    proto = onnx.TypeProto.FromString(serialized)
    wrappers: list[Any] = []
    key_dtype = None
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        wrappers.append(kind.removesuffix("_type"))
        if kind == "map_type":
            key_dtype, proto = DTYPE_NAMES.get(proto.map_type.key_type), proto.map_type.value_type
        else:
            proto = getattr(proto, kind).elem_type
    if kind == "sparse_tensor_type":
        wrappers.append("sparse")
    tensor = proto.sparse_tensor_type if kind == "sparse_tensor_type" else proto.tensor_type
    shape = tuple([_axis(dim) for dim in tensor.shape.dim]) if tensor.HasField("shape") else None
    return ValueType(DTYPE_NAMES.get(tensor.elem_type), shape, tuple(wrappers), key_dtype)


def _axis(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    size: int = dim.dim_value
    if size > 0 or (size == 0 and dim.HasField("dim_value")):
        return size
    return None if dim.dim_param in ("", "?", "-1") else as_text(dim.dim_param)


def parse(path: str, data: bytes, kind: str = "tensor") -> Any:
    try:
        return _PROTOS[kind].FromString(data)
    except DecodeError:
        raise InputError(f"{path} does not hold an ONNX {kind}{lfs_hint(path)}") from None


def named_among(declared: dict[str, ValueType], contents: list[bytes]) -> list[tuple[str, Any]]:
    """Returns each file's message with the declared name that it bears, or else with an empty name."""
    kinds = {name: kind_of(own) for name, own in declared.items()}
    distinct = set(kinds.values())
    return [_named(content, kinds, distinct) for content in contents]


def _named(content: bytes, kinds: dict[str, str], distinct: set[str]) -> tuple[str, Any]:
    """Finds a file's name. Each kind of message keeps it in another field, so each kind in the model is tried."""
    for kind in distinct:
        try:
            proto = _PROTOS[kind].FromString(content)
        except DecodeError:
            continue
        if kinds.get(name := proto.name) == kind:
            return name, proto
    return "", None


def kind_of(declared: ValueType) -> str:
    return declared.wrappers[0] if declared.wrappers and declared.wrappers[0] in _PROTOS else "tensor"


def to_value(path: str, proto: Any) -> Any:
    try:
        if isinstance(proto, onnx.TensorProto):
            if (dtype := _PLAIN.get(proto.data_type)) is not None and (raw := proto.raw_data):
                return np.frombuffer(raw, dtype).reshape(proto.dims[:])  # A slice is far quicker than iterating.
            _refuse_lfs_pointer(path, proto)
            return numpy_helper.to_array(proto, os.path.dirname(path))
        if isinstance(proto, onnx.SequenceProto):
            return _with_text_keys(numpy_helper.to_list(proto)) if proto.elem_type else []
        read = numpy_helper.to_dict if isinstance(proto, onnx.MapProto) else numpy_helper.to_optional
        return _with_text_keys(read(proto))
    except (TypeError, ValueError, LookupError, OSError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path} is damaged, or of another type than the model's: {error}") from None


def _refuse_lfs_pointer(path: str, tensor: onnx.TensorProto) -> None:
    for entry in tensor.external_data:
        if entry.key == "location" and (hint := lfs_hint(os.path.join(os.path.dirname(path), entry.value))):
            raise InputError(f"{entry.value} does not hold the values of {path}{hint}")


def _with_text_keys(value: Any) -> Any:
    """Turns a map's keys into text. onnx gives them as bytes, but runtimes take and give text."""
    if isinstance(value, dict):
        return {key.decode() if isinstance(key, bytes) else key: _with_text_keys(item) for key, item in value.items()}
    return [_with_text_keys(item) for item in value] if isinstance(value, list) else value


def to_proto(name: str, value: Any, declared: ValueType) -> Any:
    if isinstance(value, onnx.TensorProto):
        value = numpy_helper.to_array(value)
    kind = kind_of(declared)
    if kind == "tensor":
        return numpy_helper.from_array(np.asarray(value), name)
    if kind == "optional":
        return numpy_helper.from_optional(value, name)
    return numpy_helper.from_list(value, name) if kind == "sequence" else numpy_helper.from_dict(value, name)


def write_set(folder: Path, inputs: Values, outputs: Values, types: dict[str, ValueType]) -> None:
    """Writes a data set. The values must be in the graph's order, since ONNX's own runner pairs them by position."""
    folder.mkdir()
    for role, values in (("input", inputs), ("output", outputs)):
        for number, (name, value) in enumerate(values.items()):
            (folder / f"{role}_{number}.pb").write_bytes(to_proto(name, value, types[name]).SerializeToString())
