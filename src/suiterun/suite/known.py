"""Known failures: which entries hold for a job, and what they make of its result."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from suiterun import globs
from suiterun.errors import Place, Problem, some
from suiterun.results.records import ANY_OPERATOR, INVARIANTS_JOB, TRACEABLE, KnownAs, KnownBug, Proof, Result
from suiterun.results.warnings import TypedWarning, warned
from suiterun.suite.document import Mapping, plain, text

_LATENCY = "::latency"


class KnownFailure(NamedTuple):
    match: str
    causes: tuple[str, ...]
    reason: str
    strict: bool
    run: bool
    versions: tuple[str, ...]
    place: Place

    def summary(self) -> KnownAs:
        return KnownAs(self.causes, self.strict, self.versions, match="" if self.strict else self.match)

    def concerns(self, latency_job: bool) -> bool:
        """Whether the entry is about this kind of job.

        A wrong answer is not about latency, nor `slow` about answers.
        """
        if not self.run or self.match.endswith(_LATENCY):
            return True
        return "slow" in self.causes if latency_job else set(self.causes) != {"slow"}

    def forbids_pass(self, result: Result) -> bool:
        """Whether this pass is unexpected. With `slow` among the entry's causes, the answers may well be right."""
        if "slow" in self.causes:
            return self.strict and result.latency_job and globs.matches(result.id, self.match)
        return self.strict


class KnownByOp(NamedTuple):
    bug: KnownBug
    place: Place


def _holds_for(version: str, versions: tuple[str, ...]) -> bool:
    return not versions or any(_version_matches(version, wanted) for wanted in versions)


def _is_range(wanted: str) -> bool:
    return wanted.startswith(("<", ">", "=", "!", "~"))


def _version_matches(version: str, wanted: str) -> bool:
    if not _is_range(wanted):
        return globs.matches(version, wanted) or version.startswith(f"{wanted}.")
    try:
        return SpecifierSet(wanted).contains(Version(version).base_version)
    except InvalidVersion:
        return False


def build_known(entry: Mapping, problems: list[Problem]) -> KnownFailure | KnownByOp:
    def texts(key: str) -> tuple[str, ...]:
        value = entry.get(key, [])
        return tuple(map(text, value if isinstance(value, list) else [value]))

    for wanted in filter(_is_range, texts("versions")):
        try:
            SpecifierSet(wanted)
        except InvalidSpecifier:
            problems.append(Problem(entry.places["versions"], f"versions: '{wanted}' is no range like '>=1.30,<1.33'"))
    problems += [Problem(entry.places[key], words) for key, words in _mistakes_about_op(entry, texts("cause"))]
    if "op" in entry:
        when = {
            name: int(value) if isinstance(value, bool) else value
            for name, value in plain(entry.get("when", {})).items()
        }
        keys = entry["match"], texts("op"), texts("cause"), text(entry["reason"])
        return KnownByOp(KnownBug(*keys, when, entry.get("together", False), texts("versions")), entry.place)
    strict, run = entry.get("strict", True), entry.get("run", True)
    return KnownFailure(
        entry["match"], texts("cause"), text(entry["reason"]), strict, run, texts("versions"), entry.place
    )


def _mistakes_about_op(entry: Mapping, causes: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    if "op" not in entry.places:
        yield from ((key, f"`{key}` needs `op`") for key in ("when", "together") if key in entry)
        return
    if ANY_OPERATOR in entry.get("op", ()) and "type" not in entry.get("when", ()):
        yield "op", 'op: "*" would excuse every node, so it needs a `type` under `when`'
    if entry.get("run") is False:
        yield "run", "a known failure with `op` is proved by running the job, so it cannot have `run: false`"
    if others := [cause for cause in causes if cause not in TRACEABLE]:
        yield "cause", f"`{others[0]}` is never traced to a node, so it cannot go with `op`"


class KnownFailures:
    def __init__(self, entries: Iterable[KnownFailure | KnownByOp]) -> None:
        every = list(entries)
        self.entries = [entry for entry in every if isinstance(entry, KnownFailure)]
        self.by_op = [entry for entry in every if isinstance(entry, KnownByOp)]
        self.matching = globs.Index((entry.match, entry) for entry in self.entries).matching
        self._bugs = globs.Index((entry.bug.match, entry.bug) for entry in self.by_op).matching

    def bugs_for(self, job_id: str, version: str) -> list[KnownBug]:
        return [bug for bug in self._bugs(job_id) if _holds_for(version, bug.versions)] if self.by_op else []

    def never_hit(self, jobs: list[Result], versions: dict[str, str]) -> list[KnownByOp]:
        """Returns the entries with `op` that no job hit, except those for a target or a version that did not run."""
        hit = [bug for job in jobs if job.proof for bug in job.proof.bugs]
        idle = [entry for entry in self.by_op if entry.bug not in hit]

        def had_a_chance(bug: KnownBug) -> bool:
            matched = [job for job in jobs if globs.matches(job.id, bug.match)]
            ran = (job for job in matched if job.cause not in ("unavailable", "cancelled"))
            return not matched or any(_holds_for(versions.get(job.target, ""), bug.versions) for job in ran)

        return [entry for entry in idle if had_a_chance(entry.bug)]

    def holding(self, job_id: str, latency_job: bool, version: str) -> list[KnownFailure]:
        entries = self.matching(job_id)
        if latency_job:  # `slow` beside the id of a case can only mean its timing.
            entries += [entry for entry in self.matching(job_id.removesuffix(_LATENCY)) if "slow" in entry.causes]
        return [entry for entry in entries if _holds_for(version, entry.versions) and entry.concerns(latency_job)]

    def forbidding(self, job_id: str, latency_job: bool, version: str) -> KnownFailure | None:
        """The entry that says not to run this job."""
        return next((entry for entry in self.holding(job_id, latency_job, version) if not entry.run), None)

    def _still_holds(self, proof: Proof, job_id: str, version: str, entries: Iterable[KnownFailure]) -> bool:
        """Whether a proof holds. The rest of the model must be right, or fail as one of `entries` expects."""
        rest_is_known = proof.rest is None or any(proof.rest in entry.causes for entry in entries)
        return rest_is_known and all(bug in self.bugs_for(job_id, version) for bug in proof.bugs)

    def judge(self, result: Result, version: str) -> Result:
        if not (self.entries or result.proof):
            return result
        entries = self.holding(result.id, result.latency_job, version) if self.entries else ()
        if result.case == INVARIANTS_JOB and result.phase is None:  # One that did not even run is like any other.
            entries = [entry for entry in entries if "invariant" in entry.causes]
        if (proof := result.proof) and result.red and self._still_holds(proof, result.id, version, entries):
            return replace(result, status="xfailed", known="; ".join(dict.fromkeys(bug.reason for bug in proof.bugs)))
        for entry in entries:
            if result.red and result.cause in entry.causes:
                usual = entry.causes == (result.cause,) and entry.strict and not entry.versions
                return replace(
                    result, status="xfailed", known=entry.reason, known_as=None if usual else entry.summary()
                )
            if result.status == "passed" and entry.forbids_pass(result) and all(other.strict for other in entries):
                message = (
                    f"it passed, but {entry.place} lists it as a known failure ({entry.reason}); "
                    "remove that entry, or give it `strict: false`"
                )
                return replace(result, status="failed", cause="unexpected-pass", message=message)
        if entries and result.red and result.cause not in ("cancelled", "unavailable"):
            listed = f"this job is listed as a known failure ({entries[0].reason})"
            note = f"{listed}, but only with the cause {some(entries[0].causes, 6)}, and it now has `{result.cause}`"
            return warned(result, TypedWarning("known-failure", note))
        return result
