"""What tasks tell the coordinator, and what a run tells whoever is watching."""

from collections.abc import Callable

from msgspec import Struct

from suiterun.checks.batch import BatchEvent
from suiterun.checks.batch_checks import Shown
from suiterun.checks.streams.job import Advanced
from suiterun.results import Finding, Result, Run
from suiterun.storage.files import Artifact

TaskEvent = BatchEvent | Artifact | Finding


class Began(Struct, frozen=True):
    jobs: int


class Narrowing(Struct, frozen=True):
    groups: int


class Ended(Struct, frozen=True):
    run: Run


class Unreported(Struct, frozen=True):
    """A run has ended, but its reports could not be written."""

    message: str


RunEvent = Began | Result | Shown | Advanced | Narrowing | Ended | Unreported
Listener = Callable[[RunEvent], None]
