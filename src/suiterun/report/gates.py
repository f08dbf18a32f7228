"""The table that a gate's report leads with: both files, their size and latency, and each measure with its limit."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from suiterun.errors import percent
from suiterun.results import measures
from suiterun.results.records import CONVERSION_JOB, GRAPH_TARGET, Gate, Result, Run

_MOST_GATES, _MOST_JOBS = 10, 6
_NAMES = {
    "agree": "Same class picked",
    "accuracy": "Accuracy, as a share of the old",
    "kl": "KL divergence",
    "perplexity": "Perplexity, as a share of the old",
    "mean_cosine": "Mean cosine",
    "rank_correlation": "Rank correlation",
}


class Row(NamedTuple):
    what: str
    new: str
    old: str = ""
    limit: str = ""
    is_met: bool | None = None

    @property
    def verdict(self) -> str:
        return {True: "met", False: "NOT MET", None: ""}[self.is_met]


class GateTable(NamedTuple):
    model: str
    files: Gate
    rows: list[Row]

    @property
    def title(self) -> str:
        return f"{self.model}: {self.files.new} against {self.files.old}"

    def cells(self) -> list[tuple[str, ...]]:
        """Returns the heading and the rows, as text."""
        return [("", self.files.new, self.files.old, "Limit", ""), *((*row[:4], row.verdict) for row in self.rows)]


def gate_tables(run: Run) -> list[GateTable]:
    gates = dict([(name, info.gate) for name, info in run.models.items() if info.gate][:_MOST_GATES])
    jobs: dict[str, list[Result]] = {name: [] for name in gates}
    for job in run.jobs if gates else ():
        if job.model in jobs:
            jobs[job.model].append(job)
    return [GateTable(name, gate, list(_rows(run, gate, jobs[name]))) for name, gate in gates.items() if jobs[name]]


def _rows(run: Run, gate: Gate, jobs: list[Result]) -> Iterator[Row]:
    yield Row("Size", _size(gate.new_bytes), _size(gate.old_bytes))
    for job in [job for job in jobs if (job.target, job.case) == (GRAPH_TARGET, CONVERSION_JOB)]:
        answer = "yes" if job.status == "passed" else "no" if job.cause == "conversion" else "not known"
        yield Row("The same network", answer, is_met=None if answer == "not known" else answer == "yes")
    yield from map(functools.partial(_latency, run), [job for job in jobs if job.benchmark][:_MOST_JOBS])
    measured = sorted((job for job in jobs if job.loss), key=lambda job: not job.red)[:_MOST_JOBS]
    for job in measured:
        yield from _loss(job)


def _where(job: Result) -> str:
    return f" on {job.target}" + ("" if job.case == "samples" else f", {job.case}")


def _latency(run: Run, job: Result) -> Row:
    timed, standard = job.benchmark, run.models[job.model].standards.get(job.target)
    assert timed
    limits = standard.limits if standard else {}
    bounds = (
        [f"{limits['max_slowdown']:g} times the {'old' if timed.baseline == 'previous' else 'baseline'}"]
        if "max_slowdown" in limits
        else []
    )
    bounds += [f"{limits['max_latency'] * 1000:g} ms"] if "max_latency" in limits else []
    old = f"{timed.baseline_ms:.3g} ms" if timed.baseline == "previous" else ""
    limit = f"at most {' and '.join(bounds)}" if bounds else ""
    return Row(
        f"Latency{_where(job)}", f"{timed.median_ms:.3g} ms", old, limit, job.cause != "slow" if bounds else None
    )


def _loss(job: Result) -> Iterator[Row]:
    if job.samples and job.samples.accuracy is not None and job.samples.reference_accuracy is not None:
        yield Row(f"Accuracy{_where(job)}", percent(job.samples.accuracy), percent(job.samples.reference_accuracy))
    for own in job.loss:
        value = measures.figure(own.value) + (
            f" (95% sure: {interval})" if (interval := measures.interval(own)) else ""
        )
        is_met = None if own.limit is None else own.is_met
        yield Row(f"{_NAMES.get(own.name, own.name)}{_where(job)}", value, "", measures.limit(own) or "none", is_met)


def _size(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{size / 2**10:,.1f} KiB"
