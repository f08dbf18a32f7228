"""`suiterun report`: writes the reports again from results.json files, merging shards."""

from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from suiterun.cautions import held_strictly
from suiterun.errors import UsageError
from suiterun.report import history
from suiterun.report.artifacts import bring_artifacts
from suiterun.report.bugs import with_bugs
from suiterun.report.folder import OutputFolder
from suiterun.report.merge import merge
from suiterun.report.places import note_sources, output_folder, sources_of
from suiterun.report.writing import read_results, unwritable, write_reports
from suiterun.results import Run


def folder_of(results: Path) -> Path:
    return results if results.is_dir() else results.parent


def rewrite(
    results: tuple[Path, ...], out: Path | None, history_path: Path | None, strict: bool = False, url: str = ""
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
            run = with_bugs(run, [bug for part in runs.values() for bug in part.bugs or ()])
            run = replace(held_strictly(run) if strict else run, url=url or run.url)
            if history_path:
                run = history.append(history_path, run)
                run = history.append_bugs(history_path, run) if run.bugs else run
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
