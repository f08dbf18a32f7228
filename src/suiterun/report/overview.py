"""What every report says first: the totals, the failures grouped into bugs, and how to replay each."""

import glob
import os
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from suiterun.errors import count, percent, some
from suiterun.history.changes import NEVER_RAN
from suiterun.report.upgrades import first_of_family, on_other_versions, regression
from suiterun.report.wording import expected_side, noun_for, on_targets
from suiterun.results.bug_signature import conditions_in_words, family_of, is_choice, is_same_bug, kind_of
from suiterun.results.records import GRAPH_TARGET, Bug, Condition, Finding, Origin, Result, Run, Status
from suiterun.results.warnings import TypedWarning, warnings_of
from suiterun.storage.files import digest_of
from suiterun.text import agreeing, joined, shortened, when

WORST_FIRST: tuple[Status, ...] = ("failed", "error", "passed", "xfailed", "skipped")
_AS_SHOWN = ("failed", "error", "passed", "compiled", "xfailed", "skipped")
_BROKEN = {
    "padding": "Padding leaks",
    "batch": "Rows of a batch mix",
    "cache": "Cached steps differ",
    "shapes": "Wrong output shape",
    "memory": "Memory is misused",
}
_ELSEWHERE = ("--out", "reports/replay")
_Traced = tuple[Result, Finding, Origin]


class Group(NamedTuple):
    """The failures of one bug, or else those with one model, runtime and cause."""

    lead: Result  # The one that was narrowed, else the first.
    jobs: list[Result]
    new: int
    bug: Bug | None = None
    versions: str = ""  # A sentence on the other versions of its runtime, where the run has several.

    @property
    def has_regressed(self) -> bool:
        return any(job.has_regressed for job in self.jobs)

    @property
    def has_several_models(self) -> bool:
        return any(job.model != self.lead.model for job in self.jobs)


def group_key(job: Result) -> tuple[str, str, str | None]:
    """Returns the key of a failure's group.

    One stop or one missing runtime is one group for all models, and a file's broken invariant one for all targets.
    """
    model = "" if job.cause in ("cancelled", "unavailable") else job.model
    return model, "" if job.is_wrong_anywhere else job.target, job.invariant or job.cause


def failure_groups(run: Run) -> list[Group]:
    """Bugs, with most jobs first. Of the others, new ones come first and cancelled ones last.

    Whatever has regressed against a baseline comes before all that.
    """
    red = {job.id: job for job in run.jobs if job.red}
    bugs = [
        Group(red[bug.lead], [red[job] for job in bug.jobs], len(bug.jobs) * (bug.change == "new"), bug)
        for bug in run.bugs or ()
        if red.keys() >= {bug.lead, *bug.jobs}
    ]
    traced = {job.id for group in bugs for job in group.jobs}
    grouped: dict[object, list[Result]] = {}
    first_of = first_of_family(run)
    for job in red.values():
        if job.id not in traced:
            model, target, cause = group_key(job)
            is_shared = target in first_of and job.cause != "unavailable"
            runtime = (first_of[target], kind_of(job.cause, job.message)) if is_shared else target
            grouped.setdefault((model, runtime, cause), []).append(job)
    groups = [
        Group(
            next((job for job in jobs if job.triage and job.triage.job == job.id), jobs[0]),
            jobs,
            sum(job.change == "new" for job in jobs),
        )
        for jobs in grouped.values()
    ]
    groups = bugs + sorted(groups, key=lambda group: (not group.new, group.lead.cause == "cancelled"))
    if first_of:
        jobs = {job.id: job for job in run.jobs}
        groups = [group._replace(versions=on_other_versions(run, group.lead, jobs)) for group in groups]
    return sorted(groups, key=lambda group: not group.has_regressed) if run.comparison else groups


def bug_name(bug: Bug) -> str:
    if bug.cause == "invariant":
        return " at ".join([_BROKEN.get(bug.kind, bug.kind), *bug.ops])
    return (some(bug.ops, 4, " + ") or "any graph") + (f" ({conditions_in_words(bug.when)})" if bug.when else "")


def title(run: Run, group: Group) -> str:
    lead, models = group.lead, {job.model for job in group.jobs}
    who = lead.model if len(models) == 1 else count(len(models), "model")
    gate = run.models[lead.model].gate if len(models) == 1 and lead.model in run.models else None
    where = on_targets(f"{who} ({gate.new})" if gate else who, some(dict.fromkeys(job.target for job in group.jobs), 6))
    if files := lead.files or (gate and lead.target == GRAPH_TARGET and (gate.new, gate.old)):
        where = f"{who}, {' against '.join(files)}"
    where = f"{who}, on any runtime" if lead.is_wrong_anywhere else where
    return f"{bug_name(group.bug)} in {where}" if group.bug else where


def problems(run: Run, groups: list[Group]) -> str:
    """Counts all that makes a run red, as in "2 problems, 1 of them new: 1 crash and 1 slowdown"."""
    kinds = Counter(noun_for(group.lead) for group in groups if group.lead.cause != "cancelled")
    kinds["error of the run itself"] = len(run.errors)
    kinds["early stop"] = any(group.lead.cause == "cancelled" for group in groups)
    total, new = kinds.total(), sum(bool(group.new) for group in groups if group.lead.cause != "cancelled")
    how_new = f", {new:,} of them new" if new < total else {1: ", which is new", 2: ", both new"}.get(new, ", all new")
    listed = [f"{number:,} {_plural(noun) if number > 1 else noun}" for noun, number in kinds.most_common() if number]
    if len(listed) <= 1:
        return "".join(listed) + (how_new if new else "")
    return f"{count(total, 'problem')}{how_new if new else ''}: {joined(listed)}"


def _plural(noun: str) -> str:
    return (
        noun.replace("error of", "errors of") if "error of" in noun else f"{noun}{'es' if noun.endswith('sh') else 's'}"
    )


def shown_status(job: Result) -> str:
    """Returns a job's status, or `compiled` for a pass that ran nothing."""
    return "compiled" if job.compile_only and job.status == "passed" else job.status


def statuses_in_words(statuses: Counter[str]) -> list[str]:
    words = {status: f"{number:,} {status}" for status, number in statuses.items()}
    words |= {"error": count(statuses["error"], "error"), "xfailed": count(statuses["xfailed"], "known failure")}
    words["compiled"] = f"{statuses['compiled']:,} only compiled"
    return [words[status] for status in _AS_SHOWN if statuses[status]]


def totals(run: Run) -> str:
    """Counts the jobs by status, in a few words."""
    statuses: Counter[str] = Counter(map(shown_status, run.jobs))
    statuses["error"] += len(run.errors)
    return ", ".join(statuses_in_words(statuses)) or "no jobs"


def totals_as_sentence(run: Run) -> str:
    statuses, total = Counter(map(shown_status, run.jobs)), len(run.jobs)
    verbs = {"error": "ended in an error", "xfailed": "failed as expected", "compiled": "only compiled"}
    verbs["skipped"] = agreeing(statuses["skipped"], "was skipped", "were skipped")
    if len(statuses) == 1:
        [status] = statuses
        words = f"{({1: 'The one job', 2: 'Both jobs'}).get(total, f'All {total:,} jobs')} {verbs.get(status, status)}."
    else:
        parts = [f"{statuses[status]:,} {verbs.get(status, status)}" for status in _AS_SHOWN if statuses[status]]
        words = f"Of {total:,} jobs, {joined(parts)}." if total else "There were no jobs."
    return f"{words} The run itself had {count(len(run.errors), 'error')}." if run.errors else words


def job_warnings(run: Run) -> dict[TypedWarning, list[Result]]:
    found: dict[TypedWarning, list[Result]] = {}
    for job in run.jobs:
        for warning in warnings_of(job) if job.warnings else ():
            found.setdefault(warning, []).append(job)
    return found


def models_of(jobs: list[Result], most: int = 3) -> str:
    return some(dict.fromkeys(job.model for job in jobs), most)


def onset(job: Result) -> str:
    """Says since when a job has failed in this way, and what changed then."""
    if not job.since:
        return ""
    is_new, since = job.change == "new", when(job.since.started)
    if NEVER_RAN in job.since.differences and was_timed_before(job):
        return f"Its speed was first judged {'in this run' if is_new else f'on {since}, and has failed since'}."
    if NEVER_RAN in job.since.differences:
        return "This is its first run." if is_new else f"It has failed since its first run, on {since}."
    parts = ["It began to fail in this run" if is_new else f"It has failed since {since}", *job.since.differences]
    if job.before and job.before.cause:
        parts[0] = f"Until this run it failed in another way, with `{job.before.cause}`"
    return " ".join(f"{part}." for part in parts)


def was_timed_before(job: Result) -> bool:
    """Whether a latency job has earlier runs. Those that only made its baseline gave no verdict."""
    return job.benchmark is not None and len(job.benchmark.trend_ms) > 1 and job.benchmark.baseline == "history"


def against_others(run: Run, group: Group) -> list[str]:
    """Says how a group's baseline does, and the other versions of its runtime."""
    worse = group.lead if group.lead.has_regressed else next((job for job in group.jobs if job.has_regressed), None)
    return list(filter(None, [regression(run, worse) if worse else "", group.versions]))


def replay_command(run: Run, job: Result, reports: str = "") -> str:
    """Returns the command that replays a job into another folder. `reports` is the way to this run's folder."""
    if job.triage and job.triage.repro:
        return shlex.join(["suiterun", os.path.join(reports, job.triage.repro, "suite.yaml"), *_ELSEWHERE])
    return (job.triage and job.triage.repro_command) or command_for(run.command, job.id)


def command_for(command: Sequence[str], job: str) -> str:
    """The command line that runs one job again."""
    return shlex.join([*command, "-k", glob.escape(job), *_ELSEWHERE])


def sample_figures(run: Run, job: Result) -> str:
    samples = job.samples
    assert samples
    top = f"top-{samples.top} " if samples.top > 1 else ""
    parts = [count(samples.count, "sample")]
    if samples.agree is not None:
        parts.append(f"{top}agreement {percent(samples.agree)}")
    if samples.accuracy is not None and samples.reference_accuracy is not None:
        theirs = f"{expected_side(run, job)} has {percent(samples.reference_accuracy)}"
        parts.append(f"{top}accuracy {percent(samples.accuracy)} ({theirs})")
    return ", ".join(parts)


def sample_lines(run: Run, job: Result, most: int) -> list[str]:
    """The figures, and then the worst samples."""
    if not job.samples:
        return []
    if job.cause not in (None, "mismatch"):  # Its message names the samples at which it ended.
        return [f"judged by then: {sample_figures(run, job)}"] if job.samples.count else []
    worst = job.samples.worst[:most]
    lines = [f"  sample {own.number}, {shortened(own.name, 100)}{own.note and f': {own.note}'}" for own in worst]
    return [sample_figures(run, job) + ("; the worst:" if worst else ""), *lines]


def with_bugs(run: Run, earlier: Iterable[Bug] = ()) -> Run:
    """Groups traced failures into bugs, the largest first. A bug keeps the `change` that it has in `earlier`."""
    traced = [(job, job.triage, job.triage.origin) for job in run.jobs if job.red and job.triage and job.triage.origin]
    clusters: dict[tuple[object, ...], list[list[_Traced]]] = {}
    first_of = first_of_family(run)
    # The first of a cluster speaks for it, so it is the one that needs the least.
    for item in sorted(traced, key=lambda item: (*_needs(item[2]), item[0].id)):
        job, _, origin = item
        alike = clusters.setdefault((_whose(job, first_of), job.files, family_of(origin)), [])
        if cluster := next((own for own in alike if is_same_bug(own[0][2], origin)), None):
            cluster.append(item)
        else:
            alike.append([item])
    changes = {job: bug.change for bug in earlier for job in bug.jobs}
    bugs = [_as_bug(cluster, first_of) for alike in clusters.values() for cluster in alike]
    bugs = [replace(bug, change=changes.get(bug.lead)) for bug in bugs]
    return replace(run, bugs=sorted(bugs, key=lambda bug: (-len(bug.jobs), bug.lead)))


def _whose(job: Result, first_of: dict[str, str]) -> str:
    return f"the file of {job.model}" if job.is_wrong_anywhere else first_of.get(job.target, job.target)


def _needs(origin: Origin) -> tuple[int, int, int]:
    choices = sum(is_choice(name, value) for name, value in origin.when.items())
    return len(origin.needed_ops), choices, len(origin.when)


def _as_bug(cluster: list[_Traced], first_of: dict[str, str]) -> Bug:
    def size(item: _Traced) -> tuple[bool, int, bool, bool, bool]:
        job, finding, origin = item
        return (
            finding.repro is None,
            origin.size,
            origin.needed_ops != origin.ops,
            finding.shares_repro,
            finding.job != job.id,
        )

    lead, finding, origin = min(cluster, key=size)
    when = _common([own.when for _, _, own in cluster])
    return Bug(
        id=digest_of(_whose(lead, first_of), origin.cause, sorted(origin.ops), origin.kind, when)[:12],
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
    """Returns the conditions that all these failures share. For a number, that is only that it is given."""
    common: dict[str, Condition] = {}
    for name in [name for name in conditions[0] if all(name in own for own in conditions)]:
        values = [own[name] for own in conditions]
        choices = list(dict.fromkeys(value for value in values if not isinstance(value, list)))
        if all(is_choice(name, value) for value in values):
            common[name] = choices[0] if len(choices) == 1 else sorted(choices, key=str)
        else:
            common[name] = "*"
    return common
