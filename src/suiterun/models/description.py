"""A model as `suiterun inspect` shows it."""

import os
from typing import Any

from suiterun.errors import InputError
from suiterun.models.facts import Facts, Model
from suiterun.models.opening import open_model
from suiterun.models.sources.finding import find_members
from suiterun.storage.cache import Cache


def model_at(source: str, cache: Cache) -> Model:
    members = find_members(source if "://" in source else os.path.abspath(source), None, cache).members
    if len(members) > 1 or members[0].problem:
        raise InputError(members[0].problem or f"{source} holds {len(members)} models; name one")
    return open_model(members[0].path, cache)


def axes_of(facts: Facts, name: str) -> list[int | str]:
    return [f"{name}.{index}" if axis is None else axis for index, axis in enumerate(facts.inputs[name].shape or ())]


def free_dimensions(facts: Facts) -> list[str]:
    return list(
        dict.fromkeys(axis for name in facts.required for axis in axes_of(facts, name) if isinstance(axis, str))
    )


def describe_model(facts: Facts) -> dict[str, Any]:
    return {
        "producer": facts.producer,
        "graph": facts.graph,
        "version": facts.version,
        "domain": facts.domain,
        "description": facts.description,
        "ir_version": facts.ir_version,
        "opsets": facts.opsets,
        "inputs": {name: str(facts.inputs[name]) for name in facts.required},
        "overridable_inputs": {name: str(facts.inputs[name]) for name in facts.feedable if name in facts.initialized},
        "outputs": {name: str(kind) for name, kind in facts.outputs.items()},
        "free_dimensions": free_dimensions(facts),
        "operators": dict(sorted(facts.operators.items(), key=lambda item: -item[1])),
        "external_weights": list(facts.external),
    }


def as_lines(description: dict[str, Any]) -> list[str]:
    lines = []
    for key, value in description.items():
        label = key.replace("_", " ")
        if isinstance(value, dict):
            lines += [f"{label}:", *(f"  {name}: {item}" for name, item in value.items())] if value else []
        else:
            shown = ", ".join(value) if isinstance(value, list) else value
            lines.append(f"{label}: {shown}".rstrip())
    return lines
