"""Samples that are lines of text."""

import itertools
import os
from collections.abc import Iterator

import numpy as np

from suiterun.errors import InputError
from suiterun.samples.lines import read_lines
from suiterun.samples.sample import Sample, SampleSource
from suiterun.samples.tokenizer import Truncation, load_tokenizer

#: Files whose lines are records, with headers, quotes and labels among the text.
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".xlsx")
_QUOTED_CHARACTERS = 200


class Text(SampleSource, frozen=True):
    """Its files are the text and the tokenizer. A sample is named by its file and line."""

    ids: str  # The inputs that take them.
    mask: str | None
    types: str | None
    truncation: Truncation | None
    quotes_lines: bool  # A sample's name then holds its text too.

    def total(self) -> int:
        return sum(1 for _ in read_lines(self.files[0].path))

    def read(self, start: int) -> Iterator[Sample]:
        path, tokenizer = self.files[0].path, load_tokenizer(self.files[1].path, self.truncation)
        for number, line in itertools.islice(read_lines(path), start, None):
            try:
                encoded = tokenizer.encode(line)
            except Exception as error:  # It raises the base class.
                raise InputError(f"{path}:{number} cannot be tokenized: {error}") from None
            ids = np.array(encoded.ids, np.int64, ndmin=2)
            if not ids.size:
                raise InputError(f"{path}:{number} gives no token")
            parts = {self.ids: ids, self.mask: np.ones_like(ids), self.types: np.array(encoded.type_ids, ndmin=2)}
            quoted = f": {line[:_QUOTED_CHARACTERS]}" if self.quotes_lines else ""
            values = {name: value for name, value in parts.items() if name}
            yield Sample(f"{os.path.basename(path)}:{number}{quoted}", values)
