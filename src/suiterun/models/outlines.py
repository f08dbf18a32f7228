"""Opens a model's outline. A run that needs none is spared the import of onnx."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import msgspec

from suiterun.errors import InputError
from suiterun.models.facts import Model
from suiterun.storage.cache import Cache

if TYPE_CHECKING:
    from onnx import ModelProto

    from suiterun.models.outline import Outline

_Found = TypeVar("_Found")
_DAMAGE = (ValueError, TypeError, LookupError)  # Of a graph, of which its runtime will say more.


def outline_of(model: Model) -> "Outline":
    return _outline(model.file.path, model.facts.digest)


def keep_outline(path: str, digest: str, parsed: "ModelProto") -> None:
    """Of a file that has just been read, so that it need not be read again."""
    with suppress(*_DAMAGE):
        _outline(path, digest, parsed)


def _outline(path: str, digest: str, parsed: "ModelProto | None" = None) -> "Outline":
    from suiterun.models.outline import Outline

    if not (kept := _place_for(path, digest)):
        kept.append(Outline(path, parsed))
    return kept[0]


@functools.lru_cache(maxsize=8)
def _place_for(_path: str, _digest: str) -> list["Outline"]:
    return []


def complaint_about(model: Model, cache: Cache) -> str:
    """Returns why ONNX's checker refuses the model, or an empty string."""
    return from_outline(model, cache, "complaint", str, lambda outline: outline.complaint() or "")


def from_outline(
    model: Model, cache: Cache, topic: str, kind: type[_Found], find: Callable[["Outline"], _Found]
) -> _Found:
    """Returns what `find` reads from the outline, and remembers it between runs. A damaged graph gives `kind()`."""

    def read() -> bytes:
        try:
            return msgspec.json.encode(find(outline_of(model)))
        except _DAMAGE:
            return msgspec.json.encode(kind())

    try:
        return msgspec.json.decode(cache.remember(model.file.path, topic, read), type=kind)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
