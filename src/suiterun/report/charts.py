"""The geometry of the report's plots, grids and pictures of an error. The templates draw them."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from suiterun.results.records import INVARIANTS_JOB, ErrorMap, Finding, Reading, Result, Run

_Key = TypeVar("_Key")
_GRID_SIDE = 48
_HISTOGRAM_LABELS = ("≤0.001", "0.01", "0.1", "1", "10", "100", "1000", "more")
_PROFILE_WIDTH, _PROFILE_HEIGHT = 240, 22
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 384, 20, 120  # Of the plot of growth.
_MOST_DECADES = 12
_TREND_LEFT, _TREND_RIGHT, _TREND_TOP, _TREND_FLOOR = 84, 214, 8, 46
_SURELY_NO_ROUNDING = 1e-5  # A relative error.


class Bar(NamedTuple):
    x: int
    height: float
    label: str
    values: int
    over: bool


def histogram_bars(counts: Sequence[int]) -> list[Bar]:
    """Lays out the bars. Heights follow the square root, so that a few wrong values show beside a million others."""
    tallest = max(counts) ** 0.5
    return [
        Bar(4 + 48 * index, round(max(70 * number**0.5 / tallest, 2 if number else 0), 1), label, number, index > 3)
        for index, (label, number) in enumerate(zip(_HISTOGRAM_LABELS, counts, strict=False))
    ]


class TrendLine(NamedTuple):
    points: list[tuple[float, float]]
    limit: float | None  # Its height.


def trend_line(values: Sequence[float], limit: float | None, top: float | None = None) -> TrendLine:
    """Lays out a trend from zero, so that noise looks like noise. What is over `top` is drawn there."""
    highest = top or max(*values, limit or 0) or 1
    step = (_TREND_RIGHT - _TREND_LEFT) / max(len(values) - 1, 1)

    def level(value: float) -> float:
        return round(_TREND_FLOOR - min(value / highest, 1) * (_TREND_FLOOR - _TREND_TOP), 1)

    points = [(round(_TREND_LEFT + index * step, 1), level(value)) for index, value in enumerate(values)]
    return TrendLine(points, level(limit) if limit else None)


def latency_limit(run: Run, job: Result) -> float | None:
    """Returns the most milliseconds that a latency job may take."""
    model, timed = run.models.get(job.model), job.benchmark
    limits = model.standards[job.target].limits if model and job.target in model.standards else {}
    bounds = [limits.get("max_latency", 0) * 1000, limits.get("max_slowdown", 0) * ((timed and timed.baseline_ms) or 0)]
    return min(filter(None, bounds), default=None)


class Grid(NamedTuple):
    across: str
    columns: list[int]
    rows: list[tuple[str, list[Result | None]]]
    partial: bool


def sweep_grid(jobs: list[Result]) -> Grid | None:
    """Lays out a sweep. The dimension with most sizes runs across, and every combination of the others down."""
    jobs = [job for job in jobs if job.case != INVARIANTS_JOB] or jobs  # It has the sizes of another.
    swept = [name for name in jobs[0].dims if f"{name}=" in jobs[0].case]
    sizes = {name: sorted({job.dims.get(name, 0) for job in jobs}) for name in swept}
    varying = [name for name in sorted(swept) if len(sizes[name]) > 1]
    if not varying:
        return None
    across = max(reversed(varying), key=lambda name: len(sizes[name]))
    down = [name for name in varying if name != across]

    def row_of(job: Result) -> tuple[int, ...]:
        return tuple([job.dims.get(name, 0) for name in down])

    failing = [job for job in jobs if job.red]
    every_row = sorted(set(map(row_of, jobs)))
    rows = _shown(every_row, set(map(row_of, failing)))
    columns = _shown(sizes[across], {job.dims.get(across, 0) for job in failing})
    in_columns = (job for job in jobs if columns[0] <= job.dims.get(across, 0) <= columns[-1])
    cells = {(row, job.dims.get(across, 0)): job for job in in_columns if rows[0] <= (row := row_of(job)) <= rows[-1]}
    drawn = [
        (
            ", ".join(f"{name}={size}" for name, size in zip(down, row, strict=True)),
            [cells.get((row, c)) for c in columns],
        )
        for row in rows
    ]
    return Grid(across, columns, drawn, len(rows) < len(every_row) or len(columns) < len(sizes[across]))


def _shown(keys: list[_Key], failing: set[_Key]) -> list[_Key]:
    """A window that opens just before the first failure."""
    first = next((index for index, key in enumerate(keys) if key in failing), 0)
    start = max(0, min(first - _GRID_SIDE // 4, len(keys) - _GRID_SIDE))
    return keys[start : start + _GRID_SIDE]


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


def growth_plot(finding: Finding) -> Growth | None:
    """Lays out the growth of an error. The axis is logarithmic, and no error at all lies on its floor.

    Reading the nodes undoes fusions. There is no plot where that makes the fault vanish.
    """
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
    named = filter(None, [finding.node, finding.amplified_at, *(jump.node for jump in finding.jumps)])
    blamed = finding.nodes or list(named)[:1]
    least = _SURELY_NO_ROUNDING if len(blamed) > 1 or "optimizer" in finding.settings else 0
    floors = [_BOTTOM, *(point.y for point in points)]
    rises = [(before - point.y, point) for before, point in zip(floors, points, strict=False)]
    rises = [own for own in rises if own[1].reading.error > least and (own[1].reading.node in blamed or not blamed)]
    return Growth(points, ticks, max(rises, key=lambda rise: rise[0])[1]) if rises else None
