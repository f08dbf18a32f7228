"""The searches, given only a way to ask whether a failure shows."""

from hypothesis import given
from hypothesis import strategies as st

from suiterun.spec.space import Dimension, Space
from suiterun.triage.searches import ShapeSearch, boundary


@given(st.integers(1, 500), st.data())
def test_bisection_finds_the_edge_around_cuts_that_cannot_be_judged(size, data):
    edge = data.draw(st.integers(1, size))
    blind = data.draw(st.sets(st.integers(1, size), max_size=3)) - {edge, edge - 1}
    assert boundary(0, size, lambda at: None if at in blind else at >= edge) == (edge - 1, edge)
    assert boundary(size, 0, lambda at: None if at in blind else at < edge) == (edge, edge - 1)


@given(st.integers(1, 40), st.integers(1, 900), st.sampled_from([1, 3]))
def test_the_shape_search_ends_at_the_least_failing_shape(batch, length, period):
    def fails(sizes):
        return sizes["a"] >= batch and sizes["b"] >= length and (sizes["c"] % period == 0)

    space = Space({"a": Dimension(1, 40), "b": Dimension(1, 900), "c": Dimension(1, 30)})
    search = ShapeSearch(space, {"a": 40, "b": 900, "c": 30}, fails)
    search.run()
    assert search.smallest == {"a": batch, "b": length, "c": period}
    assert not any(fails(sizes) for _, sizes in search.passing_neighbours())
