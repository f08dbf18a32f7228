"""Samples that are arrays: along the first axis of an .npz or an .npy, or in Polygraphy's saved inputs."""

import base64
import io
import itertools
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple

import ijson
import numpy as np

from suiterun import limits
from suiterun.errors import InputError
from suiterun.spec.inputs import Sample, SampleSource
from suiterun.storage import archives
from suiterun.storage.files import lfs_hint
from suiterun.tensors.types import Array


class _Stored(NamedTuple):
    stream: IO[bytes]  # At the first value.
    shape: tuple[int, ...]
    in_fortran_order: bool
    dtype: np.dtype[Any]


class Arrays(SampleSource, frozen=True):
    ranks: dict[str, int | None]  # Of the model's inputs. An .npy is for the first.

    def total(self) -> int:
        with self._opened() as arrays:
            counts = {name: stored.shape[0] for name, stored in arrays.items()}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{name} has {number:,}" for name, number in counts.items())
            raise InputError(f"the arrays in {self.files[0].path} differ in their number of samples: {listed}")
        return max(counts.values(), default=0)

    def read(self, start: int) -> Iterator[Sample]:
        with self._opened() as arrays:
            columns = [_rows(stored, start) for stored in arrays.values()]
            for index, rows in enumerate(zip(*columns, strict=True), start):
                # With as many axes as its input, a row is that input whole. Otherwise it lacks the batch's axis.
                pairs = zip(arrays, rows, strict=True)
                values = {name: row if row.ndim == self.ranks.get(name) else row[None] for name, row in pairs}
                yield Sample(f"{os.path.basename(self.files[0].path)}[{index}]", values)

    @contextmanager
    def _opened(self) -> Iterator[dict[str, _Stored]]:
        path = self.files[0].path
        try:
            with ExitStack() as stack:
                streams: dict[str, IO[bytes]]
                if path.lower().endswith(".npy"):
                    streams = {next(iter(self.ranks)): stack.enter_context(open(path, "rb"))}
                else:
                    bundle = stack.enter_context(zipfile.ZipFile(path))
                    members = bundle.namelist()
                    streams = {name.removesuffix(".npy"): stack.enter_context(bundle.open(name)) for name in members}
                yield {name: _header(name, stream) for name, stream in streams.items()}
        except archives.DAMAGE as error:
            raise InputError(
                f"cannot read {path}{lfs_hint(path)}: {getattr(error, 'strerror', None) or error}"
            ) from None


def _header(name: str, stream: IO[bytes]) -> _Stored:
    try:
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    except ValueError:  # NumPy's own words quote the file.
        raise ValueError(f"{name} is not an array as NumPy saves one") from None
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    stored = _Stored(stream, *read(stream))
    if stored.dtype.hasobject:
        raise ValueError(f"{name} is pickled, and such arrays are never loaded")
    if not stored.shape:
        raise ValueError(f"{name} is one value, with no axis for the samples; give it under `inputs`")
    if math.prod(stored.shape[0 if stored.in_fortran_order else 1 :]) * stored.dtype.itemsize > limits.INPUT_BYTES:
        raise ValueError(f"{name} is over the limit of {limits.INPUT_BYTES >> 30} GiB for one input")
    return stored


def _rows(stored: _Stored, start: int) -> Iterator[Array]:
    stream, shape, in_fortran_order, dtype = stored
    size = math.prod(shape[1:]) * dtype.itemsize
    if in_fortran_order:  # Its rows do not lie together.
        whole = np.frombuffer(stream.read(size * shape[0]), dtype).reshape(shape, order="F")
        yield from map(np.asarray, whole[start:])
        return
    if start:
        stream.seek(start * size, os.SEEK_CUR)
    for _ in range(start, shape[0]):
        if len(content := stream.read(size)) < size:
            raise EOFError("it is cut short")
        yield np.frombuffer(content, dtype).reshape(shape[1:])


class SavedInputs(SampleSource, frozen=True):
    """What `polygraphy run --save-inputs` writes: a JSON list of iterations, each of which is one sample."""

    def total(self) -> int:
        return sum(1 for _ in self._iterations())

    def read(self, start: int) -> Iterator[Sample]:
        path = self.files[0].path
        for index, iteration in enumerate(itertools.islice(self._iterations(), start, None), start):
            try:
                values = {name: _array(entry) for name, entry in iteration.items()}
            except (*archives.DAMAGE, AttributeError):
                raise InputError(f"item {index} of {path} is not arrays by name, as Polygraphy saves inputs") from None
            yield Sample(f"{os.path.basename(path)}[{index}]", values)

    def _iterations(self) -> Iterator[Any]:
        path = self.files[0].path
        try:
            with open(path, "rb") as stream:
                yield from ijson.items(stream, "item")
        except (ijson.JSONError, UnicodeDecodeError):
            raise InputError(f"{path} is not the JSON that Polygraphy saves, or is cut short{lfs_hint(path)}") from None
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None


def _array(entry: Any) -> Array:
    return np.asarray(np.lib.format.read_array(io.BytesIO(base64.b64decode(entry["array"])), allow_pickle=False))
