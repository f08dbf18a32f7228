"""Globs over names and job ids. A name always matches itself, whatever characters it holds."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable

_WILDCARD = re.compile(r"[*?\[]")


def is_glob(text: str) -> bool:
    return _WILDCARD.search(text) is not None


def literal_prefix(pattern: str) -> str:
    return _WILDCARD.split(pattern, maxsplit=1)[0]


def matches(name: str, pattern: str) -> bool:
    return name == pattern or (is_glob(pattern) and fnmatch.fnmatchcase(name, pattern))


def any_of(patterns: Iterable[str]) -> Callable[[str], bool]:
    """One test for many patterns: a single expression is far faster than a loop over them."""
    exact = set(patterns)
    joined = re.compile("|".join(fnmatch.translate(pattern) for pattern in exact if is_glob(pattern)) or "(?!)")
    return lambda name: name in exact or joined.match(name) is not None


def key_for(name: str, keys: Collection[str]) -> str | None:
    """The key that holds for a name: itself, else the last glob that matches."""
    if name in keys:
        return name
    return next((key for key in reversed(list(keys)) if matches(name, key)), None)
