"""Reads a run's reproducers for its pages, and copies them and its traces when the reports move.

Jenkins' sandbox blocks downloads, so a page also holds a small reproducer as text to paste.
"""

import base64
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from suiterun.report.folder import OutputFolder
from suiterun.results.records import Profile, Result, Run

_MOST_SHOWN, _MOST_PASTED = 16_000, 256 << 10
_TEXTS = ("README.md", "suite.yaml", "reproduce.py")


class Reproducer(NamedTuple):
    archive: str  # Relative to the output folder. Empty if it is not there.
    unpack: str  # The command that puts it where the replay command expects it.
    texts: dict[str, str]
    paste: str  # A command that writes the archive. Empty if it is too large.


def read_reproducer(folder: Path, name: str) -> Reproducer:
    if not is_within(name, "repro"):
        return Reproducer("", "", {}, "")
    archive, texts, paste = folder / f"{name}.zip", {}, ""
    for file in _TEXTS:
        with suppress(OSError), open(folder / name / file, encoding="utf-8", errors="replace") as stream:
            texts[file] = stream.read(_MOST_SHOWN) + ("…" if stream.read(1) else "")
    if not archive.is_file():
        return Reproducer("", "", texts, "")
    if archive.stat().st_size <= _MOST_PASTED:
        content = base64.encodebytes(archive.read_bytes()).decode()
        paste = f"base64 -d > {shlex.quote(archive.name)} <<'END-OF-ZIP'\n{content}END-OF-ZIP"
    unpack = shlex.join(["python3", "-m", "zipfile", "-e", f"./{archive.name}", str(Path(name).parent)])
    return Reproducer(f"{name}.zip", unpack, texts, paste)


def bring_artifacts(run: Run, source: Path, folder: OutputFolder) -> Run:
    """Returns the run with the names that they have in `folder`."""
    reproducers = dict.fromkeys(job.triage.repro for job in run.jobs if job.triage and job.triage.repro)
    names = {name: _bring_reproducer(name, source, folder) for name in reproducers}

    def renamed(job: Result) -> Result:
        if job.triage and job.triage.repro:
            return replace(job, triage=replace(job.triage, repro=names[job.triage.repro]))
        return job

    profiles = tuple(_bring_trace(profile, source, folder) for profile in run.profiles)
    return replace(run, jobs=[renamed(job) for job in run.jobs], profiles=profiles)


def is_within(name: str, kind: str) -> bool:
    """Whether a path lies in the folder `kind`. A results.json may name any path."""
    parts = Path(name).parts
    return len(parts) == 2 and parts[0].startswith(kind) and parts[1] != ".." and "\0" not in name


def _bring_reproducer(name: str, source: Path, folder: OutputFolder) -> str:
    if not is_within(name, "repro"):
        return name
    new_name = folder.free_name("repro", Path(name).name)
    for file in sorted((source / name).rglob("*")):
        if file.is_file():
            folder.copy_in(f"{new_name}/{file.relative_to(source / name)}", file)
    if (source / f"{name}.zip").is_file():
        folder.copy_in(f"{new_name}.zip", source / f"{name}.zip")
    return new_name


def _bring_trace(profile: Profile, source: Path, folder: OutputFolder) -> Profile:
    if not is_within(profile.trace, "profiles") or not (source / profile.trace).is_file():
        return profile
    new_name = folder.free_name("profiles", Path(profile.trace).stem, ".json")
    folder.copy_in(new_name, source / profile.trace)
    return replace(profile, trace=new_name)
