"""Globs over names and job ids. A name always matches itself, whatever characters it holds."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")
_WILDCARD = re.compile(r"[*?\[]")
_ESCAPED = re.compile(r"\[([*?\[])\]")
_LITERAL_SUFFIX = re.compile(r"[^*?\]]*\Z")


def is_glob(text: str) -> bool:
    return _WILDCARD.search(text) is not None


def literal_prefix(pattern: str) -> str:
    return _WILDCARD.split(pattern, maxsplit=1)[0]


def matches(name: str, pattern: str) -> bool:
    return name == pattern or (is_glob(pattern) and fnmatch.fnmatchcase(name, pattern))


class Index(Generic[_Value]):
    """Finds the patterns that match a name, at a cost that hardly grows with their number."""

    def __init__(self, entries: Iterable[tuple[str, _Value]]) -> None:
        self._entries = list(entries)
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._by_ends: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._any_with_ends: dict[tuple[str, str], re.Pattern[str]] = {}
        for position, (pattern, _) in enumerate(self._entries):
            self._exact[pattern].append(position)
            if is_glob(_ESCAPED.sub("", pattern)):
                suffix = _LITERAL_SUFFIX.search(pattern)
                self._by_ends[literal_prefix(pattern), suffix[0] if suffix else ""].append(position)
            elif is_glob(pattern):
                self._exact[_ESCAPED.sub(r"\1", pattern)].append(position)
        self._end_lengths = {(len(prefix), len(suffix)) for prefix, suffix in self._by_ends}

    def matching(self, name: str) -> list[_Value]:
        """Returns the values whose patterns match the name, in the order in which they were given."""
        found = set(self._exact.get(name, ()))
        for start, end in self._end_lengths:
            ends = name[:start], name[len(name) - end :]
            if ends in self._by_ends and self._any_matches(ends, name):
                found.update(at for at in self._by_ends[ends] if matches(name, self._entries[at][0]))
        return [self._entries[position][1] for position in sorted(found)]

    def _any_matches(self, ends: tuple[str, str], name: str) -> bool:
        """Tests all the patterns with these ends as one expression, which is far faster than a loop."""
        if ends not in self._any_with_ends:
            translated = (fnmatch.translate(self._entries[position][0]) for position in self._by_ends[ends])
            self._any_with_ends[ends] = re.compile("|".join(translated))
        return self._any_with_ends[ends].match(name) is not None


def any_of(patterns: Iterable[str]) -> Callable[[str], bool]:
    index = Index((pattern, pattern) for pattern in patterns)
    return lambda name: bool(index.matching(name))


def key_for(name: str, keys: Collection[str]) -> str | None:
    """The key that holds for a name: itself, else the last glob that matches."""
    if name in keys:
        return name
    return next((key for key in reversed(list(keys)) if matches(name, key)), None)
