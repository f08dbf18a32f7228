"""How a suite key is declared, read and merged. The keys themselves are in `keys.py`.

A group of keys is a frozen dataclass. Each of its fields that is made with `key` is one suite key.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct

from suiterun.errors import Place
from suiterun.suite.document import plain, text

_Value = TypeVar("_Value", covariant=True)
_Group = TypeVar("_Group")


class Placed(Struct, Generic[_Value], frozen=True):
    """A value with the file and line at which it is written."""

    value: _Value
    place: Place
    scope: str  # A name that is written here must match in at least one model of this scope.

    def inside(self, key: str | int) -> "Placed[Any]":
        """Returns one member of a mapping or a list, with its own place."""
        container: Any = self.value
        return Placed(container[key], container.places[key], self.scope)


#: Turns a key's value, which the schema has passed, into its type.
KeyReader = Callable[[Placed[Any]], Any]
#: Combines an earlier layer's value with a later layer's.
Merge = Callable[[Any, Any], Any]


class Limit(NamedTuple):
    """What it means to loosen a key that can fail a job. The history reports a pass that comes from that."""

    causes: tuple[str, ...]  # The failures that the key can give.
    looser: int  # 1 where a larger figure asks less of a job, and -1 where a smaller one does.


class Key(NamedTuple):
    read: KeyReader
    merge: Merge
    limit: Limit | None


def later_wins(_: Any, later: Any) -> Any:
    return later


def by_each_key(earlier: Any, later: Any) -> Any:
    return dataclasses.replace(earlier, **given_keys(later))


def without_repeats(earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(earlier + later))


def key(read: KeyReader, merge: Merge = later_wins, limit: Limit | None = None, default: Any = None) -> Any:
    """Declares the suite key that has the field's name. A default of None stands for a key that is left out."""
    return dataclasses.field(default_factory=lambda: default, metadata={"key": Key(read, merge, limit)})


@functools.cache
def keys_in(group: Any) -> dict[str, Key]:
    """Returns the table of one group of keys."""
    return {field.name: field.metadata["key"] for field in dataclasses.fields(group) if field.metadata}


def given_keys(keys: object) -> dict[str, Any]:
    return {name: value for name, value in vars(keys).items() if value is not None}


def read_keys(group: Callable[..., _Group], written: Placed[Any], **others: Any) -> _Group:
    """Reads a mapping into a group of keys. `others` are the fields that no single key gives."""
    table = keys_in(group)
    values = {name: table[name].read(written.inside(name)) for name in written.value if name in table}
    return group(**(values | others))


def as_type(convert: Callable[[Any], Any]) -> KeyReader:
    """Returns a reader that converts a value and drops its place."""
    return lambda written: convert(written.value)


def with_place(read: KeyReader) -> KeyReader:
    """Returns a reader that keeps the place, so that planning can point to a mistake in the value."""
    return lambda written: Placed(read(written), written.place, written.scope)


def each_named(read: KeyReader) -> KeyReader:
    """Returns a reader of a mapping whose keys are the user's own names, such as those of inputs."""
    return lambda written: {name: with_place(read)(written.inside(name)) for name in written.value}


def each_listed(read: KeyReader) -> KeyReader:
    return lambda written: tuple(with_place(read)(written.inside(index)) for index in range(len(written.value)))


PLAIN = as_type(plain)
TEXT = as_type(text)
PLACED_TEXT = with_place(TEXT)
ONE_OR_MORE = as_type(lambda given: (given,) if isinstance(given, str) else tuple(given))
