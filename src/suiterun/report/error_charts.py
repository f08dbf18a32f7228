"""The geometry of the pictures of an error: where in the output it lies, and how it grows along the graph."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from suiterun.results import ErrorMap, Finding, Reading

_PROFILE_WIDTH, _PROFILE_HEIGHT = 240, 22
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 384, 20, 120  # Of the plot of growth.
_MOST_DECADES = 12


def heat_paths(found: ErrorMap) -> dict[str, str]:
    """One path for each level's class, in units of a cell."""
    paths: dict[str, str] = {}
    for y, row in enumerate(found.cells):
        x = 0
        for digit, same in itertools.groupby(row):
            length, level = len(list(same)), f"heat{digit}" if digit.isdigit() else "stray"
            if digit != "0":
                paths[level] = paths.get(level, "") + f"M{x} {y}h{length}v1h-{length}z"
            x += length
    return paths


def profile_path(hundredths: Sequence[int]) -> str:
    step = _PROFILE_WIDTH / len(hundredths)
    width = step - min(step / 6, 2)
    bars = [(index * step, max(share * _PROFILE_HEIGHT / 100, 0.5)) for index, share in enumerate(hundredths) if share]
    return "".join(f"M{x:.1f} {_PROFILE_HEIGHT}v-{height:.1f}h{width:.1f}V{_PROFILE_HEIGHT}z" for x, height in bars)


class Point(NamedTuple):
    x: float
    y: float
    reading: Reading


class Growth(NamedTuple):
    points: list[Point]
    ticks: list[tuple[float, str]]
    marked: Point  # The node that is blamed, or else the steepest rise.


def growth_plot(finding: Finding) -> Growth:
    """The axis is logarithmic, and no error at all lies on its floor."""
    readings = finding.growth
    errors = [reading.error for reading in readings if reading.error > 0] or [1]
    high = math.floor(math.log10(max(errors))) + 1
    low = max(math.ceil(math.log10(min(errors))) - 2, high - _MOST_DECADES)

    def level(power: float) -> float:
        return round(_BOTTOM - (max(power, low) - low) / (high - low) * (_BOTTOM - _TOP), 1)

    step = (_RIGHT - _LEFT - 12) / max(len(readings) - 1, 1)
    points = [
        Point(round(_LEFT + 6 + index * step, 1), level(math.log10(own.error) if own.error > 0 else low), own)
        for index, own in enumerate(readings)
    ]
    ticks = [(level(power), f"1e{power}") for power in range(high, low, -math.ceil((high - low) / 4))]
    named = [finding.node, finding.amplified_at, *(jump.node for jump in finding.jumps[:1])]
    blamed = [point for name in named for point in points if point.reading.node == name]
    rises = [(before.y - after.y, after) for before, after in itertools.pairwise([points[0], *points])]
    return Growth(points, ticks, blamed[0] if blamed else max(rises, key=lambda rise: rise[0])[1])
