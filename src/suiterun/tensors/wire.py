"""Messages between suiterun and its workers: two sizes, a JSON header, then raw tensor bytes.

Nothing is pickled, because the two sides may differ in Python and in NumPy.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from suiterun.tensors.raw import RawTensor, Values

_SIZES = struct.Struct("<QQ")
_to_json, _from_json = json.JSONEncoder(check_circular=False).encode, json.JSONDecoder().raw_decode
_ALIGNMENT = 64
_SMALL = 1 << 14
_PLAIN = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
PLAIN_TYPES = {name: np.dtype(name) for name in _PLAIN.split()}
_NAMES = {dtype: name for name, dtype in PLAIN_TYPES.items()}
_RARE = ("bfloat16", "float8", "float6", "float4", "int4", "uint4", "int2", "uint2")


class UnknownType(Exception):
    pass


def bits_type(name: str) -> np.dtype[Any]:
    """The NumPy type that carries the named type."""
    return PLAIN_TYPES[name if name in PLAIN_TYPES else "uint16" if name == "bfloat16" else "uint8"]


def encode(header: dict[str, Any], values: Values | None = None) -> list[bytes | memoryview]:
    body = _Body()
    text = _to_json([header, {name: body.add(value) for name, value in (values or {}).items()}]).encode()
    text += b" " * (-(_SIZES.size + len(text)) % _ALIGNMENT)
    parts = [_SIZES.pack(len(text), body.size) + text, *body.parts]
    return [b"".join(parts)] if body.size < _SMALL else parts


class _Body:
    """Not a closure: a recursive one is a cycle, and would keep the tensors until the next collection."""

    def __init__(self) -> None:
        self.parts: list[bytes | memoryview] = []
        self.size = 0

    def add(self, value: Any) -> Any:
        """Returns the value's entry in the header."""
        if value is None:
            return None
        if isinstance(value, (list, tuple)):
            return ["sequence", [self.add(item) for item in value]]
        if isinstance(value, dict):
            return ["map", [[np.asarray(key).item(), self.add(item)] for key, item in value.items()]]
        array = np.asarray(value.bits if isinstance(value, RawTensor) else value, order="C")
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        if array.dtype.kind in "OSUT":
            return ["string", array.shape, [_text(item) for item in array.ravel().tolist()]]
        name = value.dtype if isinstance(value, RawTensor) else _NAMES.get(array.dtype) or array.dtype.name
        if name not in PLAIN_TYPES and not name.startswith(_RARE):
            raise UnknownType(f"suiterun cannot carry a tensor of {name}")
        offset = self.size
        self.parts.append(array.tobytes() if array.nbytes < _SMALL else array.reshape(-1).view(np.uint8).data)
        if padding := -array.nbytes % _ALIGNMENT:
            self.parts.append(bytes(padding))
        self.size += array.nbytes + padding
        return [name, array.shape, offset]


def decode(message: memoryview, rare: Callable[[str, Any], Any] = RawTensor) -> tuple[dict[str, Any], Values]:
    """The tensors are views of `message`. `rare` wraps those of a type that NumPy lacks."""
    start = _SIZES.size + _SIZES.unpack_from(message)[0]
    header, entries = _from_json(str(message[_SIZES.size : start], "ascii"))[0]
    return header, {name: _value(entry, message[start:], rare) for name, entry in entries.items()}


def _value(entry: Any, body: memoryview, rare: Callable[[str, Any], Any]) -> Any:
    if entry is None:
        return None
    kind = entry[0]
    if kind == "sequence":
        return [_value(item, body, rare) for item in entry[1]]
    if kind == "map":
        return {key: _value(item, body, rare) for key, item in entry[1]}
    if kind == "string":
        return np.array(entry[2], dtype=object).reshape(entry[1])
    array = np.ndarray(entry[1], bits_type(kind), body, entry[2])
    return array if kind in PLAIN_TYPES else rare(kind, array)


def receive(read_into: Callable[[memoryview], int]) -> memoryview:
    """Read one message. The two sides take turns, so a read never runs into the next one."""
    message = np.empty(_SMALL, np.uint8).data
    filled, size = 0, _SIZES.size
    while filled < size:
        received = read_into(message[filled:])
        if not received:
            raise EOFError
        filled += received
        if filled >= _SIZES.size:
            size = _SIZES.size + sum(_SIZES.unpack_from(message))
        if size > len(message):
            larger = np.empty(size, np.uint8).data
            larger[:filled] = message[:filled]
            message = larger
    return message[:size]


def _text(item: object) -> str:
    return item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item)
