"""Samples that are lines of text. Blank lines do not count."""

import itertools
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from suiterun.errors import InputError, some
from suiterun.graph.facts import Facts
from suiterun.samples.lines import read_lines
from suiterun.samples.tokenizer import FILE_NAME, Beside, Truncation, load_tokenizer
from suiterun.sources.downloads import from_hub, if_present
from suiterun.spec.inputs import InputRule, Sample, SampleSource
from suiterun.storage.cache import Cache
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
            encoded = self.encoded(tokenizer, [line], f"{path}:{number}")
            yield self.sample(f"{os.path.basename(path)}:{number}", [line], encoded)

    @staticmethod
    def encoded(tokenizer: Any, texts: list[str], where: str) -> Any:
        """Tokenizes one text, or a pair."""
        try:
            encoded = tokenizer.encode_batch([tuple(texts)])[0] if texts[1:] else tokenizer.encode(texts[0])
        except Exception as error:  # It raises the base class.
            raise InputError(f"{where} cannot be tokenized: {error}") from None
        if not len(encoded.ids):
            raise InputError(f"{where} gives no token")
        return encoded

    def sample(self, name: str, texts: list[str], encoded: Any) -> Sample:
        ids = np.array(encoded.ids, np.int64, ndmin=2)
        parts = {self.ids: ids, self.mask: np.ones_like(ids), self.types: np.array(encoded.type_ids, ndmin=2)}
        quoted = f": {' | '.join(texts)[:_QUOTED_CHARACTERS]}" if self.quotes_lines else ""
        return Sample(name + quoted, {own: value for own, value in parts.items() if own})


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
