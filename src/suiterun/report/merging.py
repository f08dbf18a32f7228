"""`suiterun report`: merges the results of shards, and writes the reports again.

Whatever keeps the shards from being one whole run is an error of the merged run.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from suiterun.errors import UsageError, some
from suiterun.history.database import append_bugs, append_run
from suiterun.report.folder import OutputFolder, note_sources, output_folder, sources_of
from suiterun.report.overview import with_bugs
from suiterun.report.reproducers import bring_artifacts
from suiterun.report.writing import read_results, unwritable, write_reports
from suiterun.results.identity import mixed_versions, runtime_differences
from suiterun.results.records import (
    NOTHING_RAN,
    Changes,
    Identity,
    ModelInfo,
    Result,
    Run,
    RunError,
    TargetInfo,
    combine_targets,
    nothing_ran,
)
from suiterun.results.warnings import held_strictly, of_kind, warned, warnings_of
from suiterun.storage.files import digest_of
from suiterun.upgrades.comparing import compared

_SHARDS = "shards: "
_ONE_NIGHT = timedelta(hours=12)


def folder_of(results: Path) -> Path:
    return results if results.is_dir() else results.parent


def rewrite(
    results: tuple[Path, ...],
    out: Path | None,
    history_path: Path | None,
    strict: bool = False,
    url: str = "",
    against: Run | None = None,
) -> Run:
    runs = {path: read_results(path) for path in results}
    first = min(runs.values(), key=lambda run: run.shard.index if run.shard else 0)
    with OutputFolder(output_folder(first.suite, out, several=False)) as folder:
        elsewhere = [path for path in runs if folder_of(path).resolve() != folder.path.resolve()]
        try:
            _make_way(folder, [str(path) for path in runs], in_place=len(elsewhere) < len(runs))
            for path in elsewhere:
                runs[path] = bring_artifacts(runs[path], folder_of(path), folder)
            repeated = [str(path) for path, times in Counter(results).items() if times > 1]
            run = replace(merge({str(path): part for path, part in runs.items()}, repeated), folder=str(folder.path))
            run = replace(held_strictly(run) if strict else run, url=url or run.url)
            run = compared(run, run.comparison.baselines if run.comparison else {}, against)
            run = with_bugs(run, [bug for part in runs.values() for bug in part.bugs or ()])
            if history_path:
                run = append_run(history_path, run)
                run = append_bugs(history_path, run) if run.bugs else run
            run = write_reports(run, folder)
        except OSError as error:
            raise UsageError(unwritable(folder, error).message) from None
    return run


def _make_way(folder: OutputFolder, sources: list[str], in_place: bool) -> None:
    if in_place:  # Its results, reproducers and traces are what is being read.
        folder.withdraw_reports(keep_results=True)
        note_sources(folder, dict.fromkeys([*sources_of(folder.path), *sources]))
    else:
        folder.withdraw_reports()
        folder.clear()
        note_sources(folder, sources)


def merge(runs: dict[str, Run], repeated: list[str]) -> Run:
    """Merges runs, which are given by file name. `repeated` holds the names that were given more than once."""
    errors = [
        RunError(name=f"{_SHARDS}{name} is repeated", message=f"{name} is given more than once") for name in repeated
    ]
    errors += [*_faults(runs), *_mixed_files(runs)]
    for name in dict.fromkeys(name for run in runs.values() for name in run.targets):
        errors += mixed_versions({source: run.targets[name] for source, run in runs.items() if name in run.targets})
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
    merged = replace(
        first,
        run=first.run if len(parts) == 1 else digest_of([run.run for run in parts]),
        shard=first.shard if len(parts) == 1 else None,  # So that it can still be merged with the others.
        started=min(run.started for run in parts),
        seconds=max(run.seconds for run in parts),
        targets={
            name: combine_targets([run.targets[name] for run in parts if name in run.targets]) for name in targets
        },
        models=_all_models(parts),
        errors=tuple(dict.fromkeys([*errors, *nothing_ran(ordered)])),
        profiles=tuple(profile for run in parts for profile in run.profiles),
        jobs=ordered,
        changes=_all_changes([run.changes for run in parts if run.changes]),
        trends=tuple(trend for run in parts for trend in run.trends),
    )
    return warned(merged, *(warning for run in parts for warning in warnings_of(run)), *of_kind("other", _doubts(runs)))


def _all_changes(parts: list[Changes]) -> Changes | None:
    if not parts:
        return None
    sums = {key: sum(getattr(part, key) for part in parts) for key in ("added", "vanished", "vanished_failing")}
    return replace(parts[0], listed=tuple(job for part in parts for job in part.listed), **sums)


def _all_models(parts: list[Run]) -> dict[str, ModelInfo]:
    """Merges the models of all shards. Each shard knows only the identities of its own jobs."""
    models = dict(parts[0].models)
    for run in parts[1:]:
        for name, info in run.models.items():
            known = models.get(name, info)
            models[name] = replace(known, identities=info.identities | known.identities)
    return models


def _mixed_files(runs: dict[str, Run]) -> Iterator[RunError]:
    """Yields an error if shards had different stored data. A long sweep is spread over agents."""
    seen: dict[tuple[str, str, str], Identity] = {}
    mixed: dict[str, None] = {}
    for run in runs.values():
        for name, info in run.models.items():
            for target, identity in info.identities.items():
                if seen.setdefault((run.plan, name, target), identity).data != identity.data:
                    mixed[name] = None
    if mixed:
        yield RunError(name=f"{_SHARDS}data differs", message=f"the shards had different stored data for {some(mixed)}")


def _doubts(runs: dict[str, Run]) -> Iterator[str]:
    """Yields differences between shards that may be harmless, such as other paths or drivers."""
    (first_name, first), *others = runs.items()
    runtimes: dict[str, tuple[str, TargetInfo]] = {}
    for source, run in runs.items():
        for info in run.targets.values():
            if info.state == "ready":
                earlier_source, earlier = runtimes.setdefault(info.name, (source, info))
                if earlier.version == info.version:
                    yield from (
                        f"{words}, from {earlier_source} to {source}" for words in runtime_differences(earlier, info)
                    )
    for source, run in others:
        if (run.suiterun, run.build) != (first.suiterun, first.build):
            yield f"{source} and {first_name} were made by different builds of suiterun"
        with suppress(ValueError, TypeError):
            if abs(datetime.fromisoformat(run.started) - datetime.fromisoformat(first.started)) > _ONE_NIGHT:
                yield f"{source} ({run.started}) and {first_name} ({first.started}) are not from one night"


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
