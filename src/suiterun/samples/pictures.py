"""Samples that are image files, in the order of their names."""

import glob
import os
from collections.abc import Iterator

from msgspec.structs import replace

from suiterun import globs
from suiterun.errors import InputError
from suiterun.spec.inputs import Sample, SampleSource
from suiterun.storage.files import File, unreadable_folders
from suiterun.tensors.images import ImageFormat, Resizing, image_tensor
from suiterun.tensors.types import dtype_named

SUFFIXES = (
    ".avif",
    ".bmp",
    ".gif",
    ".heic",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
_LITTER = ("__MACOSX", "Thumbs.db", "desktop.ini", "lost+found")


class Pictures(SampleSource, frozen=True):
    names: tuple[str, ...]
    input: str
    dtype: str
    rank: int
    channels: int
    size: tuple[int, int] | None  # Height and width. None leaves each image its own.
    shorter_side: int | None
    wanted: ImageFormat
    resizing: Resizing | None = None  # A preprocessor's, in place of `shorter_side`.
    labels: tuple[int, ...] = ()

    @property
    def gives_labels(self) -> bool:
        return bool(self.labels)

    def total(self) -> int:
        return len(self.files)

    def read(self, start: int) -> Iterator[Sample]:
        for index in range(start, len(self.files)):
            path = self.files[index].path
            pixels = image_tensor(
                path, self.channels, self.size, self.dtype, self.wanted, self.resizing or Resizing(self.shorter_side)
            )
            tensor = pixels.astype(dtype_named(self.dtype)).reshape((1,) * (self.rank - 3) + pixels.shape)
            yield Sample(self.names[index], {self.input: tensor}, self.labels[index] if self.labels else None)

    def first(self, count: int) -> "Pictures":
        return replace(self, files=self.files[:count], names=self.names[:count], labels=self.labels[:count])

    def files_behind(self, start: int, stop: int) -> tuple[File, ...]:
        return self.files[start:stop]


def find_files(location: str, literal_root: str) -> dict[str, str]:
    """Returns the files' paths by name, in order. `literal_root`, the suite's folder, is not read as a glob."""
    root = literal_root if location.startswith(literal_root + "/") else ""
    if os.path.isdir(location):
        base, pattern = location, "**"
    elif os.path.lexists(location):
        base, pattern = os.path.dirname(location), glob.escape(os.path.basename(location))
    elif globs.is_glob(location[len(root) :]):
        base = os.path.dirname(root + globs.literal_prefix(location[len(root) :]))
        pattern = location[len(base) :].lstrip("/")
    else:
        raise InputError(f"there is no folder {location}")
    if unreadable := [name for name in unreadable_folders(pattern, base) if name not in _LITTER]:
        raise InputError(f"cannot read {os.path.join(base, unreadable[0])}: Permission denied")
    names = sorted(set(glob.glob(pattern, root_dir=base, recursive=True)))
    paths = {name: os.path.join(base, name) for name in names if set(name.split("/")).isdisjoint(_LITTER)}
    return {
        name.encode(errors="backslashreplace").decode(): path for name, path in paths.items() if not os.path.isdir(path)
    }
