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
                words = [str(word) for word in row[0]] if isinstance(row[0], list) else texts[0].split()
                label = _for_tokens(label, words, list(encoded.ids), tokenizer, where)
            yield sample._replace(label=label)


def _for_tokens(labels: Array, words: list[str], ids: list[int], tokenizer: Any, where: str) -> Array:
    """Returns a label for each token. The `labels` are for the words, the tokens, or those that are not special."""

    def plain(*texts: str) -> list[int]:
        return list(tokenizer.encode(" ".join(texts), add_special_tokens=False).ids)

    length = len(ids) - len(tokenizer.encode(words[0]).ids) + len(plain(words[0]))
    text = plain(*words)[:length]
    start = next((at for at in range(len(ids) - length + 1) if ids[at : at + length] == text), None)
    found = np.full(len(ids), NO_LABEL)
    if len(labels) == len(words) and start is not None:  # A word's label goes to its first token.
        # After another word, a word may have other tokens than it has alone.
        sizes = np.array(
            [len(plain(words[0])), *(len(plain(*pair)) - len(plain(pair[0])) for pair in itertools.pairwise(words))]
        )
        firsts = np.cumsum(sizes) - sizes
        is_kept = (sizes > 0) & (firsts < length)
        found[start + firsts[is_kept]] = labels[is_kept]
    elif len(labels) == len(ids):
        found[:] = labels
    elif len(labels) == length and start is not None:
        found[start : start + length] = labels
    else:
        raise InputError(
            f"{where} has {count(len(labels), 'label')}, but {count(len(words), 'word')} and {count(len(ids), 'token')}"
        )
    return found


def _text_in(cell: Any, column: str, where: str) -> str:
    """Returns a cell's text. A list holds its words."""
    text = " ".join(map(str, cell)) if isinstance(cell, list) else "" if cell is None else str(cell)
    if not text.strip():
        raise InputError(f"{where} has no text in the column {column}")
    return text.replace("\r\n", "\n")
