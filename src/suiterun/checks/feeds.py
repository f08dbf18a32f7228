"""Feeds: where a check's inputs come from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from suiterun.compare.rows import Rows
from suiterun.sources.stored_values import read_stored
from suiterun.spec.inputs import InputSpec
from suiterun.spec.job import Case
from suiterun.storage.contents import Contents
from suiterun.tensors.raw import Values


class Step(NamedTuple):
    """The inputs of one run within a session."""

    name: str
    dims: dict[str, int]
    feeds: Values
    notes: Sequence[str] = ()
    rows: Rows | None = None  # Of a batch of samples.
    for_reference: Values | None = None  # Where it has a state of its own.

    def publishable(self, text: str) -> str:
        """What a runtime said of this run, without what it quotes of private samples."""
        return self.rows.without_quotes(text, self.feeds) if self.rows else text

    def as_reference(self) -> "Step":
        return self._replace(feeds=self.for_reference, for_reference=None) if self.for_reference else self


class Feeds(Protocol):
    def step(self, draw: int) -> Step:
        """Returns one draw's inputs, which are the same whenever it is asked. Raises InputError."""


class StoredFeeds(NamedTuple):
    inputs: InputSpec
    case: Case
    contents: Contents

    def step(self, draw: int) -> Step:
        assert self.case.data
        notes: list[str] = []
        values = read_stored(self.case.data, "input", self.inputs.facts, self.contents, notes)
        return Step(self.case.name, self.case.dims, values, notes)


class GivenFeeds(NamedTuple):
    """Steps that are at hand, one a draw."""

    steps: list[Step]

    def step(self, draw: int) -> Step:
        return self.steps[draw]


def sizes_in(axes: Mapping[str, Sequence[int | str]], feeds: Values) -> tuple[dict[str, int], set[str]]:
    """The size of each dimension that `axes` name in these inputs, and the names that have more than one."""
    sizes: dict[str, int] = {}
    uneven = set()
    for name, value in feeds.items():
        for axis, size in zip(axes.get(name, ()), getattr(value, "shape", ()), strict=False):
            if isinstance(axis, str) and sizes.setdefault(axis, size) != size:
                uneven.add(axis)
    return sizes, uneven
