"""The mistakes that planning has found, and the names that have yet to match something."""

from collections.abc import Collection, Iterable, Mapping

from suiterun import globs
from suiterun.errors import Place, Problem, unknown
from suiterun.suite import scalars
from suiterun.suite.key_table import Placed
from suiterun.suite.keys import EVERY_MODEL

_NEVER_EXCUSED = "::expression"


class Reported(Exception):
    """A mistake was recorded, and this model cannot be planned any further."""


class Diagnostics:
    def __init__(self, problems: Iterable[Problem] = ()) -> None:
        self.problems = list(problems)
        self.consequences: list[Problem] = []  # Reported only alone, since a misspelt name may be their cause.
        self._choices: dict[tuple[str, Placed[str]], set[str] | None] = {}  # None once it has matched.
        self._excused: set[str] = set()

    def add(self, place: Place, message: str) -> None:
        self.problems.append(Problem(place, message))

    def expect(self, kind: str, name: Placed[str], choices: Collection[str]) -> None:
        """Notes a name that must match among `choices`, here or for another model of its scope."""
        if (seen := self._choices.setdefault((kind, name), set())) is None:
            return
        may_be_glob = kind != "dimension"
        if name.value in choices or (may_be_glob and any(globs.matches(choice, name.value) for choice in choices)):
            self._choices[kind, name] = None
        else:
            seen.update(choices)

    def expect_keys(self, kind: str, given: Mapping[str, Placed[object]], choices: Collection[str]) -> None:
        for name, entry in given.items():
            self.expect(kind, Placed(name, entry.place, entry.scope), choices)

    def expect_dimension(self, name: str, in_expression_at: Place, choices: Collection[str]) -> None:
        """Notes a dimension that an expression needs. It must exist, whatever other models were left unread."""
        self.expect("dimension", Placed(name, in_expression_at, _NEVER_EXCUSED), choices)

    def excuse(self, scope: str) -> None:
        """Forgives unmatched names in this scope, since a model there was not read and any might have matched."""
        self._excused |= {scope, EVERY_MODEL}

    def locate(self, key: str, path: Placed[str]) -> str:
        """Returns a path as seen from its suite file. Raises Reported if it needs a variable that is not set."""
        try:
            return scalars.locate(path.value, path.place)
        except scalars.UnsetVariable as unset:
            self.add(path.place, f"{key}: {unset}")
            raise Reported from None

    def all(self) -> list[Problem]:
        unmatched = [
            Problem(name.place, unknown(kind, name.value, choices))
            for (kind, name), choices in self._choices.items()
            if choices is not None and name.scope not in self._excused
        ]
        return self.problems + unmatched or self.consequences
