"""Keeps the values of a target's `${VAR}`s, which may be secrets, out of what is written."""

import os
import re
from collections.abc import Iterator
from typing import Any

from suiterun.backends.scripting import Source, literal
from suiterun.suite.scalars import VARIABLE
from suiterun.suite.targets import Target

_GROUPS = ("options", "session", "env")
_SHORTEST_SECRET = 4  # Hiding every "1" would garble a log.


def settings_for_script(target: Target) -> dict[str, Any]:
    """As a backend gets them, but each value that holds a variable is an expression that reads it."""
    settings = target.for_backend()
    for group in _GROUPS:
        written = target.written.get(group, {})
        settings[group] = {key: _reading(written.get(key)) or value for key, value in settings[group].items()}
    paths = zip(target.written.get("libraries", target.libraries), target.libraries, strict=True)
    return settings | {"libraries": [_reading(written) or path for written, path in paths]}


def _reading(written: object) -> Source | None:
    if not isinstance(written, str) or not VARIABLE.search(written):
        return None
    terms, position = [], 0
    for found in VARIABLE.finditer(written):
        name, default = map(literal, found.groups())
        read = f"os.environ[{name}]" if found[2] is None else f"(os.environ.get({name}) or {default})"
        terms += [literal(written[position : found.start()]), read]
        position = found.end()
    terms.append(literal(written[position:]))
    return Source(" + ".join(term for term in terms if term != literal("")))


def values_of(target: Target) -> dict[str, str]:
    """Read back from the settings, since a cluster's node lacks the variables that the driver expanded."""
    values: dict[str, str] = {}
    for written, expanded in sorted(_texts(target), key=lambda pair: pair[0].count("${")):  # The unambiguous first.
        variables = list(VARIABLE.finditer(written))
        between = VARIABLE.split(written)[:: VARIABLE.groups + 1]
        pattern = re.escape(between[0])
        for variable, after in zip(variables, between[1:], strict=True):
            likely = filter(None, [values.get(variable[1]), os.environ.get(variable[1]), variable[2]])
            pattern += f"({'|'.join([*map(re.escape, likely), '.*'])}){re.escape(after)}"
        if found := re.fullmatch(pattern, expanded, re.DOTALL):
            for variable, value in zip(variables, found.groups(), strict=True):
                if value != variable[2]:  # A default is no secret, and needs no variable.
                    values.setdefault(variable[1], value)
    return values


def _texts(target: Target) -> Iterator[tuple[str, str]]:
    """Each as it is written, and expanded."""
    for group in _GROUPS:
        expanded = getattr(target, group)
        for key, written in target.written.get(group, {}).items():
            if isinstance(written, str) and key in expanded:
                yield written, expanded[key]
    yield from zip(target.written.get("libraries", ()), target.libraries, strict=False)


def without_secrets(text: str, target: Target) -> str:
    """A runtime's error may quote an option."""
    secrets = {value: f"${{{name}}}" for name, value in values_of(target).items() if len(value) >= _SHORTEST_SECRET}
    if not secrets:
        return text
    longest_first = sorted(secrets, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda found: secrets[found[0]], text)
