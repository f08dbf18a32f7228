"""What a report is made from."""

from pathlib import Path
from typing import NamedTuple

from suiterun.plan.jobs import LoadSpec
from suiterun.results import Result
from suiterun.suite.targets import Target
from suiterun.tensors.raw import Values


class Evidence(NamedTuple):
    folder: Path  # The reproducer; model.onnx is in it.
    load: LoadSpec  # Its model is the folder's.
    failure: Result  # What the folder's own suite gave.
    runs: list[tuple[Values, Values]]  # For each data set in order: the inputs, and any expected outputs.
    got: Values  # What the target gave in the last run. It is empty after an error or a crash.
    finding: str  # Triage's sentences.
    expected_by: Target | None  # What gave the expected outputs.
    comes_and_goes: bool = False
    files: tuple[str, ...] = ()  # Where the file is to blame: its name, and that of the one that it differs from.

    @property
    def expected(self) -> Values:
        """Of the last run, which is the one that fails."""
        return self.runs[-1][1] if self.runs else {}


class NoScript(Exception):
    """Why the report has none, as a clause for its reader."""
