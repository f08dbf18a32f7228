"""Searches for where a failure begins, the earlier runs that it needs, and its smallest shape.

Each search is given only a way to ask whether the failure shows.
"""

from collections.abc import Callable

from suiterun.checks.feeds import Step
from suiterun.expressions import ExpressionError
from suiterun.spec.space import SHARED, Sizes, Space

_UNTELLABLE_IN_A_ROW = 6
_SINGLES = 4
_SCANNED = 32
_ROW = "::row"


def boundary(
    passing: int, failing: int, fails: Callable[[int], bool | None], patience: int = _UNTELLABLE_IN_A_ROW
) -> tuple[int, int]:
    """Moves both ends together, and returns them. Either may be the larger.

    Each end only ever moves to a position at which it was seen to hold. None means that `fails`
    could not tell, and a neighbour is tried; after `patience` of those in a row, the ends stay apart.
    """
    untellable: set[int] = set()
    misses = 0
    while abs(failing - passing) > 1 and misses < patience:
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


def fewest_earlier(earlier: list[Step], last: Step, fails: Callable[[list[Step]], bool | None]) -> list[Step] | None:
    """Returns the fewest earlier steps after which `last` fails, or None if it does not even after all."""

    def fails_after(steps: list[Step]) -> bool | None:
        return fails([*steps, last])

    if not earlier or not fails_after(earlier):
        return None
    for step in [earlier[0], *reversed(earlier[1:][-_SINGLES:])]:
        if len(earlier) == 1 or fails_after([step]):
            return [step]
    start = boundary(len(earlier), 0, lambda start: fails_after(earlier[start:]))[1]
    kept = earlier[start:]
    end = boundary(0, len(kept), lambda end: fails_after(kept[:end]))[1]
    return kept[:end]


class ShapeSearch:
    """Searches for the smallest failing shape. `smallest` always fails, so the search may be stopped at any point."""

    def __init__(self, space: Space, failing: Sizes, fails: Callable[[Sizes], bool | None]) -> None:
        self.space, self.smallest, self._fails = space, failing, fails
        self._seen: dict[tuple[tuple[str, int], ...], bool | None] = {tuple(sorted(failing.items())): True}
        self._rows = sorted(space.rows, key=lambda row: sorted(row.values(), reverse=True))
        self._axes = [*([_ROW] if len(self._rows) > 1 else []), *space.dimensions]

    def run(self) -> None:
        for scan in (False, True):
            before = None
            while before != self.smallest:  # Shrinking one dimension can let another shrink.
                before = self.smallest
                for axis in self._axes:
                    self._shrink(axis, scan)

    def _shrink(self, axis: str, scan: bool) -> None:
        def fails(index: int) -> bool | None:
            return self._verdict(self._moved(axis, index))

        index = self._index(axis)
        if scan:  # A fault may show at some sizes only, which halving can step over.
            index = next((lower for lower in range(min(index, _SCANNED)) if fails(lower)), index)
        elif index:
            index = 0 if fails(0) else boundary(0, index, fails)[1]
        self.smallest = self._moved(axis, index) or self.smallest

    def _index(self, axis: str) -> int:
        choice = self.space.choice_of(self.smallest)
        if axis == _ROW:
            return self._rows.index({name: choice[name] for name in self._rows[0]})
        return self.space.dimensions[axis].domain().index(choice[axis])

    def _moved(self, axis: str, index: int) -> Sizes | None:
        change = self._rows[index] if axis == _ROW else {axis: self.space.dimensions[axis].domain()[index]}
        try:
            return self.space.complete(self.space.choice_of(self.smallest) | change)
        except ExpressionError:
            return None

    def _verdict(self, sizes: Sizes | None) -> bool | None:
        if sizes is None:
            return None
        key = tuple(sorted(sizes.items()))
        if key not in self._seen:
            self._seen[key] = self._fails(sizes)
        return self._seen[key]

    def passing_neighbours(self) -> list[tuple[str | None, Sizes]]:
        """Returns each dimension with the nearest smaller shape that passed. None stands for `sweep.cases`."""
        found = []
        for axis in self._axes:
            index = self._index(axis)
            lower = (self._moved(axis, at) for at in range(index - 1, max(index - _SCANNED, -1), -1))
            if sizes := next((s for s in lower if s and self._seen.get(tuple(sorted(s.items()))) is False), None):
                name = self.space.sharing[0] if axis == SHARED else axis
                found.append((None if axis == _ROW else name, sizes))
        return found

    def at_minimum(self) -> bool:
        return not any(map(self._index, self._axes))
