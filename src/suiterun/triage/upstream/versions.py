"""Asks a target what it is and what it runs on."""

import platform
from contextlib import suppress
from typing import NamedTuple

from suiterun.results import TargetInfo
from suiterun.suite.targets import Target
from suiterun.workers.probe import probe
from suiterun.workers.scripts import run_script
from suiterun.workers.slot import WorkerSlot

_ASK_PYTHON = "import platform; print('Python', platform.python_version())"
_PYTHON_SECONDS = 5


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
        for line in run_script(slot, target, ("-c", _ASK_PYTHON), _PYTHON_SECONDS, {}).printed.splitlines():
            if line.startswith("Python "):
                return line.removeprefix("Python ")
    return ""


def _system() -> str:
    kernel = f"{platform.system()} {platform.release()} {platform.machine()}"
    with suppress(OSError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {kernel}"
    return kernel
