"""Binds a model's free dimensions to what the suite's `dims` and `sweep` say."""

import graphlib
from contextlib import suppress

from suiterun.errors import COMMAND_LINE, Place
from suiterun.plan.input_rules import InputRules, dimension_from
from suiterun.plan.settings import Mistakes, Reported, Settings
from suiterun.plan.space import SHARED, Dimension, Sizes, Space
from suiterun.suite.document import plain
from suiterun.suite.expressions import ExpressionError, names_in


class Dimensions:
    def __init__(self, inputs: InputRules, settings: Settings, mistakes: Mistakes) -> None:
        self.settings, self.mistakes = settings, mistakes
        self.given, self.sweep = settings.group("dims"), settings.group("sweep")
        self.used = {axis for rule in inputs.rules.values() for axis in rule.shape if isinstance(axis, str)}
        self.declared: dict[str, Dimension] = dict(inputs.ranged)  # Ranges, which also bound what is compiled.
        self.derived: dict[str, str] = {}
        self.unbound: list[str] = []
        self.listed = {name for row in self.sweep.get("cases", ()) for name in row}
        self.implied = inputs.implied
        if self.used or self.given or self.sweep or inputs.expressions:
            self._follow_expressions(inputs.expressions)
            self._check_names()

    def names_in(self, expression: str, place: Place) -> tuple[str, ...]:
        try:
            return names_in(expression)
        except ExpressionError as error:
            self.mistakes.add(place, str(error))
            raise Reported from None

    def _follow_expressions(self, others: list[tuple[str, str, Place]]) -> None:
        """A name that only an expression uses is a dimension too, if the suite gives it sizes."""
        defined = self.listed | self.given.places.keys()
        mentions = [(name, scope, place) for text, scope, place in others for name in self.names_in(text, place)]
        pending = sorted(self.used | {name for name, _, _ in mentions if name in defined})
        self.used |= set(pending)
        for name in pending:
            needs: tuple[str, ...] = ()
            if name in self.listed or name in self.given:
                value, place = self.given.get(name), self.given.places.get(name, self.settings.place)
                if isinstance(value, str) and name not in self.listed:
                    self.derived[name] = value
                    scope = self.settings.scope_of("dims", name)
                    mentions += [(other, scope, place) for other in self.names_in(value, place)]
                    needs = tuple(other for other in names_in(value) if other in defined)
                elif value is not None and not isinstance(value, str):
                    self.declared[name] = dimension_from(value, name, place, self.mistakes)
            elif name not in self.declared and name not in self.implied:
                with suppress(ExpressionError):  # Exporters name axes `past + 1`, and many things that do not parse.
                    if names_in(name) != (name,):
                        self.derived[name], needs = name, names_in(name)
            pending += [other for other in needs if other not in self.used]
            self.used.update(needs)
        for name, scope, place in mentions:
            if name not in self.used:
                self.mistakes.expect(f"{scope} ", "dimension", name, place, self.used | defined)

    def _check_names(self) -> None:
        self.mistakes.expect_keys(self.settings, "dims", "dimension", self.used | {SHARED})
        for layer, sweep in self.settings.each("sweep"):
            for row in sweep.get("cases", ()):
                for name in row:
                    self.mistakes.expect(layer.scope, "dimension", name, row.places[name], self.used)
                if row.places.keys() != sweep["cases"][0].places.keys():
                    self.mistakes.add(row.place, "cases: every case must name the same dimensions")
            for name in self.names_in(sweep["where"], sweep.places["where"]) if "where" in sweep else ():
                self.mistakes.expect(layer.scope, "dimension", name, sweep.places["where"], self.used)

    def shared(self) -> Dimension | None:
        if SHARED not in self.given:
            return None
        if isinstance(self.given[SHARED], str):
            self.mistakes.add(self.given.places[SHARED], '"*" takes sizes, not an expression')
            raise Reported
        return dimension_from(self.given[SHARED], SHARED, self.given.places[SHARED], self.mistakes)

    def space(self) -> Space:
        rows = self._rows()
        rest = sorted(self.used - self.derived.keys() - rows[0].keys())
        own = {name: self.declared[name] for name in rest if name in self.declared}
        own |= {name: Dimension.of([self.implied[name]]) for name in rest if name in self.implied and name not in own}
        others = [name for name in rest if name not in own]
        if others and (shared := self.shared()):
            own[SHARED] = shared
        else:
            self.unbound, others = others, []
            own |= dict.fromkeys(self.unbound, Dimension.of([1]))
        where = self.sweep.get("where")
        applies = where is not None and self.used.issuperset(names_in(where))
        return Space(dict(sorted(own.items())), tuple(others), rows, self._in_order(), where if applies else None)

    def _rows(self) -> tuple[Sizes, ...]:
        kept = self.used & self.listed - {name for name, place in self.given.places.items() if place == COMMAND_LINE}
        rows = [{name: plain(row.get(name, 1)) for name in sorted(kept)} for row in self.sweep.get("cases", [{}])]
        return tuple({tuple(row.values()): row for row in rows}.values())

    def _in_order(self) -> tuple[tuple[str, str], ...]:
        try:
            order = graphlib.TopologicalSorter({name: names_in(text) for name, text in self.derived.items()})
            return tuple((name, self.derived[name]) for name in order.static_order() if name in self.derived)
        except graphlib.CycleError as error:
            cycle = error.args[1]
            place = next(self.given.places[name] for name in cycle if name in self.given)
            self.mistakes.add(place, f"these dimensions are defined by each other: {' -> '.join(cycle)}")
            raise Reported from None
