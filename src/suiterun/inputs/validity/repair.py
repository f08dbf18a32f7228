"""Keeps generated inputs that are valid for what reads them, and draws the others again."""

import functools
import math
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from suiterun.inputs.validity.needs import Need, NodeView, Random, Unknown, along
from suiterun.inputs.validity.operands import OPERANDS
from suiterun.spec.uses import Route, Uses
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, KnownSizes, integer_bounds, is_float, name_of

_TRIES = 30
# A graph that is itself invalid, as with an axis that its operand lacks, gives a rule nothing to go by.
_NO_RULE = (Unknown, LookupError, ValueError, TypeError, ArithmeticError)


class Demand(NamedTuple):
    """A need, as it bears on one input."""

    need: Need
    route: Route

    def is_met(self, values: Array) -> bool:
        together = self.need.together if self.route.intact else None
        if values.dtype == object:
            return not together or bool(together(values.ravel()))
        arrived = along(self.route, values).ravel()
        return bool(together(arrived) if together else self.need.allows_each(arrived).all())

    def allows_each(self, values: Array) -> Array:
        return self.need.allows_each(along(self.route, values))

    def before(self, bounds: tuple[float, float]) -> tuple[float, float]:
        """Turns the operand's bounds into those of the input's own values."""
        low, high = sorted((bound - self.route.offset) / self.route.scale for bound in bounds)
        return low, high


def make_valid(
    feeds: Values,
    free: Collection[str],
    uses: Uses,
    random_for: Callable[[str], Random],
    shapes_given: Callable[[Collection[str]], dict[str, KnownSizes]],
) -> dict[str, list[Demand]]:
    """Replaces those of the `free` feeds that need it, and returns what is asked of each.

    `shapes_given` infers the graph's shapes, without relying on the values of the inputs that it is told.
    """
    demands: dict[str, list[Demand]] = {}
    unsettled = {route.input for use in uses.ruled for route in use.operands[use.position].routes} & {*free}
    for use in uses.ruled:
        routes = [route for route in use.operands[use.position].routes if route.input in free]
        node = NodeView(use, feeds, functools.cache(lambda: shapes_given(unsettled)))
        for route in routes:
            name, values = route.input, feeds[route.input]
            need = Need()
            with suppress(*_NO_RULE), np.errstate(all="ignore"):
                if isinstance(values, np.ndarray) and values.size and values.dtype.kind != "c":
                    need = OPERANDS[use.op][use.position].need(node)
                    asked = [*demands.get(name, ()), Demand(need, route)]
                    if not asked[-1].is_met(values):
                        feeds[name] = _drawn_again(values, asked, random_for(name))
            demands.setdefault(name, []).append(Demand(need, route))
            unsettled.discard(name)
    return demands


def _drawn_again(values: Array, demands: list[Demand], random: Random) -> Array:
    """Returns new values that meet every demand, or the old ones if none are found."""
    for candidate in _candidates(values, demands, random):
        if all(demand.is_met(candidate) for demand in demands):
            return candidate
    return values


def _candidates(like: Array, demands: list[Demand], random: Random) -> Iterator[Array]:
    for attempt in range(_TRIES):
        for need, route in demands:
            if need.propose and route.intact:
                proposed = np.reshape(need.propose(random), like.shape)
                if like.dtype != object:
                    proposed = (proposed - route.offset) / route.scale
                yield np.asarray(proposed).astype(like.dtype)
        if like.dtype != object and (bounds := _usual_bounds(like, demands, narrowest=attempt < _TRIES // 2)):
            yield within(bounds, like, demands, random)


def common_bounds(demands: list[Demand], usual: bool = False) -> tuple[float, float]:
    spans = [own.before((usual and own.need.usual) or (own.need.low, own.need.high)) for own in demands]
    return max(low for low, _ in spans), min(high for _, high in spans)


def _usual_bounds(like: Array, demands: list[Demand], narrowest: bool) -> tuple[float, float] | None:
    low, high = common_bounds(demands, usual=narrowest)
    if low > high:
        return None
    span = 2 if is_float(name_of(like.dtype)) and not any(own.route.truncated for own in demands) else 8
    if math.isinf(low) or math.isinf(high) or (high - low > 1e4 and all(own.need.role == "data" for own in demands)):
        low = min(max(low, -1 if span == 2 else 1), high - span) if low < high - span else low
        high = min(high, low + span)
    return low, high


def within(bounds: tuple[float, float], like: Array, demands: list[Demand], random: Random) -> Array:
    """Draws random values of that type and shape. Eight whole numbers or more hold both ends."""
    (low, high), name = bounds, name_of(like.dtype)
    if is_float(name) and not any(own.route.truncated and own.route.scale == 1 for own in demands):
        values = random.uniform(low, high, like.size)
    else:
        least, most = (-(2**24), 2**24) if is_float(name) else integer_bounds(name)
        low, high = max(math.ceil(low), least), min(math.floor(high), most)
        values = random.integers(low, max(low, high), like.size, endpoint=True).astype(np.float64)
        if like.size >= 8:
            values[random.choice(like.size, 2, replace=False)] = low, high
    typed = values.astype(like.dtype)
    for demand in demands:  # A narrow type rounds some of them out of bounds.
        typed[~demand.allows_each(typed)] = high
    return typed.reshape(like.shape)
