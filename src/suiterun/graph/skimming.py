"""Reads a model file without its weights, which protobuf would copy twice to give its graph."""

import os
from collections.abc import Callable
from typing import BinaryIO

WORTH_SKIMMING = 1 << 20  # Bytes. A smaller file is parsed sooner than its fields are stepped over.
_TO_WEIGHTS = (7, 5, 9)  # The field numbers of a model's graph, of its initializers, and of their raw data.
_LARGE = 4096  # Bytes. A tensor that may give axes or sizes has fewer.
_NUMBER, _SIZED = 0, 2  # Protobuf's wire types.
_LONGEST_NUMBER = 10
_StandIn = Callable[[int, int], bytes]


def skim(path: str, stand_in: _StandIn = lambda _offset, _length: b"") -> bytes:
    """The file's bytes, less the raw data of the main graph's large initializers. Damage is left for the parser.

    `stand_in` is told where such data lies in the file, and gives the bytes that take its place.
    """
    with open(path, "rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        return _thinned(stream, size, _TO_WEIGHTS, stand_in) if size > WORTH_SKIMMING else stream.read()


def _thinned(stream: BinaryIO, end: int, way: tuple[int, ...], stand_in: _StandIn) -> bytes:
    """The message from here to `end`."""
    parts, kept_from = list[bytes](), stream.tell()
    while (field_start := stream.tell()) < end:
        key, size = _read_number(stream), _read_number(stream)
        if key is None or size is None or key & 7 not in (_NUMBER, _SIZED):
            break
        if key & 7 == _NUMBER:
            continue
        if (field_end := stream.tell() + size) > end:
            break
        if key >> 3 == way[0] and size > _LARGE:
            inner = _thinned(stream, field_end, way[1:], stand_in) if way[1:] else stand_in(stream.tell(), size)
            parts += _between(stream, kept_from, field_start), _as_bytes(key), _as_bytes(len(inner)), inner
            kept_from = field_end
        stream.seek(field_end)
    return b"".join([*parts, _between(stream, kept_from, end)])


def _between(stream: BinaryIO, start: int, end: int) -> bytes:
    stream.seek(start)
    return stream.read(end - start)


def _read_number(stream: BinaryIO) -> int | None:
    number = 0
    for position in range(_LONGEST_NUMBER):
        if not (byte := stream.read(1)):
            break
        number |= (byte[0] & 0x7F) << 7 * position
        if byte[0] < 0x80:
            return number
    return None


def _as_bytes(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _as_bytes(number >> 7)
