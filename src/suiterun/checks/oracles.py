"""Oracles: where a check's expected outputs come from."""

from collections.abc import Sequence

from suiterun.checks.feeds import Step
from suiterun.graph.facts import Facts
from suiterun.sources.datasets import DataSet
from suiterun.sources.stored_values import read_stored
from suiterun.spec.loading import LoadSpec
from suiterun.storage.contents import Contents
from suiterun.suite.keys import NO_REFERENCE
from suiterun.tensors.raw import Values
from suiterun.workers.faults import Fault


class ReferenceFailed(Exception):
    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class LeftOut(Exception):
    """A further draw cannot be judged."""


def why_stood_in(reference: LoadSpec, fault: Fault) -> str:
    return f"{reference.target.name} failed with `{fault.cause}`: {fault.message}"


class Oracle:
    """The source of a check's expected outputs. This base class expects nothing."""

    name = NO_REFERENCE  # What the reports say that the job was judged against.
    notes: Sequence[str] = ()
    load: LoadSpec | None = None  # What computes the outputs, unless they are stored.
    is_own = True  # suiterun computed or recorded the outputs, and so knows which file gave them.
    stood_in = ""  # Why the job's reference did not give the outputs, but its `stand_in`.

    def failure(self) -> ReferenceFailed | None:
        """Why it has no answer for the draw that was prepared last."""
        return None

    def doubt_about(self, fault: Fault) -> ReferenceFailed | None:
        """Returns a doubt where the reference and the target both refuse inputs that only a stand-in takes."""
        if fault.cause == "run" and self.stood_in.partition(": ")[0].endswith("`run`"):
            return ReferenceFailed(f"only a stand-in ({self.name}) takes these inputs, so they may not be valid")
        return None

    def correct(self, draw: int, step: Step, outputs: Values) -> None:
        """Replaces a draw's expected outputs, after the reference has repeated other ones."""

    def wants(self, draw: int) -> bool:
        """Whether the draw is to be run. It is not if `prepare` will leave it out."""
        return True

    def prepare(self, draw: int, step: Step) -> None:
        """Readies a draw before the target runs.

        Raises InputError, ReferenceFailed or LeftOut, and blames no target.
        """

    def expected(self, draw: int) -> Values | None:
        return None


NO_ORACLE = Oracle()


class StoredOutputs(Oracle):
    name = "stored data"

    def __init__(self, data: DataSet, facts: Facts, contents: Contents, is_own: bool = False) -> None:
        self._data, self._facts, self._contents, self.is_own = data, facts, contents, is_own
        self._outputs: Values | None = None

    def prepare(self, draw: int, step: Step) -> None:
        self.notes = notes = list[str]()
        self._outputs = read_stored(self._data, "output", self._facts, self._contents, notes)

    def expected(self, draw: int) -> Values | None:
        outputs, self._outputs = self._outputs, None
        return outputs


class NoAnswers(Oracle):
    """The oracle of a job whose reference failed. The target then runs only to show a crash."""

    def __init__(self, target: str, problem: str, log: str) -> None:
        self.name, self._failure = target, ReferenceFailed(problem, log)

    def failure(self) -> ReferenceFailed:
        return self._failure

    def expected(self, draw: int) -> Values:
        raise self._failure


class GivenOutputs(Oracle):
    """Values that are at hand, by draw. Other draws are only run."""

    name = "given"

    def __init__(self, by_draw: dict[int, Values]) -> None:
        self._by_draw = by_draw

    def expected(self, draw: int) -> Values | None:
        return self._by_draw.get(draw)
