"""Memory that suiterun shares with one worker, so that large messages need not go through the socket.

It has a few buffers, each with a side for a request and a side for its reply. suiterun lends a buffer with a request.
Workers start before NumPy is imported, so this does not import it.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable, Sequence

BUFFERS = 4
WORTH_A_BUFFER, SIDE_BYTES = 64 << 10, 64 << 20  # Beyond that, pages that stay resident cost more than they save.
_SIZE = 2 * BUFFERS * SIDE_BYTES
REQUEST, REPLY = 0, 1
_Copy = Callable[[memoryview, bytes | memoryview], None]


def new_descriptor() -> int | None:
    """Creates the shared memory, or returns None where the system allows none. Only written pages take memory."""
    try:
        descriptor = os.memfd_create("suiterun")
    except (AttributeError, OSError):
        return None
    try:
        os.ftruncate(descriptor, _SIZE)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def address_of(descriptor: int) -> list[int]:
    status = os.fstat(descriptor)
    return [descriptor, status.st_dev, status.st_ino]


def _copy(destination: memoryview, source: bytes | memoryview) -> None:
    destination[:] = source


class SharedBuffers:
    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, _SIZE)

    @classmethod
    def at(cls, address: list[int] | None) -> SharedBuffers | None:
        """Opens the buffers. Returns None if a launcher has closed the descriptor, or reused it."""
        try:
            return cls(address[0]) if address and address_of(address[0]) == address else None
        except OSError:
            return None

    def view(self, buffer: int, side: int, size: int) -> memoryview:
        start = (2 * buffer + side) * SIDE_BYTES
        return memoryview(self._memory)[start : start + size]

    def put(self, buffer: int, side: int, parts: Sequence[bytes | memoryview], copy: _Copy = _copy) -> int:
        """Returns their size, or 0 if they belong in the socket."""
        size = sum(map(len, parts))
        if not WORTH_A_BUFFER <= size <= SIDE_BYTES:
            return 0
        room = self.view(buffer, side, size)
        for part in parts:
            copy(room[: len(part)], part)
            room = room[len(part) :]
        return size
