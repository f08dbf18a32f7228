"""Latency jobs. A job is slow only if a confidence interval says so, in each of several new workers."""

import math
import os
import signal
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from suiterun.backends.wire import Values
from suiterun.errors import InputError
from suiterun.plan.jobs import Batch, Benchmark, Case
from suiterun.results import Cause, Latency, Result
from suiterun.schedule.devices import cpu_name
from suiterun.schedule.runner import cast_for, feeds_for, offload_problem
from suiterun.schedule.session import Session
from suiterun.schedule.station import Station
from suiterun.schedule.worker import Fault

_Z = 2.576  # 99%, two-sided.
_PAIRS = 20
_EXTENSIONS = 4
_MEASUREMENTS = 3


class LatencyWork(Struct, frozen=True):
    batch: Batch
    baselines: dict[str, dict[str, float]]  # Job id to hardware to milliseconds.


class Interval(NamedTuple):
    low: float
    median: float
    high: float


def median_interval(samples: list[float]) -> Interval:
    """From the order statistics, which assume nothing of the noise's shape."""
    ordered = sorted(samples)
    rank = max(0, math.floor((len(ordered) - _Z * math.sqrt(len(ordered)) - 1) / 2))
    return Interval(ordered[rank], statistics.median(ordered), ordered[-1 - rank])


@dataclass
class _Samples:
    first: float = 0.0
    own: list[float] = field(default_factory=list)
    rival: list[float] = field(default_factory=list)
    ratios: list[float] = field(default_factory=list)
    wall: float = 0.0
    peak: int = 0


class _Limit(NamedTuple):
    measured: Interval
    most: float
    words: str


def time_batch(work: LatencyWork, station: Station, emit: Callable[[Result], None]) -> None:
    station.close()
    timer = _Timer(work, station)
    try:
        for case in work.batch.cases:
            try:
                emit(timer.job(case))
            except Fault as fault:
                station.close()
                emit(work.batch.result(case, fault.cause, fault.message, **fault.details()))
            except InputError as error:
                emit(work.batch.result(case, "input", str(error)))
    finally:
        station.close()


class _Timer:
    def __init__(self, work: LatencyWork, station: Station) -> None:
        subject = work.batch.subject
        assert subject.benchmark
        self.work, self.station, self.subject = work, station, subject
        self.plan: Benchmark = subject.benchmark
        self.own = Session(station, subject.setup, subject.name)
        self.rival = Session(station.companion(), self.plan.against, subject.name) if self.plan.against else None
        processor = station.device.name if station.device else f"{cpu_name()}, {station.threads} cores"
        self.hardware = f"{processor}, {self.plan.threads} calling"

    def job(self, case: Case) -> Result:
        batch, started = self.work.batch, time.monotonic()
        baseline = None if self.rival else self.work.baselines.get(batch.job_id(case), {}).get(self.hardware)
        feeds = feeds_for(self.subject.recipe, case, 0, self.station.cache.contents)
        for measurement in range(_MEASUREMENTS):
            if measurement:  # Two processes can differ by luck, as can two moments.
                self.station.close()
            samples = self._measure(case, feeds, baseline)
            broken = [limit.words for limit in self._limits(samples, baseline) if limit.measured.low > limit.most]
            if not broken:
                break
        cause: Cause | None = None
        message = ""
        if broken:
            cause, message = "slow", f"{'; '.join(broken)} (over the limit in {_MEASUREMENTS} measurements running)"
        elif self.plan.max_slowdown and not self.rival and baseline is None:
            cause, message = (
                "no-baseline",
                "the history has no baseline for this job on this hardware; these figures become it",
            )
        device = self.station.device
        return batch.result(
            case,
            cause,
            message,
            benchmark=self._figures(samples, baseline),
            seconds=round(time.monotonic() - started, 6),
            host=self.station.host,
            device=device.label if device else None,
        )

    def _measure(self, case: Case, feeds: Values, baseline: float | None) -> _Samples:
        samples = _Samples()
        if self.rival:
            with _as_baseline(self.rival):
                _first_run(self.rival, case, feeds)
                self._time(self.rival, feeds, 1, self.plan.warmup)
        with _paused(self.rival):
            _first_run(self.own, case, feeds)
            samples.first = self.own.seconds
        warmup = self.plan.warmup
        for _ in range(_EXTENSIONS):
            if self.rival:
                self._interleave(samples, feeds, warmup)
            else:
                self._add_own(samples, feeds, self.plan.runs, warmup)
            warmup = 0
            if not any(
                limit.measured.low <= limit.most < limit.measured.high for limit in self._limits(samples, baseline)
            ):
                break
        return samples

    def _interleave(self, samples: _Samples, feeds: Values, warmup: int) -> None:
        """Short blocks in turn, so that whatever else the machine does falls on both alike."""
        assert self.rival
        runs = max(math.ceil(self.plan.runs / _PAIRS), self.plan.threads)
        for pair in range(_PAIRS):
            for ours in (True, False) if pair % 2 else (False, True):
                with _paused(self.rival if ours else self.own):
                    if ours:
                        self._add_own(samples, feeds, runs, 1 if pair else max(warmup, 1))
                    else:
                        with _as_baseline(self.rival):
                            samples.rival += self._time(self.rival, feeds, runs, 1)["samples"]
            samples.ratios.append(statistics.median(samples.own[-runs:]) / statistics.median(samples.rival[-runs:]))

    def _add_own(self, samples: _Samples, feeds: Values, runs: int, warmup: int) -> None:
        reply = self._time(self.own, feeds, runs, warmup)
        samples.own += reply["samples"]
        samples.wall += reply["wall"]
        samples.peak = reply["peak"]

    def _time(self, session: Session, feeds: Values, runs: int, warmup: int) -> dict[str, Any]:
        request = {"op": "time", "runs": runs, "warmup": warmup, "threads": self.plan.threads, "peak": True}
        timeout = session.setup.limits.timeout + (runs + warmup) * session.seconds * 10 * self.plan.threads
        return session.call("run", request, timeout, cast_for(session.setup, feeds))[0]

    def _limits(self, samples: _Samples, baseline: float | None) -> Iterator[_Limit]:
        own, plan = median_interval(samples.own), self.plan
        median = f"the median is {own.median * 1000:.3g} ms"
        if plan.max_latency:
            yield _Limit(own, plan.max_latency, f"{median}, over `max_latency` of {plan.max_latency * 1000:g} ms")
        if plan.max_slowdown and (plan.against or baseline):
            ratio = median_interval(samples.ratios or [sample * 1000 / (baseline or 1) for sample in samples.own])
            other = f"{plan.against.target.name}'s" if plan.against else f"the baseline of {baseline:.3g} ms"
            words = f"{median}, {ratio.median:.2f} times {other} ({ratio.low:.2f} to {ratio.high:.2f})"
            yield _Limit(ratio, plan.max_slowdown, f"{words}, over `max_slowdown` of {plan.max_slowdown:g}")

    def _figures(self, samples: _Samples, baseline: float | None) -> Latency:
        def ms(seconds: float) -> float:
            return round(float(seconds) * 1000, 5)

        own, against = median_interval(samples.own), self.plan.against
        slowdown = ms(own.median) / baseline if baseline else statistics.median(samples.ratios) if against else None
        return Latency(
            runs=len(samples.own),
            threads=self.plan.threads,
            load_ms=ms(self.own.loaded["seconds"]),
            first_ms=ms(samples.first),
            mean_ms=ms(statistics.fmean(samples.own)),
            median_ms=ms(own.median),
            low_ms=ms(own.low),
            high_ms=ms(own.high),
            p90_ms=ms(np.percentile(samples.own, 90)),
            p99_ms=ms(np.percentile(samples.own, 99)),
            per_second=round(len(samples.own) / samples.wall, 2),
            peak_bytes=samples.peak,
            includes_copies=True,
            hardware=self.hardware,
            measured=datetime.now(UTC).isoformat(),
            baseline=against.target.name if against else "history" if baseline else None,
            baseline_ms=ms(statistics.median(samples.rival)) if against else baseline,
            slowdown=slowdown and round(slowdown, 4),
        )


def _first_run(session: Session, case: Case, feeds: Values) -> None:
    session.run(cast_for(session.setup, feeds), case.dims)
    if problem := offload_problem(session.loaded, session.setup.target.min_offload):
        raise Fault("fallback", problem, "load")


@contextmanager
def _as_baseline(rival: Session) -> Iterator[None]:
    """What goes wrong there is not the target's fault."""
    try:
        yield
    except Fault as fault:
        words = f"the baseline ({rival.setup.target.name}) failed with `{fault.cause}`, so nothing was compared"
        raise Fault("reference", f"{words}: {fault.message}", fault.phase, fault.log, fault.signal) from None


@contextmanager
def _paused(session: Session | None) -> Iterator[None]:
    """An idle runtime's threads keep spinning for a while, and would slow the one that is being timed."""
    worker = session.worker if session else None

    def send(number: int) -> None:
        if worker and worker.alive:
            with suppress(ProcessLookupError):
                os.killpg(worker.process.popen.pid, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)
