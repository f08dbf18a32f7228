"""A tokenizer of Hugging Face's, and what the files beside it say of padding and truncation."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from suiterun.errors import InputError
from suiterun.storage.files import lfs_hint

FILE_NAME = "tokenizer.json"
_USUAL_PAD_TOKENS = ("[PAD]", "<pad>")
_NAMING_THE_END = ("tokenizer_config.json", "special_tokens_map.json", "config.json", "generation_config.json")
_Content = TypeVar("_Content")

#: From the name of a file to its path, if the tokenizer's folder has it.
Beside = Callable[[str], str | None]


class Truncation(msgspec.Struct, frozen=True):
    max_length: int
    direction: str = "Right"
    strategy: str = "LongestFirst"
    stride: int = 0


class _Padding(msgspec.Struct):
    direction: str = "Right"
    pad_id: int | None = None
    pad_type_id: int = 0


class _TokenizerFile(msgspec.Struct):
    truncation: Truncation | None = None
    padding: _Padding | None = None


class _Token(msgspec.Struct):
    content: str


class _Config(msgspec.Struct):
    """The keys that matter here, of tokenizer_config.json, special_tokens_map.json and the model's own two."""

    pad_token: str | _Token | None = None
    pad_token_id: int | None = None
    eos_token: str | _Token | None = None
    eos_token_id: int | list[int] | None = None
    padding_side: Literal["left", "right"] | None = None
    truncation_side: Literal["left", "right"] | None = None


class TokenizerSettings(NamedTuple):
    most_tokens: int | None
    truncation_direction: str
    pads_on_left: bool
    pad_id: int | None  # None where no file names a padding token.
    pad_type_id: int
    end_tokens: tuple[int, ...]


def read_settings(path: str, beside: Beside, pad_token: str | None) -> TokenizerSettings:
    """Reads a tokenizer's settings.

    `pad_token` wins, and then tokenizer_config.json, as in the transformers library.
    """

    def config(name: str) -> _Config:
        return decoded(found, _Config, name) if (found := beside(name)) else _Config()

    own, settings = decoded(path, _TokenizerFile), config("tokenizer_config.json")
    padding, token_to_id = own.padding or _Padding(), load_tokenizer(path, None).token_to_id
    if named := pad_token or settings.pad_token or config("special_tokens_map.json").pad_token:
        word = named if isinstance(named, str) else named.content
        if (pad_id := token_to_id(word)) is None:
            raise InputError(f"the padding token {word} is not in {path}")
    elif (pad_id := padding.pad_id) is None:
        likely = [config("config.json").pad_token_id, *map(token_to_id, _USUAL_PAD_TOKENS)]
        pad_id = next((number for number in likely if number is not None and number >= 0), None)
    direction = settings.truncation_side or (own.truncation.direction if own.truncation else "right")
    return TokenizerSettings(
        most_tokens=own.truncation.max_length if own.truncation else None,
        truncation_direction=direction.title(),
        pads_on_left=(settings.padding_side or padding.direction.lower()) == "left",
        pad_id=pad_id,
        pad_type_id=padding.pad_type_id,
        end_tokens=_end_tokens(map(config, _NAMING_THE_END), token_to_id),
    )


def _end_tokens(configs: Iterable[_Config], token_to_id: Callable[[str], int | None]) -> tuple[int, ...]:
    found: list[int | None] = []
    for config in configs:
        word, numbers = config.eos_token, config.eos_token_id
        found += [token_to_id(word if isinstance(word, str) else word.content)] if word else []
        found += numbers if isinstance(numbers, list) else [numbers]
    return tuple(sorted({number for number in found if number is not None}))


def load_tokenizer(path: str, truncation: Truncation | None) -> Any:
    """Loads a tokenizer that does not pad, since each batch is padded to its own length."""
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise InputError("`text` needs the package tokenizers: install suiterun with its extra `text`") from None
    content = decoded(path, dict[str, msgspec.Raw]) | {"padding": None, "truncation": truncation}
    try:
        tokenizer = Tokenizer.from_str(msgspec.json.encode(content).decode())
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # Version 1 added this step.
    except Exception as error:  # It raises the base class.
        raise InputError(f"{path} is not a {FILE_NAME}: {error}") from None


def decoded(path: str, kind: type[_Content], name: str = FILE_NAME) -> _Content:
    try:
        return msgspec.json.decode(Path(path).read_text(encoding="utf-8-sig"), type=kind)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is not a {name}{lfs_hint(path)}: {error}") from None
