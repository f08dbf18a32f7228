"""What the command line chooses: filters and shards."""

import heapq
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from suiterun import globs
from suiterun.plan.jobs import Batch, Direct
from suiterun.results import Shard

#: The most cases in a batch. It is fixed, so that the order inside each session never depends on the machine.
BATCH_SIZE = 256


@dataclass(frozen=True)
class Selection:
    patterns: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    shard: Shard | None = None
    keys: dict[str, Any] = field(default_factory=dict)  # Model keys that win over the suite's.
    recording: bool = False  # Plan from `dims`, whatever `data` holds.

    @property
    def narrows(self) -> bool:
        return bool(self.patterns or self.tags or self.targets or self.keys.get("dims"))

    def may_match(self, entry: str) -> bool:
        """False only if no job of this entry can match, so that its files need not be fetched."""
        prefixes = map(globs.literal_prefix, self.patterns)
        return not self.patterns or any(entry.startswith(start) or start.startswith(entry) for start in prefixes)

    def has_tag(self, tags: tuple[str, ...]) -> bool:
        return not self.tags or not set(tags).isdisjoint(self.tags)

    def keeps(self, target: str, tags: tuple[str, ...]) -> bool:
        return self.has_tag(tags) and (not self.targets or target in self.targets)

    def apply(self, units: list[Batch | Direct]) -> list[Batch | Direct]:
        """Filter the jobs, cut the sweeps into batches, and add the latency jobs."""
        wanted = globs.any_of(self.patterns) if self.patterns else None
        chosen: list[Batch | Direct] = []
        for unit in units:
            if isinstance(unit, Direct):
                chosen += [unit] if self.keeps(unit.target, unit.tags) and (not wanted or wanted(unit.id)) else []
                continue
            if not self.keeps(unit.target.name, unit.subject.tags):
                continue
            timing = bool(unit.subject.benchmark)
            if wanted:  # A latency job brings the job that checks its answers.
                unit = unit.only((lambda job: wanted(job) or wanted(f"{job}::latency")) if timing else wanted)
            for part, start in enumerate(range(0, len(unit.cases), BATCH_SIZE)):
                cases = unit.cases[start : start + BATCH_SIZE]
                chosen.append(Batch(unit.subject, cases, False, part))
                if timing:
                    timed = Batch(unit.subject, cases, True, part)
                    timed = timed.only(wanted) if wanted else timed
                    chosen += [timed] if timed.cases else []
        return chosen


def in_shard(units: list[Batch | Direct], shard: Shard) -> list[Batch | Direct]:
    """All targets of a model's batch stay together, so that only one shard computes its reference."""

    def group(unit: Batch | Direct) -> tuple[str, int]:
        return (unit.subject.name, unit.part) if isinstance(unit, Batch) else (unit.model, 0)

    sizes: Counter[tuple[str, int]] = Counter()
    for unit in units:
        sizes[group(unit)] += len(unit.cases) if isinstance(unit, Batch) else 1
    loads = [(0, index) for index in range(1, min(shard.count, len(sizes)) + 1)]
    owners = {}
    for key, size in sizes.most_common():
        load, owners[key] = loads[0]
        heapq.heapreplace(loads, (load + size, owners[key]))
    return [unit for unit in units if owners[group(unit)] == shard.index]
