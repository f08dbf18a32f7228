"""The commands that read results.json: accept, baseline and report."""

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from suiterun import globs
from suiterun.cli.console import say, summarize
from suiterun.cli.refusal import output_folder
from suiterun.errors import UsageError, count
from suiterun.files import Artifact, File
from suiterun.report import history
from suiterun.report.folder import OutputFolder
from suiterun.report.merge import merge
from suiterun.report.text import shortened
from suiterun.report.writing import read_results, write_reports
from suiterun.results import Result, Run

# These say nothing of the target, or ask for an entry to be removed.
_NEVER_KNOWN = ("unavailable", "cancelled", "input", "unexpected-pass")
# What differs between machines, or stands before every reason.
_NOISE = re.compile(r"(?<![\w.])/[^\s:]+/|migraphx_\w+: Error: (src/\S+ )?|Non-zero status code returned ")


def _chosen(run: Run, patterns: tuple[str, ...]) -> list[Result]:
    wanted = globs.any_of(patterns or ["*"])
    return [job for job in run.jobs if wanted(job.id)]


def _folder_of(results: Path) -> Path:
    return results if results.is_dir() else results.parent


def accept(results: Path, patterns: tuple[str, ...]) -> int:
    lines = []
    for job in _chosen(read_results(results), patterns):
        if (job.red or job.known) and job.cause not in (*_NEVER_KNOWN, "known"):
            reason = job.known or shortened(" ".join(_NOISE.sub("", job.message).split()), 120)
            match, reason = (
                json.dumps(text, ensure_ascii=False) for text in (glob.escape(job.id), reason or job.cause)
            )
            lines.append(f"- {{match: {match}, cause: {job.cause}, reason: {reason}}}")
    say("\n".join(lines) or "[]")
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
    runs = {str(path): read_results(path) for path in results}
    run = merge(runs, [str(path) for path, times in Counter(results).items() if times > 1])
    with OutputFolder(output_folder(run.suite, out, several=False)) as folder:
        in_place = any(_folder_of(path).resolve() == folder.path.resolve() for path in results)
        # In place, everything is overwritten instead: clearing would take the very files that are being read.
        if not in_place:
            folder.clear()
        for name, part in runs.items():
            for artifact in _artifacts(part, _folder_of(Path(name))):
                folder.adopt(artifact)
        run = replace(run, folder=str(folder.path))
        if history_path:
            run = history.append(history_path, run)
        write_reports(run, folder)
    summarize(run)
    return 0 if run.green else 1


def _artifacts(run: Run, folder: Path) -> Iterator[Artifact]:
    names = {profile.trace for profile in run.profiles}
    for repro in {job.triage.repro for job in run.jobs if job.triage and job.triage.repro}:
        names |= {f"{repro}.zip", *(os.path.relpath(path, folder) for path in (folder / repro).rglob("*"))}
    for name in names:
        inside = name.startswith(("repro/", "profiles/")) and ".." not in Path(name).parts
        if inside and (folder / name).is_file():
            yield Artifact(name, File(str(folder / name)))
