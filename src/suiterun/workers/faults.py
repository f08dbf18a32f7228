"""Each way in which a request to a worker can fail."""

from collections.abc import Callable
from typing import Literal

from suiterun.redaction import masked
from suiterun.results import Cause

Phase = Literal["start", "load", "run"]

_MESSAGE_CHARACTERS = 2000


class Fault(Exception):
    """`lacks` is what the backend itself said is missing: "runtime", "adapter", "unsupported" or "carrier"."""

    def __init__(
        self, cause: Cause, message: str, phase: Phase, log: str = "", signal: str | None = None, lacks: str = ""
    ) -> None:
        super().__init__(message := masked(message))
        self.cause, self.phase, self.log, self.signal, self.lacks = cause, phase, log, signal, lacks
        self.message = message[:_MESSAGE_CHARACTERS]

    def reword(self, change: Callable[[str], str]) -> None:
        """Applies `change` to all of the runtime's own words."""
        self.log = change(self.log)
        if self.cause in ("run", "unsupported"):
            self.args = (change(str(self)),)
            self.message = str(self)[:_MESSAGE_CHARACTERS]

    @property
    def from_outside(self) -> bool:
        """Whether something else killed the worker, which says little about the model."""
        return self.signal in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")


class Aborted(Exception):
    """The run is ending, and has killed this slot's worker."""


class DeviceLost(Exception):
    """The GPU no longer runs the test model. The unfinished work belongs on another."""
