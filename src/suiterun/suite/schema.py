"""Checks a document against suite.schema.json.

jsonschema finds and words every error. Importing it is a sixth of a run's start, so a document that plainly conforms
is let through without it.
"""

import functools
import json
import math
import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from suiterun.errors import Problem
from suiterun.suite.document import Mapping

SCHEMA = Path(__file__).parent.parent / "schemas" / "suite.schema.json"
_Rules = dict[str, Any]
#: Keywords that ask nothing, or that are read together with another.
_PASSIVE = {"$defs", "title", "description", "then", "else", "properties", "patternProperties", "additionalProperties"}
#: The type that each applies to, and how a number or a length must compare with it.
_BOUNDS: dict[str, tuple[str, Callable[[Any, Any], bool]]] = {
    "minimum": ("number", operator.ge),
    "maximum": ("number", operator.le),
    "exclusiveMinimum": ("number", operator.gt),
    "minLength": ("string", operator.ge),
    "minItems": ("array", operator.ge),
    "maxItems": ("array", operator.le),
    "minProperties": ("object", operator.ge),
}
_CLASSES = {"object": dict, "array": list, "string": str, "boolean": bool, "null": type(None)}


@functools.cache
def suite_rules() -> _Rules:
    rules: _Rules = json.loads(SCHEMA.read_bytes())
    del rules["$schema"]  # It would switch jsonschema back to its stock type checker.
    return rules


def is_of_type(value: object, name: str) -> bool:
    """Unlike in JSON Schema, 1.0 is no integer. A NaN is no number, since it would slip past every bound."""
    if name in _CLASSES:
        return isinstance(value, _CLASSES[name])
    if isinstance(value, float):
        return name == "number" and math.isfinite(value)
    return isinstance(value, int) and not isinstance(value, bool)


def check_and_prune(document: Mapping, problems: list[Problem]) -> None:
    """Reports every error, then drops what is invalid, so that later checks can still read the rest."""
    if not conforms(document, suite_rules()):
        from suiterun.suite.schema_errors import report_and_prune, validator_for

        report_and_prune(document, validator_for(suite_rules(), is_of_type), problems)


def conforms(value: Any, rules: _Rules | bool) -> bool:
    if isinstance(rules, bool):
        return rules
    if isinstance(value, dict) and not all(_member_conforms(key, item, rules) for key, item in value.items()):
        return False
    return all(_meets(value, keyword, rules) for keyword in rules.keys() - _PASSIVE)


def _member_conforms(key: str, value: Any, rules: _Rules) -> bool:
    own = [inner for pattern, inner in rules.get("patternProperties", {}).items() if re.search(pattern, key)]
    if key in rules.get("properties", ()):
        own.append(rules["properties"][key])
    return all(conforms(value, inner) for inner in own or [rules.get("additionalProperties", True)])


def _meets(value: Any, keyword: str, rules: _Rules) -> bool:
    """False for a keyword that is not known here, which leaves it to jsonschema."""
    rule = rules[keyword]
    match keyword:
        case "type":
            return any(is_of_type(value, name) for name in ([rule] if isinstance(rule, str) else rule))
        case "$ref":
            return conforms(value, suite_rules()["$defs"][rule.removeprefix("#/$defs/")])
        case "if":
            return conforms(value, rules.get("then" if conforms(value, rule) else "else", True))
        case "enum":
            return not isinstance(value, bool) and value in rule
        case "items":
            return not isinstance(value, list) or all(conforms(item, rule) for item in value)
        case "required":
            return not isinstance(value, dict) or all(key in value for key in rule)
        case "pattern":
            return not isinstance(value, str) or bool(re.search(rule, value))
    if keyword not in _BOUNDS:
        return False
    kind, holds = _BOUNDS[keyword]
    return not is_of_type(value, kind) or holds(value if kind == "number" else len(value), rule)
