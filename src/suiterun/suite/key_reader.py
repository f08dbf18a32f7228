"""Turns a document that the schema has passed into the types of `keys`."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

from suiterun.backends.registry import DEFAULT_REFERENCE
from suiterun.cautions import FAILABLE
from suiterun.errors import COMMAND_LINE
from suiterun.storage.files import digest_of
from suiterun.suite import scalars
from suiterun.suite.document import Listing, Mapping, placed, plain, text
from suiterun.suite.keys import (
    EVERY_MODEL,
    BenchmarkKeys,
    GivenTolerance,
    InputKeys,
    ModelKeys,
    Placed,
    ReferenceKeys,
    SampleKeys,
    Source,
    StableKeys,
    StepKeys,
    StructureKeys,
    SweepKeys,
)
from suiterun.suite.sizes import SizeRange, Sizes
from suiterun.values.inputs import Kind
from suiterun.values.properties import AxisBounds, Properties
from suiterun.values.tolerance import ToleranceKeys

FLAGS = "::flags"  # Their scope: a misspelt --dim is an error even where filters leave models unread.

_Value = TypeVar("_Value")


def flag_keys(
    dims: dict[str, list[int] | SizeRange],
    shapes: dict[str, list[SizeRange]],
    runs: int | None,
    threads: int | None,
    values: tuple[str, ...] | None = None,
    seed: int | None = None,
    strict: bool = False,
) -> ModelKeys | None:
    """The model keys that flags stand for, if any."""

    def written(sizes: list[int] | SizeRange) -> Any:
        if isinstance(sizes, list):
            return sizes
        return {"min": sizes.low, "max": sizes.high} | ({"opt": list(sizes.optimal)} if sizes.optimal else {})

    groups = {
        "dims": {name: written(sizes) for name, sizes in dims.items()},
        "inputs": {name: {"shape": [written(axis) for axis in axes]} for name, axes in shapes.items()},
        "benchmark": {key: value for key, value in (("runs", runs), ("threads", threads)) if value},
    }
    given: dict[str, Any] = {key: group for key, group in groups.items() if group}
    if values is not None:
        given["values"] = list(values)
    if seed is not None:
        given["seed"] = seed
    if strict:
        given["fail_on"] = list(FAILABLE)
    return KeyReader(FLAGS).model(placed(given, COMMAND_LINE)) if given else None


def made_up_keys(keys: dict[str, Any]) -> ModelKeys:
    """Those that suiterun itself has chosen for a model."""
    return KeyReader(EVERY_MODEL).model(placed(keys, COMMAND_LINE))


class KeyReader:
    def __init__(self, scope: str) -> None:
        self.scope = scope

    def model(self, keys: Mapping, is_override: bool = False) -> ModelKeys:
        # An invalid size has been reported and dropped. A stand-in keeps its name from being called unknown too.
        dims = keys.get("dims", Mapping(keys.place))
        return ModelKeys(
            place=keys.place,
            places=keys.places,
            scope=self.scope,
            digest=digest_of(plain(keys)),
            is_override=is_override,
            path=self._placed(keys, "path", str),
            sha256=self._sha256(keys),
            exclude=_read(keys, "exclude", self._names),
            each=_read(keys, "each", lambda each: self._by_name(each, self.model)),
            min_models=_read(keys, "min_models", int),
            operators=_read(keys, "operators", self._names),
            data=self._placed(keys, "data", str),
            targets=_read(keys, "targets", self._names),
            reference=_read(keys, "reference", self._reference),
            previous=self._previous(keys),
            dims={name: Placed(_sizes(dims.get(name, 1)), place, self.scope) for name, place in dims.places.items()},
            sweep=_read(keys, "sweep", self._sweep),
            inputs=self._by_name(keys.get("inputs", {}), self._input),
            samples=self._samples(keys),
            steps=_read(keys, "steps", self._steps),
            seed=_read(keys, "seed", int),
            repeats=_read(keys, "repeats", int),
            values=_read(keys, "values", _one_or_more),
            stable=_read(keys, "stable", _stable),
            second_opinion=self._placed(keys, "second_opinion", text),
            precision=keys.get("precision"),
            tolerance=_read(keys, "tolerance", self.tolerance),
            checks=self._by_name(keys.get("checks", {}), _properties),
            structure=_read(keys, "structure", self._structure),
            benchmark=_read(keys, "benchmark", self._benchmark),
            timeout=_read(keys, "timeout", scalars.seconds),
            load_timeout=_read(keys, "load_timeout", scalars.seconds),
            memory=_read(keys, "memory", scalars.size),
            retries=_read(keys, "retries", int),
            retry_on=_read(keys, "retry_on", tuple),
            fail_on=_read(keys, "fail_on", _one_or_more),
            tags=tuple(dict.fromkeys(map(text, keys.get("tags", ())))),
            overrides=_read(keys, "overrides", lambda given: self._by_name(given, self._override)),
        )

    def tolerance(self, keys: Mapping | str) -> GivenTolerance:
        if isinstance(keys, str):
            return GivenTolerance(_tolerance_keys(keys), (), ())
        outputs = keys.get("outputs", {})
        mappings = [given for given in (keys, *outputs.values()) if isinstance(given, Mapping)]
        return GivenTolerance(
            keys=_tolerance_keys(keys),
            outputs=tuple(Placed(name, outputs.places[name], self.scope) for name in outputs),
            masks=tuple(mask for given in mappings if (mask := self._placed(given, "mask", text))),
        )

    def _placed(self, keys: Mapping, key: str, convert: Callable[[Any], _Value]) -> Placed[_Value] | None:
        return Placed(convert(keys[key]), keys.places[key], self.scope) if key in keys else None

    def _by_name(self, given: Mapping, convert: Callable[[Any], _Value]) -> dict[str, Placed[_Value]]:
        return {name: Placed(convert(value), given.places[name], self.scope) for name, value in given.items()}

    def _items(self, given: Listing, convert: Callable[[Any], _Value]) -> tuple[Placed[_Value], ...]:
        return tuple(Placed(convert(item), place, self.scope) for item, place in zip(given, given.places, strict=True))

    def _names(self, given: Listing) -> tuple[Placed[str], ...]:
        return self._items(given, text)

    def _override(self, keys: Mapping) -> ModelKeys:
        return self.model(keys, is_override=True)

    def _sha256(self, keys: Mapping) -> Placed[str] | None:
        if "sha256" not in keys.places:
            return None
        return Placed(text(keys.get("sha256", "")), keys.places["sha256"], self.scope)

    def _source(self, keys: Mapping, key: str) -> Source | None:
        path = self._placed(keys, key, str)
        return Source(path, self._sha256(keys)) if path else None

    def _previous(self, keys: Mapping) -> Source | None:
        if isinstance(given := keys.get("previous"), Mapping):
            return self._source(given, "path")
        path = self._placed(keys, "previous", str)
        return Source(path) if path else None

    def _reference(self, given: Any) -> ReferenceKeys:
        if not isinstance(given, Mapping):
            return ReferenceKeys(text(given))
        return ReferenceKeys(text(given.get("target", DEFAULT_REFERENCE)), self._source(given, "path"))

    def _sweep(self, keys: Mapping) -> SweepKeys:
        def row(sizes: Mapping) -> dict[str, Placed[int]]:
            return {name: Placed(int(sizes.get(name, 1)), place, self.scope) for name, place in sizes.places.items()}

        return SweepKeys(
            points=keys.get("points"),
            combine=keys.get("combine"),
            random=_read(keys, "random", int),
            cases=_read(keys, "cases", lambda rows: self._items(rows, row)),
            where=self._placed(keys, "where", str),
        )

    def _input(self, keys: Mapping) -> InputKeys:
        def axis(given: Any) -> int | str | SizeRange:
            return _size_range(given) if isinstance(given, Mapping) else plain(given)

        if "image" in keys.places and "image" not in keys:  # Invalid and reported: its other keys are no mistake.
            return InputKeys()
        return InputKeys(
            rules={kind: rule for kind in get_args(Kind) if (rule := self._placed(keys, kind, plain))},
            shape=_read(keys, "shape", lambda axes: self._items(axes, axis)),
            mean=plain(keys.get("mean")),
            std=plain(keys.get("std")),
            layout=keys.get("layout"),
        )

    def _samples(self, model: Mapping) -> SampleKeys | None:
        if not isinstance(keys := model.get("samples"), Mapping):
            path = self._placed(model, "samples", str)
            return SampleKeys({"samples": path}) if path else None
        path_keys = ("file", "images", "text", "tokenizer", "labels")
        return SampleKeys(
            paths={key: path for key in path_keys if (path := self._placed(keys, key, str))},
            is_whole=keys.keys() == keys.places.keys(),
            batch=_read(keys, "batch", int),
            limit=_read(keys, "limit", int),
            resize=_read(keys, "resize", int),
            mean=plain(keys.get("mean")),
            std=plain(keys.get("std")),
            layout=keys.get("layout"),
            pad_token=_read(keys, "pad_token", text),
            publish=keys.get("publish", False),
        )

    def _steps(self, given: Any) -> StepKeys:
        if not isinstance(given, Mapping):
            return StepKeys(int(given))
        return StepKeys(int(given["count"]), self._by_name(given.get("carry", {}), text))

    def _structure(self, keys: Mapping) -> StructureKeys:
        opset = plain(keys.get("opset"))
        return StructureKeys(
            opsets={"": opset} if isinstance(opset, int) else opset,
            inputs=plain(keys.get("inputs")),
            outputs=plain(keys.get("outputs")),
            operators=plain(keys.get("ops")),
            same_as=self._source(keys, "same_as"),
        )

    def _benchmark(self, keys: Mapping) -> BenchmarkKeys:
        return BenchmarkKeys(
            runs=_read(keys, "runs", int),
            warmup=_read(keys, "warmup", int),
            threads=_read(keys, "threads", int),
            max_latency=_read(keys, "max_latency", scalars.seconds),
            max_slowdown=plain(keys.get("max_slowdown")),
            against=self._placed(keys, "against", text),
        )


def _read(keys: Mapping, key: str, convert: Callable[[Any], _Value]) -> _Value | None:
    return convert(keys[key]) if key in keys else None


def _stable(given: Any) -> StableKeys:
    if not isinstance(given, Mapping):
        return StableKeys(int(given))
    return StableKeys(_read(given, "runs", int), given.get("exact"), _read(given, "max_growth", scalars.size))


def _sizes(given: Any) -> Sizes:
    if isinstance(given, Mapping):
        return _size_range(given)
    return given if isinstance(given, str) else _whole_numbers(given)


def _size_range(keys: Mapping) -> SizeRange:
    return SizeRange(int(keys["min"]), int(keys["max"]), int(keys.get("step", 1)), _whole_numbers(keys.get("opt", [])))


def _whole_numbers(given: Any) -> tuple[int, ...]:
    return tuple(map(int, given if isinstance(given, list) else [given]))


def _tolerance_keys(given: Any) -> ToleranceKeys:
    if not isinstance(given, Mapping):
        return ToleranceKeys(measured=1) if given == "measured" else ToleranceKeys(mode=given)
    return ToleranceKeys(
        rtol=plain(given.get("rtol")),
        atol=plain(given.get("atol")),
        cosine=plain(given.get("cosine")),
        snr_db=plain(given.get("snr_db")),
        measured=plain(given.get("measured")),
        agree=plain(given.get("agree")),
        accuracy=plain(given.get("accuracy")),
        top=_read(given, "top", int),
        mask=_read(given, "mask", text),
        outputs={name: _tolerance_keys(own) for name, own in given.get("outputs", {}).items()},
    )


def _properties(keys: Mapping) -> Properties:
    def axis(given: Any) -> str | AxisBounds:
        if isinstance(given, Mapping):
            return AxisBounds(int(given.get("min", 0)), plain(given.get("max", AxisBounds().most)))
        return given if isinstance(given, str) else AxisBounds(int(given), int(given))

    return Properties(
        finite=keys.get("finite"),
        range=_read(keys, "range", lambda pair: (plain(pair[0]), plain(pair[1]))),
        shape=_read(keys, "shape", lambda axes: tuple(map(axis, axes))),
    )


def _one_or_more(given: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
