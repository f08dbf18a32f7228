"""A comparison that cannot pass by accident."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from suiterun.compare import measures
from suiterun.compare.outputs import compare
from suiterun.compare.properties import AxisBounds, Properties, broken_checks
from suiterun.compare.tolerance import Tolerance
from suiterun.errors import InputError
from suiterun.plan.tolerances import resolve
from suiterun.suite.keys import FLAGS, keys_from

NAN, INF = np.nan, np.inf
MEASURES = [{}, {"rtol": 1e30, "atol": 1e30}, {"cosine": 0.01}, {"snr_db": 0.1}]


def f32(*values):
    return np.array(values, np.float32)


def judge(got, want, feeds=None, **keys):
    written = keys_from({"tolerance": keys}, FLAGS).tolerance if "tolerance" not in keys else None
    tolerance = keys.get("tolerance") or resolve("y", [written], "fp32", "fp32")
    return compare({"y": got}, {"y": want}, {"y": tolerance}, feeds or {})


@pytest.mark.parametrize(
    ("got", "want", "words"),
    [
        (f32(1, 1), f32(1), "the shape is [2], expected [1]"),
        (f32(1), np.array(1, np.float32), "the shape is [1], expected []"),
        (np.zeros((0, 2), np.float32), np.zeros((0, 3), np.float32), "the shape is"),
        (np.ones(1), f32(1), "the type is float64, expected float32"),
        (np.array([2**53 + 1]), np.array([2**53]), "is 9007199254740993 but should be 9007199254740992"),
        (np.array([2**63 - 1]), np.array([-(2**63)]), "1 of 1 values differ"),
        (np.array([2**64 - 1], np.uint64), np.array([2**64 - 2], np.uint64), "1 of 1 values differ"),
        (np.array([True]), np.array([False]), "is True but should be False"),
        (np.array(["a", "b"], object), np.array(["a", "B"], object), "is 'b' but should be 'B'"),
        (f32(0, 0), f32(1e-5, 2e-5), "2 of 2 values differ"),
        (np.array([1 + 1j], np.complex64), np.array([1 - 1j], np.complex64), "values differ"),
        (np.array([3], ml_dtypes.int4), np.array([-3], ml_dtypes.int4), "is 3 but should be -3"),
        ([f32(1)], [f32(1), f32(1)], "got a sequence of 1, expected a sequence of 2"),
        ([f32(1), f32(2)], [f32(1), f32(3)], "y[1]: 1 of 1"),
        (None, f32(1), "got an empty optional"),
        (f32(1), [f32(1)], "got float32[1], expected a sequence"),
        ({"a": f32(1)}, {"b": f32(1)}, "the map's keys"),
    ],
)
def test_what_differs(got, want, words):
    assert words in judge(got, want).message


def test_names_and_count_come_first():
    found = compare({"a": f32(1), "c": f32(1)}, {"a": f32(1), "b": f32(1)}, {}, {})
    assert "b is missing" in found.message and "c is not expected" in found.message


@pytest.mark.parametrize("keys", MEASURES)
def test_nan_and_each_infinity_match_only_themselves(keys):
    for got in (NAN, INF, -INF, 1):
        for want in (NAN, INF, -INF, 1):
            assert bool(judge(f32(got, 5, 6), f32(want, 5, 6.000001), **keys).wrong) == (str(got) != str(want))


def test_a_failure_says_all_that_a_person_needs():
    want = np.ones((2, 3), np.float32)
    got = want + np.array([[0, 0.01, 0], [0, 0, 0.5]], np.float32)
    found = judge(got, want)
    assert found.message == (
        "y: 2 of 6 values differ; the worst, at [1, 2], is 1.5 but should be 1.0 (tolerance: rtol 0.001, atol 0.001)"
    )
    assert found.histogram == [4, 0, 0, 0, 1, 0, 1, 0]


finite = arrays.arrays(np.float32, (3, 7), elements=st.floats(-1e6, 1e6, width=32))


@given(finite, finite, st.sampled_from([0, 1e-3, 0.5]), st.sampled_from([0, 1e-3, 100]), st.sampled_from([4, 1 << 15]))
def test_the_element_test_agrees_with_numpy(got, want, rtol, atol, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measures, "CHUNK", chunk)
        found = judge(got, want, rtol=rtol, atol=atol)
    far = ~np.isclose(got.astype(float), want.astype(float), rtol, atol)
    assert bool(found.wrong) == far.any() == (found.margin > 1)
    if found.wrong:
        assert f"{far.sum()} of 21" in found.message


@given(finite, finite, st.sampled_from([3, 10, 1 << 15]))
def test_cosine_and_noise_do_not_depend_on_the_chunks(got, want, chunk):
    got, want = got.astype(float) + 2e6, want.astype(float) - 2e6
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measures, "CHUNK", chunk)
        found = measures.vectors(got, want, None, 3e6)
    cosines = (got * want).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(want, axis=1)
    assert found.worst_cosine == pytest.approx(cosines.min())
    assert found.snr_db == pytest.approx(20 * np.log10(np.linalg.norm(want) / np.linalg.norm(got - want)))


def test_cosine_is_the_worst_vectors_and_a_scaled_output_fails():
    want = np.random.default_rng(0).normal(size=(100, 16, 1)).astype(np.float32)
    want[3] = 0
    assert not judge(want * 1.005, want, cosine=0.9999).wrong
    assert "its norm is 1.1 times" in judge(want * 1.1, want, cosine=0.9999).message
    assert "values differ" in judge(want * 1.005, want, cosine=0.9999, rtol=1e-4).message
    got = want.copy()
    got[42] *= -1
    assert "from [42, 0, 0], has cosine -1" in judge(got, want, cosine=0.9).message
    assert judge(want * 1e-6, want, cosine=0.3).wrong


def test_snr():
    want = f32(1, -1, 1, -1)
    assert not judge(want * 1.009, want, snr_db=40).wrong
    assert "39.2 dB, below 40" in judge(want * 1.011, want, snr_db=40).message


@pytest.mark.parametrize("keys", [{}, {"cosine": 0.999, "elementwise": False}])
def test_a_mask_hides_padding_but_never_a_nan(keys):
    tolerance = Tolerance(mask="m", mask_axes=(1, 0), **keys)
    feeds, want = {"m": np.array([[1, 1, 1], [1, 1, 0]])}, np.arange(1.0, 25).reshape(3, 2, 4)

    def wrong(index, value):
        got = want.copy()
        got[index] = value
        return bool(judge(got, want, feeds, tolerance=tolerance).wrong)

    assert [wrong((2, 1), -9), wrong((1, 1), -9), wrong((2, 1), NAN)] == [False, True, True]
    with pytest.raises(InputError, match="hides all"):
        judge(want, want, {"m": np.zeros((2, 3))}, tolerance=tolerance)


def test_integers_are_exact_unless_named():
    got, want = np.array([100, 7]), np.array([101, 7])
    assert judge(got, want, atol=5).wrong and judge(got, want, cosine=0.5).wrong
    assert not judge(got, want, outputs={"y": {"atol": 1}}).wrong
    assert not judge(got, want, outputs={"y": "shape"}).wrong
    assert judge(f32(1.0000001), f32(1), outputs={"y": "exact"}).wrong
    assert judge(got, want, outputs={"y": "ignore"}).compared == 0


@pytest.mark.parametrize(("dtype", "passes"), [(np.float32, False), (np.float16, True), (ml_dtypes.bfloat16, True)])
def test_the_default_follows_the_outputs_type(dtype, passes):
    assert (not judge(np.array([4.03125], dtype), np.array([4], dtype)).wrong) == passes


def test_a_comparison_that_proves_little_says_so():
    assert "constant" in judge(f32(2, 2), f32(2, 2)).warnings[0]
    assert "zeros would pass" in judge(f32(0.1, 0.2), f32(0.1, 0.2), atol=1).warnings[0]
    assert judge(f32(NAN, INF), f32(NAN, INF)).nothing_finite
    assert not judge(f32(0.1, 0.2), f32(0.1, 0.2)).warnings


@pytest.mark.parametrize(
    ("check", "value", "holds"),
    [
        ({"finite": True}, f32(1, INF), False),
        ({"finite": True}, [f32(1), f32(NAN)], False),
        ({"range": [0, 0.1]}, f32(0, 0.1), True),
        ({"range": [0, 1]}, f32(0.5, NAN), False),
        ({"range": [0, 1]}, f32(-0.1), False),
        ({"shape": ["n + 1"]}, f32(1, 2), True),
        ({"shape": [AxisBounds(3)]}, f32(1, 2), False),
        ({"shape": ["2", "1"]}, f32(1, 2), False),
    ],
)
def test_checks(check, value, holds):
    assert (not list(broken_checks({"y": value}, {"y": Properties(**check)}, {"n": 1}))) == holds
