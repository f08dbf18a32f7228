"""The shapes that a model may take, and which of them become jobs."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct

from suiterun.expressions import ExpressionError, evaluate

Sizes = dict[str, int]
SHARED = "*"
_TRIES = 200


class Dimension(Struct, frozen=True):
    """A range, or with `listed` just those sizes."""

    low: int
    high: int
    step: int = 1
    optimal: tuple[int, ...] = ()
    listed: tuple[int, ...] = ()

    @classmethod
    def of(cls, sizes: Sequence[int]) -> "Dimension":
        return cls(min(sizes), max(sizes), listed=tuple(dict.fromkeys(sizes)))

    def domain(self) -> Sequence[int]:
        """Every valid size, in rising order."""
        return sorted(self.listed) if self.listed else range(self.low, self.high + 1, self.step)

    def points(self, rule: str) -> Sequence[int]:
        if self.listed:
            return self.listed
        domain = self.domain()
        if rule == "all":
            return domain
        chosen = {domain[0], domain[-1], *(self.optimal or [domain[(len(domain) - 1) // 2]])}
        if rule == "edges":
            for power in range(self.high.bit_length() + 1):
                # With a step, the neighbours are the nearest valid sizes.
                index, off_step = divmod(2**power - self.low, self.step)
                near = range(index if off_step else index - 1, index + 2)
                chosen |= {domain[position] for position in near if 0 <= position < len(domain)}
        return sorted(chosen)


class Space(Struct, frozen=True):
    dimensions: dict[str, Dimension]  # Those that vary on their own, in name order; perhaps SHARED.
    sharing: tuple[str, ...] = ()  # The names that take SHARED's size.
    rows: tuple[Sizes, ...] = ({},)  # Sizes that go together.
    derived: tuple[tuple[str, str], ...] = ()  # Name and expression, each after those that it needs.
    where: str | None = None

    def complete(self, choice: Sizes) -> Sizes | None:
        """Every dimension's size, or None if `where` rules the choice out."""
        sizes = dict(choice)
        if self.sharing:
            sizes |= dict.fromkeys(self.sharing, sizes.pop(SHARED))
        for name, expression in self.derived:
            sizes[name] = evaluate(expression, sizes)
        if self.where and not evaluate(self.where, sizes):
            return None
        for name, expression in self.derived:
            if sizes[name] < 0:
                raise ExpressionError(f"{name} = {expression} is negative at {self.case_name(sizes)}")
        return sizes

    def choice_of(self, sizes: Sizes) -> Sizes:
        own = {name: sizes[self.sharing[0] if name == SHARED else name] for name in self.dimensions}
        return own | {name: sizes[name] for name in self.rows[0]}

    def case_name(self, sizes: Sizes) -> str:
        names = sizes.keys() - dict(self.derived) if self.derived else sizes
        return ",".join([f"{name}={sizes[name]}" for name in sorted(names)]) or "default"


class OtherSizes(Struct, frozen=True):
    """The sizes of the dimensions that samples do not give."""

    chosen: Sizes = {}
    derived: tuple[tuple[str, str], ...] = ()

    def given(self, seen: Sizes) -> Sizes:
        sizes = self.chosen | seen
        for name, expression in self.derived:
            if name not in seen:
                sizes[name] = evaluate(expression, sizes)
        return sizes


class Sweep(Struct, frozen=True):
    points: str = "bounds"
    combine: str = "product"
    random: int = 0
    seed: int = 0

    def effort(self, space: Space) -> int:
        """The shapes, or for `pairwise` the pairs, that must be looked at. It costs nothing to compute."""
        lengths = [len(space.rows), *(len(dim.points(self.points)) for dim in space.dimensions.values())]
        if self._pairwise(lengths):
            return sum(a * b for a, b in itertools.combinations(lengths, 2)) + self.random
        return math.prod(lengths) + self.random

    def _pairwise(self, lengths: list[int]) -> bool:
        return self.combine == "pairwise" and sum(length > 1 for length in lengths) > 2

    def shapes(self, space: Space) -> list[Sizes]:
        names = list(space.dimensions)
        points = [dim.points(self.points) for dim in space.dimensions.values()]
        lengths = [len(space.rows), *map(len, points)]

        def sizes_at(row: int, own: Sequence[int]) -> Sizes | None:
            return space.complete(space.rows[row] | dict(zip(names, own, strict=True)))

        def indexed(indices: Sequence[int]) -> Sizes | None:
            return sizes_at(indices[0], [axis[index] for axis, index in zip(points, indices[1:], strict=True)])

        # Only random() is promised to stay the same in every version of Python.
        source = random.Random(self.seed)
        chosen: Iterable[Sizes | None]
        if self._pairwise(lengths):
            chosen = map(indexed, _covering(lengths, lambda indices: indexed(indices) is not None, source))
        else:
            chosen = (sizes_at(row, own) for row in range(len(space.rows)) for own in itertools.product(*points))
        found = {tuple(sizes.values()): sizes for sizes in chosen if sizes is not None}
        domains = [dim.domain() for dim in space.dimensions.values()]
        possible = len(space.rows) * math.prod(map(len, domains))
        wanted, misses = min(len(found) + self.random, possible), 0
        while self.random and len(found) < wanted and misses < max(50 * _TRIES, 20 * min(possible, wanted)):
            sizes = sizes_at(_below(source, len(space.rows)), [axis[_below(source, len(axis))] for axis in domains])
            if sizes is None or found.setdefault(tuple(sizes.values()), sizes) is not sizes:
                misses += 1
        return list(found.values())


def _below(source: random.Random, bound: int) -> int:
    return int(source.random() * bound)


def _covering(lengths: list[int], valid: Callable[[list[int]], bool], source: random.Random) -> Iterator[list[int]]:
    """Rows of indices that hold every pair, built greedily around the first pair that is still missing."""
    axes = range(len(lengths))
    covered: set[tuple[int, int, int, int]] = set()

    def gain(row: dict[int, int], axis: int, index: int) -> int:
        return sum((axis, index, other, at) not in covered for other, at in row.items())

    for first, second in itertools.combinations(sorted(axes, key=lambda axis: -lengths[axis]), 2):
        for a, b in itertools.product(range(lengths[first]), range(lengths[second])):
            if (first, a, second, b) in covered:
                continue
            pair = {first: a, second: b}
            row = dict(pair)
            for axis in axes:
                if axis not in row:
                    nearby = [(a + b + offset) % lengths[axis] for offset in range(min(lengths[axis], 16))]
                    row[axis] = max(nearby, key=functools.partial(gain, row, axis))
            others = ([pair.get(axis, _below(source, lengths[axis])) for axis in axes] for _ in range(_TRIES))
            if indices := next(filter(valid, itertools.chain([[row[axis] for axis in axes]], others)), None):
                covered.update((x, indices[x], y, indices[y]) for x, y in itertools.permutations(axes, 2))
                yield indices
