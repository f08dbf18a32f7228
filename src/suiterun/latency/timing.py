"""Latency jobs. A job is slow only if a confidence interval says so, in each of several new workers."""

import math
import os
import signal
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from suiterun.checks.check import Check, run_check
from suiterun.checks.feeds import Feeds, GivenFeeds, Step
from suiterun.checks.runner import Runner
from suiterun.errors import InputError
from suiterun.feeds import feeds_of
from suiterun.invariants.sameness import Sameness
from suiterun.latency.callers import wrong_answers
from suiterun.latency.startup import FEWEST_LOADS, MOST_LOADS, broken_limits, start_up, typical
from suiterun.results.records import Cause, Latency, Result, Startup, Usual
from suiterun.spec.job import Batch, Benchmark, Case
from suiterun.text import agreeing, joined
from suiterun.workers.cpu import processor
from suiterun.workers.faults import Fault
from suiterun.workers.session import RemoteSession, Timing
from suiterun.workers.slot import WorkerSlot

_Z = 2.576  # 99%, two-sided.
_PAIRS = 20
_PAIRS_IN_TURN = 8  # The fewest whose median has an interval of 99%.
_EXTENSIONS = 4
_MEASUREMENTS = 3


class LatencyWork(Struct, frozen=True):
    batch: Batch
    baselines: dict[str, dict[str, Usual]]  # By job id, and then by hardware.
    why_no_baseline: str = "the history has too few runs of this job on this hardware"


class Interval(NamedTuple):
    low: float
    median: float
    high: float


def median_interval(samples: list[float]) -> Interval:
    """Returns the median with its interval, from the order statistics, which assume nothing of the noise."""
    ordered = sorted(samples)
    rank = max(0, math.floor((len(ordered) - _Z * math.sqrt(len(ordered)) - 1) / 2))
    return Interval(ordered[rank], statistics.median(ordered), ordered[-1 - rank])


class _Samples(Struct):
    first: float = 0.0
    own: list[float] = []
    rival: list[float] = []
    ratios: list[float] = []
    wall: float = 0.0
    peak: int = 0
    peak_on_gpu: int | None = None


class _Limit(NamedTuple):
    key: str
    measured: Interval
    most: float
    words: str


def time_batch(work: LatencyWork, slot: WorkerSlot, emit: Callable[[Result], None]) -> None:
    slot.close()
    timer = _Timer(work, slot)
    try:
        for case in work.batch.cases:
            try:
                emit(timer.job(case))
            except Fault as fault:
                slot.close()
                result = work.batch.result(case, fault.cause, fault.message)
                emit(replace(result, phase=fault.phase, log=fault.log, signal=fault.signal))
            except InputError as error:
                emit(work.batch.result(case, "input", str(error)))
    finally:
        slot.close()


class _Timer:
    def __init__(self, work: LatencyWork, slot: WorkerSlot) -> None:
        spec = work.batch.spec
        assert spec.benchmark
        self.work, self.slot, self.spec = work, slot, spec
        self.plan: Benchmark = spec.benchmark
        self.own = RemoteSession(slot, spec.load, spec.name)
        self.rival = (
            RemoteSession(slot.companion(self.plan.against.target, "baseline"), self.plan.against, spec.name)
            if self.plan.against
            else None
        )
        chip = slot.device.name if slot.device else f"{processor().model}, {slot.threads} cores"
        self.hardware = f"{chip}, {self.plan.threads} calling"

    def job(self, case: Case) -> Result:
        batch, started = self.work.batch, time.monotonic()
        usual = None if self.rival else self.work.baselines.get(batch.job_id(case), {}).get(self.hardware)
        baseline = usual.median_ms if usual else None
        feeds = feeds_of(self.spec.inputs, case, self.slot.cache.contents)
        step = feeds.step(0)
        startup, theirs, broken = self._startups(step, usual) if self.plan.limits_startup else (None, None, {})
        for measurement in range(_MEASUREMENTS):
            if measurement:  # Two processes can differ by luck, as can two moments.
                self.slot.close()
            samples = self._measure(step, baseline)
            if not (slow := [limit for limit in self._limits(samples, baseline) if limit.measured.low > limit.most]):
                break
        broken |= {own.key: f"{own.words} (in {_MEASUREMENTS} measurements in a row)" for own in slow}
        figures = replace(self._figures(samples, usual), startup=startup, baseline_startup=theirs, broken=tuple(broken))
        cause: Cause | None = None
        if message := self._wrong_answers(feeds):
            cause = "unstable"
        elif broken:
            cause, message = "memory" if [*broken] == ["max_memory_ratio"] else "slow", "; ".join(broken.values())
        elif unjudged := self._unjudged(figures):
            cause, message = "no-baseline", f"{unjudged} not judged: {self.work.why_no_baseline}"
        device = self.slot.device
        return replace(
            batch.result(case, cause, message),
            benchmark=None if cause == "unstable" else figures,  # The speed of wrong answers is no baseline.
            seconds=round(time.monotonic() - started, 6),
            host=self.slot.host,
            device=device.label if device else None,
        )

    def _unjudged(self, figures: Latency) -> str:
        """Returns the ratios that lack a baseline, as the subject of a sentence."""
        keys = [] if figures.baseline else ["max_slowdown"]
        keys += [] if figures.baseline_startup else ["max_load_slowdown", "max_memory_ratio"]
        given = [f"`{key}`" for key in keys if getattr(self.plan, key)]
        return f"{joined(given)} {agreeing(len(given), 'was', 'were')}" if given else ""

    def _startups(self, step: Step, usual: Usual | None) -> tuple[Startup, Startup | None, dict[str, str]]:
        """Returns the typical start of each side, and the broken limits. The two sides take turns."""
        ours, rivals, name = [], [], self.plan.rival_name if self.rival else "the baseline"
        self.slot.close()
        for number in range(1, MOST_LOADS + 1):
            ours.append(start_up(self.own, step))
            if self.rival:
                with _as_baseline(name):
                    rivals.append(start_up(self.rival, step))
            theirs = typical(rivals) if rivals else usual.startup if usual else None
            broken = dict(broken_limits(self.plan, ours, theirs, name)) if theirs else {}
            if number >= FEWEST_LOADS and not broken:
                break
        return typical(ours), theirs, broken

    def _wrong_answers(self, feeds: Feeds) -> str:
        with closing(Sameness(self.spec, self.slot)) as sameness:
            return wrong_answers(self.spec, self.own, feeds, sameness)

    def _measure(self, step: Step, baseline: float | None) -> _Samples:
        samples = _Samples()
        if self.rival:
            with _as_baseline(self.plan.rival_name):
                _first_run(self.rival, step)
                self._time(self.rival, step, 1, self.plan.warmup)
        with _paused(self.rival):
            _first_run(self.own, step)
            samples.first = self.own.run_seconds
        warmup = self.plan.warmup
        for _ in range(_EXTENSIONS):
            if self.rival:
                self._interleave(samples, step, warmup)
            else:
                self._add_own(samples, step, self.plan.runs, warmup)
            warmup = 0
            limits = self._limits(samples, baseline)
            if not any(limit.measured.low <= limit.most < limit.measured.high for limit in limits):
                break
        return samples

    def _interleave(self, samples: _Samples, step: Step, warmup: int) -> None:
        """Times both sides in short blocks in turn, so that whatever else the machine does falls on both alike."""
        assert self.rival
        pairs = _PAIRS_IN_TURN if self.slot.takes_turns(self.own.spec.target, self.rival.spec.target) else _PAIRS
        runs = max(math.ceil(self.plan.runs / pairs), self.plan.threads)
        for pair in range(pairs):
            for ours in (True, False) if pair % 2 else (False, True):
                with _paused(self.rival if ours else self.own):
                    if ours:
                        self._add_own(samples, step, runs, 1 if pair else max(warmup, 1))
                    else:
                        with _as_baseline(self.plan.rival_name):
                            samples.rival += self._time(self.rival, step, runs, 1).samples
            samples.ratios.append(statistics.median(samples.own[-runs:]) / statistics.median(samples.rival[-runs:]))

    def _add_own(self, samples: _Samples, step: Step, runs: int, warmup: int) -> None:
        timing = self._time(self.own, step, runs, warmup)
        samples.own += timing.samples
        samples.wall += timing.wall
        samples.peak = timing.peak_bytes
        if (on_gpu := self.own.gpu_bytes()) is not None:
            samples.peak_on_gpu = max(samples.peak_on_gpu or 0, on_gpu)

    def _time(self, session: RemoteSession, step: Step, runs: int, warmup: int) -> Timing:
        if not session.is_loaded_for(step.feeds):  # The other side has had an exclusive GPU.
            _first_run(session, step)
            warmup = max(warmup, self.plan.warmup)
        return session.time(step.feeds, runs, warmup, self.plan.threads)

    def _limits(self, samples: _Samples, baseline: float | None) -> Iterator[_Limit]:
        own, plan = median_interval(samples.own), self.plan
        median = f"the median is {own.median * 1000:.3g} ms"
        if plan.max_latency:
            yield _Limit(
                "max_latency", own, plan.max_latency, f"{median}, over `max_latency` of {plan.max_latency * 1000:g} ms"
            )
        if plan.max_slowdown and (plan.against or baseline):
            ratio = median_interval(samples.ratios or [sample * 1000 / (baseline or 1) for sample in samples.own])
            other = f"{plan.rival_name}'s" if plan.against else f"the baseline of {baseline:.3g} ms"
            words = f"{median}, {ratio.median:.2f} times {other} (surely {ratio.low:.2f} to {ratio.high:.2f} times)"
            yield _Limit(
                "max_slowdown", ratio, plan.max_slowdown, f"{words}, over `max_slowdown` of {plan.max_slowdown:g}"
            )

    def _figures(self, samples: _Samples, usual: Usual | None) -> Latency:
        def ms(seconds: float) -> float:
            return round(float(seconds) * 1000, 5)

        own, against = median_interval(samples.own), self.plan.against
        baseline_name, slowdown = None, None
        if against:
            baseline_name, slowdown = self.plan.rival_name, statistics.median(samples.ratios)
        elif usual:
            baseline_name, slowdown = usual.name, ms(own.median) / usual.median_ms
        return Latency(
            runs=len(samples.own),
            threads=self.plan.threads,
            load_ms=ms(self.own.load_seconds),
            first_ms=ms(samples.first),
            mean_ms=ms(statistics.fmean(samples.own)),
            median_ms=ms(own.median),
            low_ms=ms(own.low),
            high_ms=ms(own.high),
            p90_ms=ms(np.percentile(samples.own, 90)),
            p99_ms=ms(np.percentile(samples.own, 99)),
            per_second=round(len(samples.own) / samples.wall, 2),
            peak_bytes=samples.peak,
            peak_gpu_bytes=samples.peak_on_gpu,
            includes_copies=True,
            hardware=self.hardware,
            measured=datetime.now(UTC).isoformat(),
            baseline=baseline_name,
            baseline_ms=ms(statistics.median(samples.rival)) if against else usual.median_ms if usual else None,
            slowdown=slowdown and round(slowdown, 4),
        )


def _first_run(session: RemoteSession, step: Step) -> None:
    """Runs the model once, with no judge. The case's other job has judged the answers."""
    if error := run_check(Check(GivenFeeds([step])), Runner(session)).error:
        raise error


@contextmanager
def _as_baseline(name: str) -> Iterator[None]:
    """Turns a fault of the baseline into one of the reference, since it is not the target's."""
    try:
        yield
    except Fault as fault:
        words = f"the baseline ({name}) failed with `{fault.cause}`, so nothing was compared"
        raise Fault("reference", f"{words}: {fault.message}", fault.phase, fault.log, fault.signal) from None


@contextmanager
def _paused(session: RemoteSession | None) -> Iterator[None]:
    """Pauses an idle worker. Its threads would keep spinning for a while, and slow the one that is being timed."""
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
