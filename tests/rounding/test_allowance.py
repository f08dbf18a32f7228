"""From moves to an allowance, and from an allowance to a share of it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from suiterun.rounding.allowance import Allowance, Moves, brief_excess, excess, last_digits, ranking_excess
from suiterun.tensors.rankings import Ranking, in_one_order, in_usual_order

seeds = st.integers(0, 2**32)


def allowance_of(baseline, *draws):
    moves = Moves(baseline)
    for draw in draws:
        moves.add(draw)
    return moves.allowance("fp32")


def nudged(random, values, size=1e-5):
    return (values + size * random.choice([-1, 1], values.shape) * random.uniform(0.5, 1, values.shape)).astype("f4")


@given(seeds, array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6))
def test_another_draw_passes_and_a_far_larger_error_does_not(seed, shape):
    random = np.random.default_rng(seed)
    right = random.uniform(-1, 1, shape).astype("f4")
    allowance = allowance_of(right, *(np.asarray(nudged(random, right)) for _ in range(3)))
    assert excess(np.asarray(nudged(random, right)), right, allowance, None).share <= 1
    if right.size:
        wrong = right.copy()
        wrong.flat[place := random.integers(right.size)] += 1e-3
        found = excess(wrong, right, allowance, None)
        assert (found.wrong, found.worst_index) == (1, place)
        assert excess(wrong, right, allowance, None, times=found.share * 1.01).share <= 1


def test_a_few_wild_values_do_not_loosen_the_rest():
    random, right = np.random.default_rng(0), np.ones((16, 16), "f4")
    draws = [nudged(random, right) for _ in range(3)]
    draws[0][3, 3] = 1e6
    wrong = right.copy()
    wrong[3, 4] += 1e-3
    assert excess(wrong, right, allowance_of(right, *draws), None).wrong == 1


def test_errors_that_each_pass_can_fail_together():
    random, right = np.random.default_rng(0), np.ones(4096, "f4")
    allowance = allowance_of(right, *(nudged(random, right) for _ in range(3)))
    found = excess(right + 0.8 * allowance.bounds, right, allowance, None)
    assert found.share > 1 and found.only_together and not found.wrong


def test_a_whole_number_may_only_take_a_value_that_it_took():
    right = np.arange(100)
    flipped = np.where(right == 7, 8, right)
    allowance = allowance_of(right, flipped)
    assert excess(flipped, right, allowance, None).share == 0
    for place, value in [(7, 6), (9, 10)]:
        assert excess(np.where(right == place, value, right), right, allowance, None, times=100).wrong == 1


def test_a_hidden_position_does_not_count():
    right = np.ones(4, "f4")
    shown = np.array([True, True, False, True])
    assert excess(np.where(shown, right, 9).astype("f4"), right, allowance_of(right), shown).share == 0


@pytest.mark.parametrize(
    ("picked", "passes"), [([0, 1], True), ([1, 0], True), ([0, 2], False), ([0, 0], False), ([0, 4], False)]
)
def test_an_index_may_differ_only_between_near_ties(picked, passes):
    entries = np.array([5.0, 4.99999, 4.9, 1.0], "f4")
    allowance, ranking = Allowance(np.full(4, 1e-4, "f4")), Ranking("i", "i", None, axis=0)
    assert (ranking_excess(np.array(picked), np.array([0, 1]), ranking, entries, allowance, 1).share <= 1) == passes


@pytest.mark.parametrize("any_of_a_tie", [True, False])
def test_an_exact_tie_is_open_only_for_some_operators(any_of_a_tie):
    entries, ranking = np.array([2.0, 2.0], "f4"), Ranking("i", "i", None, axis=0, any_of_a_tie=any_of_a_tie)
    found = ranking_excess(np.array([1]), np.array([0]), ranking, entries, Allowance(np.zeros(2)), 1)
    assert (found.share <= 1) == any_of_a_tie


@given(seeds, st.integers(-2, 1), st.booleans())
def test_any_order_is_the_same_if_each_value_stays_with_its_index(seed, axis, largest):
    random, ranking = np.random.default_rng(seed), Ranking("i", "i", "v", axis, largest, in_any_order=True)
    outputs = {"v": random.integers(0, 3, (4, 4)).astype("f4"), "i": random.permutation(16).reshape(4, 4)}
    order = random.random((4, 4)).argsort(axis)
    shuffled = {name: np.take_along_axis(value, order, axis) for name, value in outputs.items()}
    np.testing.assert_equal(in_usual_order(shuffled, (ranking,)), in_usual_order(outputs, (ranking,)))


def test_nearly_equal_entries_of_an_unsorted_top_keep_their_indices():
    ranking = Ranking("i", "i", "v", -1, in_any_order=True)
    expected = {"v": np.array([[1, 2.000001, 2], [3, 2, 1]], "f4"), "i": np.array([[4, 7, 5], [0, 1, 2]])}
    outputs = {"v": np.array([[2, 2.000001, 1], [1, 2, 3]], "f4"), "i": np.array([[7, 5, 4], [9, 1, 0]])}
    got, want = in_one_order(outputs, expected, (ranking,))
    assert got["i"].tolist() == [[7, 5, 4], [0, 1, 9]] and want["i"].tolist() == [[7, 5, 4], [0, 1, 2]]
    np.testing.assert_allclose(got["v"], want["v"], rtol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_a_part_of_an_allowance_is_no_wider_and_a_brief_reading_is_the_same(seed):
    random = np.random.default_rng(seed)
    shape = [(), (7,), (300, 200)][seed % 3]
    want = np.asarray(random.normal(size=shape) * 10 ** random.uniform(-6, 6, shape), np.float32)
    draws = [np.asarray(want * (1 + 1e-5 * random.normal(size=shape)), np.float32) for _ in range(4)]
    one, every = Moves(want), Moves(want)
    one.add(draws[1])
    for drawn in draws[:3]:
        every.add(drawn)
    part, whole = one.allowance("fp32"), every.allowance("fp32")
    assert (last_digits(want).bounds <= part.bounds).all() and (part.bounds <= whole.bounds).all()
    brief, full = brief_excess(draws[3], want, whole, 2), excess(draws[3], want, whole, None, 2)
    assert (brief.share, brief.width) == pytest.approx((full.share, full.width), rel=1e-3)
    draws[3].flat[-1] = np.nan
    assert brief_excess(draws[3], want, whole, 2) is None
