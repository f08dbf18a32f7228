"""Errors that are the user's to fix, the words for them, and the request to stop a run. None shows a traceback."""

import difflib
import math
from collections.abc import Iterable
from typing import NamedTuple


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


COMMAND_LINE = Place("command line", 0)


class Problem(NamedTuple):
    place: Place
    text: str

    def __str__(self) -> str:
        return f"{self.place}: {self.text}"


class UsageError(Exception):
    """The command cannot start: exit status 2."""


class SuiteError(UsageError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


class InputError(Exception):
    """A model or its data is unreadable or does not fit. It costs that model's jobs, not the run."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """Words for a name that does not exist, with the nearest one that does."""
    valid = {choice.lower(): choice for choice in sorted(choices)}
    message = f"unknown {kind} '{name}'"
    if nearest := difflib.get_close_matches(name.lower(), valid, n=1, cutoff=0.5):
        return f"{message}; did you mean '{valid[nearest[0]]}'?"
    return f"{message}; the choices are {some(valid.values(), 12)}" if valid else f"{message}; there are none"


def some(names: Iterable[str], most: int = 5, between: str = ", ") -> str:
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return between.join(listed[:most]) + rest


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """Writes a share as a percentage. Only the whole reads as 100%."""
    return f"{min(round(share * 100, 2), 99.99 if share < 1 else math.inf):g}%"


class Stop:
    """The request to end a run early. Signal handlers set it, so it takes no lock."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.signal = 0

    def request(self, reason: str, signal: int = 0) -> None:
        self.reason, self.signal = self.reason or reason, self.signal or signal

    def exit_status(self, otherwise: int) -> int:
        return 128 + self.signal if self.signal else otherwise


class Interrupted(BaseException):
    """A stop that came while there were no jobs to cancel."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(f"{stop.reason}, before it had any results")
        self.status = stop.exit_status(1)
