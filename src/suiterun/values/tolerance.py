"""Which tolerance holds for an output."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from suiterun import globs

_BY_PRECISION = {"fp32": 1e-3, "tf32": 1e-2, "fp16": 1e-2, "bf16": 5e-2}
_BY_TYPE = {"float64": 1e-3, "float32": 1e-3, "complex64": 1e-3, "complex128": 1e-3, "float16": 1e-2}
_COARSEST = 5e-2
_LEAST_ATOL = 1e-7


class Layer(NamedTuple):
    keys: dict[str, Any]
    knows_target: bool  # Only these may go tighter than the default on a reduced-precision target.
    only_tightens: bool = False


class Tolerance(msgspec.Struct, frozen=True):
    mode: Literal["values", "exact", "shape", "ignore"] = "values"
    base: float = 1e-3  # The default by precision, before the output's type is known.
    rtol: float | None = None
    atol: float | None = None
    rtol_floored: bool = False  # No tighter than the default.
    atol_floored: bool = False
    rtol_cap: float = math.inf
    atol_cap: float = math.inf
    elementwise: bool = True
    cosine: float | None = None
    snr_db: float | None = None
    mask: str | None = None
    mask_axes: tuple[int, ...] = ()  # For each axis of the mask, the output's.
    integers: dict[str, Any] | None = None  # The keys given for it by name; without any, integers stay exact.

    def for_floats(self, dtypes: Sequence[str], largest: float) -> tuple[float, float]:
        """`rtol` and `atol`, given the types on both sides and the largest expected magnitude."""
        default_rtol = max(self.base, *[_BY_TYPE.get(dtype, _COARSEST) for dtype in dtypes])
        default_atol = max(default_rtol * min(1.0, largest), _LEAST_ATOL)
        return (
            _over(self.rtol, self.rtol_cap, default_rtol, self.rtol_floored),
            _over(self.atol, self.atol_cap, default_atol, self.atol_floored),
        )

    def caps_only_tighten(self, dtype: str) -> bool:
        caps = self.rtol_cap, self.atol_cap
        uncapped = replace(self, rtol_cap=math.inf, atol_cap=math.inf).for_floats([dtype], 1)
        return all(
            cap == math.inf or (self.elementwise and cap <= held) for cap, held in zip(caps, uncapped, strict=True)
        )


def _over(given: float | None, cap: float, default: float, floored: bool) -> float:
    value = min(default if given is None else given, cap)
    return max(value, default) if floored else value


def resolve(output: str | None, layers: Sequence[Layer], model_precision: str, target_precision: str) -> Tolerance:
    """General keys first, then those that name the output; within each, the later layer wins."""
    reduced = target_precision != "fp32"
    named = []
    for keys, knows_target, _ in layers:
        if output is not None and (key := globs.key_for(output, keys.get("outputs", ()))) is not None:
            named.append((key == output, keys["outputs"][key], knows_target, False))
    named.sort(key=lambda entry: entry[0])
    fields: dict[str, Any] = {"base": max(_BY_PRECISION[model_precision], _BY_PRECISION[target_precision])}
    for position, (given, knows_target, only_tightens) in enumerate([*layers, *(entry[1:] for entry in named)]):
        floored = reduced and not knows_target
        if isinstance(given, str):
            if given == "exact" and floored:
                fields |= {"mode": "values", "rtol": None, "atol": None, "elementwise": True, "integers": None}
            else:
                fields["mode"] = given
            continue
        if only_tightens:
            for key, cap in given.items():
                fields |= {f"{key}_cap": cap, f"{key}_floored": floored}
            continue
        for key in given.keys() & {"rtol", "atol"}:
            fields |= {key: given[key], f"{key}_floored": floored, f"{key}_cap": math.inf}
        fields |= {key: given[key] for key in given.keys() & {"cosine", "snr_db", "mask"}}
        if given.keys() & {"rtol", "atol", "cosine", "snr_db"}:
            fields["elementwise"] = "rtol" in given or "atol" in given
        if position >= len(layers):
            fields |= {"mode": "values", "integers": (fields.get("integers") or {}) | given}
    return Tolerance(**fields)
