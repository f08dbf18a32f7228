"""The commented suite that `suiterun init` prints."""

import json
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from suiterun.models.facts import Facts

_MOST_INPUTS_SHOWN = 20
_COMMENTS = {
    "dims": "set the sizes that you ship. Each range is tested at its ends and middle.",
    "steps": "from an empty cache, with each side on its own",
}


class Guess(Struct, frozen=True):
    keys: dict[str, Any]  # As a suite writes them.
    notes: list[str] = []
    has_run: bool = True  # The model has run under them.


def quoted(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][\w./-]*", text) and text.lower() not in ("true", "false", "null")
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def _comment(text: str) -> str:
    return "# " + " ".join(text.split())


def starter_suite(entries: list[str]) -> str:
    heading = [
        "# Save this as a .yaml file, and run it with `suiterun FILE`. Paths may be relative to that file.",
        "version: 1",
        "",
        "targets:",
        "  cpu: {}",
        "  # cuda: {optional: true}     # `suiterun targets` says which start on this machine",
        "",
        "defaults:",
        "  reference: cpu-unoptimized   # what gives the expected outputs",
        "  # tolerance: {atol: 1e-4}    # with none, it is measured: as tight as rounding allows",
        "  values: [wide, special]      # also large and tiny values, zeros, ties, NaN and infinities",
        "",
        "models:",
    ]
    return "\n".join([*heading, *entries])


def starter_entry(name: str, path: str, guess: Guess, facts: Facts | None) -> str:
    lines = [f"path: {quoted(path)}", *map(_comment, guess.notes)]
    for key, value in guess.keys.items():
        comment = f"   # {_COMMENTS[key]}" if key in _COMMENTS else ""
        if key not in ("dims", "inputs", "checks"):
            lines.append(f"{key}: {_inline(value)}{comment}")
        elif value and key != "inputs":
            lines += [f"{key}:{comment}", *(f"  {quoted(own)}: {_inline(item)}" for own, item in value.items())]
    if facts:
        lines += _inputs_section(facts, guess.keys["inputs"], has_steps="steps" in guess.keys)
    return "\n".join([f"  {quoted(name)}:", *(f"    {line}" for line in lines)])


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{quoted(key)}: {_inline(item)}" for key, item in value.items()) + "}"
    return quoted(value) if isinstance(value, str) else json.dumps(value)


def _inputs_section(facts: Facts, rules: dict[str, Any], has_steps: bool) -> Iterator[str]:
    others = [name for name in facts.required if name not in rules and not (has_steps and name.startswith("past"))]
    if facts.required:
        yield "inputs:" if rules else "# inputs:"
    yield from (f"  {quoted(name)}: {_inline(rule)}" for name, rule in rules.items())
    for name in others[:_MOST_INPUTS_SHOWN]:
        rows = facts.table_sizes.get(name)
        how = f"{{range: [0, {rows - 1}]}}" if rows else "{}"
        yield "  " + _comment(f"{quoted(name)}: {how}") + "   " + _comment(str(facts.inputs[name]))
