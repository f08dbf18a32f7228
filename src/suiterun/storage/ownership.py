"""Folders that suiterun shares with the user. There it deletes or replaces only what it wrote, unchanged since.

Each such folder has a ledger of the files that suiterun wrote, with the digest of each. A file that the
ledger does not vouch for is the user's, so a lost or damaged ledger loses nothing.
"""

import errno
import fcntl
import itertools
import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from suiterun.storage.files import digest_of, digest_of_file, replacing

LEDGER = ".suiterun-files"
_HEADING = b"# suiterun wrote these files. It deletes one only while the digest fits.\n"
_GROWING = "growing"


class ForeignFile(OSError):
    def __init__(self, path: Path) -> None:
        super().__init__(errno.EEXIST, f"{path} was not written by suiterun, or has changed since")


def numbered(stem: str, suffix: str = "") -> Iterator[str]:
    """A name, and those to try when it is taken."""
    yield stem + suffix
    yield from (f"{stem}-{number}{suffix}" for number in itertools.count(2))


class OwnedFolder:
    """A folder that is shared with the user. Opening it raises BlockingIOError while another process has it open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path / LEDGER, os.O_CREAT | os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW, 0o666)
        self._ledger = open(descriptor, "r+b", buffering=0)  # noqa: SIM115
        try:
            fcntl.flock(self._ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self._ledger.close()
            raise
        content = self._ledger.read()
        self._digests = dict(_entries(content))
        self._tidy = False  # Whether the ledger holds `_digests` and nothing else.
        if not content.startswith(_HEADING):
            for name in self.written_without_digests(content):
                if self._is_file(name):
                    self._digests[name] = _digest(path / name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ledger.close()

    def written_without_digests(self, ledger: bytes) -> Iterable[str]:
        """The files that suiterun 0.1.0 left here, as far as they can be told."""
        return ()

    def listed(self) -> list[str]:
        return list(self._digests)

    def owns(self, name: str) -> bool:
        if name not in self._digests or not self._is_file(name):
            return False
        try:
            return self._digests[name] == _GROWING or self._digests[name] == _digest(self.path / name)
        except OSError:
            return False

    def is_foreign(self, name: str) -> bool:
        """Whether something of the user's has this name, or stands where a folder above it must be."""
        return not self.has_room_for(name) or (os.path.lexists(self.path / name) and not self.owns(name))

    def has_room_for(self, name: str) -> bool:
        """Whether a file can be written under this name. Links are not followed, since they lead out of the folder."""
        above = (self.path / folder for folder in Path(name).parents[:-1])
        return not any(folder.is_symlink() or (folder.exists() and not folder.is_dir()) for folder in above)

    def remove(self, names: Iterable[str]) -> None:
        """Removes those of the files that are suiterun's, and the folders that this leaves empty."""
        for name in names:
            if self.owns(name):
                (self.path / name).unlink()
                with suppress(OSError):
                    for folder in Path(name).parents[:-1]:
                        (self.path / folder).rmdir()
            if name in self._digests and not os.path.lexists(self.path / name):
                del self._digests[name]
                self._tidy = False

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """Opens a file for writing. It appears whole or not at all."""
        self._make_room(name)
        with replacing(self.path / name) as stream:
            yield stream
            stream.flush()
            self._note(name, digest_of_file(stream.name))

    def copy_in(self, name: str, source: str | Path) -> None:
        with open(source, "rb") as content, self.writing(name) as stream:
            shutil.copyfileobj(content, stream)

    def claim(self, name: str, growing: bool = False) -> None:
        """Lists a file that suiterun has just written as its own. A growing file stays so until it is claimed again."""
        self._note(name, _GROWING if growing else _digest(self.path / name))

    def _is_file(self, name: str) -> bool:
        if os.path.isabs(name) or ".." in Path(name).parts:
            return False
        try:
            mode = os.lstat(self.path / name).st_mode
            return self.has_room_for(name) and (stat.S_ISREG(mode) or stat.S_ISLNK(mode))
        except (OSError, ValueError):
            return False

    def _make_room(self, name: str) -> None:
        if self.is_foreign(name):
            raise ForeignFile(self.path / name)
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)

    def _note(self, name: str, digest: str) -> None:
        if self._tidy:
            text = _line(name, digest)
        else:
            self._ledger.truncate(0)
            text = _HEADING + b"".join(itertools.starmap(_line, [*self._digests.items(), (name, digest)]))
        self._tidy = False
        while text:
            text = text[self._ledger.write(text) :]
        self._digests[name], self._tidy = digest, True


def _digest(path: Path) -> str:
    """Returns a file's digest. For a link, such as an archive may hold, that covers where it points."""
    return digest_of("link", ascii(os.readlink(path))) if path.is_symlink() else digest_of_file(path)


def _line(name: str, digest: str) -> bytes:
    return f"{digest} {json.dumps(name)}\n".encode()


def _entries(ledger: bytes) -> Iterator[tuple[str, str]]:
    for line in ledger.splitlines():
        digest, _, quoted = line.partition(b" ")
        if quoted.startswith(b'"'):
            with suppress(ValueError):
                yield json.loads(quoted), digest.decode()
