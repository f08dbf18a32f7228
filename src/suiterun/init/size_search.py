"""Finds sizes at which a model runs, and which of its dimensions go together, given only a way to try."""

import itertools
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
#: The ends and the middle of each range.
_SWEPT = {"batch": (1, 2, 4), "past": (0, 8, 16), "length": (1, 16, 32)}


class TiedDimensions(NamedTuple):
    """Dimensions that must be equal, and the sizes at which they have run."""

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    is_range: bool = False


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
        """Returns the groups of dimensions. The model has run at every combination of their sizes."""
        may_vary = [name for name, role in self._roles.items() if role != "side" and name not in self._fixed]
        tied = sorted(self._ties(may_vary), key=lambda names: self._role_of(names) != "batch")
        varying = [group for names in tied if len((group := self._swept(names)).sizes) > 1][:_MOST_VARYING]
        while not all(map(self._runs, self._combinations(varying))):
            varying.pop()
        rest = [name for name in self._roles if not any(name in group.names for group in varying)]
        return varying + self._held(rest, tied)

    def _held(self, names: list[str], tied: list[tuple[str, ...]]) -> list[TiedDimensions]:
        together = [group for group in tied if group[0] in names]
        alone = [(name,) for name in names if not any(name in group for group in together)]
        return [TiedDimensions(group, (self.start[group[0]],)) for group in together + alone]

    def _role_of(self, names: tuple[str, ...]) -> DimensionRole:
        roles = [self._roles[name] for name in names]
        return "batch" if "batch" in roles else roles[0]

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
        size, usual = self.start[names[0]], _SWEPT[self._role_of(names)]

        def runs_at(other: int) -> bool:
            return self._runs(self.start | dict.fromkeys(names, other))

        if all(map(runs_at, usual)):
            return TiedDimensions(names, usual, is_range=True)
        running = sorted({size, *filter(runs_at, (*usual, size * 2, size // 2 or 1))})
        return TiedDimensions(names, tuple(dict.fromkeys([running[0], running[len(running) // 2], running[-1]])))

    def _combinations(self, groups: list[TiedDimensions]) -> Iterator[Sizes]:
        for sizes in itertools.product(*(group.sizes for group in groups)):
            yield self.start | {name: size for group, size in zip(groups, sizes, strict=True) for name in group.names}
