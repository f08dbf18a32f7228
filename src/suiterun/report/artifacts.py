"""Brings a run's reproducers and traces along, when its reports are written to another folder."""

from pathlib import Path

from msgspec.structs import replace

from suiterun.report.folder import OutputFolder
from suiterun.results import Profile, Result, Run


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
    """A results.json may name any path."""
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
