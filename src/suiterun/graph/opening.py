"""Opens a model file or its outline. What is read is remembered between runs, so onnx is imported only on a miss."""

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

import msgspec

from suiterun.errors import InputError
from suiterun.graph.facts import Facts, Model
from suiterun.storage.cache import Cache
from suiterun.storage.files import File, digest_of, lfs_hint

if TYPE_CHECKING:
    from onnx import ModelProto

    from suiterun.graph.outline import Outline

_DECODER = msgspec.json.Decoder(Facts)
_LARGE = 1 << 20
_Found = TypeVar("_Found")
_DAMAGE = (ValueError, TypeError, LookupError)  # Of a graph, of which its runtime will say more.


def open_model(path: str, cache: Cache, with_outline: bool = False) -> Model:
    """Opens a model. Pass `with_outline` if its outline will be needed, so that a large file is read only once."""
    try:
        runnable = _as_binary(path, cache) if path.endswith(".onnxtxt") else path
        before_reading = os.stat(runnable)
        facts = read_model_facts(runnable, path, cache, with_outline, before_reading)
        cache.contents.pin(runnable, facts.digest, before_reading)
        file = File(runnable, facts.external)
        if not facts.external:
            return Model(file, facts, facts.digest)
        weights = File(path, facts.external).companion_paths()
        for weight in weights:
            if hint := lfs_hint(weight):
                raise InputError(f"{weight} does not hold the weights{hint}")
        digest = digest_of(facts.digest, [cache.contents.digest(weight) for weight in weights])
        if runnable != path:  # A text model was converted into a folder of its own.
            for source, link in zip(weights, file.companion_paths(), strict=True):
                os.makedirs(os.path.dirname(link), exist_ok=True)
                os.symlink(os.path.abspath(source), link)
                cache.contents.pin(link, cache.contents.digest(source))
        return Model(file, facts, digest)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None


def read_model_facts(
    binary: str, source: str, cache: Cache, with_outline: bool = False, status: os.stat_result | None = None
) -> Facts:
    size = (status := status or os.stat(binary)).st_size

    def read() -> bytes:
        try:
            facts, parsed = _reading().read_facts(binary, source)
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"{source} is a damaged ONNX model: {error}") from None
        if with_outline and size > _LARGE:
            keep_outline(binary, facts.digest, parsed)
        return msgspec.json.encode(facts)

    return _DECODER.decode(cache.remember(binary, "facts", read, status))


def _as_binary(path: str, cache: Cache) -> str:
    binary = cache.new_folder() / "model.onnx"
    binary.write_bytes(_reading().parse_text(path).SerializeToString())
    return str(binary)


def _reading() -> ModuleType:
    from suiterun.graph import reading

    return reading


def outline_of(model: Model) -> "Outline":
    return _outline(model.file.path, model.facts.digest)


def keep_outline(path: str, digest: str, parsed: "ModelProto") -> None:
    """Keeps the outline of a file that has just been read, so that the file need not be read again."""
    with suppress(*_DAMAGE):
        _outline(path, digest, parsed)


def _outline(path: str, digest: str, parsed: "ModelProto | None" = None) -> "Outline":
    from suiterun.graph.outline import Outline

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
