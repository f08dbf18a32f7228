"""What a report is made from, with the versions of the target and its machine."""

import platform
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from suiterun.results.records import Result, TargetInfo
from suiterun.spec.loading import LoadSpec
from suiterun.suite.targets import Target
from suiterun.tensors.raw import Values
from suiterun.workers.probe import probe
from suiterun.workers.slot import WorkerSlot

_ASK_PYTHON = "import platform; print('Python', platform.python_version())"
_PYTHON_SECONDS = 5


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
        """The expected outputs of the last run, which is the one that fails."""
        return self.runs[-1][1] if self.runs else {}


class NoScript(Exception):
    """Why the report has none, as a clause for its reader."""


class Versions(NamedTuple):
    target: TargetInfo
    python: str
    system: str


def versions_of(target: Target, slot: WorkerSlot) -> Versions:
    answers: list[TargetInfo] = []
    probe(target, slot, answers.append)
    return Versions(answers[0], _python(target, slot), _system())


def _python(target: Target, slot: WorkerSlot) -> str:
    if not target.python:
        return platform.python_version()
    with suppress(OSError, ValueError):
        for line in slot.run_script(target, ("-c", _ASK_PYTHON), _PYTHON_SECONDS, {}).printed.splitlines():
            if line.startswith("Python "):
                return line.removeprefix("Python ")
    return ""


def _system() -> str:
    kernel = f"{platform.system()} {platform.release()} {platform.machine()}"
    with suppress(OSError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {kernel}"
    return kernel
