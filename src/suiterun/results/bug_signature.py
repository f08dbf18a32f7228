"""When two failures that triage has traced are one bug."""

import re
from collections.abc import Mapping

from suiterun.results.records import Cause, Condition, Origin
from suiterun.text import telling_line

WORDLESS = ("crash", "timeout", "fallback")  # The messages of these causes are suiterun's own.
_WORDS_KEPT = 40
_COUNTING = ("axis", "batch_dims", "p", "group", "k", "start", "end", "ignore_index", "num_outputs")


def is_choice(name: str, value: Condition) -> bool:
    """Whether a setting chooses other code, as a mode, a flag or a type does. A number mostly only shows a fault."""
    if isinstance(value, str):
        return value != "*"
    return type(value) is int and (name == "to" or (value in (0, 1) and name not in _COUNTING))


def _choices(origin: Origin) -> set[tuple[str, object]]:
    when = origin.when | ({"type": origin.simplest_type} if origin.simplest_type else {})
    return {(name, value) for name, value in when.items() if is_choice(name, value)}


def family_of(origin: Origin) -> tuple[object, ...]:
    """What two failures must share even to be compared. One fault may give now a wrong shape, now wrong values."""
    needed = origin.needed_ops
    return origin.cause, needed[-1:], len(needed) > 1, origin.cause == "mismatch" or origin.kind


def is_same_bug(first: Origin, second: Origin) -> bool:
    """Whether two failures of one target are one bug. What triggers the one must include what triggers the other."""
    if family_of(first) != family_of(second) or first.optimizer != second.optimizer:
        return False
    if not ({*first.needed_ops} <= {*second.needed_ops} or {*second.needed_ops} <= {*first.needed_ops}):
        return False
    if first.place and second.place:
        return first.place == second.place
    ours, theirs = _choices(first), _choices(second)
    if ours or theirs:
        return bool(ours and theirs) and (ours <= theirs or theirs <= ours)
    if first.when and second.when:
        return not first.when.keys().isdisjoint(second.when)
    needed, untested = {*first.when, *second.when}, first.untested if second.when else second.untested
    return first.kind == second.kind and needed.issubset(untested)


def place_in(message: str) -> str:
    """The last line of source that an error names."""
    return next(reversed(re.findall(r"\w+\.(?:cc|cpp|cu|h|hpp):\d+", message.partition("\n")[0])), "")


def conditions_in_words(when: Mapping[str, Condition]) -> str:
    def one(name: str, value: Condition) -> str:
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return f"{name}={' or '.join(map(str, value))}"
        return name if value == "*" else f"{name}={value}"

    return ", ".join(one(name, value) for name, value in when.items())


def gist(message: str) -> list[str]:
    """An error's words, without the sizes, types, names and paths that change from one graph to another."""
    plain = re.sub(
        r"'[^']*'|\"[^\"]*\"|\{[^}]*\}|\[[^\]]*\]|\S*/\S*|\w*\d\w*|\w+_type", " ", telling_line(message, 4000)
    )
    return re.findall("[A-Za-z]+", plain)


def kind_of(cause: Cause | None, message: str) -> str:
    """What two failures of one bug have in common."""
    if cause == "mismatch":
        return next((f"wrong {word}" for word in ("shape", "type") if f": the {word} is " in message), "wrong values")
    return str(cause) if cause in WORDLESS else " ".join(gist(message)[:_WORDS_KEPT]) or str(cause)
