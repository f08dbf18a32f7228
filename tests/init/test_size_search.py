"""The search for sizes, against rules that stand for a model."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from suiterun.init.size_search import SizeSearch, TiedDimensions


def groups(roles, runs):
    search = SizeSearch(roles, {}, runs)
    assert search.find_start()
    return search.groups()


@given(st.lists(st.integers(0, 2), min_size=1, max_size=6), st.data())
def test_the_groups_are_the_dimensions_that_must_be_equal(ties, data):
    names = {f"d{index}": tie for index, tie in enumerate(ties)}
    roles = {name: data.draw(st.sampled_from(["batch", "length"])) for name in names}
    found = groups(roles, lambda sizes: len({(names[name], size) for name, size in sizes.items()}) == len(set(ties)))
    assert {group.names for group in found} == {tuple(name for name in names if names[name] == tie) for tie in ties}
    assert all(group.is_range for group in found)


@given(st.integers(1, 40), st.integers(1, 8), st.integers(4, 80))
def test_every_combination_that_is_written_runs(least, multiple, most_in_all):
    def runs(sizes):
        return sizes["n"] >= least and sizes["n"] % multiple == 0 and sizes["b"] * sizes["m"] <= most_in_all

    search = SizeSearch({"b": "batch", "n": "length", "m": "length"}, {}, runs)
    if search.find_start():
        found = search.groups()
        for sizes in itertools.product(*(group.sizes for group in found)):
            assert runs({name: size for group, size in zip(found, sizes, strict=True) for name in group.names})


def test_a_length_with_a_least_size_gets_the_sizes_that_ran():
    [group] = groups({"n": "length"}, lambda sizes: sizes["n"] >= 400)
    assert (group.sizes, group.refused) == ((512, 513, 4096), (1, 17, 32, 256))


@given(st.integers(32, 4095))
def test_the_limit_of_a_length_is_found_and_tested(limit):
    [group] = groups({"n": "length"}, lambda sizes: sizes["n"] <= limit)
    assert (group.sizes, group.limit) == ((1, 17, limit), limit)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (lambda h, w: True, [TiedDimensions(("h",), (97, 224)), TiedDimensions(("w",), (131, 224))]),
        (lambda h, w: h == w, [TiedDimensions(("h", "w"), (97, 224))]),
        (lambda h, w: h == w and h % 16 == 0, [TiedDimensions(("h", "w"), (112, 224), refused=(97, 225))]),
    ],
)
def test_an_image_gets_odd_and_unequal_sides_where_they_run(runs, expected):
    assert groups({"h": "side", "w": "side"}, lambda sizes: runs(**sizes)) == expected
