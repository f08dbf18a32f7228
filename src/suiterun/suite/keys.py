"""A model's keys as frozen types, and how layers of them merge. None is a key that a layer leaves out."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from suiterun.backends.registry import DEFAULT_REFERENCE
from suiterun.errors import Place
from suiterun.results import WarningKind
from suiterun.suite.sizes import SizeRange, Sizes
from suiterun.tensors.images import Layout
from suiterun.values.inputs import Kind
from suiterun.values.properties import Properties
from suiterun.values.tolerance import ToleranceKeys

EVERY_MODEL = "::"  # The scope of `defaults`. No model can have this name.
NO_REFERENCE = "none"

_Value = TypeVar("_Value", covariant=True)


class Placed(Struct, Generic[_Value], frozen=True):
    value: _Value
    place: Place
    scope: str  # A name that is written here must match in at least one model of this scope.


class Source(Struct, frozen=True):
    """A path or an address, before its variables are expanded."""

    path: Placed[str]
    sha256: Placed[str] | None = None  # Empty if it was invalid, which has been reported.
    sha256_is_inherited: bool = False  # It was written for an earlier path, which this one replaces.


class ReferenceKeys(Struct, frozen=True):
    target: str = DEFAULT_REFERENCE
    source: Source | None = None


class SweepKeys(Struct, frozen=True):
    points: str | None = None
    combine: str | None = None
    random: int | None = None
    cases: tuple[Placed[dict[str, Placed[int]]], ...] | None = None
    where: Placed[str] | None = None


class InputKeys(Struct, frozen=True):
    rules: dict[Kind, Placed[Any]] = {}  # Each with its argument. More than one is a mistake.
    shape: tuple[Placed[int | str | SizeRange], ...] | None = None
    mean: float | list[float] | None = None
    std: float | list[float] | None = None
    layout: Layout | None = None


class GivenTolerance(Struct, frozen=True):
    keys: ToleranceKeys
    outputs: tuple[Placed[str], ...]  # The names in it, which must match something.
    masks: tuple[Placed[str], ...]


class StructureKeys(Struct, frozen=True):
    opsets: dict[str, int] | None = None
    inputs: dict[str, str] | None = None
    outputs: dict[str, str] | None = None
    operators: dict[str, int] | None = None
    same_as: Source | None = None


class BenchmarkKeys(Struct, frozen=True):
    runs: int | None = None
    warmup: int | None = None
    threads: int | None = None
    max_latency: float | None = None
    max_slowdown: float | None = None
    against: Placed[str] | None = None


class StableKeys(Struct, frozen=True):
    runs: int | None = None
    exact: bool | None = None
    max_growth: int | None = None


class SampleKeys(Struct, frozen=True):
    paths: dict[str, Placed[str]]  # By their keys. That of a bare path is `samples`.
    is_whole: bool = True  # No key of it was invalid, and dropped.
    batch: int | None = None
    limit: int | None = None
    resize: int | None = None
    mean: float | list[float] | None = None
    std: float | list[float] | None = None
    layout: Layout | None = None
    pad_token: str | None = None
    publish: bool = False


class StepKeys(Struct, frozen=True):
    count: int
    carry: dict[str, Placed[str]] = {}


class ModelKeys(Struct, frozen=True, kw_only=True):
    """One layer: `defaults`, a model's entry, an item of `each` or `overrides`, or the command line."""

    place: Place
    places: dict[str, Place]  # Of each key that is written, also where it was invalid and dropped.
    scope: str
    digest: str  # Of the keys as they are written.
    is_override: bool = False

    path: Placed[str] | None = None
    sha256: Placed[str] | None = None
    exclude: tuple[Placed[str], ...] | None = None
    each: dict[str, Placed["ModelKeys"]] | None = None
    min_models: int | None = None
    operators: tuple[Placed[str], ...] | None = None
    data: Placed[str] | None = None
    targets: tuple[Placed[str], ...] | None = None
    reference: ReferenceKeys | None = None
    previous: Source | None = None
    dims: dict[str, Placed[Sizes]] = {}
    sweep: SweepKeys | None = None
    inputs: dict[str, Placed[InputKeys]] = {}
    samples: SampleKeys | None = None
    steps: StepKeys | None = None
    seed: int | None = None
    repeats: int | None = None
    values: tuple[str, ...] | None = None
    stable: StableKeys | None = None
    second_opinion: Placed[str] | None = None
    precision: str | None = None
    tolerance: GivenTolerance | None = None
    checks: dict[str, Placed[Properties]] = {}
    structure: StructureKeys | None = None
    benchmark: BenchmarkKeys | None = None
    timeout: float | None = None
    load_timeout: float | None = None
    memory: int | None = None
    retries: int | None = None
    retry_on: tuple[str, ...] | None = None
    fail_on: tuple[WarningKind, ...] | None = None
    tags: tuple[str, ...] = ()
    overrides: dict[str, Placed["ModelKeys"]] | None = None


_MERGED_BY_NAME = ("places", "dims", "inputs", "checks")
_MERGED_BY_KEY = ("sweep", "structure", "benchmark", "stable")


class ModelSettings(ModelKeys, frozen=True, kw_only=True, eq=False):
    """The keys that hold for one model, perhaps on one target. Tolerances are merged for each output, from `layers`.

    The models of a tree share one object, so what follows from it alone can be cached by its identity.
    """

    layers: tuple[ModelKeys, ...]

    @classmethod
    def of(cls, layers: Sequence[ModelKeys], place: Place) -> "ModelSettings":
        merged: dict[str, Any] = {"places": {}}
        for layer in layers:
            for key, value in given_keys(layer).items():
                if key in merged and key in _MERGED_BY_NAME:
                    value = merged[key] | value
                elif key in merged and key in _MERGED_BY_KEY:
                    value = replace(merged[key], **given_keys(value))
                elif key in merged and key == "tags":
                    value = tuple(dict.fromkeys(merged[key] + value))
                merged[key] = value
        merged.update(place=place, layers=tuple(layers))
        return cls(**merged)

    def under(self, later: Sequence[ModelKeys]) -> "ModelSettings":
        return ModelSettings.of([*self.layers, *later], self.place) if later else self

    def on_target(self, name: str) -> "ModelSettings":
        named = [layer.overrides[name].value for layer in self.layers if layer.overrides and name in layer.overrides]
        return self.under(named)

    def without_overrides(self) -> "ModelSettings":
        return ModelSettings.of([layer for layer in self.layers if not layer.is_override], self.place)

    def place_of(self, *keys: str) -> Place:
        """Of the first of these keys that is written, or else of the model."""
        return next((self.places[key] for key in keys if key in self.places), self.place)

    @property
    def reference_target(self) -> str:
        return self.reference.target if self.reference else DEFAULT_REFERENCE

    def source(self) -> Source:
        assert self.path
        *earlier, last = [layer for layer in self.layers if layer.path]
        inherited = not last.sha256 and any(layer.sha256 for layer in earlier)
        return Source(self.path, self.sha256, inherited)


def given_keys(keys: Struct) -> dict[str, Any]:
    return {name: value for name in keys.__struct_fields__ if (value := getattr(keys, name)) is not None}
