"""What `polygraphy run --save-inputs` writes: a JSON list of iterations, each of which is one sample."""

import base64
import io
import itertools
import os
from collections.abc import Iterator
from typing import Any

import ijson
import numpy as np

from suiterun.errors import InputError
from suiterun.samples.sample import Sample, SampleSource
from suiterun.storage import archives
from suiterun.storage.files import lfs_hint
from suiterun.tensors.dtypes import Array


class SavedInputs(SampleSource, frozen=True):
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
