"""What triage is given for one failure."""

from msgspec import Struct

from suiterun.results.records import Origin, Result
from suiterun.spec.job import Batch
from suiterun.suite.targets import Target


class TriageWork(Struct, frozen=True):
    batch: Batch
    failure: Result
    budget: float
    passed: list[dict[str, int]]  # The batch's shapes that passed.
    folder: str  # For the reproducer, within the output folder.
    reproduced: list[tuple[Origin, str]] = []  # Bugs of this target, each with a reproducer that may be shared.
    repro_command: str = ""  # It runs the job again with its samples published.
    baseline: Target | None = None  # The target on which the job passes, if it has regressed.
