"""Feeds of generated inputs. A draw starts from the default values, which are made valid and then varied."""

import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from suiterun.checks.feeds import Step
from suiterun.graph.facts import Model
from suiterun.graph.opening import from_outline, outline_of
from suiterun.inputs.edge_values import room_for, varied, varies
from suiterun.inputs.split_values import around_splits
from suiterun.inputs.validity.repair import Demand, common_bounds, make_valid, within
from suiterun.inputs.values import generator_for, make_inputs
from suiterun.spec.inputs import FurtherDraw, InputSpec, Style
from suiterun.spec.job import Case
from suiterun.spec.uses import Reach, Uses
from suiterun.storage.cache import Cache
from suiterun.storage.contents import Contents
from suiterun.suite.document import quoted
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, KnownSizes, is_float, is_integer, name_of

if TYPE_CHECKING:
    from suiterun.graph.outline import Outline

_MOST = 3
_RANGED = ("indices", "labels", "ids", "positions", "lengths")


class GeneratedFeeds(NamedTuple):
    inputs: InputSpec
    case: Case
    contents: Contents

    def step(self, draw: int) -> Step:
        values = draw_inputs(self.inputs, self.case.dims, draw)
        self.contents.confirm(self.inputs.paths())
        return Step(self.case.name, self.case.dims, values)


def uses_of(model: Model, cache: Cache) -> Uses:
    """Returns what the graph does with its inputs."""

    def find(outline: "Outline") -> Uses:
        from suiterun.inputs.validity.tracing import trace  # It imports onnx.

        return trace(outline)

    return from_outline(model, cache, "uses", Uses, find)


def draw_inputs(inputs: InputSpec, dims: dict[str, int], draw: int) -> Values:
    """Makes one draw.

    A further draw starts from the first plain one, and a number past the job's is another plain one.
    """
    further = inputs.further_at(draw)
    number = 0 if further else draw
    feeds = make_inputs(inputs.rules, dims, inputs.seed, number)
    for name, columns in inputs.uses.splits.items():
        if name in feeds and not inputs.rules[name].given and isinstance(feeds[name], np.ndarray):
            feeds[name] = around_splits(feeds[name], columns, _random(inputs, name, dims, number))
    if not (further or inputs.uses.ruled):
        return feeds
    for name, value in further.selection.items() if further else ():
        feeds[name] = np.full(feeds[name].shape, value).astype(feeds[name].dtype)

    def shapes_given(unsettled: Collection[str]) -> dict[str, KnownSizes]:
        assert inputs.model
        return outline_of(inputs.model).shapes_for(feeds, frozenset(unsettled))

    free = [name for name, rule in inputs.rules.items() if not rule.given]
    demands = make_valid(feeds, free, inputs.uses, lambda name: _random(inputs, name, dims, number), shapes_given)
    return _varied(feeds, inputs, further, demands, dims) if further else feeds


def _random(inputs: InputSpec, name: str, dims: dict[str, int], purpose: object) -> np.random.Generator:
    return generator_for(f"{inputs.seed}|{name}|{inputs.rules[name].sizes(dims)}|{purpose}|again")


def _varied(
    feeds: Values, inputs: InputSpec, further: FurtherDraw, demands: dict[str, list[Demand]], dims: dict[str, int]
) -> Values:
    style = further.style
    for name, rule in inputs.rules.items():
        if not (style and varies(style, name, rule, inputs.uses)):
            continue
        random = _random(inputs, name, dims, style)
        tensors: list[Any] = feeds[name] if isinstance(feeds[name], list) else [feeds[name]]
        if rule.kind == "mask":
            tensors = [np.flip(mask, -1).copy() for mask in tensors]
        else:
            reach, asked = inputs.uses.reach.get(name, Reach()), demands.get(name, [])
            tensors = [_within_demands(style, usual, reach, inputs.in_fp16, asked, random) for usual in tensors]
        feeds[name] = tensors if isinstance(feeds[name], list) else tensors[0]
    return feeds


def _within_demands(
    style: Style, usual: Array, reach: Reach, in_fp16: bool, demands: list[Demand], random: np.random.Generator
) -> Array:
    roles = {demand.need.role for demand in demands}
    if not usual.size or "setting" in roles or (demands and style == "NaN and infinities"):
        return usual
    if "index" in roles:
        low, high = common_bounds(demands)
        is_due = style == "large" and low <= high and not is_float(name_of(usual.dtype))
        return within((low, high), usual, demands, random) if is_due else usual
    values = varied(style, usual, room_for(reach, in_fp16), random)
    for replacement in (np.abs(values), usual) if demands else ():
        allowed = np.logical_and.reduce([demand.allows_each(values) for demand in demands])
        values = np.where(allowed, values, replacement)
    return values


def advice_on(inputs: InputSpec, refusal: str) -> Iterator[str]:
    """Yields what to write under `inputs`, where the reference refuses generated values."""
    drawn = [name for name, rule in inputs.rules.items() if not rule.given]
    reach = inputs.uses.reach
    suspects = [(name, op, what) for name in drawn if name in reach for op, what in reach[name].decides.items()]
    named = [suspect for suspect in suspects if re.search(rf"\b{re.escape(suspect[1])}\b", refusal)]
    for name, op, what in (named or suspects)[:_MOST]:
        rule = "range: [LOW, HIGH]" if what in _RANGED else "value: [...]"
        yield f"the input {name} decides the {what} of {op}; give it valid values, as in {_entry(name, rule)}"
    if not suspects:
        for name in [name for name in drawn if is_integer(inputs.rules[name].type.dtype or "")][:_MOST]:
            yield f"the values drawn for the input {name} may be invalid; try {_entry(name, 'range: [LOW, HIGH]')}"


def _entry(name: str, rule: str) -> str:
    return f"`inputs: {{{quoted(name)}: {{{rule}}}}}`"
