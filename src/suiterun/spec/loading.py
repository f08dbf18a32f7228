"""How one target loads one model."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from suiterun.graph.facts import Model
from suiterun.suite.targets import Target

Ranges = dict[str, list[tuple[int, int, list[int]]]]


class Limits(Struct, frozen=True):
    timeout: float = 300.0
    load_timeout: float = 1800.0
    memory: int | None = None


class LoadSpec(Struct, frozen=True):
    """One model as one target loads it."""

    model: Model
    target: Target
    limits: Limits = Limits()
    shapes: Literal["dynamic", "static"] | None = None  # None where there is nothing to choose.
    shapes_reason: str | None = None
    ranges: Ranges = {}  # Under `dynamic`, for targets that compile.
    fed_initializers: tuple[str, ...] = ()


def on_another(load: LoadSpec, target: Target) -> LoadSpec:
    return replace(load, target=target, shapes="static" if target.runtime_spec.compiles(target) else None, ranges={})
