"""Binds a model's free dimensions to what the suite's `dims` and `sweep` say."""

import graphlib
from contextlib import suppress

from suiterun.errors import COMMAND_LINE, Place
from suiterun.expressions import ExpressionError, names_in
from suiterun.inputs.rules import InputRules, dimension_from
from suiterun.spec.space import SHARED, Dimension, Sizes, Space
from suiterun.suite.diagnostics import Diagnostics, Reported
from suiterun.suite.key_table import Placed
from suiterun.suite.keys import ModelSettings, SweepKeys


class Dimensions:
    def __init__(self, inputs: InputRules, settings: ModelSettings, diagnostics: Diagnostics) -> None:
        self.settings, self.diagnostics = settings, diagnostics
        self.given, self.sweep = settings.dims, settings.sweep or SweepKeys()
        self.used = {axis for rule in inputs.rules.values() for axis in rule.shape if isinstance(axis, str)}
        self.declared: dict[str, Dimension] = dict(inputs.ranged)  # Ranges, which also bound what is compiled.
        self.derived: dict[str, str] = {}
        self.unbound: list[str] = []
        self.listed = {name for row in self.sweep.cases or () for name in row.value} - inputs.emptied
        self.implied, self.usual, self.emptied = inputs.implied, inputs.usual, inputs.emptied
        self.superseded = inputs.superseded
        if self.used or self.given or settings.sweep or inputs.expressions:
            self._follow_expressions(inputs.expressions)
            self._check_names()

    def names_in(self, expression: str, place: Place) -> tuple[str, ...]:
        try:
            return names_in(expression)
        except ExpressionError as error:
            self.diagnostics.add(place, str(error))
            raise Reported from None

    def _follow_expressions(self, in_inputs: list[Placed[str]]) -> None:
        """Binds the dimensions, and those that their expressions name if the suite gives them sizes."""
        defined = self.listed | self.given.keys()
        mentions = [(name, text.place) for text in in_inputs for name in self.names_in(text.value, text.place)]
        self.used |= {name for name, _ in mentions if name in defined}
        pending = sorted(self.used)
        for name in pending:
            needs = self._bind(name)
            if name in self.given:
                mentions += [(other, self.given[name].place) for other in needs]
                needs = tuple(other for other in needs if other in defined)
            pending += [other for other in needs if other not in self.used]
            self.used.update(needs)
        for name, place in mentions:
            if name not in self.used:
                self.diagnostics.expect_dimension(name, place, self.used | defined)

    def _bind(self, name: str) -> tuple[str, ...]:
        """Notes the dimension's range or expression, and returns the names that the expression needs."""
        if name in self.emptied:
            self.derived[name] = "0"
        elif given := self.given.get(name):
            if not isinstance(given.value, str):
                self.declared[name] = dimension_from(given.value, name, given.place, self.diagnostics)
            elif name not in self.listed:
                self.derived[name] = given.value
                return self.names_in(given.value, given.place)
        elif name not in self.listed and name not in self.declared and name not in self.implied:
            with suppress(ExpressionError):  # Exporters name axes `past + 1`, and many things that do not parse.
                if names_in(name) != (name,):
                    self.derived[name] = name
                    return names_in(name)
        return ()

    def _check_names(self) -> None:
        for layer in self.settings.layers:
            self.diagnostics.expect_keys("dimension", layer.dims, self.used | self.superseded | {SHARED})
            if layer.sweep:
                self._check_sweep(layer.sweep)

    def _check_sweep(self, sweep: SweepKeys) -> None:
        rows = sweep.cases or ()
        for row in rows:
            self.diagnostics.expect_keys("dimension", row.value, self.used | self.superseded)
            if row.value.keys() != rows[0].value.keys():
                self.diagnostics.add(row.place, "cases: every case must name the same dimensions")
        if where := sweep.where:
            for name in self.names_in(where.value, where.place):
                self.diagnostics.expect("dimension", Placed(name, where.place, where.scope), self.used)

    def shared(self) -> Dimension | None:
        if not (given := self.given.get(SHARED)):
            return None
        if isinstance(given.value, str):
            self.diagnostics.add(given.place, '"*" takes sizes, not an expression')
            raise Reported
        return dimension_from(given.value, SHARED, given.place, self.diagnostics)

    def space(self) -> Space:
        rows = self._rows()
        rest = sorted(self.used - self.derived.keys() - rows[0].keys())
        own = {name: self.declared[name] for name in rest if name in self.declared}
        own |= {name: Dimension.of([self.implied[name]]) for name in rest if name in self.implied and name not in own}
        others = [name for name in rest if name not in own]
        if others and (shared := self.shared()):
            own[SHARED] = shared
        else:
            own |= {name: Dimension.of(self.usual.get(name, (1,))) for name in others}
            self.unbound, others = [name for name in others if name not in self.usual], []
        where = self.sweep.where.value if self.sweep.where else None
        applies = where is not None and self.used.issuperset(names_in(where))
        return Space(dict(sorted(own.items())), tuple(others), rows, self._in_order(), where if applies else None)

    def _rows(self) -> tuple[Sizes, ...]:
        from_flags = {name for name, given in self.given.items() if given.place == COMMAND_LINE}
        kept = sorted((self.used & self.listed) - from_flags)
        written = [{name: size.value for name, size in row.value.items()} for row in self.sweep.cases or ()]
        rows = [{name: row.get(name, 1) for name in kept} for row in written or [{}]]
        return tuple({tuple(row.values()): row for row in rows}.values())

    def _in_order(self) -> tuple[tuple[str, str], ...]:
        if not self.derived:
            return ()
        try:
            order = graphlib.TopologicalSorter({name: names_in(text) for name, text in self.derived.items()})
            return tuple((name, self.derived[name]) for name in order.static_order() if name in self.derived)
        except graphlib.CycleError as error:
            cycle = error.args[1]
            place = next(self.given[name].place for name in cycle if name in self.given)
            self.diagnostics.add(place, f"these dimensions are defined by each other: {' -> '.join(cycle)}")
            raise Reported from None
