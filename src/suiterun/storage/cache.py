"""The folder that runs share: reference outputs, downloads, and what is known about large files.

Each run holds a lease, and touches every entry that it uses. Eviction spares whatever was touched
since the oldest live lease began.
"""

import fcntl
import hashlib
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import msgspec
import xxhash

from suiterun.errors import some
from suiterun.storage import cache_entries
from suiterun.storage.cache_entries import Sharing
from suiterun.storage.contents import Contents, is_settled, stamp_of
from suiterun.storage.files import digest_of, digest_of_file, own_build
from suiterun.storage.ownership import numbered

DEFAULT_SIZE = 20 << 30
_SHARE_OF_A_JOB = 8  # One part in so many. Without a limit, a long job would drive out all else.
_WORTH_AN_ENTRY = 256 << 10
_ENTRIES = "entries-1"
_LEASE = b"This folder is scratch space of a suiterun run. It is removed once the run has ended.\n"


class Cache:
    def __init__(self, root: Path | None, size: int = DEFAULT_SIZE) -> None:
        """Opens the cache. With no `root`, nothing outlives the run."""
        self.temporary = root is None
        self.root = (root or Path(tempfile.mkdtemp(prefix="suiterun-"))).absolute()
        self.size = size
        self._entries = str(self.root / _ENTRIES)
        self.contents = Contents(self._digest)
        self._earlier_notes: dict[str, bytes] = {}
        self._notes: dict[str, bytes] | None = None  # Within a `notebook`.
        self._grew = size != DEFAULT_SIZE
        self.root.mkdir(parents=True, exist_ok=True)
        self._sharing = Sharing(self.root)
        self._opened_locks: set[str] = set()
        for folder in (self.root / _ENTRIES, self.root / "runs"):
            folder.mkdir(exist_ok=True)
            self._sharing.open_up(folder)
        with self._locked("evict", fcntl.LOCK_SH):
            self.scratch = Path(tempfile.mkdtemp(dir=self.root / "runs"))
            self._lease = os.open(self.scratch / "lease", os.O_CREAT | os.O_RDWR, 0o666)
            fcntl.flock(self._lease, fcntl.LOCK_EX)
            os.write(self._lease, _LEASE)
            self._sharing.open_up_tree(self.scratch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.root if self.temporary else self.scratch, ignore_errors=True)
        os.close(self._lease)
        if self._grew and not self.temporary:
            try:
                self.evict()
            except OSError as error:
                self._warn(f"{error.filename} cannot be used ({error.strerror})")

    @property
    def room_for_a_job(self) -> int:
        """The bytes that one job may fill with its reference's outputs, and again with its measurements."""
        return self.size // _SHARE_OF_A_JOB

    def new_folder(self) -> Path:
        """A folder that is removed when the run ends."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def new_name(self) -> str:
        """Returns a path for a file that is removed when the run ends."""
        return f"{self.scratch}/{os.urandom(12).hex()}"

    def path(self, key: str) -> str:
        return f"{self._entries}/{key}"

    def claim(self, key: str) -> bool:
        """Whether the entry exists. If it does, it is kept for as long as this run lasts."""
        if not os.access(self.path(key), os.F_OK):  # A miss needs no lock.
            return False
        with self._locked("evict", fcntl.LOCK_SH):
            try:
                os.utime(self.path(key))
            except (FileNotFoundError, PermissionError):  # Another user's private entry is made again.
                return False
        return True

    def get(self, key: str) -> memoryview | None:
        return cache_entries.read_file(self.path(key)) if self.claim(key) else None

    def put(self, key: str, parts: list[bytes | memoryview]) -> None:
        self._grew = True
        cache_entries.write_file(self.path(key), parts)
        self._sharing.open_up(self.path(key))

    def folder(self, key: str, fill: Callable[[Path], object]) -> Path:
        """An entry that is a folder. It is filled once, and again if a file in it was changed, lost or added."""
        with self._locked(f"fill-{xxhash.xxh32_intdigest(key.encode()) % 64}", fcntl.LOCK_EX):
            for name in numbered(key):
                entry = Path(self.path(name))
                if cache_entries.is_entry(str(entry)) and self.claim(name) and cache_entries.folder_is_whole(entry):
                    self._sharing.open_up(entry / cache_entries.CHECKED)
                    break
                with suppress(PermissionError):
                    cache_entries.remove(str(entry))
                if not os.path.lexists(entry):  # Else someone's edits, or another user's files, are left there.
                    self._fill(entry, fill)
                    break
        return entry / cache_entries.CONTENT

    def _fill(self, entry: Path, fill: Callable[[Path], object]) -> None:
        self._grew = True
        draft = self.new_folder()
        (draft / cache_entries.CONTENT).mkdir()
        fill(draft / cache_entries.CONTENT)
        cache_entries.seal_folder(draft)
        self._sharing.open_up_tree(draft)
        os.utime(draft)
        draft.rename(entry)

    def workspace(self, key: str) -> str:
        """A folder in which a runtime keeps what it likes between runs."""
        os.makedirs(self.path(key), exist_ok=True)
        Path(self.path(key), cache_entries.WORKSPACE_MARK).touch()
        self._sharing.open_up_tree(Path(self.path(key)))
        self.claim(key)
        return self.path(key)

    def remember(
        self, path: str, topic: str, compute: Callable[[], bytes], status: os.stat_result | None = None
    ) -> bytes:
        """Returns a fact about a file. It is computed again whenever the file or suiterun itself may have changed."""
        status = status or os.stat(path)
        if not is_settled(status):
            return compute()
        stamp = f"{topic} {own_build()} {stamp_of(status)}"
        if status.st_size < _WORTH_AN_ENTRY and self._notes is not None:
            self._notes[stamp] = self._earlier_notes.get(stamp) or compute()
            return self._notes[stamp]
        if (known := self.get(key := digest_of(stamp))) is not None:
            return bytes(known)
        answer = compute()
        self.put(key, [answer])
        return answer

    @contextmanager
    def notebook(self, name: str) -> Iterator[None]:
        """Makes what is remembered of small files share one entry within the block.

        An entry each would save no time.
        """
        key = digest_of("notebook", name)
        stored = self.get(key)
        earlier = msgspec.msgpack.decode(stored, type=dict[str, bytes]) if stored else {}
        notes: dict[str, bytes] = {}
        self._earlier_notes, self._notes = earlier, notes
        try:
            yield
        finally:
            self._earlier_notes, self._notes = {}, None
        if not notes.keys() <= earlier.keys():
            self.put(key, [msgspec.msgpack.encode(notes)])

    def checksum(self, path: str, algorithm: str, heading: bytes = b"") -> str:
        """Returns the checksum of `heading` and then the file, to compare with what others publish."""

        def compute() -> bytes:
            with open(path, "rb") as stream:
                return hashlib.file_digest(stream, lambda: hashlib.new(algorithm, heading)).hexdigest().encode()

        return self.remember(path, algorithm, compute).decode()

    def _digest(self, path: str, status: os.stat_result) -> str:
        if status.st_size < _WORTH_AN_ENTRY:
            return digest_of_file(path)
        return self.remember(path, "digest", lambda: digest_of_file(path).encode(), status).decode()

    @contextmanager
    def _locked(self, name: str, mode: int) -> Iterator[None]:
        # Not in the root: where that is sticky, as /tmp is, Linux refuses O_CREAT on another user's file.
        descriptor = os.open(path := f"{self.root}/runs/{name}.lock", os.O_CREAT | os.O_RDWR, 0o666)
        try:
            if name not in self._opened_locks:
                self._opened_locks.add(name)
                self._sharing.open_up(path)
            fcntl.flock(descriptor, mode)
            yield
        finally:
            os.close(descriptor)

    def evict(self) -> None:
        """Removes the least recently used entries that are over the size. One that it cannot touch is named."""
        denied: list[str] = []

        @contextmanager
        def passing_over(path: str) -> Iterator[None]:
            try:
                with suppress(FileNotFoundError):  # A live run has just replaced it.
                    yield
            except PermissionError:
                denied.append(os.path.basename(path))

        with self._locked("evict", fcntl.LOCK_EX):
            in_use_since = min(self._live_leases(), default=time.time() + 1)
            found = []
            for item in os.scandir(self._entries):
                with passing_over(item.path):
                    found.append((item.stat(follow_symlinks=False).st_mtime, item.path, cache_entries.size_of(item)))
            if sum(size for _, _, size in found) > self.size:  # Telling which are ours means opening each.
                denied += [os.path.basename(path) for _, path, _ in found if _is_private(path)]
                entries = sorted(entry for entry in found if cache_entries.is_entry(entry[1]))
                excess = sum(size for _, _, size in entries) - self.size
                for used, path, size in entries:
                    if excess <= 0 or used >= in_use_since:
                        break
                    with passing_over(path):
                        cache_entries.remove(path)
                        excess -= size
        if denied:
            self._warn(f"this user may not read or remove {some(sorted(denied), 3)} in {_ENTRIES}")

    def _warn(self, why: str) -> None:
        logging.getLogger(__name__).warning(f"warning: the cache in {self.root} may outgrow --cache-size: {why}")

    def _live_leases(self) -> Iterator[float]:
        """Returns when each live run began. What this user's killed runs left behind is removed on the way."""
        for lease in (self.root / "runs").glob("*/lease"):
            if not os.path.isfile(lease):
                continue
            with suppress(FileNotFoundError, PermissionError), open(lease, "rb") as stream:
                status = os.fstat(stream.fileno())
                try:
                    fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield status.st_mtime
                    continue
                if status.st_uid == os.geteuid() and stream.read(len(_LEASE)) == _LEASE:
                    shutil.rmtree(lease.parent, ignore_errors=True)


def _is_private(path: str) -> bool:
    return os.path.exists(path) and not os.access(path, os.R_OK)
