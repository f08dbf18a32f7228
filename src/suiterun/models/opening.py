"""Opens a model file. Its facts are remembered between runs, so onnx is imported only on a miss."""

import os
from types import ModuleType

import msgspec

from suiterun.errors import InputError
from suiterun.models.facts import Facts, Model
from suiterun.models.outlines import keep_outline
from suiterun.storage.cache import Cache
from suiterun.storage.files import File, digest_of, lfs_hint

_DECODER = msgspec.json.Decoder(Facts)
_LARGE = 1 << 20


def open_model(path: str, cache: Cache, with_outline: bool = False) -> Model:
    """`with_outline` if that will be needed too: a large file is then read only once."""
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
    from suiterun.models import reading

    return reading
