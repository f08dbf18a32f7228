"""Reads YAML 1.2 as plain data that remembers its lines.

The data is built from the parser's events, so no tag can construct anything.
Every limit is checked before the work that it guards.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from suiterun import limits
from suiterun.errors import Place, Problem, SuiteError

PASTED_SPACE = "a non-breaking space stands where YAML needs a plain one"
_TOO_DEEP = f"nested deeper than the nesting limit of {limits.NESTING} levels"


class Mapping(dict[str, Any]):
    __slots__ = ("place", "places")

    def __init__(self, place: Place) -> None:
        self.place = place
        self.places: dict[str, Place] = {}

    def put(self, key: str, value: Any, place: Place) -> None:
        self[key] = value
        self.places[key] = place

    def take_from(self, other: "Mapping") -> None:
        self.update(other)
        self.places.update(other.places)


class Listing(list[Any]):
    __slots__ = ("place", "places")

    def __init__(self, place: Place) -> None:
        self.place = place
        self.places: list[Place] = []


class _Integer(int):
    spelling: str


class _Real(float):
    spelling: str


def text(value: object) -> str:
    """A scalar as it was typed, so that `1.30` and `007` are names like any other."""
    return str(value).lower() if isinstance(value, bool) else getattr(value, "spelling", None) or str(value)


def plain(value: Any) -> Any:
    """The same data in built-in types."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return int(value) if isinstance(value, _Integer) else float(value) if isinstance(value, _Real) else value


def placed(value: Any, place: Place) -> Any:
    """Turns built-in data into a document, for settings that come from the command line."""
    if isinstance(value, dict):
        mapping = Mapping(place)
        for key, item in value.items():
            mapping.put(key, placed(item, place), place)
        return mapping
    if isinstance(value, list):
        listing = Listing(place)
        listing += [placed(item, place) for item in value]
        listing.places = [place] * len(value)
        return listing
    return value


def read(path: str, problems: list[Problem]) -> Any:
    """Adds what it can read past to `problems`, and raises SuiteError for what it cannot."""
    try:
        with open(path, "rb") as stream:
            data = stream.read(limits.SUITE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise SuiteError([Problem(Place(path, 0), f"cannot be read: {getattr(error, 'strerror', error)}")]) from None
    if len(data) > limits.SUITE_BYTES:
        raise SuiteError([Problem(Place(path, 0), f"is over the file size limit of {limits.SUITE_BYTES >> 20} MiB")])
    if sum(map(data.count, (b",", b"\n", b":"))) > limits.EXPANDED_VALUES:  # Parsing that far would take seconds.
        raise SuiteError([Problem(Place(path, 0), f"is over the limit of {limits.EXPANDED_VALUES:,} values")])
    return parse(data, path, problems)


def parse(data: bytes, path: str, problems: list[Problem]) -> Any:
    try:
        return _Builder(path, yaml.parse(data, Loader=yaml.CSafeLoader), problems).document()
    except yaml.reader.ReaderError as error:
        place = Place(path, data.count(b"\n", 0, error.position) + 1)
        raise SuiteError([Problem(place, f"{error.reason}; save the file as UTF-8 text")]) from None
    except yaml.MarkedYAMLError as error:
        raise SuiteError(_syntax_problems(data, path, error)) from None


def _syntax_problems(data: bytes, path: str, error: yaml.MarkedYAMLError) -> list[Problem]:
    lines = data.replace(b"\0", b"").split(b"\n")  # Enough to find tabs in UTF-16 too.
    tabbed = [number for number, line in enumerate(lines, 1) if re.match(rb" *\t", line) and not line.isspace()]
    found = error.problem_mark.line + 1 if error.problem_mark else 0
    if found in tabbed or (tabbed and "tab" in str(error.problem)):
        return [Problem(Place(path, number), "a tab indents this line; YAML needs spaces") for number in tabbed[:100]]
    if "nesting depth" in str(error.problem):  # The parser's own limit, met while it looked ahead.
        return [Problem(Place(path, found), _TOO_DEEP)]
    for number, line in enumerate(lines[:found], 1):  # What pasting from a web page leaves.
        if re.search(rb"(^ *|:)\xc2\xa0", line):
            return [Problem(Place(path, number), PASTED_SPACE)]
        if line.startswith(b"```"):
            return [Problem(Place(path, number), "a Markdown fence (```) is not YAML; remove this line")]
    message = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        message += f" ({error.context}, from line {error.context_mark.line + 1})"
    if "alias" in str(error.context) or "${" in str(lines[found - 1 : found]):
        message += "; put quotes around text that starts with * or holds ${...}"
    if "escape" in str(error.problem) or "hexdecimal" in str(error.problem):
        message += "; write paths with / or in single quotes"
    return [Problem(Place(path, found), message)]


_WORDS: dict[str, Any] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]{1,100})|(?P<based>0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100})"
    r"|(?P<real>[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?)|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"
)


def _scalar(spelling: str) -> Any:
    if spelling in _WORDS:
        return _WORDS[spelling]
    found = _NUMBER.fullmatch(spelling)
    if not found:
        return spelling
    number: _Integer | _Real
    if found["decimal"] or found["based"]:
        number = _Integer(spelling, 10 if found["decimal"] else 0)
    else:
        number = _Real(spelling if found["real"] else spelling.replace(".", ""))
    number.spelling = spelling
    return number


class _Builder:
    def __init__(self, path: str, events: Iterator[Any], problems: list[Problem]) -> None:
        self.path, self.events, self.problems = path, events, problems
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # The value, its expanded size, and its height.
        self.values = 0
        self.deepest = 0

    def document(self) -> Any:
        content = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self.value(next(self.events), 0)
                if content is not None and value is not None:
                    self.stop(event, "a second YAML document starts here; a suite file holds one")
                content = value if content is None else content
        return content

    def place(self, event: Any) -> Place:
        return Place(self.path, event.start_mark.line + 1)

    def stop(self, event: Any, message: str) -> None:
        raise SuiteError([Problem(self.place(event), message)])

    def grow(self, event: Any, size: int, depth: int) -> None:
        self.values += size
        self.deepest = max(self.deepest, depth)
        if depth > limits.NESTING:
            self.stop(event, _TOO_DEEP)
        if self.values > limits.EXPANDED_VALUES:
            self.stop(event, f"with aliases expanded, over the limit of {limits.EXPANDED_VALUES:,} values")

    def value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                self.stop(event, f"no anchor &{event.anchor} is complete before this alias; put a glob in quotes")
            value, size, height = self.anchors[str(event.anchor)]
            self.grow(event, size, depth + height)
            return value
        if event.tag:
            self.problems.append(Problem(self.place(event), f"YAML tags such as {event.tag} are not allowed"))
        before, deepest_before, self.deepest = self.values, self.deepest, 0
        self.grow(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style else _scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = Listing(self.place(event))
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                value.append(self.value(item, depth + 1))
                value.places.append(self.place(item))
        else:
            value = self.mapping(event, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = (value, self.values - before, self.deepest - depth)
        self.deepest = max(self.deepest, deepest_before)
        return value

    def mapping(self, start: Any, depth: int) -> Mapping:
        own = Mapping(self.place(start))
        inherited: list[Any] = []
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key, place = self.value(event, depth), self.place(event)
            if isinstance(key, dict | list):
                self.stop(event, "a key must be text; check the braces and colons here")
            name = event.value if isinstance(event, yaml.ScalarEvent) else text(key)
            value = self.value(next(self.events), depth)
            if name == "<<":
                inherited += value if isinstance(value, list) else [value]
            elif name in own:
                self.problems.append(Problem(place, f"duplicate key '{name}' (first on line {own.places[name].line})"))
            else:
                own.put(name, value, place)
        if not inherited:
            return own
        merged = Mapping(own.place)
        for source in [*reversed(inherited), own]:
            if not isinstance(source, Mapping):
                self.stop(start, "<< merges mappings only")
            merged.take_from(source)
        return merged


def quoted(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][\w./-]*", text) and text.lower() not in ("true", "false", "null")
    return text if is_plain else json.dumps(text, ensure_ascii=False)
