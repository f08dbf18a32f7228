"""Samples that are lines of text, through a tokenizer of Hugging Face's."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from suiterun.errors import InputError
from suiterun.samples.lines import read_lines
from suiterun.samples.sample import Sample, Source
from suiterun.storage.files import lfs_hint

_NAME_CHARACTERS = 200


class _Truncation(msgspec.Struct):
    max_length: int
    direction: str = "Right"
    strategy: str = "LongestFirst"
    stride: int = 0


class _Padding(msgspec.Struct):
    pad_id: int = 0


class TokenizerSettings(msgspec.Struct):
    """Those of a tokenizer.json that suiterun decides on."""

    truncation: _Truncation | None = None
    padding: _Padding | None = None


class Text(Source, frozen=True):
    """Its files are the text and the tokenizer."""

    ids: str  # The inputs that take them.
    mask: str | None
    types: str | None
    most_tokens: int | None

    def total(self) -> int:
        return sum(1 for _ in read_lines(self.files[0].path))

    def read(self, start: int) -> Iterator[Sample]:
        path, tokenizer = self.files[0].path, _tokenizer(self.files[1].path, self.most_tokens)
        for number, line in itertools.islice(read_lines(path), start, None):
            try:
                encoded = tokenizer.encode(line)
            except Exception as error:  # It raises the base class.
                raise InputError(f"{path}:{number} cannot be tokenized: {error}") from None
            ids = np.array(encoded.ids, np.int64, ndmin=2)
            if not ids.size:
                raise InputError(f"{path}:{number} gives no token")
            parts = {self.ids: ids, self.mask: np.ones_like(ids), self.types: np.array(encoded.type_ids, ndmin=2)}
            yield Sample(line[:_NAME_CHARACTERS], {name: value for name, value in parts.items() if name})


def settings_of(path: str) -> TokenizerSettings:
    settings: TokenizerSettings = _decoded(path, TokenizerSettings)
    return settings


def _decoded(path: str, kind: Any) -> Any:
    try:
        return msgspec.json.decode(Path(path).read_text(encoding="utf-8-sig"), type=kind)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is not a tokenizer.json{lfs_hint(path)}: {error}") from None


def _tokenizer(path: str, most_tokens: int | None) -> Any:
    """It does not pad, since each batch is padded to its own length."""
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise InputError("`text` needs the package tokenizers: install suiterun with its extra `text`") from None
    content = _decoded(path, dict[str, msgspec.Raw]) | {"padding": None}
    if most_tokens:
        content["truncation"] = _Truncation(most_tokens)
    try:
        tokenizer = Tokenizer.from_str(msgspec.json.encode(content).decode())
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # Version 1 added this step.
    except Exception as error:
        raise InputError(f"{path} is not a tokenizer.json: {error}") from None
