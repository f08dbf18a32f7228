"""What a runtime is asked, and what it answers, for a script that reproduces a failure without suiterun."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from suiterun.backends.api import LoadRequest


class SourceCode(NamedTuple):
    """A Python expression that stands for a value, such as one that is read from the environment."""

    text: str


class ScriptRequest(NamedTuple):
    target: dict[str, Any]  # As a `Backend` gets it, but with a `SourceCode` for each value that holds a variable.
    load: LoadRequest
    binding: str  # As the backend described it.
    needs_placement: bool


class ScriptParts(NamedTuple):
    """Lines of Python. They may use `os`, `sys`, `np` and `MODEL`, which is the model's path."""

    needs: str  # What to install, beside NumPy.
    imports: Sequence[str]  # With whatever else is done once in a process.
    load: Sequence[str]  # If asked, they set `provider`, and `placement` as a `Session` has it.
    run: str  # An expression for the outputs by name, given `feeds`.
    variables: Mapping[str, str] = MappingProxyType({})  # To set before the imports.
    helpers: Mapping[str, str] = MappingProxyType({})  # Files to copy beside the script: each new name, to its path.


def literal(value: object) -> str:
    """Returns a value as Python source, on one line and in ASCII, whatever characters its text holds."""
    if isinstance(value, SourceCode):
        return value.text
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(literal, value)) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    written = ascii(value)
    is_plain_text = isinstance(value, str) and '"' not in written
    return f'"{written[1:-1]}"' if is_plain_text else written
