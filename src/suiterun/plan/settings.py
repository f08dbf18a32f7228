"""Merges the layers of model keys, and tracks whether each name in them matched anything."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from suiterun import globs
from suiterun.errors import Place, Problem, unknown
from suiterun.suite import scalars
from suiterun.suite.document import Mapping, text

EVERY_MODEL = "::"  # The scope of `defaults`. No model can have this name.
_MERGED_BY_KEY = ("dims", "sweep", "inputs", "checks", "structure", "benchmark")


class Layer(NamedTuple):
    keys: Mapping
    scope: str  # A name in this layer must match in at least one model of its scope.
    override: bool = False


class Settings(Mapping):
    """The keys that hold for one model, perhaps on one target."""

    __slots__ = ("layers", "tags")

    def __init__(self, layers: list[Layer], place: Place) -> None:
        super().__init__(place)
        self.layers = layers
        for layer in layers:
            self.take_from(layer.keys)
        for key in _MERGED_BY_KEY:
            if key in self:
                self[key] = Mapping(self[key].place)
                for _, given in self.each(key):
                    self[key].take_from(given)
        self.tags = tuple(dict.fromkeys(text(tag) for _, tags in self.each("tags") for tag in tags))

    def each(self, key: str) -> Iterator[tuple[Layer, Any]]:
        return ((layer, layer.keys[key]) for layer in self.layers if key in layer.keys)

    def group(self, key: str) -> Mapping:
        found: Mapping = self[key] if key in self else Mapping(self.place)
        return found

    def scope_of(self, key: str, inner: str) -> str:
        return [layer.scope for layer, given in self.each(key) if inner in given][-1]

    def on_target(self, name: str) -> "Settings":
        extra = [Layer(given[name], layer.scope, True) for layer, given in self.each("overrides") if name in given]
        return Settings([*self.layers, *extra], self.place) if extra else self


class Mistakes:
    """The problems found so far, and the names that have yet to match something."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        self.consequences: list[Problem] = []  # Reported only alone, since a misspelt name may be their cause.
        self._choices: dict[tuple[str, str, str, Place], set[str] | None] = {}
        self._excused: set[str] = set()

    def add(self, place: Place, message: str) -> None:
        self.problems.append(Problem(place, message))

    def expect(self, scope: str, kind: str, name: str, place: Place, choices: Collection[str]) -> None:
        key = (scope, kind, name, place)
        if (seen := self._choices.setdefault(key, set())) is None:
            return
        if name in choices or (kind != "dimension" and any(globs.matches(choice, name) for choice in choices)):
            self._choices[key] = None
        else:
            seen.update(choices)

    def expect_keys(self, settings: Settings, key: str, kind: str, choices: Collection[str]) -> None:
        for layer, given in settings.each(key):
            for name in given:
                self.expect(layer.scope, kind, name, given.places[name], choices)

    def excuse(self, scope: str) -> None:
        """A model of this scope was not read, and any name might have matched there."""
        self._excused |= {scope, EVERY_MODEL}

    def locate(self, keys: Mapping, key: str) -> str:
        """The path under `key`. Raises Reported if it needs a variable that is not set."""
        try:
            return scalars.locate(keys[key], keys.places[key])
        except scalars.UnsetVariable as unset:
            self.add(keys.places[key], f"{key}: {unset}")
            raise Reported from None

    def all(self) -> list[Problem]:
        unmatched = [
            Problem(place, unknown(kind, name, choices))
            for (scope, kind, name, place), choices in self._choices.items()
            if choices is not None and scope not in self._excused
        ]
        return self.problems + unmatched or self.consequences


class Reported(Exception):
    """A mistake was recorded, and this model cannot be planned any further."""
