"""Labels: class numbers or names, one for each sample or for each of its tokens."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from suiterun.errors import InputError, some
from suiterun.samples.lines import read_lines
from suiterun.samples.tokenizer import decoded
from suiterun.tensors.types import Array

NO_LABEL = -1
_IGNORED = -100  # As PyTorch marks a token that has no label.


class _Config(msgspec.Struct):
    id2label: dict[int, str]


def classes_in(path: str) -> tuple[str, ...]:
    """Returns the classes that a config.json names, in their order."""
    names = decoded(path, _Config, "config.json with `id2label`").id2label
    if sorted(names) != list(range(len(names))):
        raise InputError(f"the `id2label` of {path} does not count from 0 without a gap")
    return tuple(names[number] for number in range(len(names)))


class Classes:
    """Turns labels as they are written into class numbers. Its methods raise InputError."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._numbers = {name.strip().casefold(): number for number, name in reversed(list(enumerate(names)))}
        self._numbers |= {name: number for number, name in reversed(list(enumerate(names)))}

    def number(self, label: Any, where: str) -> int:
        text = str(label).strip()
        if (
            isinstance(label, str | bool)
            and (known := self._numbers.get(text, self._numbers.get(text.casefold()))) is not None
        ):
            return known
        if (number := _whole(label)) is not None and number >= 0:
            return number
        if label is None or not text:
            raise InputError(f"{where} has no label")
        if self._names:
            raise InputError(f"{where} has a label that is none of the classes: {some(self._names, 12)}")
        raise InputError(f"{where}: expected one class number, from 0; for names, give their order under `classes`")

    def of_cell(self, cell: Any, where: str) -> int | Array:
        """Returns one label, or an array of them where the cell holds a list. In a CSV, that stands in brackets."""
        if isinstance(cell, str) and cell.strip().startswith("[") and cell.strip().casefold() not in self._numbers:
            cell = re.findall(r"""[^][\s,'"]+""", cell)
        if not isinstance(cell, list):
            return self.number(cell, where)
        return np.array([NO_LABEL if _whole(own) == _IGNORED else self.number(own, where) for own in cell], np.int64)


def _whole(label: Any) -> int | None:
    try:
        number = float(label)  # NumPy saves 3 as 3.000e+00.
    except (ValueError, TypeError):
        return None
    return int(number) if number.is_integer() and abs(number) < 2**31 else None


def read_labels(path: str, names: Sequence[str] = ()) -> Iterator[int]:
    """Yields the labels of a file that has one a line."""
    classes = Classes(names)
    return (classes.number(line, f"{path}:{number}") for number, line in read_lines(path))
