"""Merges the results of shards. Whatever keeps them from being one whole run is an error of the merged run."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from suiterun.errors import some
from suiterun.files import digest_of
from suiterun.results import NOTHING_RAN, Result, Run, RunError, combine_targets, nothing_ran

_SHARDS = "shards: "


def merge(runs: dict[str, Run], repeated: list[str]) -> Run:
    """`runs` is by file name; `repeated` holds the names that were given more than once."""
    errors = [
        RunError(name=f"{_SHARDS}{name} is repeated", message=f"{name} is given more than once") for name in repeated
    ]
    errors += _faults(runs)
    parts = sorted(runs.values(), key=lambda run: run.shard.index if run.shard else 0)
    jobs: dict[str, Result] = {}
    for job in (job for run in parts for job in run.jobs):
        if job.id not in jobs or job.red:
            jobs[job.id] = job
    # What a shard lacked on its own says nothing of the whole.
    errors += [
        error
        for run in parts
        for error in run.errors
        if not (run.shard and error.name.startswith((_SHARDS, NOTHING_RAN)))
    ]
    first = parts[0]
    order = {name: position for position, name in enumerate(first.models)}
    ordered = sorted(jobs.values(), key=lambda job: order.get(job.model, -1)) if len(parts) > 1 else first.jobs
    targets = dict.fromkeys(name for run in parts for name in run.targets)
    return replace(
        first,
        run=first.run if len(parts) == 1 else digest_of([run.run for run in parts]),
        shard=first.shard if len(parts) == 1 else None,  # So that it can still be merged with the others.
        started=min(run.started for run in parts),
        seconds=max(run.seconds for run in parts),
        targets={
            name: combine_targets([run.targets[name] for run in parts if name in run.targets]) for name in targets
        },
        errors=tuple(dict.fromkeys([*errors, *nothing_ran(ordered)])),
        warnings=tuple(dict.fromkeys(warning for run in parts for warning in run.warnings)),
        profiles=tuple(profile for run in parts for profile in run.profiles),
        jobs=ordered,
    )


def _faults(runs: dict[str, Run]) -> Iterator[RunError]:
    def split(run: Run) -> tuple[str, int]:
        return run.plan, run.shard.count if run.shard else 1

    [(usual, _)] = Counter(map(split, runs.values())).most_common(1)
    owners: dict[int, list[str]] = {}
    for name, run in runs.items():
        if split(run) == usual:
            owners.setdefault(run.shard.index if run.shard else 1, []).append(name)
        else:
            message = f"{name} is from another plan: its suite, models, filters or number of shards differ"
            yield RunError(name=f"{_SHARDS}{name} is foreign", message=message)
    if len(owners) < usual[1]:
        missing = some(str(index) for index in range(1, usual[1] + 1) if index not in owners)
        yield RunError(name=f"{_SHARDS}missing", message=f"of {usual[1]} shards, these are missing: {missing}")
    for index, names in owners.items():
        if len(names) > 1:
            yield RunError(name=f"{_SHARDS}{index} is repeated", message=f"shard {index} is repeated, in {some(names)}")
