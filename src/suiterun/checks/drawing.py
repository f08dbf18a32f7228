"""One draw of generated inputs: the default values, made valid for the graph, and then varied."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from suiterun.models.facts import Model
from suiterun.models.outlines import from_outline, outline_of
from suiterun.models.validity.repair import Demand, common_bounds, make_valid, within
from suiterun.models.validity.uses import Reach, Uses
from suiterun.plan.further import FurtherDraw, room_for, varies
from suiterun.plan.jobs import InputSpec
from suiterun.storage.cache import Cache
from suiterun.tensors.dtypes import Array, is_float, name_of
from suiterun.tensors.raw import Values
from suiterun.tensors.types import KnownSizes
from suiterun.values.further import Style, varied
from suiterun.values.inputs import generator_for, make_inputs

if TYPE_CHECKING:
    from suiterun.models.outline import Outline


def uses_of(model: Model, cache: Cache) -> Uses:
    """Returns what the graph does with its inputs."""

    def find(outline: "Outline") -> Uses:
        from suiterun.models.validity.tracing import trace  # It imports onnx.

        return trace(outline)

    return from_outline(model, cache, "uses", Uses, find)


def draw_inputs(inputs: InputSpec, dims: dict[str, int], draw: int) -> Values:
    """A further draw starts from the first plain one. Numbers past the job's own give other plain ones."""
    further = inputs.further_at(draw)
    number = 0 if further else draw
    feeds = make_inputs(inputs.rules, dims, inputs.seed, number)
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
            tensors = tensors if inputs.pads_on_right else [np.flip(mask, -1).copy() for mask in tensors]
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
