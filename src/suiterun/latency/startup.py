"""The limits on load time and peak memory. Each load has a new worker, since a used one has warm caches and a peak."""

import statistics
from collections.abc import Iterator

from suiterun.checks.feeds import Step
from suiterun.results.records import Startup
from suiterun.spec.job import Benchmark
from suiterun.workers.session import RemoteSession

FEWEST_LOADS, MOST_LOADS = 3, 7
_LEAST_MS = 50  # A smaller difference is the machine's own noise.


def start_up(session: RemoteSession, step: Step) -> Startup:
    """Loads the model and runs it once, in a worker of its own. Raises Fault."""
    session.slot.drop_worker()
    session.run(step.feeds, step.dims)
    peak = session.time(step.feeds, runs=1, warmup=0, threads=1).peak_bytes
    session.slot.drop_worker()
    return Startup(round(session.load_seconds * 1000, 3), peak)


def typical(starts: list[Startup]) -> Startup:
    return Startup(
        statistics.median(own.load_ms for own in starts), statistics.median_low(own.peak_bytes for own in starts)
    )


def broken_limits(plan: Benchmark, starts: list[Startup], baseline: Startup, name: str) -> Iterator[tuple[str, str]]:
    """Yields each limit that even the best of the starts is over, with words for that."""
    load, peak = min(own.load_ms for own in starts), min(own.peak_bytes for own in starts)
    if (most := plan.max_load_slowdown) and load > max(most * baseline.load_ms, baseline.load_ms + _LEAST_MS):
        words = f"it takes at least {load / 1000:.3g} s to load, against {baseline.load_ms / 1000:.3g} s for {name}"
        yield "max_load_slowdown", f"{words}, which is over `max_load_slowdown` of {most:g}"
    if (most := plan.max_memory_ratio) and peak > most * baseline.peak_bytes:
        words = f"its worker peaks at {peak >> 20:,} MiB, against {baseline.peak_bytes >> 20:,} MiB for {name}"
        yield "max_memory_ratio", f"{words}, which is over `max_memory_ratio` of {most:g}"
