"""Turns a model's inputs and the suite's `inputs` into a rule for each."""

import math
from typing import Any, cast

import numpy as np

from suiterun import globs
from suiterun.errors import InputError, Place
from suiterun.files import File
from suiterun.models.facts import Facts, ValueType
from suiterun.plan.settings import Mistakes, Settings
from suiterun.plan.space import Dimension
from suiterun.suite.document import Mapping, plain
from suiterun.values import input_files
from suiterun.values.dtypes import integer_bounds, is_float
from suiterun.values.inputs import InputRule, Kind, convert, default_rule

_KINDS = ("range", "normal", "fill", "arange", "value", "file", "image", "mask")


def dimension_from(given: Any, name: str, place: Place, mistakes: Mistakes) -> Dimension:
    given = plain(given)
    if not isinstance(given, dict):
        return Dimension.of(given if isinstance(given, list) else [given])
    optimal = given.get("opt", [])
    found = Dimension(given["min"], given["max"], given.get("step", 1), tuple(np.atleast_1d(optimal).tolist()))
    if found.low > found.high:
        mistakes.add(place, f"{name}: min ({found.low}) is above max ({found.high})")
    elif outside := [size for size in found.optimal if size not in found.domain()]:
        stepped = f" in steps of {found.step}" if found.step > 1 else ""
        mistakes.add(place, f"{name}: opt ({outside[0]}) is not within {found.low}..{found.high}{stepped}")
    else:
        return found
    return Dimension.of([1])


class InputRules:
    def __init__(self, facts: Facts, settings: Settings, mistakes: Mistakes) -> None:
        self.mistakes = mistakes
        self.rules: dict[str, InputRule] = {}
        self.ranged: dict[str, Dimension] = {}  # By a `shape`.
        self.implied: dict[str, int] = {}  # By the size of a value, a file or an image.
        self.expressions: list[tuple[str, str, Place]] = []  # Each with its scope and place.
        self.warnings: list[str] = []
        given = settings.group("inputs")
        if given:
            mistakes.expect_keys(settings, "inputs", "input", facts.feedable)
        for name in facts.feedable:
            declared, key = facts.inputs[name], globs.key_for(name, given) if given else None
            if key is None and name in facts.initialized:
                continue
            default = default_rule(name, declared.dtype or "float32", facts.table_sizes.get(name))
            if key is None:
                self.rules[name] = InputRule(declared, self._free_axes(name, declared, None), *default)
                continue
            try:
                self.rules[name] = self._given(name, declared, given[key], default, settings.scope_of("inputs", key))
            except InputError as error:
                mistakes.add(given.places[key], f"input {name}: {error}")
                self.rules[name] = InputRule(declared, self._free_axes(name, declared, None), *default)

    def _free_axes(self, name: str, declared: ValueType, rank: int | None) -> tuple[int | str, ...]:
        shape = declared.shape
        if shape is None:
            if rank is None:
                self.warnings.append(f"input {name} has no declared rank, so it is a vector; give it a `shape`")
            shape = (None,) * (1 if rank is None else rank)
        return tuple([f"{name}.{index}" if axis is None else axis for index, axis in enumerate(shape)])

    def _given(self, name: str, declared: ValueType, keys: Mapping, default: tuple[Kind, Any], scope: str) -> InputRule:
        kinds = [kind for kind in _KINDS if kind in keys]
        if len(kinds) > 1:
            raise InputError(f"give one of {' and '.join(kinds)}")
        if "image" not in keys.places and keys.keys() & {"mean", "std", "layout"}:
            raise InputError("`mean`, `std` and `layout` are for an `image`")
        kind, argument = (cast(Kind, kinds[0]), plain(keys[kinds[0]])) if kinds else default
        dtype, file, sizes = declared.dtype or "float32", None, None
        if dtype == "string" and kinds and kind not in ("fill", "value", "file"):
            raise InputError("a string input takes `fill`, `value` or `file`")
        if kind in ("file", "image"):
            file, argument = File(self.mistakes.locate(keys, kind)), None
        if kind in ("range", "normal"):
            _check_pair(kind, argument, dtype)
        elif kind in ("fill", "arange") and isinstance(argument, str) and dtype != "string":
            self.expressions.append((argument, scope, keys.places[kind]))
        elif kind in ("fill", "value"):
            sizes = convert(argument, dtype).shape or None
            if kind == "fill" and sizes:
                raise InputError("`fill` takes one value; `value` takes a list")
        elif file and kind == "file":
            sizes = getattr(input_files.read_value(file.path, declared), "shape", None)
        rank = len(sizes) if sizes is not None else 4 if kind == "image" else 0 if kind == "value" else None
        shape = self._shaped(name, declared, keys) if "shape" in keys else self._free_axes(name, declared, rank)
        if file and kind == "image":
            argument = _image_arguments(keys, shape, dtype)
            picture = input_files.image_shape(file.path, argument["layout"])
            for axis, size in zip(shape[-3:], picture, strict=True):
                self.implied |= {axis: size} if isinstance(axis, str) else {}
        elif sizes is not None:
            pairs = list(zip(shape, sizes, strict=False))
            if len(sizes) != len(shape) or any(isinstance(axis, int) and axis != size for axis, size in pairs):
                raise InputError(f"its {kind} has shape {list(sizes)}, but the model needs {declared}")
            self.implied |= {axis: size for axis, size in pairs if isinstance(axis, str)}
        return InputRule(declared, shape, kind, argument, file, given=bool(kinds))

    def _shaped(self, name: str, declared: ValueType, keys: Mapping) -> tuple[int | str, ...]:
        axes, shape = keys["shape"], []
        if declared.shape is not None and len(axes) != len(declared.shape):
            raise InputError(f"`shape` has {len(axes)} axes, but the model has {declared}")
        for index, (own, given) in enumerate(zip(self._free_axes(name, declared, len(axes)), axes, strict=True)):
            axis = plain(given)
            if isinstance(axis, dict):
                span = dimension_from(given, f"{name}.{index}", axes.places[index], self.mistakes)
                axis = span.low if span.low == span.high else own if isinstance(own, str) else f"{name}.{index}"
                if isinstance(axis, str) and self.ranged.setdefault(axis, span) != span:
                    axis = f"{name}.{index}"
                    self.ranged[axis] = span
            if isinstance(own, int) and axis != own:
                raise InputError(f"axis {index} is fixed at {own} in the model ({declared})")
            shape.append(axis)
        return tuple(shape)


def _check_pair(kind: str, pair: Any, dtype: str) -> None:
    first, second = pair
    if kind == "normal" and second < 0:
        raise InputError("`normal` needs a standard deviation of at least 0")
    if kind == "range" and first > second:
        raise InputError(f"`range` starts at {first}, above its end, {second}")
    if kind == "range" and not is_float(dtype):
        low, high = integer_bounds(dtype)
        if not low <= math.ceil(first) <= math.floor(second) <= high:
            raise InputError(f"`range` {list(pair)} does not fit {dtype}")


def _image_arguments(keys: Mapping, shape: tuple[int | str, ...], dtype: str) -> dict[str, Any]:
    if len(shape) < 3:
        raise InputError("an image needs at least 3 axes")
    if not is_float(dtype) and keys.keys() & {"mean", "std"}:
        raise InputError(f"`mean` and `std` need a float input, not {dtype}")
    layout = keys.get("layout") or input_files.layout_of(shape)
    if layout is None:
        raise InputError(f"it is not clear where the channels of {list(shape)} are; set `layout` to NCHW or NHWC")
    return {"layout": layout, "mean": plain(keys.get("mean", 0)), "std": plain(keys.get("std", 1))}
