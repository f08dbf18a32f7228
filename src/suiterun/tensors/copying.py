"""Copies large buffers on two threads: a device is idle while its output is copied, and one core reads slowly."""

from __future__ import annotations

import threading
from queue import Empty, SimpleQueue

import numpy as np

_WORTH_SHARING = 1 << 20
_OWN_SHARE = 0.6  # The other thread must wake first.


class Copier:
    """Copies buffers with the help of a second thread. Only one thread may use it."""

    def __init__(self) -> None:
        self._offered: SimpleQueue[tuple[memoryview, memoryview]] = SimpleQueue()
        self._done: SimpleQueue[None] = SimpleQueue()
        self._helper: threading.Thread | None = None

    def copy(self, destination: memoryview, source: bytes | memoryview) -> None:
        if len(source) < _WORTH_SHARING:
            destination[:] = source
            return
        if not self._helper:
            self._helper = threading.Thread(target=self._help, daemon=True)
            self._helper.start()
        source, cut = memoryview(source), int(len(source) * _OWN_SHARE)
        self._offered.put((destination[cut:], source[cut:]))
        _copy_without_gil(destination[:cut], source[:cut])
        try:
            _copy_without_gil(*self._offered.get_nowait())  # No core was free for the helper.
        except Empty:
            self._done.get()

    def _help(self) -> None:
        while True:
            _copy_without_gil(*self._offered.get())
            self._done.put(None)


def _copy_without_gil(destination: memoryview, source: memoryview) -> None:
    np.frombuffer(destination, np.uint8)[:] = np.frombuffer(source, np.uint8)
