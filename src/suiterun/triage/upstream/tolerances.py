"""Chooses tolerances for a script, which the wrong answer exceeds and a right one meets."""

import re
from typing import Any, NamedTuple

import numpy as np

from suiterun.backends.registry import BUILT_IN
from suiterun.compare.tolerance import Tolerance
from suiterun.tensors.types import Array
from suiterun.triage.upstream.evidence import Evidence

_MOST_HEADROOM = 10  # Times the usual tolerance: a corrected kernel may still round in its own way.


class ScriptTolerance(NamedTuple):
    rtol: float = 0
    atol: float = 0


class _Difference(NamedTuple):
    usual: ScriptTolerance
    excess: float  # The worst error, as a multiple of the usual tolerance. It is infinite where none would do.


def scalars_may_be_vectors(evidence: Evidence) -> bool:
    specs = [BUILT_IN.get(side.backend) for side in (evidence.load.target, evidence.expected_by) if side]
    return any(spec and not spec.has_rank_0 for spec in specs)


def unordered_axes(evidence: Evidence) -> dict[str, int]:
    """The outputs that may come in any order along an axis."""
    rankings = evidence.load.model.facts.unordered
    return {name: ranking.axis for ranking in rankings for name in (ranking.values, ranking.indices) if name}


def script_tolerances(evidence: Evidence) -> dict[str, ScriptTolerance]:
    """Chooses a tolerance for each output. One that is far off but not blamed is left out, as the suite excused it."""
    differences = {name: _difference(evidence, name) for name in evidence.expected}
    differing = [name for name, difference in differences.items() if difference.excess]
    blamed = (
        [name for name in differing if re.search(rf"(^|\s){re.escape(name)}(: | is missing)", evidence.failure.message)]
        or [name for name in differing if differences[name].excess > 1]
        or differing
    )
    chosen = {}
    for name, (usual, excess) in differences.items():
        if name in blamed or excess <= 1:
            scale = min(excess / 2, _MOST_HEADROOM) if name in blamed else _MOST_HEADROOM
            chosen[name] = ScriptTolerance(*(float(f"{bound * scale:.2g}") for bound in usual))
    return chosen


def _difference(evidence: Evidence, name: str) -> _Difference:
    expected, got = evidence.expected[name], evidence.got.get(name)
    usual = _usual(expected, evidence.load.target.precision)
    if not isinstance(got, np.ndarray):
        return _Difference(usual, np.inf)
    if scalars_may_be_vectors(evidence) and {got.shape, expected.shape} == {(), (1,)}:
        got = got.reshape(expected.shape)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return _Difference(usual, np.inf)
    if (axis := unordered_axes(evidence).get(name)) is not None:
        got, expected = np.sort(got, axis), np.sort(expected, axis)
    if expected.dtype.kind not in "fc":
        return _Difference(usual, 0 if np.array_equal(got, expected) else np.inf)
    return _Difference(usual, _excess(got, expected, usual))


def _usual(expected: Array, precision: str) -> ScriptTolerance:
    if expected.dtype.kind not in "fc":
        return ScriptTolerance()
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return ScriptTolerance(*Tolerance.for_precisions(precision).for_floats([expected.dtype.name], largest))


def _excess(got: Array, expected: Array, usual: ScriptTolerance) -> float:
    wide: Any = np.result_type(expected.dtype, np.float64)
    differs = (got != expected) & ~(np.isnan(got) & np.isnan(expected))
    got, expected = got[differs].astype(wide), expected[differs].astype(wide)
    with np.errstate(all="ignore"):
        shares = np.abs(got - expected) / (usual.atol + usual.rtol * np.abs(expected))
    return float(np.where(np.isnan(shares), np.inf, shares).max(initial=0))
