"""The plan as a list of jobs, and the filters and shards that choose among them."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from suiterun import globs
from suiterun.errors import Problem
from suiterun.results import job_names
from suiterun.results.records import ModelInfo, Shard, WarningKind
from suiterun.results.warnings import TypedWarning
from suiterun.spec.job import Batch, Case
from suiterun.structure.checks import WorkerlessJob
from suiterun.suite.keys import ModelKeys
from suiterun.suite.known import KnownFailures
from suiterun.suite.loader import Suite

#: The most cases in a batch. It is fixed, so that the order inside each session never depends on the machine.
BATCH_SIZE = 256


@dataclass(frozen=True)
class Plan:
    suite: str
    units: list[Batch | WorkerlessJob]  # In the order of the reports.
    models: dict[str, ModelInfo]
    known: KnownFailures
    digest: str  # The same on every machine and in every shard.
    shard: Shard | None
    required: frozenset[str]
    warnings: list[TypedWarning]
    unreadable: list[Problem]
    data_folders: dict[str, str]  # Model name to its `data`.
    is_whole: bool = True  # No filter or shard has left jobs out.
    fail_on: tuple[WarningKind, ...] = ()  # For the warnings of the run itself.
    jobs_fail_on: dict[tuple[str, str], tuple[WarningKind, ...]] = field(default_factory=dict)  # By model and target.
    baselines: dict[str, str] = field(default_factory=dict)  # The target that each tested one is `against`.

    @property
    def batches(self) -> list[Batch]:
        return [unit for unit in self.units if isinstance(unit, Batch)]

    @property
    def job_count(self) -> int:
        return sum(len(unit.cases) if isinstance(unit, Batch) else 1 for unit in self.units)

    def job_ids(self) -> Iterator[str]:
        return job_ids(self.units)


def job_ids(units: list[Batch | WorkerlessJob]) -> Iterator[str]:
    for unit in units:
        yield from map(unit.job_id, unit.cases) if isinstance(unit, Batch) else (unit.id,)


@dataclass(frozen=True)
class Selection:
    patterns: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    shard: Shard | None = None
    keys: ModelKeys | None = None  # What flags stand for. They win over the suite's.
    publishes_samples: bool = False
    recording: bool = False  # Plan from `dims`, whatever `data` holds.

    @property
    def narrows(self) -> bool:
        return bool(self.patterns or self.tags or self.targets or (self.keys and self.keys.dims))

    def may_match(self, entry: str, suite: str) -> bool:
        """Whether any job of this entry may match. If none can, its files need not be fetched."""
        return not self.patterns or any(_may_match(pattern, entry, suite) for pattern in self.patterns)

    def has_tag(self, tags: tuple[str, ...]) -> bool:
        return not self.tags or not set(tags).isdisjoint(self.tags)

    def apply(self, units: list[Batch | WorkerlessJob], suite: Suite) -> list[Batch | WorkerlessJob]:
        """Filters the jobs, cuts the sweeps into batches, and adds the latency jobs."""
        models = (unit.spec.name if isinstance(unit, Batch) else unit.model for unit in units)
        wanted = job_names.matcher(self.patterns, suite.name, set(models)) if self.patterns else None
        wanted = wanted and _with_baselines(wanted, suite)
        targets = suite.with_baselines(self.targets)
        chosen: list[Batch | WorkerlessJob] = []
        for unit in units:
            target, tags = (unit.target_name, unit.spec.tags) if isinstance(unit, Batch) else (unit.target, unit.tags)
            if not self.has_tag(tags) or (targets and target not in targets):
                continue
            if isinstance(unit, Batch):
                chosen += _cut(unit, wanted)
            elif wanted is None or wanted(unit.id):
                chosen.append(unit)
        return chosen


def _with_baselines(wanted: Callable[[str], bool], suite: Suite) -> Callable[[str], bool]:
    """Widens a choice of jobs to their baselines, without which they cannot be judged."""
    needed_by: dict[str, list[str]] = {}
    for name in suite.targets:
        for baseline in suite.with_baselines([name])[1:]:
            needed_by.setdefault(baseline, []).append(name)

    def is_wanted(job: str) -> bool:
        model, target, case = job.split("::", 2)
        return any(wanted(f"{model}::{own}::{case}") for own in (target, *needed_by.get(target, ())))

    return is_wanted if needed_by else wanted


def _may_match(pattern: str, entry: str, suite: str) -> bool:
    start, names = globs.literal_prefix(pattern), [entry]
    if job_names.is_jenkins_name(pattern, suite):
        if not start.startswith(f"{suite}."):
            return True
        names += [f"{before}{entry.replace('.', '_')}" for before in (f"{suite}.", "")]
    return any(name.startswith(start) or start.startswith(name) for name in names)


def _cut(whole: Batch, wanted: Callable[[str], bool] | None) -> Iterator[Batch]:
    is_timed = whole.spec.benchmark is not None
    if wanted:  # A latency job brings the job that checks its answers.
        whole = whole.only(lambda job: wanted(job) or (is_timed and wanted(f"{job}::latency")))
    for part, cases in enumerate(_in_parts(whole)):
        yield Batch(whole.spec, cases, False, part)
        if is_timed:
            timed = Batch(whole.spec, tuple([case for case in cases if not case.is_invariants]), True, part)
            if wanted:
                timed = timed.only(wanted)
            if timed.cases:
                yield timed


def _in_parts(whole: Batch) -> list[tuple[Case, ...]]:
    """Cuts the cases into batches. The invariants end the batch that has their sizes, or else the first one."""
    usual = whole.usual_cases
    if whole.spec.stable:  # With the largest shape first, no later one needs more memory.
        usual = tuple(sorted(usual, key=lambda case: -math.prod(filter(None, case.dims.values()))))
    parts = [usual[start : start + BATCH_SIZE] for start in range(0, len(usual), BATCH_SIZE)]
    for last in whole.cases[len(usual) :]:
        place = next((place for place, case in enumerate(usual) if case.dims == last.dims), 0) // BATCH_SIZE
        parts[place : place + 1] = [(*(parts[place] if parts else ()), last)]
    return parts


def in_shard(units: list[Batch | WorkerlessJob], shard: Shard) -> list[Batch | WorkerlessJob]:
    """Returns one shard's jobs. A batch's targets stay together, so that only one shard computes its reference."""

    def group(unit: Batch | WorkerlessJob) -> tuple[str, int]:
        return (unit.spec.name, unit.part) if isinstance(unit, Batch) else (unit.model, 0)

    sizes: Counter[tuple[str, int]] = Counter()
    for unit in units:
        sizes[group(unit)] += len(unit.usual_cases) if isinstance(unit, Batch) else 1
    loads = [(0, index) for index in range(1, min(shard.count, len(sizes)) + 1)]
    owners = {}
    for key, size in sizes.most_common():
        load, owners[key] = loads[0]
        heapq.heapreplace(loads, (load + size, owners[key]))
    return [unit for unit in units if owners[group(unit)] == shard.index]
