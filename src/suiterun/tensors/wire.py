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
_SMALL, _READ_AT_ONCE = 1 << 14, 1 << 16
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
    """Reads a message's body. A recursive closure would be a cycle, and keep the tensors until the next collection."""

    def __init__(self) -> None:
        self.parts: list[bytes | memoryview] = []
        self.size = 0

    def add(self, value: Any) -> Any:
        """Returns the value's entry in the header."""
        if type(value) is np.ndarray and (name := _NAMES.get(value.dtype)):  # The usual case: the rest is slow.
            if value.nbytes < _SMALL:
                return self._place(name, value, value.tobytes())
            if value.flags.c_contiguous:
                return self._place(name, value, value.data.cast("B"))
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
        return self._place(name, array, array.reshape(-1).view(np.uint8).data if array.size else b"")

    def _place(self, name: str, array: Any, content: bytes | memoryview) -> list[Any]:
        offset, padding = self.size, -len(content) % _ALIGNMENT
        self.parts += content, bytes(padding)
        self.size += len(content) + padding
        return [name, array.shape, offset]


def decode(message: memoryview, rare: Callable[[str, Any], Any] = RawTensor) -> tuple[dict[str, Any], Values]:
    """Decodes a message. Its tensors are views of it, and `rare` wraps those of a type that NumPy lacks."""
    start = _SIZES.size + _SIZES.unpack_from(message)[0]
    header, entries = _from_json(str(message[_SIZES.size : start], "ascii"))[0]
    body = message[start:]
    return header, {name: _value(entry, body, rare) for name, entry in entries.items()}


def _value(entry: Any, body: memoryview, rare: Callable[[str, Any], Any]) -> Any:
    if entry is None:
        return None
    kind = entry[0]
    if kind in PLAIN_TYPES:
        return np.ndarray(entry[1], PLAIN_TYPES[kind], body, entry[2])
    if kind == "sequence":
        return [_value(item, body, rare) for item in entry[1]]
    if kind == "map":
        return {key: _value(item, body, rare) for key, item in entry[1]}
    if kind == "string":
        return np.array(entry[2], dtype=object).reshape(entry[1])
    return rare(kind, np.ndarray(entry[1], bits_type(kind), body, entry[2]))


class Inbox:
    """Cuts a stream into messages. One read may bring many."""

    def __init__(self, read_into: Callable[[memoryview], int]) -> None:
        self._read_into = read_into
        self._buffer, self._filled = memoryview(b""), 0  # It starts with the next message.

    def receive(self) -> memoryview:
        self._fill(_SIZES.size)
        size = _SIZES.size + sum(_SIZES.unpack_from(self._buffer))
        self._fill(size)
        message, rest = self._buffer[:size], self._buffer[size:]
        self._buffer, self._filled = rest or memoryview(b""), self._filled - size  # An empty view would keep it all.
        return message

    def _fill(self, size: int) -> None:
        if size > len(self._buffer):
            larger = np.empty(max(size, _READ_AT_ONCE), np.uint8).data
            larger[: self._filled] = self._buffer[: self._filled]
            self._buffer = larger
        while self._filled < size:
            if not (received := self._read_into(self._buffer[self._filled :])):
                raise EOFError
            self._filled += received


def _text(item: object) -> str:
    return item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item)
