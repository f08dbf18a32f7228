"""Opens a model's outline. A run that needs none is spared the import of onnx."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from suiterun.errors import InputError
from suiterun.models.facts import Model
from suiterun.models.validity.uses import Uses
from suiterun.storage.cache import Cache

if TYPE_CHECKING:
    from onnx import ModelProto

    from suiterun.models.outline import Outline

_DECODER = msgspec.json.Decoder(Uses)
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


def uses_of(model: Model, cache: Cache) -> Uses:
    return _remembered(model, cache, "uses", lambda outline: outline.uses())


def branching_of(model: Model, cache: Cache) -> dict[int, str]:
    return _remembered(model, cache, "branching", lambda outline: Uses(branching=outline.branching())).branching


def complaint_about(model: Model, cache: Cache) -> str:
    """Why ONNX's checker refuses it, or nothing."""
    return _remembered(model, cache, "complaint", lambda outline: Uses(complaint=outline.complaint() or "")).complaint


def _remembered(model: Model, cache: Cache, topic: str, find: Callable[["Outline"], Uses]) -> Uses:
    def read() -> bytes:
        try:
            return msgspec.json.encode(find(outline_of(model)))
        except _DAMAGE:
            return b"{}"

    try:
        return _DECODER.decode(cache.remember(model.file.path, topic, read))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
