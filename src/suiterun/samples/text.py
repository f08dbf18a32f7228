"""Samples that are lines of text, and labels, which are one a line too. Blank lines do not count."""

import itertools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from suiterun import limits
from suiterun.errors import InputError, some
from suiterun.graph.facts import Facts
from suiterun.samples.tokenizer import FILE_NAME, Beside, Truncation, load_tokenizer
from suiterun.sources.downloads import from_hub, if_present
from suiterun.spec.inputs import InputRule, Sample, SampleSource
from suiterun.storage.cache import Cache
from suiterun.storage.files import lfs_hint
from suiterun.tensors.types import is_integer

#: Files whose lines are records, with headers, quotes and labels among the text.
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".xlsx")
_QUOTED_CHARACTERS = 200
_MASK, _TYPES = "attention_mask|input_mask|mask", "token_type_ids|segment_ids"


class Text(SampleSource, frozen=True):
    """Lines of text. Its files are the text and the tokenizer. A sample is named by its file and line."""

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


class TextInputs(NamedTuple):
    """The model's inputs that take a tokenizer's results."""

    ids: str
    mask: str | None
    types: str | None


def text_inputs(facts: Facts, rules: dict[str, InputRule], unruled: list[str]) -> TextInputs:
    matrices = [name for name in facts.required if len(rules[name].shape) == 2]
    mask, types = (next((name for name in matrices if re.fullmatch(kind, name)), None) for kind in (_MASK, _TYPES))
    others = [name for name in matrices if name in unruled and name not in (mask, types)]
    whole = [name for name in others if is_integer(rules[name].type.dtype or "")]
    ids = "input_ids" if "input_ids" in matrices else whole[0] if len(whole) == 1 else None
    if ids is None:
        raise InputError(f"text needs input_ids, or one matrix of integers; the model has {some(facts.required)}")
    return TextInputs(ids, mask, types)


def find_tokenizer(location: str, cache: Cache) -> tuple[str, Beside]:
    """The path of the tokenizer's file. `location` is that file or its folder, here or on the hub."""
    on_hub = location.startswith("hf://")
    if (not location.endswith(".json")) if on_hub else os.path.isdir(location):
        location = f"{location.rstrip('/')}/{FILE_NAME}"
    folder, name = os.path.split(location)

    def beside(other: str) -> str | None:
        if name != FILE_NAME:  # Then the folder is not one tokenizer's own.
            return None
        if on_hub:
            return if_present(f"{folder}/{other}", cache)
        return path if os.path.lexists(path := os.path.join(folder, other)) else None

    return from_hub(location, cache) if on_hub else location, beside


def hides_padding(inputs: TextInputs, facts: Facts, decodes: bool) -> bool:
    """Whether any token will do as padding: a mask hides it, and each answer belongs to a real token.

    A classifier may instead look for its padding token, to find the last real one.
    """
    token_axis = (facts.inputs[inputs.ids].shape or (None, None))[1]
    is_per_token = isinstance(token_axis, str) and all(
        token_axis in (kind.shape or ()) for name, kind in facts.outputs.items() if not name.startswith("present")
    )
    return (decodes or is_per_token) and inputs.mask is not None


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """Yields each line that is not blank, with its number."""
    if hint := lfs_hint(path):
        raise InputError(f"cannot read {path}{hint}")
    try:
        with open(path, encoding="utf-8-sig") as stream:
            for number, line in enumerate(iter(lambda: stream.readline(limits.LINE_CHARACTERS + 1), ""), 1):
                if len(text := line.removesuffix("\n")) > limits.LINE_CHARACTERS:
                    raise InputError(f"{path}:{number} is over the limit of {limits.LINE_CHARACTERS:,} characters")
                if text.strip():
                    yield number, text
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it with that encoding") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_labels(path: str) -> Iterator[int]:
    for number, line in read_lines(path):
        try:
            label = float(line)  # NumPy saves 3 as 3.000e+00.
        except ValueError:
            label = -1.0
        if not (label >= 0 and label.is_integer()):
            raise InputError(f"{path}:{number}: expected one class number, from 0, and nothing else")
        yield int(label)
