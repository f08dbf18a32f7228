"""The commands that read results.json: accept, baseline and report."""

from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from suiterun import globs
from suiterun.cli.console import deliver, say, summarize
from suiterun.cli.refusal import note_sources, output_folder, sources_of
from suiterun.errors import UsageError, count
from suiterun.report import accepting, history
from suiterun.report.artifacts import bring_artifacts
from suiterun.report.folder import REPORTS, OutputFolder
from suiterun.report.merge import merge
from suiterun.report.writing import read_results, unwritable, write_reports
from suiterun.results import Result, Run


def _chosen(run: Run, patterns: tuple[str, ...]) -> list[Result]:
    wanted = globs.any_of(patterns or ["*"])
    return [job for job in run.jobs if wanted(job.id)]


def _folder_of(results: Path) -> Path:
    return results if results.is_dir() else results.parent


def accept(results: Path, patterns: tuple[str, ...]) -> int:
    jobs = _chosen(read_results(results), patterns)
    deliver(accepting.known_failures(jobs))
    for remark in accepting.remarks(jobs):
        say(f"warning: {remark}", "yellow", error=True)
    return 0


def baseline(results: Path, patterns: tuple[str, ...], path: Path | None) -> int:
    run, path = read_results(results), path or _folder_of(results) / "history.sqlite"
    timed = [job for job in _chosen(run, patterns) if job.benchmark]
    if not timed:
        raise UsageError(f"{results} has no latency figures{' for those jobs' if patterns else ''}")
    if not path.exists():
        raise UsageError(f"there is no history at {path}; name it with --history")
    history.accept_as_baseline(path, run.suite, timed)
    say(f"{count(len(timed), 'job')} now have this run's latency as their baseline, in {path}")
    return 0


def report(results: tuple[Path, ...], out: Path | None, history_path: Path | None) -> int:
    runs = {path: read_results(path) for path in results}
    first = min(runs.values(), key=lambda run: run.shard.index if run.shard else 0)
    with OutputFolder(output_folder(first.suite, out, several=False)) as folder:
        elsewhere = [path for path in runs if _folder_of(path).resolve() != folder.path.resolve()]
        try:
            _make_way(folder, [str(path) for path in runs], in_place=len(elsewhere) < len(runs))
            for path in elsewhere:
                runs[path] = bring_artifacts(runs[path], _folder_of(path), folder)
            repeated = [str(path) for path, times in Counter(results).items() if times > 1]
            run = replace(merge({str(path): part for path, part in runs.items()}, repeated), folder=str(folder.path))
            if history_path:
                run = history.append(history_path, run)
            run = write_reports(run, folder)
        except OSError as error:
            raise UsageError(unwritable(folder, error).message) from None
    summarize(run)
    return 0 if run.green else 1


def _make_way(folder: OutputFolder, sources: list[str], in_place: bool) -> None:
    if in_place:  # Its results, reproducers and traces are what is being read.
        folder.withdraw(name for name in REPORTS if name != "results.json")
        note_sources(folder, dict.fromkeys([*sources_of(folder.path), *sources]))
    else:
        folder.withdraw(REPORTS)
        folder.clear()
        note_sources(folder, sources)
