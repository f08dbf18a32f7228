"""The journal: one line for each result as it comes, so that a killed run loses none."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from suiterun.errors import UsageError, some
from suiterun.plan.jobs import Plan
from suiterun.report.folder import OutputFolder
from suiterun.results import Result, Shard, status_of

NAME = "journal.jsonl"


class Header(Struct, frozen=True):
    run: str
    started: str
    plan: str
    shard: Shard | None
    settings: dict[str, str]  # By model.
    builds: dict[str, str]  # By target.


@dataclass
class Earlier:
    """What an earlier run leaves to this one."""

    header: Header | None = None
    results: list[Result] = field(default_factory=list)

    def still_valid(self, builds: dict[str, str]) -> list[Result]:
        """A verdict holds only for the runtimes that gave it."""
        before = self.header.builds if self.header else {}
        changed = {name for name, build in builds.items() if before.get(name) != build}
        return [job for job in self.results if job.target not in changed and job.reference not in changed]


def _read(folder: Path) -> Earlier:
    with suppress(FileNotFoundError, msgspec.DecodeError), open(folder / NAME, "rb") as stream:
        earlier = Earlier(msgspec.json.decode(stream.readline(), type=Header))
        decoder = msgspec.json.Decoder(Result)
        for line in stream:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # A kill can tear a line; that job runs again.
                job = decoder.decode(line)
                # Known failures are applied afresh.
                earlier.results.append(replace(job, status=status_of(job.cause), known=None) if job.known else job)
        return earlier
    return Earlier()


def to_resume(folder: Path, plan: Plan) -> Earlier:
    earlier = _read(folder)
    if earlier.header and (earlier.header.plan, earlier.header.shard) != (plan.digest, plan.shard):
        before = earlier.header.settings
        changed = [name for name, model in plan.models.items() if before.get(name) != model.settings]
        what = f"the suite or the files of {some(changed)} have" if changed else "the suite, filters or shard have"
        raise UsageError(f"cannot resume: {what} changed since that run; run without --resume")
    earlier.results = [job for job in earlier.results if job.cause not in ("cancelled", "unavailable", "known")]
    return earlier


def to_keep_on_rerun(folder: Path, plan: Plan) -> Earlier:
    """What did not fail, of models whose files and settings are as they were."""
    earlier = _read(folder)
    if not earlier.header:
        raise UsageError(f"--rerun-failed found no earlier run in {folder}")
    same = {name for name, model in plan.models.items() if earlier.header.settings.get(name) == model.settings}
    earlier.results = [job for job in earlier.results if job.model in same and job.status != "skipped"]
    return earlier


class Journal:
    def __init__(self, folder: OutputFolder, header: Header, kept: Iterable[Result]) -> None:
        self._encode = msgspec.json.Encoder().encode
        with folder.writing(NAME) as stream:
            stream.writelines(self._encode(line) + b"\n" for line in (header, *kept))
        self._descriptor = os.open(folder.path / NAME, os.O_WRONLY | os.O_APPEND)

    def add(self, result: Result) -> None:
        """Not synced: the kernel has it even if we are killed, and a sync a line adds a third to a fast run."""
        line = self._encode(result) + b"\n"
        while line:
            line = line[os.write(self._descriptor, line) :]

    def close(self) -> None:
        os.close(self._descriptor)
