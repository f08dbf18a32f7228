"""Reads durations, sizes, ranges, `${VAR}` and relative paths, from a suite or from a flag."""

import os
import re
from typing import NamedTuple

from suiterun.errors import Place
from suiterun.redaction import keep_secret, secrets_in

_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "": 1, "m": 60, "h": 3600}
_BYTES = {"": 1, "B": 1} | {
    f"{prefix}{unit}": base**power
    for power, prefix in enumerate("KMGT", 1)
    for unit, base in (("B", 1000), ("iB", 1024))
}
VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


class UnsetVariable(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(f"the environment variable {name} is not set")


def _quantity(value: object, units: dict[str, float] | dict[str, int], example: str) -> float:
    if isinstance(value, int | float):
        return float(value)
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([a-zA-Z]*)", str(value).strip())
    if not found or found[2] not in units:
        raise ValueError(f"expected {example}, not '{value}'")
    return float(found[1]) * units[found[2]]


def seconds(value: object) -> float:
    return _quantity(value, _SECONDS, "a duration such as 30, 500ms, 2m or 1h")


def size(value: object) -> int:
    return int(_quantity(value, _BYTES, "a size such as 512MiB or 4GiB"))


def expand(written: str) -> str:
    def value(found: re.Match[str]) -> str:
        name, default = found.groups()
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise UnsetVariable(name)
        return os.environ[name]

    return VARIABLE.sub(value, written)


def variables_in(written: str) -> dict[str, str]:
    """The values that `expand` takes from the environment."""
    names = (found[1] for found in VARIABLE.finditer(written))
    return {name: os.environ[name] for name in names if name in os.environ}


def locate(written: str, place: Place) -> str:
    """A path as seen from the file that holds it. An address is only expanded, and its secrets are noted."""
    path = expand(written)
    if "://" in path:
        keep_secret(secrets_in([path], variables_in(written)))
        return path
    return os.path.join(folder_of(place), os.path.expanduser(path.replace("\\", "/")))


def folder_of(place: Place) -> str:
    return os.path.dirname(os.path.abspath(place.file)) if place.line else os.getcwd()


class SizeRange(NamedTuple):
    low: int
    high: int
    step: int = 1
    optimal: tuple[int, ...] = ()


#: Just these sizes, a range, or an expression over other dimensions.
WrittenSizes = tuple[int, ...] | SizeRange | str
