"""A target's settings as MIGraphX takes them, for a worker and for a script alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from suiterun.backends.api import LoadRequest, Unsupported

PARSE_OPTIONS = ("default_dim_value", "max_loop_iterations", "limit_max_iterations")
COMPILE_OPTIONS = ("fast_math", "exhaustive_tune")
_MOST_ITERATIONS = 65_535


def parse_options(
    options: dict[str, Any], request: LoadRequest, dimension: Callable[[int, int, set[int]], object]
) -> tuple[dict[str, Any], list[str]]:
    """The keywords of `parse_onnx`, and any warnings about them. `dimension` makes a dynamic one."""
    parse = {name: options[name] for name in PARSE_OPTIONS if name in options}
    warnings = _lift_loop_cap(request, parse)
    ranges = {name: axes for name, axes in request.ranges.items() if axes}
    if any(low < high for axes in ranges.values() for low, high, _ in axes):
        parse["map_dyn_input_dims"] = {
            name: [dimension(low, high, set(optimal) if low < high else set()) for low, high, optimal in axes]
            for name, axes in ranges.items()
        }
    else:
        parse["map_input_dims"] = {name: [low for low, _, _ in axes] for name, axes in ranges.items()}
    return parse, warnings


def _lift_loop_cap(request: LoadRequest, parse: dict[str, Any]) -> list[str]:
    """MIGraphX ends a Loop after 10 iterations, and says nothing, unless it is told another cap."""
    if not request.open_loops:
        return []
    if request.open_scans and "max_loop_iterations" not in parse:
        raise Unsupported(
            "MIGraphX sizes a Loop's scan outputs while compiling, and this Loop has no constant trip count; "
            "set `max_loop_iterations` in the target's `options`"
        )
    cap = parse.setdefault("max_loop_iterations", _MOST_ITERATIONS)
    cap = min(cap, parse.get("limit_max_iterations", _MOST_ITERATIONS))
    return [f"MIGraphX may end a Loop after {cap:,} iterations without an error (`max_loop_iterations`)"]
