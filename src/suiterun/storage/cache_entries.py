"""The cache's two kinds of entry, files and folders. Each shows by itself that suiterun wrote it, and is whole.

Several users can share them, whatever their umasks are.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from suiterun.storage.contents import is_settled, stamp_of
from suiterun.storage.files import digest_of, digest_of_bytes, replacing
from suiterun.storage.ownership import LEDGER, OwnedFolder

CONTENT = "content"
#: Marks a folder entry that a runtime fills as it likes.
WORKSPACE_MARK = ".suiterun-workspace"
_CHECKSUM_BYTES = 64  # Padded, so that the tensors after it stay aligned.
_CHECKSUM = re.compile(rb"[0-9a-f]{32}\0{32}")
CHECKED = "checked"  # The files' stamps when they were last found whole.
_GROUP, _EVERYONE = 0o070, 0o077


def write_file(path: str, parts: list[bytes | memoryview]) -> None:
    with replacing(path) as stream:
        stream.write(digest_of_bytes(parts).encode().ljust(_CHECKSUM_BYTES, b"\0"))
        stream.writelines(parts)


def read_file(path: str) -> memoryview | None:
    """What `write_file` stored, or None if it is missing or damaged."""
    try:
        descriptor = os.open(path, os.O_RDONLY)  # `open` makes twice the system calls, each a turn for other threads.
        try:
            data = unread = np.empty(os.fstat(descriptor).st_size, np.uint8).data
            while unread and (length := os.readv(descriptor, [unread])):
                unread = unread[length:]
        finally:
            os.close(descriptor)
    except OSError:
        return None
    content = data[_CHECKSUM_BYTES:]
    return content if data[:32] == digest_of_bytes([content]).encode() else None


def seal_folder(entry: Path) -> None:
    with OwnedFolder(entry) as folder:
        for file in list(_files_in(entry / CONTENT)):
            folder.claim(os.path.relpath(file.path, entry))
        with folder.writing(CHECKED):
            pass


def folder_is_whole(entry: Path) -> bool:
    """Whether it holds what it was sealed with, and nothing more. Files are read only if their stamps changed."""
    try:
        files = {
            file.path[len(str(entry)) + 1 :]: file.stat(follow_symlinks=False) for file in _files_in(entry / CONTENT)
        }
        stamps = digest_of(sorted((ascii(name), stamp_of(status)) for name, status in files.items())).encode()
        if (entry / CHECKED).read_bytes() == stamps:
            return True
        settled = all(map(is_settled, files.values()))
        with OwnedFolder(entry) as folder:
            if {*folder.listed()} != {*files, CHECKED} or not all(map(folder.owns, files)):
                return False
            if settled:
                with folder.writing(CHECKED) as stream:
                    stream.write(stamps)
    except OSError:
        return False
    return True


def is_entry(path: str) -> bool:
    if os.path.islink(path):
        return False
    try:
        if os.path.isdir(path):
            names = set(os.listdir(path))
            return LEDGER in names or _is_unlisted_entry(names)
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as stream:
            return _CHECKSUM.fullmatch(stream.read(_CHECKSUM_BYTES)) is not None
    except OSError:
        return False


def _is_unlisted_entry(names: set[str]) -> bool:
    """A runtime's workspace, or a folder entry as suiterun 0.1.0 wrote them."""
    return WORKSPACE_MARK in names or names == {CONTENT, "seal"}


def remove(path: str) -> None:
    """Removes an entry. In a folder, whatever someone has added or edited stays."""
    if not is_entry(path):
        return
    if not os.path.isdir(path):
        os.unlink(path)
    elif _is_unlisted_entry(set(os.listdir(path))):
        shutil.rmtree(path)
    else:
        with OwnedFolder(Path(path)) as folder:
            folder.remove(folder.listed())
        os.unlink(os.path.join(path, LEDGER))
        for parent, _, _ in os.walk(path, topdown=False):
            with suppress(OSError):
                os.rmdir(parent)


def size_of(entry: os.DirEntry[str]) -> int:
    files = _files_in(entry.path) if entry.is_dir(follow_symlinks=False) else [entry]
    return sum(file.stat(follow_symlinks=False).st_size for file in files)


def _files_in(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    for item in os.scandir(folder):
        if item.is_dir(follow_symlinks=False):
            yield from _files_in(item.path)
        else:
            yield item


class Sharing:
    """Opens what a run writes to those who may write to the cache's own folder, and to nobody else."""

    def __init__(self, root: Path) -> None:
        status = root.stat()
        self._group = status.st_gid
        self._access = _EVERYONE if status.st_mode & stat.S_IWOTH else _GROUP if status.st_mode & stat.S_IWGRP else 0

    def open_up(self, path: str | Path) -> None:
        if not self._access:
            return
        with suppress(OSError):  # Another user's file is opened up by that user's runs.
            mode = os.lstat(path).st_mode
            wanted = mode | self._access & (0o777 if stat.S_ISDIR(mode) else 0o666)
            if not stat.S_ISLNK(mode):
                os.chmod(path, wanted)
                os.chown(path, -1, self._group)

    def open_up_tree(self, folder: Path) -> None:
        for path in (folder, *folder.rglob("*")) if self._access else ():
            self.open_up(path)
