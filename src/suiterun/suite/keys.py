"""The table of a model's keys. Each entry gives a key's type, how it is read, how it merges, and which way is looser.

The schema has passed every value that is read here. It has dropped the invalid ones, but kept their places.
"""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from suiterun.backends.registry import DEFAULT_REFERENCE
from suiterun.compare.properties import AxisBounds, Properties
from suiterun.compare.tolerance import Mode
from suiterun.errors import COMMAND_LINE, Place
from suiterun.results.records import WarningKind
from suiterun.storage.files import digest_of
from suiterun.suite import scalars
from suiterun.suite.document import Mapping, placed, plain, text
from suiterun.suite.key_table import (
    ONE_OR_MORE,
    PLACED_TEXT,
    PLAIN,
    TEXT,
    KeyReader,
    Limit,
    Placed,
    as_type,
    by_each_key,
    each_listed,
    each_named,
    given_keys,
    key,
    keys_in,
    read_keys,
    with_place,
    without_repeats,
)
from suiterun.suite.scalars import SizeRange, WrittenSizes
from suiterun.tensors.images import ImageLayout

Kind = Literal["range", "normal", "fill", "arange", "value", "file", "image", "mask"]
EVERY_MODEL = "::"  # The scope of `defaults`. No model can have this name.
FLAGS = "::flags"  # The scope of flags. A misspelt --dim is an error even where filters leave models unread.
NO_REFERENCE = "none"
_SECONDS, _BYTES = as_type(scalars.seconds), as_type(scalars.size)
_SAMPLE_PATHS = ("file", "images", "text", "table", "tokenizer", "labels", "classes", "preprocessor")
_NAMES = each_listed(TEXT)
_FEWER_DRAWS = Limit(("mismatch", "check", "unstable", "run", "crash", "timeout"), looser=-1)
_LONGER_WAIT = Limit(("timeout",), looser=1)


@dataclass(frozen=True)
class FileKeys:
    """A path or an address, before its variables are expanded."""

    path: Placed[str]
    sha256: Placed[str] | None = None  # Empty if it was invalid, which has been reported.
    sha256_is_inherited: bool = False  # It was written for an earlier path, which this one replaces.


def _sha256_in(written: Placed[Any]) -> Placed[str] | None:
    keys = written.value
    return (
        Placed(text(keys.get("sha256", "")), keys.places["sha256"], written.scope) if "sha256" in keys.places else None
    )


def _file_in(written: Placed[Any], name: str) -> FileKeys | None:
    return FileKeys(PLACED_TEXT(written.inside(name)), _sha256_in(written)) if name in written.value else None


def _previous(written: Placed[Any]) -> FileKeys | None:
    return _file_in(written, "path") if isinstance(written.value, Mapping) else FileKeys(PLACED_TEXT(written))


@dataclass(frozen=True)
class ReferenceKeys:
    target: str = key(TEXT, default=DEFAULT_REFERENCE)
    source: FileKeys | None = None


def _reference(written: Placed[Any]) -> ReferenceKeys:
    if not isinstance(written.value, Mapping):
        return ReferenceKeys(TEXT(written))
    return read_keys(ReferenceKeys, written, source=_file_in(written, "path"))


def _sizes(given: Any) -> WrittenSizes:
    if isinstance(given, Mapping):
        return SizeRange(int(given["min"]), int(given["max"]), int(given.get("step", 1)), _listed(given.get("opt", [])))
    return given if isinstance(given, str) else _listed(given)


def _listed(sizes: Any) -> tuple[int, ...]:
    return tuple(map(int, sizes if isinstance(sizes, list) else [sizes]))


def _by_dimension(convert: Callable[[Any], Any]) -> KeyReader:
    """A size that was invalid counts as 1, so that its name is not reported as unknown too."""

    def read(written: Placed[Any]) -> dict[str, Placed[Any]]:
        sizes = written.value
        return {name: Placed(convert(sizes.get(name, 1)), at, written.scope) for name, at in sizes.places.items()}

    return read


@dataclass(frozen=True)
class SweepKeys:
    points: str | None = key(TEXT)
    combine: str | None = key(TEXT)
    random: int | None = key(PLAIN)
    cases: tuple[Placed[dict[str, Placed[int]]], ...] | None = key(each_listed(_by_dimension(int)))
    where: Placed[str] | None = key(PLACED_TEXT)


def _input_axis(given: Any) -> Any:
    return _sizes(given) if isinstance(given, Mapping) else plain(given)


@dataclass(frozen=True)
class InputKeys:
    #: Each kind of values that is given, with its argument. More than one is a mistake.
    rules: dict[Kind, Placed[Any]] = dataclasses.field(default_factory=dict)
    shape: tuple[Placed[int | str | SizeRange], ...] | None = key(each_listed(as_type(_input_axis)))
    mean: float | list[float] | None = key(PLAIN)
    std: float | list[float] | None = key(PLAIN)
    layout: ImageLayout | None = key(TEXT)


def _input(written: Placed[Any]) -> InputKeys:
    keys = written.value
    if "image" in keys.places and "image" not in keys:  # It was invalid, so `mean` beside it is no further mistake.
        return InputKeys()
    rules = {kind: with_place(PLAIN)(written.inside(kind)) for kind in get_args(Kind) if kind in keys}
    return read_keys(InputKeys, written, rules=rules)


@dataclass(frozen=True)
class SampleKeys:
    paths: dict[str, Placed[str]]  # By their keys. A path that stands alone is under `samples`.
    is_whole: bool = True  # None of its keys was invalid.
    batch: int | None = key(PLAIN)
    limit: int | None = key(PLAIN)
    resize: int | None = key(PLAIN)
    mean: float | list[float] | None = key(PLAIN)
    std: float | list[float] | None = key(PLAIN)
    layout: ImageLayout | None = key(TEXT)
    pad_token: str | None = key(TEXT)
    publish: bool = key(PLAIN, default=False)
    label: str | None = key(TEXT)
    columns: tuple[str, ...] = ()  # What `text` says, beside a `table`.
    class_names: tuple[str, ...] = ()  # What `classes` says, unless that is a path.
    labels_by_folder: bool = False

    @property
    def has_labels(self) -> bool:
        return "labels" in self.paths or self.label is not None or self.labels_by_folder


def _samples(written: Placed[Any]) -> SampleKeys:
    if not isinstance(keys := written.value, Mapping):
        return SampleKeys({"samples": PLACED_TEXT(written)})
    others: dict[str, Any] = {}  # For the keys that hold something else than a path.
    if "text" in keys and ("table" in keys.places or isinstance(keys["text"], list)):
        others["text"] = {"columns": _texts(keys["text"])}
    if isinstance(keys.get("classes"), list):
        others["classes"] = {"class_names": _texts(keys["classes"])}
    if keys.get("labels") == "folders":
        others["labels"] = {"labels_by_folder": True}
    paths = {name: PLACED_TEXT(written.inside(name)) for name in _SAMPLE_PATHS if name in keys and name not in others}
    fields = {name: value for own in others.values() for name, value in own.items()}
    return read_keys(SampleKeys, written, paths=paths, is_whole=keys.keys() == keys.places.keys(), **fields)


def _texts(given: Any) -> tuple[str, ...]:
    return tuple(map(text, given if isinstance(given, list) else [given]))


@dataclass(frozen=True)
class StepKeys:
    count: int = key(PLAIN)
    carry: dict[str, Placed[str]] = key(each_named(TEXT), default={})


@dataclass(frozen=True)
class StableKeys:
    runs: int | None = key(PLAIN)
    exact: bool | None = key(PLAIN, limit=Limit(("unstable",), looser=-1))
    max_growth: int | None = key(_BYTES, limit=Limit(("unstable",), looser=1))


def _switch_or_name(written: Placed[Any]) -> Placed[str] | bool:
    return written.value if isinstance(written.value, bool) else PLACED_TEXT(written)


@dataclass(frozen=True)
class InvariantKeys:
    shapes: bool | None = key(PLAIN)
    batch: Placed[str] | bool | None = key(_switch_or_name)
    padding: Placed[str] | bool | None = key(_switch_or_name)
    cache: bool | None = key(PLAIN)
    memory: bool | None = key(PLAIN)


def _invariants(written: Placed[Any]) -> InvariantKeys:
    """Reads the key. `true` turns on whatever an earlier layer has turned off."""
    if isinstance(written.value, Mapping):
        return read_keys(InvariantKeys, written)
    return InvariantKeys(**dict.fromkeys(keys_in(InvariantKeys), written.value))


def _group(keys: Callable[..., Any]) -> KeyReader:
    """Returns a reader of a group of keys. A number alone stands for the first key, as in `steps: 8`."""
    return lambda written: read_keys(keys, written) if isinstance(written.value, Mapping) else keys(PLAIN(written))


def _tolerance(written: Placed[Any]) -> "ToleranceKeys":
    if isinstance(written.value, Mapping):
        return read_keys(ToleranceKeys, written)
    return ToleranceKeys(measured=1) if written.value == "measured" else ToleranceKeys(mode=written.value)


@dataclass(frozen=True)
class ToleranceKeys:
    """One `tolerance` as it is written. Planning resolves its layers into a `Tolerance` for each output."""

    mode: Mode = "values"
    rtol: float | None = key(PLAIN)
    atol: float | None = key(PLAIN)
    cosine: float | None = key(PLAIN)
    snr_db: float | None = key(PLAIN)
    measured: float | None = key(PLAIN)
    agree: float | None = key(PLAIN)
    accuracy: float | None = key(PLAIN)
    top: int | None = key(PLAIN)
    kl: float | None = key(PLAIN)
    perplexity: float | None = key(PLAIN)
    mean_cosine: float | None = key(PLAIN)
    rank_correlation: float | None = key(PLAIN)
    mask: Placed[str] | None = key(PLACED_TEXT)
    outputs: dict[str, Placed["ToleranceKeys"]] = key(each_named(_tolerance), default={})
    knows_target: bool = False  # It was written for one target, in the target itself or under `overrides`.


def _properties(keys: Mapping) -> Properties:
    def axis(given: Any) -> str | AxisBounds:
        if isinstance(given, Mapping):
            return AxisBounds(int(given.get("min", 0)), plain(given.get("max", AxisBounds().most)))
        return given if isinstance(given, str) else AxisBounds(int(given), int(given))

    return Properties(
        finite=keys.get("finite"),
        range=tuple(plain(keys["range"])) if "range" in keys else None,
        shape=tuple(map(axis, keys["shape"])) if "shape" in keys else None,
    )


@dataclass(frozen=True)
class StructureKeys:
    opset: dict[str, int] | None = key(as_type(lambda given: plain({"": given} if isinstance(given, int) else given)))
    inputs: dict[str, str] | None = key(PLAIN)
    outputs: dict[str, str] | None = key(PLAIN)
    ops: dict[str, int] | None = key(PLAIN)
    same_as: FileKeys | None = None


def _structure(written: Placed[Any]) -> StructureKeys:
    return read_keys(StructureKeys, written, same_as=_file_in(written, "same_as"))


@dataclass(frozen=True)
class BenchmarkKeys:
    runs: int | None = key(PLAIN)
    warmup: int | None = key(PLAIN)
    threads: int | None = key(PLAIN)
    max_latency: float | None = key(_SECONDS, limit=Limit(("slow",), looser=1))
    max_slowdown: float | None = key(PLAIN, limit=Limit(("slow",), looser=1))
    max_load_slowdown: float | None = key(PLAIN, limit=Limit(("slow",), looser=1))
    max_memory_ratio: float | None = key(PLAIN, limit=Limit(("memory",), looser=1))
    against: Placed[str] | None = key(PLACED_TEXT)


def read_model_keys(written: Placed[Any], is_override: bool = False) -> "ModelKeys":
    keys = written.value
    about = {"place": keys.place, "places": keys.places, "scope": written.scope, "digest": digest_of(plain(keys))}
    return read_keys(ModelKeys, written, is_override=is_override, sha256=_sha256_in(written), **about)


def read_target_tolerance(keys: Mapping) -> ToleranceKeys:
    return dataclasses.replace(_tolerance(Placed(keys, keys.place, EVERY_MODEL).inside("tolerance")), knows_target=True)


def keys_from(values: dict[str, Any], scope: str) -> "ModelKeys":
    """Returns a layer of keys that no suite file holds. They come from flags, or suiterun has chosen them."""
    return read_model_keys(Placed(placed(values, COMMAND_LINE), COMMAND_LINE, scope))


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelKeys:
    """One layer of keys: `defaults`, a model's entry, an item of `each` or `overrides`, or the command line."""

    place: Place
    places: dict[str, Place]  # Of each key that is written, even one that was invalid and dropped.
    scope: str
    digest: str  # Of the keys as they are written.
    is_override: bool = False

    # Which models, and on what.
    path: Placed[str] | None = key(PLACED_TEXT)
    sha256: Placed[str] | None = key(PLACED_TEXT)
    exclude: tuple[Placed[str], ...] | None = key(_NAMES)
    each: dict[str, Placed["ModelKeys"]] | None = key(each_named(read_model_keys))
    min_models: int | None = key(PLAIN)
    operators: tuple[Placed[str], ...] | None = key(_NAMES)
    targets: tuple[Placed[str], ...] | None = key(_NAMES)
    overrides: dict[str, Placed["ModelKeys"]] | None = key(each_named(lambda own: read_model_keys(own, True)))
    tags: tuple[str, ...] = key(
        as_type(lambda tags: tuple(dict.fromkeys(map(text, tags)))), without_repeats, default=()
    )

    # The inputs.
    data: Placed[str] | None = key(PLACED_TEXT)
    dims: dict[str, Placed[WrittenSizes]] = key(_by_dimension(_sizes), operator.or_, default={})
    sweep: SweepKeys | None = key(_group(SweepKeys), by_each_key)
    inputs: dict[str, Placed[InputKeys]] = key(each_named(_input), operator.or_, default={})
    samples: SampleKeys | None = key(_samples, limit=_FEWER_DRAWS)
    steps: StepKeys | None = key(_group(StepKeys), limit=_FEWER_DRAWS)
    seed: int | None = key(PLAIN)
    repeats: int | None = key(PLAIN, limit=_FEWER_DRAWS)
    values: tuple[str, ...] | None = key(ONE_OR_MORE, limit=_FEWER_DRAWS)

    # The verdict.
    reference: ReferenceKeys | None = key(_reference)
    previous: FileKeys | None = key(_previous)
    conversion: bool | None = key(PLAIN)
    second_opinion: Placed[str] | None = key(PLACED_TEXT)
    precision: str | None = key(TEXT)
    tolerance: ToleranceKeys | None = key(_tolerance)
    checks: dict[str, Placed[Properties]] = key(each_named(as_type(_properties)), operator.or_, default={})
    stable: StableKeys | None = key(_group(StableKeys), by_each_key, Limit(("unstable",), looser=-1))
    invariants: InvariantKeys | None = key(_invariants, by_each_key, Limit(("invariant",), looser=-1))
    structure: StructureKeys | None = key(_structure, by_each_key)
    benchmark: BenchmarkKeys | None = key(_group(BenchmarkKeys), by_each_key)
    fail_on: tuple[WarningKind, ...] | None = key(ONE_OR_MORE)

    # The limits.
    timeout: float | None = key(_SECONDS, limit=_LONGER_WAIT)
    load_timeout: float | None = key(_SECONDS, limit=_LONGER_WAIT)
    memory: int | None = key(_BYTES, limit=Limit(("memory",), looser=1))
    retries: int | None = key(PLAIN)
    retry_on: tuple[str, ...] | None = key(ONE_OR_MORE)


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelSettings(ModelKeys):
    """The merged keys that hold for one model, perhaps on one target.

    The models of a tree share one object, so what follows from it alone can be cached by its identity.
    """

    layers: tuple[ModelKeys, ...]  # Earliest first. Tolerances are resolved from these, for each output.

    @classmethod
    def of(cls, layers: Sequence[ModelKeys], place: Place) -> "ModelSettings":
        table, merged = keys_in(ModelKeys), dict[str, Any]()
        for layer in layers:
            for name, value in given_keys(layer).items():
                merged[name] = table[name].merge(merged[name], value) if name in merged and name in table else value
        places = {name: own for layer in layers for name, own in layer.places.items()}
        merged.update(place=place, places=places, layers=tuple(layers))
        return cls(**merged)

    def under(self, later: Sequence[ModelKeys]) -> "ModelSettings":
        return ModelSettings.of([*self.layers, *later], self.place) if later else self

    def on_target(self, name: str) -> "ModelSettings":
        named = [layer.overrides[name].value for layer in self.layers if layer.overrides and name in layer.overrides]
        return self.under(named)

    def without_overrides(self) -> "ModelSettings":
        return ModelSettings.of([layer for layer in self.layers if not layer.is_override], self.place)

    def place_of(self, *keys: str) -> Place:
        """Returns the place of the first of these keys that is written, or else that of the model."""
        return next((self.places[name] for name in keys if name in self.places), self.place)

    @property
    def reference_target(self) -> str:
        return self.reference.target if self.reference else DEFAULT_REFERENCE

    def source(self) -> FileKeys:
        assert self.path
        *earlier, last = [layer for layer in self.layers if layer.path]
        inherited = not last.sha256 and any(layer.sha256 for layer in earlier)
        return FileKeys(self.path, self.sha256, inherited)
