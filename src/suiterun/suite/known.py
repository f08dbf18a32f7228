"""Known failures: which entries hold for a job, and what they make of its result."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from suiterun import globs
from suiterun.errors import Place, Problem
from suiterun.results import Result
from suiterun.suite.document import Mapping, text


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


def _is_range(wanted: str) -> bool:
    return wanted.startswith(("<", ">", "=", "!", "~"))


def _version_matches(version: str, wanted: str) -> bool:
    if not _is_range(wanted):
        return globs.matches(version, wanted) or version.startswith(f"{wanted}.")
    from packaging.specifiers import SpecifierSet
    from packaging.version import InvalidVersion, Version

    try:
        return SpecifierSet(wanted).contains(Version(version).base_version)
    except InvalidVersion:
        return False


def build_known(entry: Mapping, problems: list[Problem]) -> KnownFailure:
    def texts(key: str) -> tuple[str, ...]:
        value = entry.get(key, [])
        return tuple(map(text, value if isinstance(value, list) else [value]))

    for wanted in filter(_is_range, texts("versions")):
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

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
        self._by_model: dict[str, list[KnownFailure]] = defaultdict(list)
        self._any_model: list[KnownFailure] = []
        for entry in self.entries:
            model, separator, _ = globs.literal_prefix(entry.match).partition("::")
            (self._by_model[model] if separator else self._any_model).append(entry)
        self._any_matches = globs.any_of(entry.match for entry in self._any_model)

    def matching(self, job_id: str) -> list[KnownFailure]:
        candidates = self._by_model.get(job_id.partition("::")[0], [])
        if self._any_matches(job_id):
            candidates = candidates + self._any_model
        return [entry for entry in candidates if globs.matches(job_id, entry.match)]

    def holding(self, job_id: str, latency_job: bool, version: str) -> list[KnownFailure]:
        """`model::target::*` with a wrong answer says nothing of latency jobs, nor `slow` of the others."""
        return [
            entry
            for entry in self.matching(job_id)
            if entry.holds_for(version)
            and (latency_job == ("slow" in entry.causes) or entry.match.endswith("::latency") or not entry.run)
        ]

    def judge(self, result: Result, version: str) -> Result:
        entries = self.holding(result.id, result.latency_job, version) if self.entries else ()
        for entry in entries:
            if result.red and result.cause in entry.causes:
                return replace(result, status="xfailed", known=entry.reason)
            if result.status == "passed" and all(other.strict for other in entries):
                message = (
                    f"it passed, but {entry.place} expects {' or '.join(entry.causes)} ({entry.reason}); "
                    "remove that entry, or give it `strict: false`"
                )
                return replace(result, status="failed", cause="unexpected-pass", message=message)
        if entries and result.red and result.cause not in ("cancelled", "unavailable"):
            note = f"a known failure expects {' or '.join(entries[0].causes)} here ({entries[0].reason})"
            return replace(result, warnings=(*result.warnings, note))
        return result
