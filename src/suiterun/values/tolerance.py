"""Which tolerance holds for an output."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from suiterun import globs

Mode = Literal["values", "exact", "shape", "ignore"]

_BY_PRECISION = {"fp32": 1e-3, "tf32": 1e-2, "fp16": 1e-2, "bf16": 5e-2, "int8": 5e-2}
_BY_TYPE = {"float64": 1e-3, "float32": 1e-3, "complex64": 1e-3, "complex128": 1e-3, "float16": 1e-2}
_COARSEST = 5e-2
_LEAST_ATOL = 1e-7


class ToleranceKeys(Struct, frozen=True, repr_omit_defaults=True):
    """One `tolerance`, as it is written. None is a key that it leaves out."""

    mode: Mode = "values"
    rtol: float | None = None
    atol: float | None = None
    cosine: float | None = None
    snr_db: float | None = None
    measured: float | None = None
    mask: str | None = None
    outputs: dict[str, "ToleranceKeys"] = {}
    agree: float | None = None
    accuracy: float | None = None
    top: int | None = None

    @property
    def ranks(self) -> bool:
        return (self.agree, self.accuracy, self.top) != (None,) * 3

    def without_ranks(self) -> Self:
        return replace(self, agree=None, accuracy=None, top=None)

    def over(self, earlier: Self) -> Self:
        given = {name: value for name in self.__struct_fields__ if (value := getattr(self, name)) is not None}
        return replace(earlier, **given)


class Layer(NamedTuple):
    keys: ToleranceKeys
    knows_target: bool  # Only these may go tighter than the default on a reduced-precision target.
    only_tightens: bool = False


class Bound(Struct, frozen=True, repr_omit_defaults=True):
    """`rtol` or `atol`, before the output's type and size are known."""

    given: float | None = None
    cap: float = math.inf
    floored: bool = False  # No tighter than the default.

    @property
    def is_given(self) -> bool:
        return self.given is not None or self.cap < math.inf

    def value(self, default: float) -> float:
        value = min(default if self.given is None else self.given, self.cap)
        return max(value, default) if self.floored else value

    def under(self, number: float | None, layer: Layer, floored: bool) -> "Bound":
        if number is None:
            return self
        return Bound(self.given, number, floored) if layer.only_tightens else Bound(number, math.inf, floored)


class Tolerance(Struct, frozen=True, repr_omit_defaults=True):
    mode: Mode = "values"
    base: float = 1e-3  # The default by precision, before the output's type is known.
    rtol: Bound = Bound()
    atol: Bound = Bound()
    elementwise: bool = True
    cosine: float | None = None
    snr_db: float | None = None
    measured: float | None = None  # Times what rounding explains.
    unasked: bool = False  # It is `measured` only because nothing else is given.
    mask: str | None = None
    mask_axes: tuple[int, ...] = ()  # For each axis of the mask, the output's.
    integers: ToleranceKeys = ToleranceKeys()  # The keys given for it by name; without any, integers stay exact.
    agree: float | None = None
    accuracy: float | None = None
    top: int = 1
    by_rank: bool = False  # `agree` or `accuracy` is given, though it may be counted elsewhere.

    @property
    def is_default(self) -> bool:
        """Whether nothing gives it, and it still has the fixed default's numbers."""
        if self.mode != "values" or self.rtol.is_given or self.atol.is_given:
            return False
        return (self.cosine, self.snr_db, self.measured) == (None,) * 3 and not self.by_rank

    def uncounted(self) -> "Tolerance":
        """For one answer of a job whose agreement is counted over all of them."""
        return replace(self, agree=None, accuracy=None) if self.by_rank else self

    def default(self) -> "Tolerance":
        return Tolerance(base=self.base, mask=self.mask, mask_axes=self.mask_axes)

    def measured_by_default(self) -> "Tolerance":
        return replace(self, measured=1, elementwise=False, unasked=True) if self.is_default else self

    def as_measured(self) -> "Tolerance":
        """`measured` in place of whatever else it has, under the same mask."""
        return replace(self.default(), measured=self.measured or 1, elementwise=False)

    def in_numbers(self) -> "Tolerance":
        """The fixed default in place of `measured`."""
        return self.default() if self.measured else self

    def for_floats(self, dtypes: Sequence[str], largest: float) -> tuple[float, float]:
        """`rtol` and `atol`, given the types on both sides and the largest expected magnitude."""
        default_rtol = max(self.base, *[_BY_TYPE.get(dtype, _COARSEST) for dtype in dtypes])
        default_atol = max(default_rtol * min(1.0, largest), _LEAST_ATOL)
        return self.rtol.value(default_rtol), self.atol.value(default_atol)

    def caps_only_tighten(self, dtype: str) -> bool:
        uncapped = replace(self, rtol=replace(self.rtol, cap=math.inf), atol=replace(self.atol, cap=math.inf))
        pairs = zip((self.rtol.cap, self.atol.cap), uncapped.for_floats([dtype], 1), strict=True)
        return all(cap == math.inf or (self.elementwise and cap <= held) for cap, held in pairs)


def resolve(output: str | None, layers: Sequence[Layer], model_precision: str, target_precision: str) -> Tolerance:
    """General keys first, then those that name the output; within each, the later layer wins."""
    reduced = target_precision != "fp32"
    tolerance = Tolerance(base=max(_BY_PRECISION[model_precision], _BY_PRECISION[target_precision]))
    for layer in layers:
        tolerance = _with_keys(tolerance, layer, floored=reduced and not layer.knows_target)
    for layer in _naming(output, layers) if output is not None else ():
        floored = reduced and not layer.knows_target
        if layer.keys.mode == "values":
            tolerance = _with_keys(tolerance, layer, floored)
            tolerance = replace(tolerance, mode="values", integers=layer.keys.over(tolerance.integers))
        elif layer.keys.mode == "exact" and floored:
            defaults = {"rtol": Bound(), "atol": Bound(), "integers": ToleranceKeys()}
            tolerance = replace(tolerance, mode="values", elementwise=True, measured=None, **defaults)
        else:
            tolerance = replace(tolerance, mode=layer.keys.mode, measured=None)
    return tolerance


def _naming(output: str, layers: Sequence[Layer]) -> list[Layer]:
    """What the layers say under `outputs`: by a glob first, and then by the exact name."""
    by_glob: list[Layer] = []
    by_name: list[Layer] = []
    for layer in layers:
        if (key := globs.key_for(output, layer.keys.outputs)) is not None:
            (by_name if key == output else by_glob).append(Layer(layer.keys.outputs[key], layer.knows_target))
    return by_glob + by_name


def _with_keys(tolerance: Tolerance, layer: Layer, floored: bool) -> Tolerance:
    keys, elementwise, measured = layer.keys, tolerance.elementwise, tolerance.measured
    by_rank = keys.agree is not None or keys.accuracy is not None
    if (keys.rtol is not None or keys.atol is not None) and not layer.only_tightens:
        elementwise, measured = True, keys.measured
    elif keys.cosine is not None or keys.snr_db is not None or keys.measured is not None or by_rank:
        elementwise, measured = False, keys.measured
    return replace(
        tolerance,
        rtol=tolerance.rtol.under(keys.rtol, layer, floored),
        atol=tolerance.atol.under(keys.atol, layer, floored),
        elementwise=elementwise,
        measured=measured,
        cosine=tolerance.cosine if keys.cosine is None else keys.cosine,
        snr_db=tolerance.snr_db if keys.snr_db is None else keys.snr_db,
        mask=tolerance.mask if keys.mask is None else keys.mask,
        agree=keys.agree or tolerance.agree,
        accuracy=keys.accuracy or tolerance.accuracy,
        top=keys.top or tolerance.top,
        by_rank=by_rank or tolerance.by_rank,
    )
