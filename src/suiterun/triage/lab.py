"""Runs experiments for one failure, each in a new session, until the time is up."""

import re
import time
from typing import NamedTuple

from msgspec.structs import replace

from suiterun.backends.wire import Values
from suiterun.plan.jobs import Setup, Subject
from suiterun.results import Result
from suiterun.schedule.runner import cast_for
from suiterun.schedule.session import Session
from suiterun.schedule.station import Station
from suiterun.schedule.worker import Fault


class OutOfTime(Exception):
    pass


class Step(NamedTuple):
    """One run within a session."""

    name: str
    dims: dict[str, int]
    feeds: Values


class Lab:
    def __init__(self, subject: Subject, failure: Result, station: Station) -> None:
        self.subject, self.failure, self.station = subject, failure, station
        self.mismatch = failure.cause == "mismatch"
        self.deadline = 0.0
        self.compiles = 0
        self._reference: Session | None = None

    def on_target(self, setup: Setup, steps: list[Step]) -> Values | Fault:
        """The last step's outputs."""
        self.compiles += 1
        if self.failure.cause == "crash" or (self.station.device and self.failure.cause == "run"):
            self.station.drop_worker()  # What one experiment damaged must not be blamed on the next.
        return self._run(Session(self.station, setup), setup, steps)

    def on_reference(self, setup: Setup, step: Step) -> Values | Fault:
        session = self._reference
        if session is None or session.setup.model is not setup.model or session.setup.target is not setup.target:
            session = self._reference = Session(self.station.companion(), setup)
        return self._run(session, setup, [step])

    def _run(self, session: Session, setup: Setup, steps: list[Step]) -> Values | Fault:
        outputs: Values = {}
        try:
            for step in steps:
                feeds = cast_for(setup, step.feeds)
                session.setup = self.in_time(setup)
                session.load(feeds, step.dims)
                session.setup = self.in_time(setup)
                outputs = session.run(feeds, step.dims)
        except Fault as fault:
            self.in_time(setup)
            return fault
        return outputs

    def in_time(self, setup: Setup) -> Setup:
        """The same, with limits that end when the budget does."""
        left, limits = self.deadline - time.monotonic(), setup.limits
        if left <= 0:
            raise OutOfTime
        cut = replace(limits, timeout=min(limits.timeout, left), load_timeout=min(limits.load_timeout, left))
        return replace(setup, limits=cut)

    def same_fault(self, outcome: Values | Fault) -> bool | None:
        """For a crash or an error: whether this is it. None for some other fault."""
        if not isinstance(outcome, Fault):
            return False
        if outcome.cause != self.failure.cause:
            return None
        return True if outcome.cause == "crash" or _gist(outcome.message) == _gist(self.failure.message) else None


def _gist(message: str) -> str:
    """The start of an error's words, without the sizes and names that change as a graph is cut."""
    return " ".join(re.findall("[A-Za-z]+", re.sub(r"'[^']*'|\{[^}]*\}|\[[^\]]*\]", "", message))[:14])
