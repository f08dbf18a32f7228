"""Checks a document against suite.schema.json, and words the errors for people who write no code."""

import functools
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema

from suiterun.errors import Place, Problem, unknown
from suiterun.redaction import masked
from suiterun.suite.document import PASTED_SPACE, Mapping, text

SCHEMA = Path(__file__).parent.parent / "schemas" / "suite.schema.json"
_PASTED = re.compile("(^|:)\xa0")  # YAML has taken it for a letter, and made text of an indent or a pair.
_TYPE_WORDS = {
    "object": "a mapping of keys to values",
    "array": "a list",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "nothing",
}
_BOUNDS = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "minItems": "needs at least {} item(s)",
    "maxItems": "takes at most {} items",
    "minProperties": "must not be empty",
    "minLength": "must not be empty",
}


@functools.cache
def _validator() -> Any:
    rules = json.loads(SCHEMA.read_bytes())
    del rules["$schema"]  # It would switch jsonschema back to its stock type checker.
    base = jsonschema.Draft202012Validator
    types = base.TYPE_CHECKER.redefine_many({"integer": _is_integer, "number": _is_number})
    return jsonschema.validators.extend(base, type_checker=types)(rules)  # type: ignore[no-untyped-call]


def _is_integer(_: object, value: object) -> bool:
    """Unlike in JSON Schema, 1.0 is no integer here."""
    return isinstance(value, int) and not isinstance(value, bool)


def _is_number(checker: object, value: object) -> bool:
    """A NaN is no number here, since it would slip past every bound."""
    return math.isfinite(value) if isinstance(value, float) else _is_integer(checker, value)


def check_and_prune(document: Mapping, problems: list[Problem]) -> None:
    """Reports every error and then drops what is invalid, so that later checks can still read the rest.

    A dropped key keeps its entry in `places`, which tells later checks not to call it missing.
    """
    validator = _validator()
    errors = list(validator.iter_errors(document))
    for error in errors:
        problems += _worded(document, error)
    while errors:
        doomed = [found for error in errors for found in _at_fault(document, error)]
        for container, key in doomed:
            if isinstance(container, Mapping):
                container.pop(key, None)
        errors = list(validator.iter_errors(document))


def _extra_keys(error: Any) -> list[str]:
    patterns = error.schema.get("patternProperties", {})
    extra = (key for key in error.instance if key not in error.schema["properties"])
    return [key for key in extra if not any(re.search(pattern, key) for pattern in patterns)]


def _steps(document: Mapping, error: Any) -> list[tuple[Any, Any]]:
    steps, container = [], document
    for key in error.absolute_path:
        steps.append((container, key))
        container = container[key]
    return steps


def _at_fault(document: Mapping, error: Any) -> list[tuple[Any, Any]]:
    if error.validator == "additionalProperties":
        return [(error.instance, key) for key in _extra_keys(error)]
    return [step for step in _steps(document, error) if isinstance(step[0], Mapping)][-1:]


def _worded(document: Mapping, error: Any) -> Iterator[Problem]:
    steps, value, rule = _steps(document, error), error.instance, error.validator_value
    place: Place = steps[-1][0].places[steps[-1][1]] if steps else document.place
    key = next((key for _, key in reversed(steps) if isinstance(key, str)), "the suite")
    shown = _shown(value)
    if error.validator == "additionalProperties":
        for extra in _extra_keys(error):
            message = unknown("key", extra, error.schema["properties"])
            if _PASTED.search(extra):
                message = f"unknown key '{extra.strip()}'; {PASTED_SPACE}"
            elif ":" in extra:
                message = f"unknown key '{extra}'; a colon needs a space after it"
            yield Problem(value.places[extra], message)
    elif isinstance(value, str) and _PASTED.search(value):
        yield Problem(place, f"{key}: in {shown}, {PASTED_SPACE}")
    elif error.validator == "required":
        yield Problem(place, f"{key}: needs {' and '.join(name for name in rule if name not in value)}")
    elif error.validator == "enum" and isinstance(value, str):
        yield Problem(place, f"{key}: {unknown('value', value, map(str, rule))}")
    elif error.validator == "enum":
        yield Problem(place, f"{key}: expected {' or '.join(map(str, rule))}, not {shown}")
    elif error.validator in ("type", "pattern"):
        types = [rule] if isinstance(rule, str) else rule
        wanted = error.schema.get("title") or " or ".join(_TYPE_WORDS[name] for name in types)
        if isinstance(value, str) and {"number", "integer"} & {*types} and re.fullmatch(r"-?\d[\d.,e-]*", value):
            shown += "; write a number without quotes, and with a decimal point"
        yield Problem(place, f"{key}: expected {wanted}, " + ("but it is empty" if value is None else f"not {shown}"))
    else:
        yield Problem(place, f"{key}: {_BOUNDS[error.validator].format(rule)}")


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return f"'{masked(text(value))[:80]}'"
