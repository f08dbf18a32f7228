"""Opens a model's outline. A run that needs none is spared the import of onnx."""

import functools
from typing import TYPE_CHECKING

import msgspec

from suiterun.errors import InputError
from suiterun.models.facts import Model
from suiterun.models.validity.uses import Uses
from suiterun.storage.cache import Cache

if TYPE_CHECKING:
    from suiterun.models.outline import Outline

_DECODER = msgspec.json.Decoder(Uses)


def outline_of(model: Model) -> "Outline":
    return _outline(model.file.path, model.digest)


@functools.lru_cache(maxsize=8)
def _outline(path: str, _digest: str) -> "Outline":
    from suiterun.models.outline import Outline

    return Outline(path)


def uses_of(model: Model, cache: Cache) -> Uses:
    def read() -> bytes:
        try:
            return msgspec.json.encode(outline_of(model).uses())
        except (ValueError, TypeError, LookupError):  # A damaged graph, of which its runtime will say more.
            return b"{}"

    try:
        return _DECODER.decode(cache.remember(model.file.path, "uses", read))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
