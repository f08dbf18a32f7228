"""Writes the sizes that a search has found as `dims` and `sweep`, and the limits that it has met as sentences."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from suiterun.expressions import ExpressionError, names_in
from suiterun.init.size_search import SizeSearch, TiedDimensions
from suiterun.text import joined


def is_plain_name(name: str) -> bool:
    """Whether an expression can use the name."""
    with suppress(ExpressionError):
        return names_in(name) == (name,)
    return False


def _leader(group: TiedDimensions) -> str:
    return next(filter(is_plain_name, group.names), group.names[0])


def as_dims(group: TiedDimensions) -> Iterator[tuple[str, Any]]:
    leader, sizes = _leader(group), group.sizes
    if not is_plain_name(leader) and len(group.names) > 1:
        yield from dict.fromkeys(group.names, sizes[len(sizes) // 2]).items()
        return
    middle = {} if not group.is_range or sizes[1] == sum(sizes[::2]) // 2 else {"opt": sizes[1]}
    yield (
        leader,
        {"min": sizes[0], "max": sizes[-1], **middle} if group.is_range else list(sizes) if sizes[1:] else sizes[0],
    )
    yield from ((name, leader) for name in group.names if name != leader)


def as_sweep(groups: list[TiedDimensions]) -> dict[str, Any]:
    """Returns the keys that keep the suite quick: a long size runs only with the other dimensions at their least."""
    varying = [group for group in groups if len(group.sizes) > 1 and is_plain_name(_leader(group))]
    conditions = []
    for group in varying:
        least = " and ".join(f"{_leader(own)} == {own.sizes[0]}" for own in varying if own is not group)
        conditions += [f"{_leader(group)} < {group.long} or {least}"] if group.long and least else []
    if conditions:
        return {"where": " and ".join(f"({own})" for own in conditions) if conditions[1:] else conditions[0]}
    return {"combine": "pairwise"} if len(varying) > 2 else {}


def limits_in_words(groups: list[TiedDimensions], search: SizeSearch) -> Iterator[str]:
    for group in groups:
        name, role = joined(group.names), search.role(group.names[0])
        if role == "side" and len(group.names) > 1:
            yield f"Limit: it takes only squares, so {name} are equal."
        if group.limit:
            yield f"Limit: it runs with {name} up to {group.limit}, and refuses {group.limit + 1}."
        if group.refused:
            yield f"Limit: it refuses {joined([str(size) for size in group.refused])} for {name}."
        if role and len(group.sizes) == 1 and search.is_stuck(group.names):
            yield f"Limit: it ran only at {group.sizes[0]} for {name}, and at neither half nor twice that."
