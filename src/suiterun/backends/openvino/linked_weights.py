"""OpenVINO refuses weights that are symbolic links out of the model's folder, which is all that a hub's cache holds."""

from __future__ import annotations

import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

# An entry of a tensor's `external_data`, as protobuf writes it, up to the length of its value. A worker has no onnx.
_LOCATION = re.compile(rb"\n\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")


@contextmanager
def without_links(path: str) -> Iterator[str | None]:
    """The same model among plain files, or None if it has no linked weights."""
    folder = os.path.dirname(path)
    real = {name: os.path.realpath(os.path.join(folder, name)) for name in _weight_files(path)}
    if all(place == os.path.join(os.path.dirname(os.path.realpath(path)), name) for name, place in real.items()):
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="suiterun-openvino-") as plain:
        for name, place in {**real, os.path.basename(path): os.path.realpath(path)}.items():
            os.makedirs(os.path.dirname(os.path.join(plain, name)), exist_ok=True)
            try:
                os.link(place, os.path.join(plain, name))
            except OSError:  # It is on another file system, or another user's.
                shutil.copyfile(place, os.path.join(plain, name))
        yield os.path.join(plain, os.path.basename(path))


def _weight_files(path: str) -> set[str]:
    names = set()
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for found in _LOCATION.finditer(content):
            length = sum((byte & 127) << 7 * place for place, byte in enumerate(found[1]))
            names.add(os.path.normpath(os.fsdecode(content[found.end() : found.end() + length])))
    inside = (name for name in names if not os.path.isabs(name) and name.split(os.sep)[0] != os.pardir)
    return {name for name in inside if os.path.isfile(os.path.join(os.path.dirname(path), name))}
