"""References to files, safe file names, and writes that leave either the old file or the whole new one."""

import functools
import glob
import os
import re
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
import xxhash

_SMALL = 1 << 14
_LFS_POINTER = b"version https://git-lfs"


class File(msgspec.Struct, frozen=True):
    """A file that work needs. Every such path is wrapped in this type, so that a cluster can ship it."""

    path: str
    companions: tuple[str, ...] = ()  # Files that must lie beside it, such as external weights.

    def paths(self) -> list[str]:
        return [self.path, *self.companion_paths()]

    def companion_paths(self) -> list[str]:
        return [os.path.join(os.path.dirname(self.path), name) for name in self.companions]

    def total_bytes(self) -> int:
        """Returns the size on disk of the file and its companions."""
        return sum(map(os.path.getsize, self.paths()))


class Artifact(msgspec.Struct, frozen=True):
    """A file that belongs in the output folder, under the name `relative`."""

    relative: str
    file: File


def digest_of(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(parts, order="deterministic"))


def digest_of_bytes(parts: Iterable[bytes | memoryview]) -> str:
    state = xxhash.xxh3_128()
    for part in parts:
        state.update(part)
    return state.hexdigest()


def digest_of_file(path: str | Path) -> str:
    if (content := read_if_small(path)) is not None:
        return xxhash.xxh3_128_hexdigest(content)
    with open(path, "rb") as stream:
        return digest_of_bytes(iter(lambda: stream.read(1 << 20), b""))


@functools.cache
def own_build() -> str:
    """Tells this suiterun from every other, as its version does not between releases."""
    tree = os.walk(Path(__file__).parent.parent)
    sources = sorted(f"{folder}/{name}" for folder, _, names in tree for name in names if name.endswith(".py"))
    return digest_of([digest_of_file(source) for source in sources])[:16]


def lfs_hint(path: str) -> str:
    """Words to add to an error if the file is only a pointer, as a clone without Git LFS leaves."""
    try:
        with open(path, "rb") as stream:
            pointer = stream.read(len(_LFS_POINTER)) == _LFS_POINTER
    except (OSError, ValueError):
        return ""
    return " (it is a Git LFS pointer: run `git lfs pull`)" if pointer else ""


def read_if_small(path: str | Path) -> bytes | None:
    """Reads a small file directly. In a tree of thousands of tests, `open` costs more than the reading."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        content = os.read(descriptor, _SMALL)
    finally:
        os.close(descriptor)
    return content if len(content) < _SMALL else None


def read_bytes(path: str) -> bytes:
    content = read_if_small(path)
    return Path(path).read_bytes() if content is None else content


def safe_name(text: str) -> str:
    """A file name that reads like `text`, and differs whenever `text` does."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", text).strip(".-")[:80]
    return text if text and plain == text else f"{plain}-{xxhash.xxh32_hexdigest(text.encode(errors='replace'))}"


@contextmanager
def replacing(path: str | Path) -> Iterator[BinaryIO]:
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.getpid()}-{threading.get_native_id()}.part")
    try:
        with open(draft, "wb", _SMALL) as stream:
            yield stream
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def copy_file(source: str | Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)


def unreadable_folders(pattern: str, base: str) -> list[str]:
    """The folders, relative to `base`, that a glob leads into and this user may not read. `glob` passes them over."""
    parts = pattern.rstrip("/").split("/")
    prefixes = ["/".join(parts[:end]) for end in range(1, len(parts) + (parts[-1] == "**"))]
    folders = {found for own in prefixes for found in glob.glob(own, root_dir=base, recursive=True)}
    paths = {folder.rstrip("/"): os.path.join(base, folder) for folder in sorted({"", *folders})}
    return [name for name, path in paths.items() if os.path.isdir(path) and not os.access(path, os.R_OK | os.X_OK)]
