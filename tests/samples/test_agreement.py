"""Counting best entries, and comparing a batch sample by sample."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from suiterun.compare.outputs import is_among_best
from suiterun.compare.rows import Rows, Tag, compare_rows
from suiterun.compare.tolerance import Tolerance
from suiterun.samples.ranking import Tally, needed_to_show
from suiterun.tensors.types import ValueType


@given(
    arrays(np.int8, (6, 5), elements=st.integers(0, 3)), arrays(int, 6, elements=st.integers(0, 4)), st.integers(1, 4)
)
def test_an_entry_is_among_the_best_only_if_it_is_however_ties_are_broken(scores, entries, top):
    last_of_its_ties = [
        sorted(range(5), key=lambda other: (-row[other], other == entry)).index(entry)
        for row, entry in zip(scores, entries, strict=True)
    ]
    assert is_among_best(scores, entries, top).tolist() == [place < top for place in last_of_its_ties]


def test_a_nan_counts_against_the_target():
    assert not is_among_best(np.array([[np.nan, 0, 1], [5, np.nan, 1]]), np.array([0, 0]), 1).any()


@pytest.mark.parametrize(
    ("labels", "picks", "near"),
    [
        ([0, 1] * 100, [0, 1] * 100, False),
        ([0, 1] * 100, [0, 0, 1, 1] * 50, True),
        ([0] * 190 + [1] * 10, [0] * 200, True),  # Always the usual class.
        ([0, 1, 2], [0, 1, 2], False),
        ([2] * 10, [2] * 9 + [0], False),
    ],
)
def test_an_accuracy_is_near_chance_if_shuffled_labels_would_give_it(labels, picks, near):
    tally = Tally(1)
    for label, pick in zip(labels, picks, strict=True):
        tally.add(np.eye(3)[[pick]], np.eye(3)[[pick]], np.array([label]), None)
    assert tally.is_near_chance() == near


def test_the_rule_of_three():
    assert [needed_to_show(share) for share in (0.9, 0.98, 0.99, 1)] == [30, 150, 300, 0]


@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(0, 2), st.booleans(), st.data())
def test_a_difference_counts_exactly_where_it_is_no_padding(lengths, filler, tokens_first, data):
    size, tokens = len(lengths) + filler, np.arange(5) < np.array(lengths + [5] * filler)[:, None]
    declared = ("tokens", "batch", 2) if tokens_first else ("batch", "tokens", 2)
    tags = [Tag(number + 1, "") for number in range(len(lengths))]
    rows = Rows(tags, size, len(lengths), tokens, "batch", "tokens", {"y": ValueType("float32", declared)})
    row, token = data.draw(st.integers(0, size - 1)), data.draw(st.integers(0, 4))
    want = np.ones((5, size, 2) if tokens_first else (size, 5, 2), np.float32)
    got = want.copy()
    got[(token, row) if tokens_first else (row, token)] = np.nan
    counts = row < len(lengths) and token < lengths[row]
    found = compare_rows({"y": got}, {"y": want}, {"y": Tolerance()}, {}, False, rows)
    assert [place for place, (margin, _) in enumerate(found.by_sample) if margin > 1] == [row] * counts
    assert np.isnan(rows.without_padding({"y": got}, {"y": want})["y"]).any() == counts


def test_classes_are_not_taken_for_tokens_where_there_are_as_many():
    rows = Rows(
        [Tag(1, "")], 1, 1, np.array([[True, False]]), "batch", "tokens", {"y": ValueType("float32", ("batch", "unk"))}
    )
    assert compare_rows(
        {"y": np.array([[1.0, 9]])}, {"y": np.array([[1.0, 2]])}, {"y": Tolerance()}, {}, False, rows
    ).wrong
