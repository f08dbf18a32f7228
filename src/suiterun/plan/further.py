"""Which draws follow a job's plain ones, and how far they may take each input."""

import math
from collections.abc import Iterator, Sequence

from msgspec import Struct

from suiterun.models.validity.uses import Reach, Uses
from suiterun.tensors.dtypes import is_float, is_integer
from suiterun.values.further import STYLES, Room, Style
from suiterun.values.inputs import InputRule

BRANCH = "branch"
_SMALLEST, _LARGEST = 1e-8, 1e4
_SMALLEST_IN_FP16, _LARGEST_IN_FP16 = 1e-3, 16.0
_LEAST_WIDE = 2.5  # The largest of the ties.
_SPREAD = 4  # How far values with a large mean lie around it.


class FurtherDraw(Struct, frozen=True):
    kind: str  # One of `values`, or BRANCH.
    style: Style | None = None
    selection: dict[str, float] = {}

    def __str__(self) -> str:
        if self.style:
            return f"{self.kind} values ({self.style})"
        return ", ".join(f"{name} = {value:g}" for name, value in self.selection.items()) + " (another branch)"


def further_draws(
    kinds: Sequence[str], rules: dict[str, InputRule], uses: Uses, repeats: int
) -> tuple[FurtherDraw, ...]:
    styled = [
        FurtherDraw(kind, style)
        for kind in STYLES
        for style in (STYLES[kind] if kind in kinds else ())
        if any(varies(style, name, rule, uses) for name, rule in rules.items())
    ]
    return (*_branch_draws(rules, uses, repeats), *styled)


def _branch_draws(rules: dict[str, InputRule], uses: Uses, repeats: int) -> Iterator[FurtherDraw]:
    flags = {name for name, rule in rules.items() if rule.type.dtype == "bool" and set(rule.shape) <= {1}}
    seen: list[dict[str, float]] = [{}]
    for selection in uses.selections:
        free = {name: value for name, value in selection.items() if name in rules and not rules[name].given}
        # A lone boolean is true in the first plain draw, and false in the second.
        is_plain = flags >= free.keys() and {*free.values()} in ({1}, {0} if repeats > 1 else None)
        if free not in seen and not is_plain:
            seen.append(free)
            yield FurtherDraw(BRANCH, selection=free)


def varies(style: Style, name: str, rule: InputRule, uses: Uses) -> bool:
    if rule.given or rule.type.wrappers not in ((), ("optional",), ("sequence",)):
        return False
    if rule.kind == "mask":
        return style == "large" and len(rule.shape) > 1
    reach, dtype = uses.reach.get(name, Reach()), rule.type.dtype or "float32"
    if reach.decides and not (style == "large" and is_integer(dtype)):  # Indices may only count from the end.
        return False
    if is_float(dtype) and reach.integer_bits is not None and style != "tiny":  # It is cast, and then computed with.
        is_safe = room_for(reach, False).largest >= _LEAST_WIDE and not reach.meets_floats
        if not is_safe:
            return False
    return not reach.must_stay_usual and not dtype.startswith("complex") and room_for(reach, False).fits(style, dtype)


def room_for(reach: Reach, in_fp16: bool) -> Room:
    smallest, largest = (_SMALLEST_IN_FP16, _LARGEST_IN_FP16) if in_fp16 else (_SMALLEST, _LARGEST)
    most_whole = math.inf if reach.integer_bits is None else 2**reach.integer_bits - 1
    return Room(
        smallest,
        min(largest, most_whole - _SPREAD),
        most_whole=min(most_whole, max(largest, 255)) if reach.meets_floats else most_whole,
        not_finite=(math.nan,) * reach.takes_nan + (math.inf, -math.inf) * reach.takes_infinity,
    )
