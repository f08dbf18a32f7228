"""Finds where a failure begins, given only a way to ask whether it shows."""

from collections.abc import Callable

_UNTELLABLE_IN_A_ROW = 6


def boundary(passing: int, failing: int, fails: Callable[[int], bool | None]) -> tuple[int, int]:
    """Moves both ends together, and returns them. Either may be the larger.

    Each end only ever moves to a position at which it was seen to hold. None means that `fails`
    could not tell, and a neighbour is tried; if that keeps happening, the ends stay apart.
    """
    untellable: set[int] = set()
    misses = 0
    while abs(failing - passing) > 1 and misses < _UNTELLABLE_IN_A_ROW:
        between, middle = range(min(passing, failing) + 1, max(passing, failing)), (passing + failing) // 2
        nearby = (middle + side * offset for offset in range(len(untellable) + 1) for side in (1, -1))
        position = next((near for near in nearby if near in between and near not in untellable), None)
        if position is None:
            break
        verdict = fails(position)
        misses = misses + 1 if verdict is None else 0
        if verdict is None:
            untellable.add(position)
        elif verdict:
            failing = position
        else:
            passing = position
    return passing, failing
