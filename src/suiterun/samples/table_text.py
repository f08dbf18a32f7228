"""Samples that are the texts in a table: one or two a row, perhaps with their labels."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from suiterun.errors import InputError, count
from suiterun.samples.labels import NO_LABEL, Classes
from suiterun.samples.tables import read_rows
from suiterun.samples.text import Text
from suiterun.samples.tokenizer import load_tokenizer
from suiterun.spec.inputs import Sample
from suiterun.tensors.types import Array


class TableText(Text, frozen=True):
    """A sample is named by its file, and by its place among the rows that hold one."""

    columns: tuple[str, ...]
    label: str | None
    classes: tuple[str, ...]

    @property
    def gives_labels(self) -> bool:
        return self.label is not None

    def total(self) -> int:
        return sum(1 for _ in read_rows(self.files[0].path, self.columns))

    def read(self, start: int) -> Iterator[Sample]:
        path, tokenizer = self.files[0].path, load_tokenizer(self.files[1].path, self.truncation)
        rows, classes = read_rows(path, [*self.columns, *filter(None, [self.label])]), Classes(self.classes)
        for number, row in itertools.islice(enumerate(rows, 1), start, None):
            where = f"sample {number} of {path}"
            texts = [_text_in(cell, column, where) for cell, column in zip(row, self.columns, strict=False)]
            encoded = self.encoded(tokenizer, texts, where)
            sample = self.sample(f"{os.path.basename(path)}[{number - 1}]", texts, encoded)
            label = classes.of_cell(row[-1], where) if self.label else None
            if isinstance(label, np.ndarray):
                label = self._for_tokens(label, row[0], encoded, where)
            yield sample._replace(label=label)

    def _for_tokens(self, labels: Array, cell: Any, encoded: Any, where: str) -> Array:
        """Returns a label for each token. A word's label goes to its first token."""
        words = [str(word) for word in cell] if isinstance(cell, list) else str(cell).split()
        tokens, is_text = np.full(len(encoded.ids), NO_LABEL), np.array(encoded.special_tokens_mask) == 0
        is_cut = self.truncation is not None and len(tokens) == self.truncation.max_length
        if len(labels) == len(words) and len(self.columns) == 1:
            ends = np.array([end for _, end in encoded.offsets])
            text, position, owners = _text_in(cell, "", where), 0, np.full(len(tokens), -1)
            for place, word in enumerate(words):
                position = text.index(word, position) + len(word)
                owners[is_text & (owners < 0) & (ends <= position)] = place
            is_first = (owners >= 0) & (owners != np.roll(owners, 1))
            is_first[0] = owners[0] >= 0
            tokens[is_first] = labels[owners[is_first]]
        elif len(labels) == len(tokens) and not is_cut:
            tokens[:] = labels
        elif len(labels) == is_text.sum():
            tokens[is_text] = labels
        else:
            has = f"{count(len(words), 'word')} and {count(int(is_text.sum()), 'token')}"
            raise InputError(f"{where} has {count(len(labels), 'label')}, but {has}")
        return tokens


def _text_in(cell: Any, column: str, where: str) -> str:
    """Returns a cell's text. A list holds its words."""
    text = " ".join(map(str, cell)) if isinstance(cell, list) else "" if cell is None else str(cell)
    if not text.strip():
        raise InputError(f"{where} has no text in the column {column}")
    return text.replace("\r\n", "\n")
