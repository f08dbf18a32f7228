"""What a run says of its baselines: what regressed, what was fixed, and on which versions a bug shows."""

from collections.abc import Iterator
from typing import NamedTuple

from suiterun.errors import count, some
from suiterun.results.records import Cause, Result, Run
from suiterun.text import agreeing, joined, when
from suiterun.upgrades.worsening import failure_of, has_verdict

# Load times of jobs that share a machine are rough, so only a large change is worth a remark.
_SLOWER_LOAD, _LEAST_SECONDS = 3, 1.0


class Upgrade(NamedTuple):
    """One target, or the whole run, against its baseline."""

    title: str
    regressed: list[Result]
    fixed: list[Result]
    same: int  # The jobs that fail on both sides.
    remarks: list[str]

    @property
    def counts(self) -> str:
        parts = [f"{count(len(self.regressed), 'job')} regressed" if self.regressed else "nothing regressed"]
        if fixed := len(self.fixed):
            parts.append(f"{count(fixed, 'job')} {agreeing(fixed, 'is', 'are')} fixed")
        if self.same:
            parts.append(f"{count(self.same, 'job')} {agreeing(self.same, 'fails', 'fail')} in the same way on both")
        return joined(parts)

    def fixed_lines(self) -> list[str]:
        """Returns a line for each former cause."""
        by_cause: dict[Cause | None, list[Result]] = {}
        for job in self.fixed:
            by_cause.setdefault(job.against.cause if job.against else None, []).append(job)
        return [
            f"{count(len(jobs), 'job')} that had `{cause}`, in {some(dict.fromkeys(job.model for job in jobs), 4)}"
            for cause, jobs in by_cause.items()
        ]


def upgrades(run: Run) -> list[Upgrade]:
    """Returns each comparison of the run. Those in which something regressed come first."""
    if not run.comparison:
        return []
    changed: dict[tuple[str | None, str], list[Result]] = {}
    for job in run.jobs:
        if job.against:
            changed.setdefault((job.against.target and job.target, job.against.change), []).append(job)

    def upgrade(title: str, target: str | None, remarks: list[str]) -> Upgrade:
        regressed, fixed, same = (changed.get((target, change), []) for change in ("regressed", "fixed", "same"))
        return Upgrade(title, regressed, fixed, len(same), remarks)

    found = []
    for target, baseline in run.comparison.baselines.items():
        untried = [own for own in (target, baseline) if own in run.targets and run.targets[own].state != "ready"]
        remarks = [f"Nothing was compared, since {own} did not start" for own in untried[:1]]
        title = f"{named(run, target)} against {named(run, baseline)}"
        found.append(upgrade(title, target, remarks or list(_slower_loads(run, target, baseline))))
    if earlier := run.comparison.earlier:
        now = {name: info.label for name, info in run.targets.items() if info.state == "ready"}
        moves = [(name, was, now[name]) for name, was in earlier.versions.items() if now.get(name, was) != was]
        remarks = [f"{name} went from {was} to {label}" for name, was, label in moves]
        if new := len(run.jobs) - earlier.common_jobs:
            remarks.append(f"That run did not have {count(new, 'job')} of this one, so any failure there is red")
        found.append(upgrade(f"This run against that of {when(earlier.started)}", None, remarks))
    return sorted(found, key=lambda own: not own.regressed)


def named(run: Run, target: str) -> str:
    info = run.targets.get(target)
    return f"{target} ({info.label})" if info and info.label else target


def regression(run: Run, job: Result) -> str:
    """Says what a job's baseline does better, or returns an empty string."""
    if not (against := job.against) or against.change != "regressed":
        return ""
    if against.target:
        return f"It has regressed: {named(run, against.target)} {against.better}."
    assert run.comparison and run.comparison.earlier
    version = run.comparison.earlier.versions.get(job.target)
    return f"It has regressed: the earlier run{f' ({version})' if version else ''} {against.better}."


def first_of_family(run: Run) -> dict[str, str]:
    """Returns the targets whose runtime is in the run in several versions, each with the first of those."""
    families: dict[str, list[str]] = {}
    for name, info in run.targets.items():
        families.setdefault(info.family or name, []).append(name)
    return {name: names[0] for names in families.values() if len(names) > 1 for name in names}


def on_other_versions(run: Run, failure: Result, jobs: dict[str, Result]) -> str:
    """Says on which versions a job fails in this way, and on which it passes."""
    family = run.targets[failure.target].family if failure.target in run.targets else ""
    twins = [
        own
        for name, info in run.targets.items()
        if family == info.family != "" and (own := jobs.get(failure.id_on(name)))
    ]
    is_told = len(twins) == 2 and failure.against and failure.against.target
    if len(twins) < 2 or is_told or not (has_verdict(failure) and failure_of(failure)):
        return ""

    def on(cause: Cause | None) -> str:
        chosen = [own.target for own in twins if has_verdict(own) and failure_of(own) == cause]
        return joined([f"{name} ({run.targets[name].version})" for name in chosen])

    return f"It fails on {on(failure_of(failure))}. It passes on {on(None) or 'none of the versions that ran'}."


def _slower_loads(run: Run, target: str, baseline: str) -> Iterator[str]:
    quickest: dict[tuple[str, str], float] = {}
    for job in run.jobs:
        if job.compiled and job.target in (target, baseline):
            key = job.model, job.target
            quickest[key] = min(job.load_seconds, quickest.get(key, job.load_seconds))
    slower = [
        f"{model} ({now:.1f} s against {was:.1f} s)"
        for (model, own), now in quickest.items()
        if own == target
        and now > max(_SLOWER_LOAD * (was := quickest.get((model, baseline), now)), was + _LEAST_SECONDS)
    ]
    if slower:
        yield f"Slower to load: {some(slower, 3)}. `benchmark: {{max_load_slowdown: 2}}` makes that red"
