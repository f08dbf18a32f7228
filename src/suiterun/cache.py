"""The folder that runs share: reference outputs, downloads, and what is known about large files.

Each run holds a lease, and touches every entry that it uses. Eviction spares whatever was touched
since the oldest live lease began.
"""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import xxhash

from suiterun.files import digest_of, digest_of_bytes, replacing

DEFAULT_SIZE = 20 << 30
_WORTH_AN_ENTRY = 256 << 10
_SETTLED_SECONDS = 2  # A file that changed more recently could change again within one tick of its clock.
_CHECKSUM_BYTES = 64  # Padded, so that the tensors after it stay aligned.
_ENTRIES = "entries-1"


class Cache:
    def __init__(self, root: Path | None, size: int = DEFAULT_SIZE) -> None:
        """With no `root`, nothing outlives the run."""
        self.temporary = root is None
        self.root = (root or Path(tempfile.mkdtemp(prefix="suiterun-"))).absolute()
        self.size = size
        self._entries = str(self.root / _ENTRIES)
        self._digests: dict[str, str] = {}
        self._earlier_notes: dict[str, bytes] = {}
        self._notes: dict[str, bytes] = {}
        self._grew = size != DEFAULT_SIZE
        os.makedirs(self._entries, exist_ok=True)
        (self.root / "runs").mkdir(exist_ok=True)
        with self._guard(fcntl.LOCK_SH):
            self.scratch = Path(tempfile.mkdtemp(dir=self.root / "runs"))
            self._lease = os.open(self.scratch / "lease", os.O_CREAT | os.O_RDWR)
            fcntl.flock(self._lease, fcntl.LOCK_EX)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.root if self.temporary else self.scratch, ignore_errors=True)
        os.close(self._lease)
        if self._grew and not self.temporary:
            with suppress(OSError):
                self.evict()

    def new_folder(self) -> Path:
        """A folder that is removed when the run ends."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def path(self, key: str) -> str:
        return f"{self._entries}/{key}"

    def claim(self, key: str) -> bool:
        """Say whether the entry exists, and if so keep it for as long as this run lasts."""
        with self._guard(fcntl.LOCK_SH):
            try:
                os.utime(self.path(key))
            except FileNotFoundError:
                return False
        return True

    def get(self, key: str) -> memoryview | None:
        return read_entry(self.path(key)) if self.claim(key) else None

    def put(self, key: str, parts: list[bytes | memoryview]) -> None:
        self._grew = True
        with replacing(self.path(key)) as stream:
            stream.write(digest_of_bytes(parts).encode().ljust(_CHECKSUM_BYTES, b"\0"))
            stream.writelines(parts)

    def folder(self, key: str, fill: Callable[[Path], object]) -> Path:
        """An entry that is a folder. It is filled once, and again if a file in it was changed or lost."""
        entry = Path(self.path(key))
        content = entry / "content"
        with _locked(self.root / f"fill-{xxhash.xxh32_intdigest(key.encode()) % 64}.lock", fcntl.LOCK_EX):
            if not self.claim(key) or not _sealed(entry):
                self._grew = True
                draft = self.new_folder()
                (draft / "content").mkdir()
                fill(draft / "content")
                (draft / "seal").write_text(_listing(draft / "content"))
                shutil.rmtree(entry, ignore_errors=True)
                os.utime(draft)
                draft.rename(entry)
        return content

    def remember(self, path: str, topic: str, compute: Callable[[], bytes]) -> bytes:
        """Something about a file, computed again whenever its size, inode, mtime or ctime changes."""
        stat = os.stat(path)
        if time.time() - stat.st_ctime < _SETTLED_SECONDS:
            return compute()
        stamp = f"{topic} {stat.st_dev} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        if stat.st_size < _WORTH_AN_ENTRY:
            self._notes[stamp] = self._earlier_notes.get(stamp) or compute()
            return self._notes[stamp]
        if (known := self.get(key := digest_of(stamp))) is not None:
            return bytes(known)
        answer = compute()
        self.put(key, [answer])
        return answer

    @contextmanager
    def notebook(self, name: str) -> Iterator[None]:
        """Within this, what is remembered of small files shares one entry: an entry each would save no time."""
        key = digest_of("notebook", name)
        stored = self.get(key)
        earlier = msgspec.msgpack.decode(stored, type=dict[str, bytes]) if stored else {}
        self._earlier_notes, self._notes = earlier, {}
        yield
        if not self._notes.keys() <= earlier.keys():
            self.put(key, [msgspec.msgpack.encode(self._notes)])

    def digest(self, path: str) -> str:
        """A file's content hash, fixed for the rest of this run."""
        if path not in self._digests:
            self._digests[path] = self.remember(path, "digest", lambda: _hash_file(path).encode()).decode()
        return self._digests[path]

    @contextmanager
    def _guard(self, mode: int) -> Iterator[None]:
        with _locked(f"{self.root}/evict.lock", mode):
            yield

    def evict(self) -> None:
        with self._guard(fcntl.LOCK_EX):
            in_use_since = min(self._live_leases(), default=time.time() + 1)
            entries = sorted((item.stat().st_mtime, item.path, _size_of(item)) for item in os.scandir(self._entries))
            excess = sum(size for _, _, size in entries) - self.size
            for used, path, size in entries:
                if excess <= 0 or used >= in_use_since:
                    break
                (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)
                excess -= size

    def _live_leases(self) -> Iterator[float]:
        """When each live run began. What killed runs left behind is removed on the way."""
        for run in (self.root / "runs").iterdir():
            try:
                with _locked(run / "lease", fcntl.LOCK_EX | fcntl.LOCK_NB):
                    shutil.rmtree(run, ignore_errors=True)
            except BlockingIOError:
                yield (run / "lease").stat().st_mtime


def read_entry(path: str) -> memoryview | None:
    """What `Cache.put` stored, or None if it is missing or damaged."""
    try:
        with open(path, "rb") as stream:
            data = np.empty(os.fstat(stream.fileno()).st_size, np.uint8).data
            stream.readinto(data)
    except OSError:
        return None
    content = data[_CHECKSUM_BYTES:]
    return content if data[:32] == digest_of_bytes([content]).encode() else None


@contextmanager
def _locked(path: str | Path, mode: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o666)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def _hash_file(path: str) -> str:
    with open(path, "rb") as stream:
        return digest_of_bytes(iter(lambda: stream.read(1 << 20), b""))


def _files_in(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    for item in os.scandir(folder):
        if item.is_dir(follow_symlinks=False):
            yield from _files_in(item.path)
        else:
            yield item


def _listing(folder: Path) -> str:
    start = len(str(folder))
    stats = ((item.path[start:], item.stat(follow_symlinks=False)) for item in _files_in(folder))
    return digest_of(sorted((ascii(name), stat.st_size, stat.st_mtime_ns) for name, stat in stats))


def _sealed(entry: Path) -> bool:
    try:
        return (entry / "seal").read_bytes() == _listing(entry / "content").encode()
    except OSError:
        return False


def _size_of(entry: os.DirEntry[str]) -> int:
    items = _files_in(entry.path) if entry.is_dir() else [entry]
    return sum(item.stat(follow_symlinks=False).st_size for item in items)
