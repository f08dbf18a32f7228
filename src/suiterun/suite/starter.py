"""The commented suite that `suiterun init` prints."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from suiterun.errors import some
from suiterun.expressions import ExpressionError, names_in
from suiterun.models.description import axes_of, facts_of, free_dimensions
from suiterun.models.facts import Facts
from suiterun.storage.cache import Cache
from suiterun.suite.loader import model_names
from suiterun.tensors.dtypes import is_float, is_integer
from suiterun.tensors.types import ValueType


def quoted(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z_][\w./-]*", text) else json.dumps(text, ensure_ascii=False)


def _comment(text: str) -> str:
    return "# " + " ".join(text.split())


def starter_suite(sources: Sequence[str], cache: Cache) -> str:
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
        "  tolerance: measured          # as tight as rounding allows, with no number to guess",
        "  values: [wide, special]      # also large and tiny values, zeros, ties, NaN and infinities",
        "",
        "models:",
    ]
    for name, source in model_names(sources).items():
        path = source if "://" in source else os.path.abspath(source)
        lines += [f"  {quoted(name)}:", f"    path: {quoted(path)}"]
        if not os.path.isdir(source) and not source.startswith("onnx://"):  # Those bring their own data.
            facts = facts_of(source, cache)
            lines += [f"    {line}" for line in (*_dims_section(facts), *_inputs_section(facts))]
    return "\n".join(lines)


def _dims_section(facts: Facts) -> Iterator[str]:
    free: dict[str, None] = {}
    for axis in free_dimensions(facts):
        parts: tuple[str, ...] = (axis,)
        with suppress(ExpressionError):
            parts = names_in(axis)  # An axis called `past + 1` follows from `past`.
        free |= dict.fromkeys(parts)
    images = [
        axes_of(facts, name) for name in facts.required if len(axes_of(facts, name)) == 4 and "Conv" in facts.operators
    ]
    leading = {axes[0] for name in facts.required if (axes := axes_of(facts, name))}
    if free:
        yield "dims:   # guesses: set the sizes that you ship. Each range is tested at its ends and middle."
    for axis in free:
        if any(axis in axes[1:] for axes in images):
            sizes = "3" if re.search("chan", axis, re.IGNORECASE) else "224"
        else:
            sizes = "{min: 1, max: 4}" if axis in leading else "{min: 1, max: 32}" if len(free) < 4 else "8"
        yield f"  {quoted(axis)}: {sizes}"


def _inputs_section(facts: Facts) -> Iterator[str]:
    names = facts.required
    # An input like `input_lengths` must equal a dimension, and nothing raises when it does not.
    counted = [axes[1] for name in names if len(axes := axes_of(facts, name)) > 1 and isinstance(axes[1], str)]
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
            yield f"  {quoted(name)}: {{fill: {counted[0]}}}   # a guess from its name"
        else:
            rows = facts.table_sizes.get(name)
            how = "{value: [...]}" if name in knobs else f"{{range: [0, {rows - 1}]}}" if rows else "{}"
            yield "  " + _comment(f"{quoted(name)}: {how}") + "   " + _comment(str(facts.inputs[name]))


def _is_knob(declared: ValueType) -> bool:
    """A few floats, as settings such as a noise scale are."""
    return is_float(declared.dtype or "") and declared.shape in [(), *((size,) for size in range(1, 9))]
