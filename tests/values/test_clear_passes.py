"""The quick ways to a pass agree with the full comparison."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suiterun.values import measures
from suiterun.values.clear_passes import clear_margins
from suiterun.values.compare import compare
from suiterun.values.tolerance import Bound, Tolerance

TOLERANCES = [
    Tolerance(),
    Tolerance(rtol=Bound(0), atol=Bound(0)),
    Tolerance(atol=Bound(0.9)),
    Tolerance(rtol=Bound(1e-6)),
]
ANSWERS = st.tuples(
    st.sampled_from([0, 1, 2, 7]),
    st.sampled_from([0, 1e-9, 1e-3, 1, 1, 1, 500]),
    st.sampled_from([0, 0, 1e-7, 2e-5, 5e-4, 3e-3, 1]),
    st.sampled_from([None] * 6 + ["nan", "inf", "both", "shape"]),
    st.sampled_from(["float32"] * 5 + ["float16", "float64", "int64", "uint8", "bool"]),
    st.sampled_from(TOLERANCES),
)


@settings(max_examples=300)
@given(st.lists(ANSWERS, min_size=1, max_size=4))
def test_what_is_clear_among_many_is_clear_alone_with_the_same_margin(answers):
    random, ours, theirs = np.random.default_rng(len(answers)), [], []
    for size, scale, error, flaw, dtype, _ in answers:
        want = random.uniform(0 if dtype == "uint8" else -1, 1, size) * min(scale, 100 if dtype == "uint8" else scale)
        got = want + error * scale * random.uniform(0, 1, size)
        if flaw in ("nan", "inf", "both") and dtype.startswith("float") and size:
            got[0] = math.nan if flaw == "both" else float(flaw)
            want[0] = got[0] if flaw == "both" else want[0]
        ours.append({"y": got.astype(dtype).reshape((1, size) if flaw == "shape" else size)})
        theirs.append({"y": want.astype(dtype)})
    tolerances = [{"y": answer[-1]} for answer in answers]
    margins = clear_margins(ours, theirs, tolerances)
    for got, want, own, margin in zip(ours, theirs, tolerances, margins, strict=True):
        found = compare(got, want, own, {})
        is_plain = not (found.wrong or found.warnings or found.rough or found.nothing_finite) and want["y"].size
        if not math.isnan(margin):
            assert is_plain and margin == pytest.approx(found.margin)
        elif len(answers) == 1:
            assert not (is_plain and np.isfinite(want["y"]).all())


@pytest.mark.parametrize("error", [1e-7, 1.4e-3, 1.5001e-3, math.nan, math.inf])
def test_a_large_float32_output_is_judged_as_in_float64(error):
    want = np.linspace(-1, 0.5, 200_000, dtype=np.float32)
    got = want.copy()
    got[-1] += error
    with np.errstate(all="ignore"):
        quick, full = (
            measures.elements(got.astype(kind), want.astype(kind), 1e-3, 1e-3, None) for kind in ("f4", "f8")
        )
    assert quick.wrong == full.wrong == (not error < 1.5e-3) and quick.worst_ratio == pytest.approx(full.worst_ratio)
