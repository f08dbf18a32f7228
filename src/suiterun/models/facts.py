"""What planning needs to know of a model. It is remembered between runs, so onnx is imported only on a miss."""

import os
from typing import Literal

import msgspec

from suiterun.cache import Cache
from suiterun.errors import InputError
from suiterun.files import File, digest_of, lfs_hint, link_or_copy

Shape = tuple[int | str | None, ...]


class ValueType(msgspec.Struct, frozen=True, omit_defaults=True):
    """`dtype` and `shape` are those of the tensors at the bottom of any wrappers. None means unknown."""

    dtype: str | None
    shape: Shape | None
    wrappers: tuple[Literal["sequence", "optional", "map", "sparse"], ...] = ()
    key_dtype: str | None = None

    def __str__(self) -> str:
        axes = "*" if self.shape is None else ",".join("?" if axis is None else str(axis) for axis in self.shape)
        written = f"{self.dtype or '?'}[{axes}]"
        for wrapper in reversed(self.wrappers):
            written = f"{wrapper}({self.key_dtype},{written})" if wrapper == "map" else f"{wrapper}({written})"
        return written


class Facts(msgspec.Struct, frozen=True, omit_defaults=True):
    digest: str  # Of the model's own file.
    inputs: dict[str, ValueType]  # Those with an initializer too.
    outputs: dict[str, ValueType]
    initialized: tuple[str, ...]
    operators: dict[str, int]
    opsets: dict[str, int]
    ir_version: int
    graph: str = ""
    version: int = 0
    producer: str = ""
    domain: str = ""
    description: str = ""
    table_sizes: dict[str, int] = {}  # For an input that indexes tables, the rows of the smallest.
    inner_inputs: dict[str, Shape] = {}  # Subgraphs' inputs that have named dimensions.
    external: tuple[str, ...] = ()
    random: bool = False
    open_loops: bool = False
    open_scans: bool = False

    @property
    def required(self) -> list[str]:
        return [name for name in self.inputs if name not in self.initialized]

    @property
    def feedable(self) -> list[str]:
        """Before IR 4, an initializer had to be listed as an input but could not be fed."""
        return list(self.inputs) if self.ir_version >= 4 else self.required


class Model(msgspec.Struct, frozen=True):
    file: File  # Always binary.
    facts: Facts
    digest: str  # External weights included.


_DECODER = msgspec.json.Decoder(Facts)


def open_model(path: str, cache: Cache) -> Model:
    try:
        runnable = _as_binary(path, cache) if path.endswith(".onnxtxt") else path
        before_reading = os.stat(runnable)
        facts = read_model_facts(runnable, path, cache)
        cache.contents.pin(runnable, facts.digest, before_reading)
        file = File(runnable, facts.external)
        if not facts.external:
            return Model(file, facts, facts.digest)
        weights = File(path, facts.external).companion_paths()
        for weight in weights:
            if hint := lfs_hint(weight):
                raise InputError(f"{weight} does not hold the weights{hint}")
        digest = digest_of(facts.digest, [cache.contents.digest(weight) for weight in weights])
        if runnable != path or _leads_out(path, weights):
            file = File(str(cache.new_folder() / "model.onnx"), facts.external)
            for source, link in zip([runnable, *weights], file.paths(), strict=True):
                link_or_copy(source, link)
                cache.contents.pin(link, cache.contents.digest(source))
        return Model(file, facts, digest)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None


def _leads_out(model: str, weights: list[str]) -> bool:
    """ONNX Runtime follows links only to the model's folder, or to that of the file which the model links to."""
    homes = os.path.realpath(os.path.dirname(model)) + "/", os.path.dirname(os.path.realpath(model)) + "/"
    return not all(os.path.realpath(weight).startswith(homes) for weight in weights)


def read_model_facts(binary: str, source: str, cache: Cache) -> Facts:
    def read() -> bytes:
        from suiterun.models.reading import read_facts

        try:
            return msgspec.json.encode(read_facts(binary, source))
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"{source} is a damaged ONNX model: {error}") from None

    return _DECODER.decode(cache.remember(binary, "facts", read))


def _as_binary(path: str, cache: Cache) -> str:
    from suiterun.models.reading import parse_text

    binary = cache.new_folder() / "model.onnx"
    binary.write_bytes(parse_text(path).SerializeToString())
    return str(binary)
