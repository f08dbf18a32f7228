"""Compares outputs with expected ones: names, types and shapes first, and only then values."""

import math
import sys
from typing import Any

import numpy as np
from msgspec import Struct

from suiterun.compare import measures
from suiterun.compare.tolerance import Tolerance
from suiterun.errors import InputError, count, some
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, describe, is_float, name_of

_EXACT = Tolerance(mode="exact")
_USUAL_ROUNDING = 2.0**-15  # Of an output's largest value.


class Comparison(Struct):
    wrong: dict[str, str] = {}  # Output name to what is wrong with it.
    malformed: set[str] = set()  # Wrong in name, type or shape, or in a NaN or an infinity.
    rough: set[str] = set()  # In fp32 or better, and off by more than rounding usually makes.
    margins: dict[str, float] = {}  # The share of each output's tolerance that was used.
    error: float = 0.0  # The largest, as a share of its output's largest value.
    by_sample: list[tuple[float, float]] = []  # The margin and the error of each.
    histogram: list[int] = []
    warnings: list[str] = []
    compared: int = 0
    tensors_with_values: int = 0
    tensors_without_finite: int = 0

    @property
    def margin(self) -> float:
        return min(max(self.margins.values(), default=0.0), sys.float_info.max)

    @property
    def nothing_finite(self) -> bool:
        return 0 < self.tensors_with_values == self.tensors_without_finite

    @property
    def message(self) -> str:
        return listing(list(self.wrong.values()))


def listing(lines: list[str]) -> str:
    return "\n".join(lines[:5] + ([f"and {len(lines) - 5} more outputs differ"] if len(lines) > 5 else []))


def compare(
    actual: Values,
    expected: Values,
    tolerances: dict[str, Tolerance],
    feeds: Values,
    any_float_width: bool = False,
    hides_strings: bool = False,
) -> Comparison:
    outcome = Comparison()
    if actual.keys() != expected.keys():
        for name in sorted(actual.keys() ^ expected.keys()):
            if tolerances.get(name, _EXACT).mode != "ignore":
                state = "is missing" if name in expected else "is not expected"
                outcome.wrong[name] = f"output {name} {state}: got {some(actual)}, expected {some(expected)}"
                outcome.malformed.add(name)
    with np.errstate(all="ignore"):
        for name, want in expected.items():
            tolerance = tolerances.get(name, _EXACT)
            if name in actual and tolerance.mode != "ignore":
                outcome.compared += 1
                judge = _Judge(name, tolerance, feeds, any_float_width, hides_strings, outcome)
                if problem := judge.value(name, actual[name], want):
                    outcome.wrong[name] = problem
    return outcome


class _Judge(Struct):
    output: str
    tolerance: Tolerance
    feeds: Values
    any_float_width: bool
    hides_strings: bool  # They may repeat a private sample.
    outcome: Comparison

    def value(self, label: str, got: Any, want: Any) -> str | None:
        if isinstance(got, np.ndarray) and isinstance(want, np.ndarray):
            return self.tensor(label, got, want)
        if type(got) is not type(want) or len(got or ()) != len(want or ()):
            return self.malformed(f"{label}: got {describe(got)}, expected {describe(want)}")
        if isinstance(want, dict) and got.keys() != want.keys():
            return self.malformed(
                f"{label}: the map's keys are {some(map(repr, got))}, expected {some(map(repr, want))}"
            )
        keys = want if isinstance(want, dict) else range(len(want or ()))
        problems = [self.value(f"{label}[{key!r}]", got[key], want[key]) for key in keys]
        return next(filter(None, problems), None)

    def malformed(self, words: str) -> str:
        self.outcome.malformed.add(self.output)
        return words

    def note_margin(self, share: float) -> None:
        self.outcome.margins[self.output] = max(self.outcome.margins.get(self.output, 0.0), share)

    def tensor(self, label: str, got: Array, want: Array) -> str | None:
        types = name_of(got.dtype), name_of(want.dtype)
        floats = is_float(types[1])
        if types[0] != types[1] and not (self.any_float_width and floats and is_float(types[0])):
            return self.malformed(f"{label}: the type is {types[0]}, expected {types[1]}")
        if got.shape != want.shape:
            return self.malformed(f"{label}: the shape is {list(got.shape)}, expected {list(want.shape)}")
        tolerance = self.tolerance
        if tolerance.mode == "shape" or not want.size:
            return None
        shown = shown_positions(tolerance, self.feeds, label, want.shape)
        self.outcome.tensors_with_values += 1
        if types[1] == "string":
            return self.elements(label, got.astype(object), want.astype(object), 0, 0, shown)
        extent = measures.spread(want, shown)
        given = tolerance.by_name
        if tolerance.mode == "exact":
            rtol, atol, elementwise, whole = 0.0, 0.0, True, False
        elif floats:
            rtol, atol = tolerance.for_floats(types, extent.largest)
            elementwise, whole = tolerance.elementwise, tolerance.cosine is not None or tolerance.snr_db is not None
        else:
            rtol, atol = given.get("rtol", 0), given.get("atol", 0)
            whole = "cosine" in given or "snr_db" in given
            elementwise = tolerance.elementwise or not whole
            if (
                (tolerance.measured or tolerance.by_rank or tolerance.is_unjudged)
                and "rtol" not in given
                and "atol" not in given
            ):
                elementwise = False
        self.note_weakness(label, want, extent, elementwise and not whole and extent.largest * (1 - rtol) <= atol)
        if types[0] == types[1] and measures.same_bytes(got, want):
            return None
        if not elementwise:  # Even then, a NaN or an infinity matches only itself.
            rtol, atol = 0.0, sys.float_info.max
        problem = self.elements(label, got, want, rtol, atol, shown, extent.largest)
        problem = problem or (self.whole(label, got, want, shown, extent.largest) if whole else None)
        return problem or (self.best_entries(label, got, want, shown) if tolerance.agree else None)

    def best_entries(self, label: str, got: Array, want: Array, shown: Array | None) -> str | None:
        top = self.tolerance.top
        ours, theirs = (vectors_of(label, side, shown, top) for side in (got, want))
        agrees = is_among_best(ours, theirs.argmax(axis=1), top)
        if agrees.mean() >= (self.tolerance.agree or 0):
            return None
        return f"{label}: the classes agree in only {agrees.sum():,} of {count(agrees.size, 'prediction')}"

    def note_weakness(self, label: str, want: Array, extent: measures.Spread, zeros_pass: bool) -> None:
        if not extent.any_finite:
            self.outcome.tensors_without_finite += 1
            weakness = "no expected value is finite"
        elif not extent.all_finite:
            return
        elif want.size > 1 and extent.low == extent.high:
            weakness = f"the expected output is constant ({extent.low:g})"
        elif zeros_pass and is_float(name_of(want.dtype)):
            weakness = "an output of zeros would pass"
        else:
            return
        self.outcome.warnings.append(f"{label}: {weakness}, so this comparison proves little")

    def elements(
        self, label: str, got: Array, want: Array, rtol: float, atol: float, shown: Any, largest: float = math.inf
    ) -> str | None:
        found = measures.elements(got, want, rtol, atol, shown)
        self.note_margin(found.worst_ratio)
        if 0 < largest < math.inf:
            self.outcome.error = max(self.outcome.error, found.largest_error / largest)
        if min(got.itemsize, want.itemsize) >= 4 and found.largest_error > _USUAL_ROUNDING * largest:
            self.outcome.rough.add(self.output)
        if not found.wrong:
            return None
        self.outcome.histogram = self.outcome.histogram or found.histogram
        differing = f"{label}: {found.wrong:,} of {want.size:,} values differ"
        if want.dtype.kind == "O" and self.hides_strings:
            return f"{differing}; one is at {_position(found.worst_index, want.shape)}"
        message = f"{differing}; {worst_value(got, want, found.worst_index)}"
        if want.dtype.kind == "O":
            return message
        if math.isinf(found.largest_error):
            return self.malformed(f"{message}; no tolerance passes a NaN or an infinity against anything else")
        allowed = f"rtol {rtol:.3g}, atol {atol:.3g}" if rtol or atol else "exact"
        return f"{message} (tolerance: {allowed})"

    def whole(self, label: str, got: Array, want: Array, shown: Array | None, scale: float) -> str | None:
        found = measures.vectors(got, want, shown, scale)
        cosine, snr_db = self.tolerance.cosine, self.tolerance.snr_db
        shares = []
        if cosine is not None:
            slack = max(0.01, math.sqrt(2 * (1 - cosine)))
            start = _position(found.worst_index, want.shape)
            shares += [
                (
                    (1 - found.worst_cosine) / max(1 - cosine, 1e-12),
                    f"the worst vector, from {start}, has cosine {found.worst_cosine:.7g}, below {cosine:g}",
                ),
                (
                    # Capped below 1, so that a loose cosine does not let a vanishing output through.
                    abs(found.norm_ratio - 1) / min(slack, 0.99 if found.norm_ratio < 1 else slack),
                    f"its norm is {found.norm_ratio:.4g} times the expected one, outside 1 ± {slack:.3g}",
                ),
            ]
        if snr_db is not None:
            share = 10 ** min((snr_db - found.snr_db) / 20, 300)
            shares.append((share, f"the signal-to-noise ratio is {found.snr_db:.1f} dB, below {snr_db:g} dB"))
        self.note_margin(max(share for share, _ in shares))
        failures = [words for share, words in shares if not share <= 1]
        return f"{label}: {'; '.join(failures)}" if failures else None


def shown_positions(tolerance: Tolerance, feeds: Values, label: str, shape: tuple[int, ...]) -> Array | None:
    """Returns the positions that the mask does not hide, or None for all of them."""
    if not tolerance.mask_axes:
        return None
    name, axes = tolerance.mask, tolerance.mask_axes
    mask = feeds.get(name or "")
    if not isinstance(mask, np.ndarray) or max(axes) >= len(shape) or mask.shape != tuple(shape[a] for a in axes):
        raise InputError(f"the mask {name} does not fit {label}, whose shape is {list(shape)}")
    if not mask.any():
        raise InputError(f"the mask {name} hides all of {label}, so nothing would be compared")
    ordered = (mask != 0).transpose(np.argsort(axes))
    return np.broadcast_to(ordered.reshape([size if axis in axes else 1 for axis, size in enumerate(shape)]), shape)


def worst_value(got: Array, want: Array, index: int) -> str:
    ours, theirs = (_shown_value(side.flat[index]) for side in (got, want))
    return f"the worst, at {_position(index, want.shape)}, is {ours} but should be {theirs}"


def _position(flat_index: int, shape: tuple[int, ...]) -> list[int]:
    return [int(axis) for axis in np.unravel_index(flat_index, shape)]


def _shown_value(value: Any) -> str:
    return repr(value[:80]) if isinstance(value, str) else str(value)


def vectors_of(name: str, tensor: object, shown: Array | None, top: int) -> Array:
    """One row for each vector along the last axis that a mask does not hide."""
    if not isinstance(tensor, np.ndarray) or tensor.dtype.kind in "OSUTc":
        raise InputError(f"{name} is {describe(tensor)}, in which no entry is the best")
    if (classes := tensor.shape[-1] if tensor.ndim else 1) <= top:
        raise InputError(too_few_entries(name, classes, top))
    vectors = tensor.reshape(-1, classes)
    kept = vectors if shown is None else vectors[shown.reshape(-1, classes).any(axis=1)]
    return kept if kept.dtype.kind in "iuf" else kept.astype(np.float32)


def too_few_entries(name: str, classes: int, top: int) -> str:
    return f"the last axis of {name} has the length {classes}, so every entry is among the best {top}"


def is_among_best(scores: Array, entries: Array, top: int) -> Array:
    """Whether each vector has its entry among its best `top`. A tie or a NaN counts against the entry."""
    own = np.take_along_axis(scores, entries[:, None], axis=1)
    within: Array = (~(scores < own)).sum(axis=1) <= top
    return within
