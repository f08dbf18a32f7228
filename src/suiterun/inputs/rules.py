"""Turns a model's inputs and the suite's `inputs` into a rule for each."""

import math
from typing import Any

from suiterun import globs
from suiterun.errors import InputError, Place
from suiterun.graph.facts import Facts
from suiterun.inputs.values import convert, default_rule
from suiterun.spec.inputs import InputRule
from suiterun.spec.space import Dimension
from suiterun.storage.files import File
from suiterun.suite.diagnostics import Diagnostics
from suiterun.suite.key_table import Placed
from suiterun.suite.keys import InputKeys, Kind, ModelSettings, SampleKeys
from suiterun.suite.scalars import SizeRange
from suiterun.tensors import images
from suiterun.tensors.files import read_value
from suiterun.tensors.types import ValueType, integer_bounds, is_float

Axes = tuple[int | str, ...]


def dimension_from(given: tuple[int, ...] | SizeRange, name: str, place: Place, diagnostics: Diagnostics) -> Dimension:
    if not isinstance(given, SizeRange):
        return Dimension.of(given)
    found = Dimension(given.low, given.high, given.step, given.optimal)
    if found.low > found.high:
        diagnostics.add(place, f"{name}: min ({found.low}) is above max ({found.high})")
    elif outside := [size for size in found.optimal if size not in found.domain()]:
        stepped = f" in steps of {found.step}" if found.step > 1 else ""
        diagnostics.add(place, f"{name}: opt ({outside[0]}) is not within {found.low}..{found.high}{stepped}")
    else:
        return found
    return Dimension.of([1])


class InputRules:
    def __init__(self, facts: Facts, settings: ModelSettings, diagnostics: Diagnostics) -> None:
        self.diagnostics = diagnostics
        self.rules: dict[str, InputRule] = {}
        self.ranged: dict[str, Dimension] = {}  # By a `shape`.
        self.implied: dict[str, int] = {}  # By the size of a value, a file or an image.
        self.usual: dict[str, tuple[int, ...]] = {}  # For a decoder or a random model, where the suite gives none.
        self.emptied: set[str] = set()  # Those of a decoder's cache, which starts at 0.
        self.superseded: set[str] = set()  # The model's names for axes that follow another.
        self.expressions: list[Placed[str]] = []
        self.warnings: list[str] = []
        given = settings.inputs
        for layer in settings.layers if given else ():
            diagnostics.expect_keys("input", layer.inputs, facts.feedable)
        for name in facts.feedable:
            key = globs.key_for(name, given) if given else None
            if key is None and name in facts.initialized:
                continue
            declared = facts.inputs[name]
            default = default_rule(name, declared.dtype or "float32", facts.table_sizes.get(name))
            if key is not None:
                try:
                    self.rules[name] = self._given(name, declared, given[key].value, default)
                except InputError as error:
                    diagnostics.add(given[key].place, f"input {name}: {error}")
            if name not in self.rules:
                self.rules[name] = InputRule(declared, self._free_axes(name, declared, None), *default)

    def _free_axes(self, name: str, declared: ValueType, rank: int | None) -> Axes:
        shape = declared.shape
        if shape is None:
            if rank is None:
                self.warnings.append(f"input {name} has no declared rank, so it is a vector; give it a `shape`")
            shape = (None,) * (1 if rank is None else rank)
        return tuple([f"{name}.{index}" if axis is None else axis for index, axis in enumerate(shape)])

    def _axes(self, name: str, declared: ValueType, keys: InputKeys, rank: int | None) -> Axes:
        return self._free_axes(name, declared, rank) if keys.shape is None else self._shaped(name, declared, keys.shape)

    def _given(self, name: str, declared: ValueType, keys: InputKeys, default: tuple[Kind, Any]) -> InputRule:
        if len(keys.rules) > 1:
            raise InputError(f"give one of {' and '.join(keys.rules)}")
        if "image" not in keys.rules and (keys.mean, keys.std, keys.layout) != (None, None, None):
            raise InputError("`mean`, `std` and `layout` are for an `image`")
        if not keys.rules:
            return InputRule(declared, self._axes(name, declared, keys, None), *default)
        [(kind, written)] = keys.rules.items()
        if declared.dtype == "string" and kind not in ("fill", "value", "file"):
            raise InputError("a string input takes `fill`, `value` or `file`")
        if kind == "image":
            return self._image(name, declared, keys, File(self.diagnostics.locate(kind, written)))
        if kind == "file":
            file = File(self.diagnostics.locate(kind, written))
            sizes = getattr(read_value(file.path, declared), "shape", None)
            return InputRule(declared, self._sized(name, declared, keys, kind, sizes), kind, None, file, given=True)
        sizes = self._check_argument(kind, written, declared.dtype or "float32")
        return InputRule(declared, self._sized(name, declared, keys, kind, sizes), kind, written.value, given=True)

    def _check_argument(self, kind: Kind, written: Placed[Any], dtype: str) -> tuple[int, ...] | None:
        """Returns the shape of a list of values."""
        if kind in ("range", "normal"):
            _check_pair(kind, written.value, dtype)
        elif kind in ("fill", "arange") and isinstance(written.value, str) and dtype != "string":
            self.expressions.append(written)
        elif kind in ("fill", "value") and (sizes := convert(written.value, dtype).shape):
            if kind == "fill":
                raise InputError("`fill` takes one value; `value` takes a list")
            return sizes
        return None

    def _sized(
        self, name: str, declared: ValueType, keys: InputKeys, kind: Kind, sizes: tuple[int, ...] | None
    ) -> Axes:
        """The input's axes, where its values may bring sizes of their own."""
        if sizes is None:
            return self._axes(name, declared, keys, 0 if kind == "value" else None)
        axes = self._axes(name, declared, keys, len(sizes))
        pairs = list(zip(axes, sizes, strict=False))
        if len(sizes) != len(axes) or any(isinstance(axis, int) and axis != size for axis, size in pairs):
            raise InputError(f"its {kind} has shape {list(sizes)}, but the model needs {declared}")
        self.implied |= {axis: size for axis, size in pairs if isinstance(axis, str)}
        return axes

    def _image(self, name: str, declared: ValueType, keys: InputKeys, file: File) -> InputRule:
        axes = self._axes(name, declared, keys, 4)
        wanted = image_format(keys, axes, declared.dtype or "float32")
        pairs = zip(axes[-3:], images.image_shape(file.path, wanted.layout), strict=True)
        self.implied |= {axis: size for axis, size in pairs if isinstance(axis, str)}
        return InputRule(declared, axes, "image", wanted, file, given=True)

    def _shaped(self, name: str, declared: ValueType, given: tuple[Placed[int | str | SizeRange], ...]) -> Axes:
        if declared.shape is not None and len(given) != len(declared.shape):
            raise InputError(f"`shape` has {len(given)} axes, but the model has {declared}")
        axes = []
        for index, (own, written) in enumerate(zip(self._free_axes(name, declared, len(given)), given, strict=True)):
            axis = written.value
            if isinstance(axis, SizeRange):
                numbered = f"{name}.{index}"
                axis = self._ranged_axis(own, numbered, dimension_from(axis, numbered, written.place, self.diagnostics))
            if isinstance(own, int) and axis != own:
                raise InputError(f"axis {index} is fixed at {own} in the model ({declared})")
            axes.append(axis)
        return tuple(axes)

    def _ranged_axis(self, own: int | str, numbered: str, span: Dimension) -> int | str:
        """Names an axis that has a range. The model's name stays, unless another input gave it another range."""
        if span.low == span.high:
            return span.low
        name = own if isinstance(own, str) and self.ranged.get(own, span) == span else numbered
        self.ranged[name] = span
        return name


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


def image_format(keys: InputKeys | SampleKeys, axes: Axes, dtype: str) -> images.ImageFormat:
    if len(axes) < 3:
        raise InputError("an image needs at least 3 axes")
    if not is_float(dtype) and (keys.mean, keys.std) != (None, None):
        raise InputError(f"`mean` and `std` need a float input, not {dtype}")
    layout = keys.layout or images.layout_of(axes)
    if layout is None:
        raise InputError(f"it is not clear where the channels of {list(axes)} are; set `layout` to NCHW or NHWC")
    return images.ImageFormat(layout, keys.mean or 0, keys.std or 1)
