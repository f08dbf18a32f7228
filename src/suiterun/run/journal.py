"""The journal: one line for each result as it comes, so that a killed run loses none."""

import os
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct

from suiterun.errors import UsageError, some
from suiterun.plan.jobs import Plan
from suiterun.report.folder import OutputFolder
from suiterun.results.identity import Circumstances, is_same_job
from suiterun.results.records import Result, Shard

# These say nothing of the target, and may have passed by now.
_NOT_VERDICTS = ("cancelled", "unavailable", "known", "input", "reference")


class Header(Struct, frozen=True):
    run: str
    started: str
    plan: str
    shard: Shard | None
    settings: dict[str, str]  # By model.
    circumstances: Circumstances = Circumstances({}, {})


class Earlier(Struct):
    """What an earlier run leaves to this one. Known failures have not been applied to its results."""

    header: Header | None = None
    results: list[Result] = []
    without_failures: bool = False  # This run is a new one, which runs those again.

    def still_valid(self, now: Circumstances) -> list[Result]:
        if not self.header:
            return []
        subjects = {(job.model, job.target) for job in self.results}
        same = {spec for spec in subjects if is_same_job(*spec, self.header.circumstances, now)}
        return [job for job in self.results if (job.model, job.target) in same and job.cause not in _NOT_VERDICTS]


def _read(folder: OutputFolder) -> Earlier:
    with suppress(FileNotFoundError, ValueError), open(folder.path / folder.journal, "rb") as stream:
        earlier = Earlier(msgspec.json.decode(stream.readline(), type=Header))
        decoder = msgspec.json.Decoder(Result)
        for line in stream:
            with suppress(ValueError, RecursionError):  # A kill can tear a line; that job runs again.
                earlier.results.append(decoder.decode(line))
        return earlier
    return Earlier()


def to_resume(folder: OutputFolder, plan: Plan) -> Earlier:
    earlier = _read(folder)
    if earlier.header and (earlier.header.plan, earlier.header.shard) != (plan.digest, plan.shard):
        before = earlier.header.settings
        changed = [name for name, model in plan.models.items() if before.get(name) != model.settings]
        what = f"the suite or the files of {some(changed)} have" if changed else "the suite, filters or shard have"
        raise UsageError(f"cannot resume: {what} changed since that run; run without --resume")
    return earlier


def to_keep_on_rerun(folder: OutputFolder) -> Earlier:
    earlier = _read(folder)
    if not earlier.header:
        raise UsageError(f"--rerun-failed found no earlier run in {folder.path}")
    return Earlier(earlier.header, [job for job in earlier.results if job.status != "skipped"], without_failures=True)


class Journal:
    def __init__(self, folder: OutputFolder, header: Header, kept: Iterable[Result]) -> None:
        self._folder, self._encoder = folder, msgspec.json.Encoder()
        with folder.writing(folder.journal) as stream:
            stream.writelines(self._encoder.encode(line) + b"\n" for line in (header, *kept))
        folder.claim(folder.journal, growing=True)
        self._descriptor = os.open(folder.path / folder.journal, os.O_WRONLY | os.O_APPEND)

    def add(self, result: Result) -> None:
        """Appends a result without a sync, which would add a third to a fast run.

        The kernel keeps it if we are killed.
        """
        line = self._encoder.encode(result) + b"\n"
        while line:
            line = line[os.write(self._descriptor, line) :]

    def close(self) -> None:
        os.close(self._descriptor)
        with suppress(OSError):  # It then stays ours, as a growing file.
            self._folder.claim(self._folder.journal)
