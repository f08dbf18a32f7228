"""The commands for getting started with a model: inspect and init."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from suiterun.cache import Cache
from suiterun.cli.console import deliver
from suiterun.cli.request import Request, model_names
from suiterun.errors import InputError, some
from suiterun.models.facts import Facts, ValueType, open_model
from suiterun.models.sources import find_members
from suiterun.suite.expressions import ExpressionError, names_in
from suiterun.values.dtypes import is_float, is_integer

__all__ = ["Request", "init", "inspect"]


def _facts_of(source: str, cache: Cache) -> Facts:
    members = find_members(source if "://" in source else os.path.abspath(source), None, cache).members
    if len(members) > 1 or members[0].problem:
        raise InputError(members[0].problem or f"{source} holds {len(members)} models; name one")
    return open_model(members[0].path, cache).facts


def _axes(facts: Facts, name: str) -> list[int | str]:
    return [f"{name}.{index}" if axis is None else axis for index, axis in enumerate(facts.inputs[name].shape or ())]


def _free_dimensions(facts: Facts) -> list[str]:
    return list(dict.fromkeys(axis for name in facts.required for axis in _axes(facts, name) if isinstance(axis, str)))


def inspect(source: str, as_json: bool, request: Request) -> int:
    with request.open_cache() as cache:
        facts = _facts_of(source, cache)
    about: dict[str, Any] = {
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
        "free_dimensions": _free_dimensions(facts),
        "operators": dict(sorted(facts.operators.items(), key=lambda item: -item[1])),
        "external_weights": list(facts.external),
    }
    if as_json:
        deliver(json.dumps(about, indent=2), may_be_cut=True)
        return 0
    lines = []
    for key, value in about.items():
        label = key.replace("_", " ")
        if isinstance(value, dict) and value:
            lines += [f"{label}:", *(f"  {name}: {item}" for name, item in value.items())]
        elif not isinstance(value, dict):
            lines.append(f"{label}: {', '.join(value) if isinstance(value, list) else value}".rstrip())
    deliver("\n".join(lines), may_be_cut=True)
    return 0


def _quoted(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z_][\w./-]*", text) else json.dumps(text, ensure_ascii=False)


def _comment(text: str) -> str:
    return "# " + " ".join(text.split())


def init(request: Request) -> int:
    lines = [
        "# Save this as a .yaml file, and run it with `suiterun FILE`. Paths may be relative to that file.",
        "version: 1",
        "",
        "targets:",
        "  cpu: {}",
        "  # cuda: {optional: true}     # `suiterun targets` says which start on this machine",
        "",
        "defaults:",
        "  reference: cpu-unoptimized   # what gives the expected outputs",
        "  # tolerance: {rtol: 1e-3, atol: 1e-4}",
        "",
        "models:",
    ]
    with request.open_cache() as cache:
        for name, source in model_names(request.sources).items():
            lines += [
                f"  {_quoted(name)}:",
                f"    path: {_quoted(source if '://' in source else os.path.abspath(source))}",
            ]
            if not os.path.isdir(source) and not source.startswith("onnx://"):  # Those bring their own data.
                facts = _facts_of(source, cache)
                lines += [f"    {line}" for line in (*_dims_section(facts), *_inputs_section(facts))]
    deliver("\n".join(lines))
    return 0


def _dims_section(facts: Facts) -> Iterator[str]:
    free: dict[str, None] = {}
    for axis in _free_dimensions(facts):
        parts: tuple[str, ...] = (axis,)
        with suppress(ExpressionError):
            parts = names_in(axis)  # An axis called `past + 1` follows from `past`.
        free |= dict.fromkeys(parts)
    images = [
        _axes(facts, name) for name in facts.required if len(_axes(facts, name)) == 4 and "Conv" in facts.operators
    ]
    leading = {axes[0] for name in facts.required if (axes := _axes(facts, name))}
    if free:
        yield "dims:   # guesses: set the sizes that you ship. Each range is tested at its ends and middle."
    for axis in free:
        if any(axis in axes[1:] for axes in images):
            sizes = "3" if re.search("chan", axis, re.IGNORECASE) else "224"
        else:
            sizes = "{min: 1, max: 4}" if axis in leading else "{min: 1, max: 32}" if len(free) < 4 else "8"
        yield f"  {_quoted(axis)}: {sizes}"


def _inputs_section(facts: Facts) -> Iterator[str]:
    names = facts.required
    # An input like `input_lengths` must equal a dimension, and nothing raises when it does not.
    counted = [axes[1] for name in names if len(axes := _axes(facts, name)) > 1 and isinstance(axes[1], str)]
    lengths = [name for name in names if re.search("len(gth)?s?$", name) and is_integer(facts.inputs[name].dtype or "")]
    lengths = lengths if counted and re.fullmatch(r"[\w.]+", counted[0]) else []
    knobs = [name for name in names if facts.random and _is_knob(facts.inputs[name])]
    if facts.random:
        yield "# TO SET: this model has random operators, so its reference will not repeat as it stands."
        yield _comment(
            f"Under `inputs`, give {some(knobs) or 'whatever scales its noise'} a `value` that makes the noise 0."
        )
        yield "# If nothing does, use `reference: none` with `checks`."
    if names:
        yield "inputs:" if lengths else "# inputs:"
    for name in names[:20]:
        if name in lengths:
            yield f"  {_quoted(name)}: {{fill: {counted[0]}}}   # a guess from its name"
        else:
            rows = facts.table_sizes.get(name)
            how = "{value: [...]}" if name in knobs else f"{{range: [0, {rows - 1}]}}" if rows else "{}"
            yield "  " + _comment(f"{_quoted(name)}: {how}") + "   " + _comment(str(facts.inputs[name]))


def _is_knob(declared: ValueType) -> bool:
    """A few floats, as settings such as a noise scale are."""
    return is_float(declared.dtype or "") and declared.shape in [(), *((size,) for size in range(1, 9))]
