"""Keeps a batch's reference outputs, and gives them to its checks.

An output that is large or was slow to compute gets a cache entry of its own. For the others a file would cost more than
the run. They share one entry for the batch, called a pack, in which the next night finds them by the same keys.
"""

import itertools
from contextlib import suppress

import msgspec
from msgspec import Struct

from suiterun.checks.feeds import Step
from suiterun.checks.oracles import LeftOut, Oracle, ReferenceFailed
from suiterun.spec.loading import LoadSpec
from suiterun.storage.cache import Cache
from suiterun.storage.cache_entries import read_file, remove, write_file
from suiterun.storage.files import File
from suiterun.tensors import wire
from suiterun.tensors.raw import Values
from suiterun.tensors.types import from_bits

_SMALL_BYTES, _QUICK_SECONDS = 16 << 10, 0.005
_PACK_BYTES = 8 << 20
_KEPT_FROM_EARLIER = 512  # Outputs of runs with other filters or inputs.


class Expected(Struct, frozen=True, omit_defaults=True):
    """A case's reference outputs, by their key for each draw, or why there are none."""

    case: str
    draws: tuple[str, ...] = ()
    problem: str = ""
    log: str = ""
    refused: dict[int, str] = {}  # Further draws, with the reason.
    stood_in: str = ""  # Why the reference did not give them, but the job's `stand_in`.


class References(Struct, frozen=True):
    """What the reference hands to the targets' batches. It is small, however many cases there are."""

    index: File | None = None
    entries: dict[str, File] = {}  # By key.
    pack: str = ""  # Its name in the cache.
    problem: str = ""  # Why there is no index.
    measurements: dict[str, File] = {}  # Of rounding, as far as it was measured ahead.


class _Index(Struct):
    cases: dict[str, Expected]
    packed: dict[str, bytes]


class ReferenceWriter:
    def __init__(self, cache: Cache, pack: str) -> None:
        self._cache, self._pack = cache, pack
        stored = cache.get(pack)
        self._earlier = msgspec.msgpack.decode(stored, type=dict[str, bytes]) if stored else {}
        self._packed: dict[str, bytes] = {}
        self._entries: dict[str, File] = {}
        self._room = _PACK_BYTES
        self.seconds = 0.0  # That the runs of the new outputs took.

    def has(self, key: str) -> bool:
        if content := self._packed.get(key) or self._earlier.get(key):
            self._packed[key], self._room = content, self._room - len(content)
        elif self._cache.get(key) is not None:
            self._entries[key] = File(self._cache.path(key))
        else:
            return False
        return True

    def put(self, key: str, parts: list[bytes | memoryview], seconds: float) -> None:
        size, self.seconds = sum(map(len, parts)), self.seconds + seconds
        if size < min(_SMALL_BYTES, self._room) and seconds < _QUICK_SECONDS:
            self._packed[key], self._room = b"".join(parts), self._room - size
        else:
            self._cache.put(key, parts)
            self._entries[key] = File(self._cache.path(key))

    def close(self, cases: dict[str, Expected]) -> References:
        if not self._packed.keys() <= self._earlier.keys():
            others = dict(itertools.islice(self._earlier.items(), _KEPT_FROM_EARLIER))
            self._cache.put(self._pack, [msgspec.msgpack.encode(self._packed | others)])
        index = self._cache.new_name()  # This run's own, since another may replace the pack.
        write_file(index, [msgspec.msgpack.encode(_Index(cases, self._packed))])
        return References(File(index), self._entries, self._pack)


class ReferenceReader:
    LOST = "the reference's outputs were removed from the cache, or damaged, during this run"

    def __init__(self, references: References, cache: Cache) -> None:
        self._references, self._cache = references, cache
        content = read_file(references.index.path) if references.index else None
        self._index = msgspec.msgpack.decode(content, type=_Index) if content else _Index({}, {})

    @property
    def has_stand_in(self) -> bool:
        return any(expected.stood_in for expected in self._index.cases.values())

    def of(self, case: str) -> Expected:
        return self._index.cases.get(case) or Expected(case, problem=self._references.problem or self.LOST)

    def read(self, key: str) -> memoryview | None:
        if packed := self._index.packed.get(key):
            return memoryview(packed)
        return read_file(self._references.entries[key].path)

    def correct(self, key: str, parts: list[bytes | memoryview]) -> None:
        if key in self._index.packed:
            self._index.packed[key] = b"".join(parts)
            with suppress(OSError):
                remove(self._cache.path(self._references.pack))
        else:
            write_file(self._references.entries[key].path, parts)


class ReferenceOutputs(Oracle):
    def __init__(self, load: LoadSpec, expected: Expected, reader: ReferenceReader) -> None:
        self.name, self.load, self._expected, self._reader = load.target.name, load, expected, reader
        self.stood_in = expected.stood_in

    def wants(self, draw: int) -> bool:
        return draw not in self._expected.refused

    def prepare(self, draw: int, step: Step) -> None:
        if draw in self._expected.refused:
            raise LeftOut(self._expected.refused[draw])

    def expected(self, draw: int) -> Values:
        content = self._reader.read(self._expected.draws[draw])
        if content is None:
            raise ReferenceFailed(self._reader.LOST)
        return wire.decode(content, from_bits)[1]

    def correct(self, draw: int, step: Step, outputs: Values) -> None:
        self._reader.correct(self._expected.draws[draw], wire.encode({}, outputs))
