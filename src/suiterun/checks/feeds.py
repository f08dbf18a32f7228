"""Feeds: where a check's inputs come from."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from suiterun.checks.drawing import draw_inputs
from suiterun.models.stored import read_stored
from suiterun.plan.jobs import Case, InputSpec
from suiterun.storage.contents import Contents
from suiterun.tensors.raw import Values


class Step(NamedTuple):
    """The inputs of one run within a session."""

    name: str
    dims: dict[str, int]
    feeds: Values
    notes: Sequence[str] = ()


class Feeds(Protocol):
    def step(self, draw: int) -> Step:
        """The same values whenever it is asked. Raises InputError."""


def feeds_of(inputs: InputSpec, case: Case, contents: Contents) -> Feeds:
    return StoredFeeds(inputs, case, contents) if case.data else GeneratedFeeds(inputs, case, contents)


class GeneratedFeeds(NamedTuple):
    inputs: InputSpec
    case: Case
    contents: Contents

    def step(self, draw: int) -> Step:
        values = draw_inputs(self.inputs, self.case.dims, draw)
        self.contents.confirm(self.inputs.paths())
        return Step(self.case.name, self.case.dims, values)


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
