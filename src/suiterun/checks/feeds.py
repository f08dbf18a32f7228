"""Feeds: where a check's inputs come from."""

from typing import NamedTuple, Protocol

from suiterun.models.stored import read_stored
from suiterun.plan.jobs import Case, InputSpec
from suiterun.storage.contents import Contents
from suiterun.tensors.raw import Values
from suiterun.values.inputs import make_inputs


class Step(NamedTuple):
    """The inputs of one run within a session."""

    name: str
    dims: dict[str, int]
    feeds: Values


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
        values = make_inputs(self.inputs.rules, self.case.dims, self.inputs.seed, draw)
        self.contents.confirm(self.inputs.paths())
        return Step(self.case.name, self.case.dims, values)


class StoredFeeds(NamedTuple):
    inputs: InputSpec
    case: Case
    contents: Contents

    def step(self, draw: int) -> Step:
        assert self.case.data
        values = read_stored(self.case.data, "input", self.inputs.facts, self.contents)
        return Step(self.case.name, self.case.dims, values)


class GivenFeeds(NamedTuple):
    """Steps that are at hand, one a draw."""

    steps: list[Step]

    def step(self, draw: int) -> Step:
        return self.steps[draw]
