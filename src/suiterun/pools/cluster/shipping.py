"""Carries work and results between machines that share no file system.

Every `File` inside a value is replaced by a parcel: its content's hash, and the way to fetch that
content. The receiver fetches it only if its cache lacks that hash. A `Handle` is replaced by what it stands for.
"""

import copyreg
import io
import os
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from suiterun.storage.cache import Cache
from suiterun.storage.files import File, digest_of, read_if_small

_BLOCK = 64 << 20


class Parcel(NamedTuple):
    name: str
    companions: tuple[str, ...]
    blocks: list[list[Any]]  # For the file and each companion, what `put` made of each block.


class Shipment(NamedTuple):
    pickled: bytes
    parcels: dict[str, Parcel]


class Handle(NamedTuple):
    """Stands for a value that a task left on the cluster, and that the driver never sees."""

    store: Any  # Ray's reference to a list of shipments.
    position: int
    nodes: list[str]  # Those that can make it again if it is lost.


class Sender:
    def __init__(self, cache: Cache, put: Callable[[bytes], Any]) -> None:
        self._cache, self._put = cache, put
        self._parcels: dict[str, Parcel] = {}

    def pack(self, value: object, handles: list[Handle] | None = None) -> Shipment:
        """Packs a value.

        `handles` gets the handles in it, and the receiver must be given their values in that order.
        """
        parcels: dict[str, Parcel] = {}
        stream = io.BytesIO()

        def reduce_file(file: File) -> Any:
            if not (key := self._parcel_for(file)):
                return File, (file.path, file.companions)
            parcels[key] = self._parcels[key]
            return _parcel_named, (key,)

        def reduce_handle(handle: Handle) -> Any:
            assert handles is not None
            handles.append(handle)
            return _value_of_handle, (len(handles) - 1,)

        packer = pickle.Pickler(stream)
        packer.dispatch_table = copyreg.dispatch_table | {File: reduce_file, Handle: reduce_handle}
        packer.dump(value)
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
        if (content := read_if_small(path)) is not None:
            return [self._put(content)]
        with open(path, "rb") as stream:
            return [self._put(block) for block in iter(lambda: stream.read(_BLOCK), b"")]


def _parcel_named(_: str) -> File:
    """Only lends its name to a pickle, as does the next function. `unpack` answers for both."""
    raise NotImplementedError


def _value_of_handle(_: int) -> Any:
    raise NotImplementedError


def unpack(shipment: Shipment, cache: Cache, get: Callable[[Any], bytes], relayed: Sequence[Shipment] = ()) -> Any:
    """Unpacks a value. `relayed` holds the values of its handles."""

    def file_of(key: str) -> File:
        parcel = shipment.parcels[key]

        def fill(folder: Path) -> None:
            for name, blocks in zip([parcel.name, *parcel.companions], parcel.blocks, strict=True):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with open(folder / name, "wb") as stream:
                    stream.writelines(map(get, blocks))

        return File(str(cache.folder(key, fill) / parcel.name), parcel.companions)

    answers: dict[Any, Any] = {
        _parcel_named: file_of,
        _value_of_handle: lambda number: unpack(relayed[number], cache, bytes),
    }

    class Unpacker(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return answers.get(found, found)

    return Unpacker(io.BytesIO(shipment.pickled)).load()
