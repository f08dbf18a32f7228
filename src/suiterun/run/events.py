"""What tasks tell the coordinator, and what a run tells whoever is watching."""

from collections.abc import Callable

from msgspec import Struct

from suiterun.checks.batch import Shown
from suiterun.checks.profiles import Remark, Trace
from suiterun.results import Finding, Result, Run
from suiterun.storage.files import Artifact

TaskEvent = Result | Trace | Remark | Shown | Artifact | Finding


class Began(Struct, frozen=True):
    jobs: int


class Narrowing(Struct, frozen=True):
    groups: int


class Ended(Struct, frozen=True):
    run: Run


class Unreported(Struct, frozen=True):
    """A run has ended, but its reports could not be written."""

    message: str


RunEvent = Began | Result | Shown | Narrowing | Ended | Unreported
Listener = Callable[[RunEvent], None]
