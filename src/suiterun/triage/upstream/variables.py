"""Keeps the values of a target's `${VAR}`s, which may be secrets, out of what is written."""

from typing import Any

from suiterun.backends.scripting import SourceCode, literal
from suiterun.redaction import without_url_secrets
from suiterun.suite.scalars import VARIABLE
from suiterun.suite.targets import SETTING_GROUPS, Target


def settings_for_script(target: Target) -> dict[str, Any]:
    """As a backend gets them, but each value that holds a variable is an expression that reads it."""
    settings = target.for_backend()
    for group in SETTING_GROUPS:
        written = target.written.get(group, {})
        settings[group] = {key: _reading(written.get(key)) or _plain(value) for key, value in settings[group].items()}
    paths = zip(target.written.get("libraries", target.libraries), target.libraries, strict=True)
    return settings | {"libraries": [_reading(written) or path for written, path in paths]}


def _plain(value: object) -> object:
    return without_url_secrets(value) if isinstance(value, str) else value


def _reading(written: object) -> SourceCode | None:
    if not isinstance(written, str) or not VARIABLE.search(written):
        return None
    terms, position = [], 0
    for found in VARIABLE.finditer(written):
        name, default = map(literal, found.groups())
        read = f"os.environ[{name}]" if found[2] is None else f"(os.environ.get({name}) or {default})"
        terms += [literal(written[position : found.start()]), read]
        position = found.end()
    terms.append(literal(written[position:]))
    return SourceCode(" + ".join(term for term in terms if term != literal("")))
