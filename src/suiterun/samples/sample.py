"""What every kind of source gives."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from suiterun.storage.files import File
from suiterun.tensors.raw import Values


class Sample(NamedTuple):
    name: str
    values: Values  # The inputs as a batch of this one sample would have them.


class SampleSource(Struct, frozen=True):
    """Its methods raise InputError."""

    files: tuple[File, ...]

    def total(self) -> int:
        raise NotImplementedError

    def read(self, start: int) -> Iterator[Sample]:
        raise NotImplementedError

    def first(self, count: int) -> "SampleSource":
        """Without the files that only later samples need."""
        return self

    def files_behind(self, start: int, stop: int) -> tuple[File, ...]:
        """Those that these samples are read from."""
        return self.files
