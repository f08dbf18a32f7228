"""What to write under `inputs`, where the reference refuses generated values."""

import re
from collections.abc import Iterator

from suiterun.plan.jobs import InputSpec
from suiterun.suite.starter import quoted
from suiterun.tensors.dtypes import is_integer

_MOST = 3
_RANGED = ("indices", "labels", "ids", "positions", "lengths")


def advice_on(inputs: InputSpec, refusal: str) -> Iterator[str]:
    drawn = [name for name, rule in inputs.rules.items() if not rule.given]
    reach = inputs.uses.reach
    suspects = [(name, op, what) for name in drawn if name in reach for op, what in reach[name].decides.items()]
    named = [suspect for suspect in suspects if re.search(rf"\b{re.escape(suspect[1])}\b", refusal)]
    for name, op, what in (named or suspects)[:_MOST]:
        rule = "range: [LOW, HIGH]" if what in _RANGED else "value: [...]"
        yield f"the input {name} decides the {what} of {op}; give it valid values, as in {_entry(name, rule)}"
    if not suspects:
        for name in [name for name in drawn if is_integer(inputs.rules[name].type.dtype or "")][:_MOST]:
            yield f"the values drawn for the input {name} may be invalid; try {_entry(name, 'range: [LOW, HIGH]')}"


def _entry(name: str, rule: str) -> str:
    return f"`inputs: {{{quoted(name)}: {{{rule}}}}}`"
