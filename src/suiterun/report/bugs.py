"""Groups the failures that triage has traced into bugs, across models."""

from collections.abc import Iterable

from msgspec.structs import replace

from suiterun.origins import family_of, is_choice, is_same_bug
from suiterun.results import Bug, Condition, Finding, Origin, Result, Run
from suiterun.storage.files import digest_of

_Traced = tuple[Result, Finding, Origin]


def with_bugs(run: Run, earlier: Iterable[Bug] = ()) -> Run:
    """Those with the most jobs come first. A bug keeps the `change` that it has among the `earlier` ones."""
    traced = [(job, job.triage, job.triage.origin) for job in run.jobs if job.red and job.triage and job.triage.origin]
    clusters: dict[tuple[object, ...], list[list[_Traced]]] = {}
    # The first of a cluster speaks for it, so it is the one that needs the least.
    for item in sorted(traced, key=lambda item: (_choices_in(item[2]), len(item[2].when), item[0].id)):
        job, _, origin = item
        alike = clusters.setdefault((job.target, job.files, family_of(origin)), [])
        if cluster := next((own for own in alike if is_same_bug(own[0][2], origin)), None):
            cluster.append(item)
        else:
            alike.append([item])
    changes = {job: bug.change for bug in earlier for job in bug.jobs}
    bugs = [_as_bug(cluster) for alike in clusters.values() for cluster in alike]
    bugs = [replace(bug, change=changes.get(bug.lead)) for bug in bugs]
    return replace(run, bugs=sorted(bugs, key=lambda bug: (-len(bug.jobs), bug.lead)))


def _choices_in(origin: Origin) -> int:
    return sum(is_choice(name, value) for name, value in origin.when.items())


def _as_bug(cluster: list[_Traced]) -> Bug:
    def size(item: _Traced) -> tuple[bool, int, bool, bool]:
        job, finding, origin = item
        return finding.repro is None, origin.size, finding.shares_repro, finding.job != job.id

    lead, finding, origin = min(cluster, key=size)
    when = _common([own.when for _, _, own in cluster])
    return Bug(
        id=digest_of(lead.target, origin.cause, sorted(origin.ops), origin.kind, when)[:12],
        target=lead.target,
        cause=origin.cause,
        ops=origin.ops,
        when=when,
        kind=origin.kind,
        jobs=tuple(sorted(job.id for job, _, _ in cluster)),
        lead=lead.id,
        repro=finding.repro,
        change=None,
    )


def _common(conditions: list[dict[str, Condition]]) -> dict[str, Condition]:
    """What holds for them all. Of a number, only that it is given."""
    common: dict[str, Condition] = {}
    for name in [name for name in conditions[0] if all(name in own for own in conditions)]:
        values = [own[name] for own in conditions]
        choices = list(dict.fromkeys(value for value in values if not isinstance(value, list)))
        if all(is_choice(name, value) for value in values):
            common[name] = choices[0] if len(choices) == 1 else sorted(choices, key=str)
        else:
            common[name] = "*"
    return common
