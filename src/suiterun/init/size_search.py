"""Finds sizes at which a model runs, and which of its dimensions go together, given only a way to try."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from suiterun.spec.space import Sizes

DimensionRole = Literal["batch", "side", "past", "length"]  # A side is an image's height or width.

_MOST_VARYING = 3
_EVERY_SUBSET_OF = 5
_FIRST = {"batch": 2, "side": 224, "past": 8, "length": 8}
_ELSE: dict[DimensionRole, tuple[int, ...]] = {
    "side": (256, 299, 227, 384, 512, 640, 416, 320, 240, 192, 160, 128, 112, 96, *range(64, 0, -1)),
    "length": (16, 32, 64, 128, 256, 512, 1024, 3000, 16000, 77, *range(63, 0, -1)),
}
#: The ends and the middle of each range. A length's end moves out as far as `_longest` finds.
_SWEPT = {"batch": (1, 2, 4), "past": (0, 8, 16), "length": (1, 17, 32)}
_LONG, _LONGEST_SOUGHT = 512, 4096
_QUICK_SECONDS = 1.0  # After a run that takes longer, no longer length is tried.


class TiedDimensions(NamedTuple):
    """Dimensions that must be equal, the sizes at which they have run, and the limits that they have met."""

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    is_range: bool = False
    refused: tuple[int, ...] = ()
    long: int | None = None  # The last of the sizes, if it has run only with the other dimensions at their least.
    limit: int | None = None  # The largest size that runs.


class SizeSearch:
    def __init__(self, roles: dict[str, DimensionRole], fixed: Sizes, runs: Callable[[Sizes], bool]) -> None:
        self._roles, self._fixed, self._try = roles, fixed, runs
        self._seen: dict[tuple[int, ...], bool] = {}
        self.start: Sizes = self._at({})  # Once `find_start` has succeeded, the model runs at these.

    def _at(self, by_role: dict[DimensionRole, int]) -> Sizes:
        return {name: by_role.get(role, _FIRST[role]) for name, role in self._roles.items()} | self._fixed

    def _runs(self, sizes: Sizes) -> bool:
        if (key := tuple(sizes[name] for name in self._roles)) not in self._seen:
            self._seen[key] = self._try(sizes)
        return self._seen[key]

    def find_start(self, batches: tuple[int, ...] = (2, 1)) -> bool:
        """Finds sizes at which the model runs.

        Dimensions of one role are kept equal, so that any tie between them holds.
        """
        changes: list[dict[DimensionRole, int]] = [{"batch": size} for size in (*batches, _FIRST["length"])]
        for role, sizes in _ELSE.items():
            changes += [{role: size, "batch": batch} for size in sizes for batch in batches]
        changes += [{"batch": size} for size in range(3, 33)]
        found = next(filter(self._runs, map(self._at, changes)), None)
        self.start = self.start if found is None else found
        return found is not None

    def groups(self) -> list[TiedDimensions]:
        """Returns the groups of dimensions. The model has run at every combination of their sizes but the long ones."""
        may_vary = [name for name in self._roles if name not in self._fixed]
        tied = sorted(self._ties(may_vary), key=lambda names: self._role_of(names) != "batch")
        varying = [group for names in tied if len((group := self._swept(names)).sizes) > 1][:_MOST_VARYING]
        while not all(map(self._runs, self._combinations(varying))):
            varying.pop()
        rest = [name for name in self._roles if not any(name in group.names for group in varying)]
        return [self._with_a_long_size(group, varying) for group in varying] + self._held(rest, tied)

    def _held(self, names: list[str], tied: list[tuple[str, ...]]) -> list[TiedDimensions]:
        together = [group for group in tied if group[0] in names]
        alone = [(name,) for name in names if not any(name in group for group in together)]
        return [TiedDimensions(group, (self.start[group[0]],)) for group in together + alone]

    def role(self, name: str) -> DimensionRole | None:
        """Returns a dimension's role, or None if the weights fix its size."""
        return None if name in self._fixed else self._roles[name]

    def _role_of(self, names: tuple[str, ...]) -> DimensionRole:
        roles = [self._roles[name] for name in names]
        return "batch" if "batch" in roles else roles[0]

    def is_stuck(self, names: tuple[str, ...]) -> bool:
        """Whether these dimensions have moved in no try."""
        at = [list(self._roles).index(name) for name in names]
        return all(
            key[place] == self.start[name]
            for key, ran in self._seen.items()
            if ran
            for place, name in zip(at, names, strict=True)
        )

    def _moves(self, names: tuple[str, ...]) -> bool:
        """Whether these can take another size without the rest. Not 1, which broadcasts."""
        size = self.start[names[0]]
        return any(self._runs(self.start | dict.fromkeys(names, other)) for other in (size * 2, size // 2) if other > 1)

    def _ties(self, names: list[str]) -> Iterator[tuple[str, ...]]:
        """Yields the dimensions that can vary, each with the fewest others that must follow it."""
        pending = [name for name in names if not self._moves((name,))]
        yield from ((name,) for name in names if name not in pending)
        while pending:
            leader = pending.pop(0)
            if group := self._followers(leader, [name for name in pending if self.start[name] == self.start[leader]]):
                pending = [name for name in pending if name not in group]
                yield (leader, *group)

    def _followers(self, leader: str, others: list[str]) -> list[str]:
        candidates = self._likely_followers(leader, others)
        group = next((list(names) for names in candidates if names and self._moves((leader, *names))), [])
        for name in list(group):
            if self._moves((leader, *(fewer := [other for other in group if other != name]))):
                group = fewer
        return group

    def _likely_followers(self, leader: str, others: list[str]) -> Iterator[Sequence[str]]:
        """Yields likely sets of followers, since not every subset of many can be tried.

        Too large a set only tests less.
        """
        if len(others) <= _EVERY_SUBSET_OF:
            for number in range(1, len(others) + 1):
                yield from itertools.combinations(others, number)
            return
        yield [name for name in others if self._roles[name] == self._roles[leader]]
        yield others
        yield from ([name for name in others if name != left_out] for left_out in others)
        yield from ([name] for name in others)

    def _swept(self, names: tuple[str, ...]) -> TiedDimensions:
        size, role = self.start[names[0]], self._role_of(names)

        def runs_at(other: int) -> bool:
            return self._runs(self.start | dict.fromkeys(names, other))

        if role == "side":
            return self._swept_side(names, size, runs_at)
        if all(map(runs_at, usual := _SWEPT[role])):
            return TiedDimensions(names, usual, is_range=True)
        tried = sorted({*usual, size, size + 1, size * 2, size // 2 or 1})
        running = list(filter(runs_at, tried))
        middle = next((own for own in running[1:-1] if own % 2), running[len(running) // 2])
        refused = tuple(own for own in tried if own not in running)
        return TiedDimensions(names, tuple(dict.fromkeys([running[0], middle, running[-1]])), refused=refused)

    def _swept_side(self, names: tuple[str, ...], size: int, runs_at: Callable[[int], bool]) -> TiedDimensions:
        """Adds one more size: an odd one if any runs, and a small one, so that the suite stays quick."""
        place = [name for name, role in self._roles.items() if role == "side" and name not in self._fixed].index(
            names[0]
        )
        odd = [own for own in (size // 2 - 15 + 34 * place | 1, size + 1 + 2 * place | 1) if own > 1]
        other = next(filter(runs_at, [*odd, size // 2 or 1, size * 2]), size)
        return TiedDimensions(names, tuple(sorted({size, other})), refused=() if other % 2 else tuple(odd))

    def _with_a_long_size(self, group: TiedDimensions, varying: list[TiedDimensions]) -> TiedDimensions:
        """Doubles a length for as long as the model runs, and quickly. Where it refuses one, this finds its limit."""
        if self._role_of(group.names) != "length":
            return group
        least = self.start | {name: own.sizes[0] for own in varying for name in own.names}

        def runs_at(size: int) -> bool:
            return self._runs(least | dict.fromkeys(group.names, size))

        ran, seconds = [group.sizes[-1]], 0.0
        while seconds < _QUICK_SECONDS and ran[-1] < max(_LONGEST_SOUGHT, 16 * ran[0]):
            began, longer = time.monotonic(), 2 * ran[-1]
            if not runs_at(longer):
                if not any(size % 2 for size in group.sizes[1:]):  # It may take only the multiples of a number.
                    return _ending_at(group, ran[-1])._replace(refused=(*group.refused, longer))
                limit = _last_that_runs(ran[-1], longer, runs_at)
                return _ending_at(group, limit)._replace(limit=limit)
            ran.append(longer)
            seconds = time.monotonic() - began
        return _ending_at(group, max(size for size in ran if size <= max(_LONG, 4 * ran[0])))

    def _combinations(self, groups: list[TiedDimensions]) -> Iterator[Sizes]:
        for sizes in itertools.product(*(group.sizes for group in groups)):
            yield self.start | {name: size for group, size in zip(groups, sizes, strict=True) for name in group.names}


def _ending_at(group: TiedDimensions, size: int) -> TiedDimensions:
    return group if size == group.sizes[-1] else group._replace(sizes=(*group.sizes[:2], size), long=size)


def _last_that_runs(runs: int, refused: int, runs_at: Callable[[int], bool]) -> int:
    """Bisects between two sizes. The next size up is tried first, since a table mostly ends at a power of two."""
    middle = runs + 1
    while runs + 1 < refused:
        runs, refused = (middle, refused) if runs_at(middle) else (runs, middle)
        middle = (runs + refused) // 2
    return runs
