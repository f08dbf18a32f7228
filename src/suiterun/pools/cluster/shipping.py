"""Carries work and results between machines that share no file system.

Every `File` inside a value is replaced by a parcel: its content's hash, and the way to fetch that
content. The receiver fetches it only if its cache lacks that hash.
"""

import io
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from suiterun.storage.cache import Cache
from suiterun.storage.files import File, digest_of

_BLOCK = 64 << 20


class Parcel(NamedTuple):
    name: str
    companions: tuple[str, ...]
    blocks: list[list[Any]]  # For the file and each companion, what `put` made of each block.


class Shipment(NamedTuple):
    pickled: bytes
    parcels: dict[str, Parcel]


class Sender:
    def __init__(self, cache: Cache, put: Callable[[bytes], Any]) -> None:
        self._cache, self._put = cache, put
        self._parcels: dict[str, Parcel] = {}

    def pack(self, value: object) -> Shipment:
        parcels: dict[str, Parcel] = {}
        stream = io.BytesIO()

        class Packer(pickle.Pickler):
            def persistent_id(_, item: object) -> str | None:
                key = self._parcel_for(item) if isinstance(item, File) else None
                if key:
                    parcels[key] = self._parcels[key]
                return key

        Packer(stream).dump(value)
        return Shipment(stream.getvalue(), parcels)

    def _parcel_for(self, file: File) -> str | None:
        paths, name = file.paths(), os.path.basename(file.path)
        try:
            key = digest_of("parcel 2", name, file.companions, [self._cache.contents.digest(path) for path in paths])
            if key not in self._parcels:
                blocks = [self._blocks(path) for path in paths]
                self._cache.contents.confirm(paths)
                self._parcels[key] = Parcel(name, file.companions, blocks)
        except OSError:  # The job that needs it will say that it cannot be read.
            return None
        return key

    def _blocks(self, path: str) -> list[Any]:
        with open(path, "rb") as stream:
            return [self._put(block) for block in iter(lambda: stream.read(_BLOCK), b"")]


def unpack(shipment: Shipment, cache: Cache, get: Callable[[Any], bytes]) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, key: str) -> File:
            parcel = shipment.parcels[key]

            def fill(folder: Path) -> None:
                for name, blocks in zip([parcel.name, *parcel.companions], parcel.blocks, strict=True):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    with open(folder / name, "wb") as stream:
                        stream.writelines(map(get, blocks))

            return File(str(cache.folder(key, fill) / parcel.name), parcel.companions)

    return Unpacker(io.BytesIO(shipment.pickled)).load()
