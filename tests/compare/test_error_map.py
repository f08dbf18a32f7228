"""Where in an output the error lies."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from suiterun.compare.positions import error_map


@given(st.lists(st.sampled_from([1, 2, 5, 49, 130]), min_size=1, max_size=3), st.data())
def test_one_wrong_value_shows_in_its_stretch_of_every_axis(shape, data):
    place = tuple(data.draw(st.integers(0, size - 1)) for size in shape)
    want = np.zeros(shape, np.float32)
    got = want.copy()
    got[place] = 0.5
    found = error_map("y", got, want, None)
    if want.size == 1:
        assert found is None
        return
    assert found.largest == 0.5 and "".join(found.cells).replace("0", "") == ("9" if found.axes else "")
    for index, size, profile in zip(place, shape, found.profiles, strict=True):
        assert sum(profile) == profile[index * len(profile) // size] == 100


def test_the_map_takes_the_axes_that_tell_and_shows_a_nan_but_nothing_masked():
    want = np.zeros((3, 4, 5, 6), np.float32)
    got = want.copy()
    got[1, :, 4, :], got[1, :, 3, :], got[2, :, 0, :], got[0] = 8, 2, np.nan, 99
    shown = np.broadcast_to(np.arange(3).reshape(3, 1, 1, 1) > 0, want.shape)
    found = error_map("y", got, want, shown)
    assert (found.axes, found.largest, found.cells) == ((0, 2), 8, ("00000", "00079", "!0000"))


def test_strings_and_integers_are_drawn_and_other_shapes_are_not():
    assert error_map("y", np.array(["a", "b"], object), np.array(["a", "c"], object), None).profiles == ((0, 100),)
    assert error_map("y", np.array([1, 5]), np.array([0, 1]), None).profiles == ((25, 100),)
    assert error_map("y", np.zeros(2), np.ones(3), None) is None
