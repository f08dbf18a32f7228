"""Known failures: which entries hold for a job, and what they make of its result."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from suiterun import globs
from suiterun.errors import Place, Problem
from suiterun.results import KnownAs, Result
from suiterun.suite.document import Mapping, text

_LATENCY = "::latency"


class KnownFailure(NamedTuple):
    match: str
    causes: tuple[str, ...]
    reason: str
    strict: bool
    run: bool
    versions: tuple[str, ...]
    place: Place

    def holds_for(self, version: str) -> bool:
        return not self.versions or any(_version_matches(version, wanted) for wanted in self.versions)

    def summary(self) -> KnownAs:
        return KnownAs(causes=self.causes, strict=self.strict, versions=self.versions)

    def concerns(self, latency_job: bool) -> bool:
        """`model::target::*` with a wrong answer says nothing of latency jobs, nor `slow` of the others."""
        if not self.run or self.match.endswith(_LATENCY):
            return True
        return "slow" in self.causes if latency_job else set(self.causes) != {"slow"}

    def forbids_pass(self, result: Result) -> bool:
        """With `slow` among its causes, the answers may well be right."""
        if "slow" in self.causes:
            return self.strict and result.latency_job and globs.matches(result.id, self.match)
        return self.strict


def _is_range(wanted: str) -> bool:
    return wanted.startswith(("<", ">", "=", "!", "~"))


def _version_matches(version: str, wanted: str) -> bool:
    if not _is_range(wanted):
        return globs.matches(version, wanted) or version.startswith(f"{wanted}.")
    try:
        return SpecifierSet(wanted).contains(Version(version).base_version)
    except InvalidVersion:
        return False


def build_known(entry: Mapping, problems: list[Problem]) -> KnownFailure:
    def texts(key: str) -> tuple[str, ...]:
        value = entry.get(key, [])
        return tuple(map(text, value if isinstance(value, list) else [value]))

    for wanted in filter(_is_range, texts("versions")):
        try:
            SpecifierSet(wanted)
        except InvalidSpecifier:
            problems.append(Problem(entry.places["versions"], f"versions: '{wanted}' is no range like '>=1.30,<1.33'"))
    strict, run = entry.get("strict", True), entry.get("run", True)
    return KnownFailure(
        entry["match"], texts("cause"), text(entry["reason"]), strict, run, texts("versions"), entry.place
    )


class KnownFailures:
    def __init__(self, entries: Iterable[KnownFailure]) -> None:
        self.entries = list(entries)
        self.matching = globs.Index((entry.match, entry) for entry in self.entries).matching

    def holding(self, job_id: str, latency_job: bool, version: str) -> list[KnownFailure]:
        entries = self.matching(job_id)
        if latency_job:  # `slow` beside the id of a case can only mean its timing.
            entries += [entry for entry in self.matching(job_id.removesuffix(_LATENCY)) if "slow" in entry.causes]
        return [entry for entry in entries if entry.holds_for(version) and entry.concerns(latency_job)]

    def forbidding(self, job_id: str, latency_job: bool, version: str) -> KnownFailure | None:
        """The entry that says not to run this job."""
        return next((entry for entry in self.holding(job_id, latency_job, version) if not entry.run), None)

    def judge(self, result: Result, version: str) -> Result:
        entries = self.holding(result.id, result.latency_job, version) if self.entries else ()
        for entry in entries:
            if result.red and (result.cause in entry.causes or result.earlier_cause in entry.causes):
                usual = entry.causes == (result.cause,) and entry.strict and not entry.versions
                return replace(
                    result, status="xfailed", known=entry.reason, known_as=None if usual else entry.summary()
                )
            if result.excused and "mismatch" in entry.causes:  # Earlier releases failed it, so it must not turn red.
                note = (
                    f"{entry.place} expects a mismatch ({entry.reason}), but the answer is allowed; remove that entry"
                )
                return replace(result, warnings=(*result.warnings, note))
            if result.status == "passed" and {"reference", result.earlier_cause} & {*entry.causes}:
                note = f"{entry.place} expects a failure that was not the target's ({entry.reason}); remove that entry"
                return replace(result, warnings=(*result.warnings, note))
            if result.status == "passed" and entry.forbids_pass(result) and all(other.strict for other in entries):
                message = (
                    f"it passed, but {entry.place} expects {' or '.join(entry.causes)} ({entry.reason}); "
                    "remove that entry, or give it `strict: false`"
                )
                return replace(result, status="failed", cause="unexpected-pass", message=message)
        if entries and result.red and result.cause not in ("cancelled", "unavailable"):
            note = f"a known failure expects {' or '.join(entries[0].causes)} here ({entries[0].reason})"
            return replace(result, warnings=(*result.warnings, note))
        return result
