"""What each file held when the run first read it, so that no result names bytes other than those it tested."""

import os
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import xxhash

from suiterun.errors import InputError
from suiterun.storage.files import digest_of_file, read_bytes, read_if_small

_SETTLED_SECONDS = 2  # A file that changed more recently could change again within one tick of its clock.
_MOST_HELD = 32 << 20

Stamp = tuple[int, int, int, int, int]


def stamp_of(status: os.stat_result) -> Stamp:
    """Returns a stamp that changes whenever the content may have. Unlike mtime, ctime cannot be set back."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_settled(status: os.stat_result) -> bool:
    return time.time() - status.st_ctime >= _SETTLED_SECONDS


class FileChanged(InputError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path} changed during this run, so this job was not judged; run it again")


class _Pin(NamedTuple):
    digest: str
    stamp: Stamp | None  # While the file has it, there is no need to read it again.


class Contents:
    def __init__(self, compute_digest: Callable[[str, os.stat_result], str]) -> None:
        self._compute_digest = compute_digest
        self._pins: dict[str, _Pin] = {}
        self._held: dict[str, bytes] = {}
        self._room = _MOST_HELD

    def digest(self, path: str) -> str:
        """A file's content hash, fixed for the rest of this run."""
        if path not in self._pins:
            status = os.stat(path)
            self.pin(path, self._compute_digest(path, status), status)
        return self._pins[path].digest

    def pin(self, path: str, digest: str, before_reading: os.stat_result | None = None) -> None:
        trusted = before_reading is not None and is_settled(before_reading)
        self._pins.setdefault(path, _Pin(digest, stamp_of(before_reading) if before_reading and trusted else None))

    def hold(self, path: str) -> str:
        """The digest of a file of stored data. A small one stays in memory, so that it is read only once."""
        if path not in self._pins and self._room > 0 and (content := read_if_small(path)) is not None:
            self._held[path], self._room = content, self._room - len(content)
            self._pins[path] = _Pin(xxhash.xxh3_128_hexdigest(content), None)
        return self.digest(path)

    def read(self, path: str) -> bytes:
        """Returns the bytes that were pinned, or raises FileChanged."""
        if path in self._held:
            return self._held[path]
        content = read_bytes(path)
        if path in self._pins and xxhash.xxh3_128_hexdigest(content) != self._pins[path].digest:
            raise FileChanged(path)
        return content

    def pinned(self) -> list[str]:
        return list(self._pins)

    def stamps(self, paths: Iterable[str]) -> list[Stamp]:
        """Returns the stamps under which the pinned files are right. A file with its stamp later had it all along."""
        return [pin.stamp or self._confirm(path, pin) for path in paths if (pin := self._pins.get(path))]

    def confirm(self, paths: Iterable[str]) -> list[Stamp]:
        """Returns the pinned files' present stamps. Raises FileChanged unless each still holds what it did."""
        return [self._confirm(path, self._pins[path]) for path in paths if path in self._pins]

    def _confirm(self, path: str, pin: _Pin) -> Stamp:
        try:
            status = os.stat(path)
            if stamp_of(status) != pin.stamp:
                settled = is_settled(status)
                if digest_of_file(path) != pin.digest:
                    raise FileChanged(path)
                self._pins[path] = _Pin(pin.digest, stamp_of(status) if settled else None)
        except OSError:
            raise FileChanged(path) from None
        return stamp_of(status)
