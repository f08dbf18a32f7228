"""Seeded choices that are the same in every version of Python."""

import random
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


class Chance:
    """Builds every choice on `Random.random`, the one method whose sequence Python promises to keep."""

    def __init__(self, seed: str) -> None:
        self._share = random.Random(seed).random

    def happens(self, probability: float = 0.5) -> bool:
        return self._share() < probability

    def integer(self, low: int, high: int) -> int:
        """Includes both ends."""
        return low + int(self._share() * (high - low + 1))

    def uniform(self, low: float, high: float) -> float:
        return low + self._share() * (high - low)

    def one_of(self, choices: Sequence[T]) -> T:
        return choices[int(self._share() * len(choices))]

    def maybe(self, *choices: T) -> T | None:
        """One of the choices half of the time, and otherwise None, which leaves an attribute or operand out."""
        return self.one_of(choices) if self.happens() else None

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self._share())

    def some_of(self, items: Sequence[T]) -> list[T]:
        """At least one of them, in any order."""
        return self.shuffled(items)[: self.integer(1, len(items))]

    def either_end(self, position: int, length: int) -> int:
        """An axis or index, now and then counted from the end."""
        return position - length if self.happens(0.35) else position

    def axis(self, axis: int, rank: int, default: int) -> int | None:
        """An `axis` attribute, which may be left out where it is the default."""
        return None if axis == default % rank and self.happens() else self.either_end(axis, rank)
