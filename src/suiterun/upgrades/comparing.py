"""Gives each job its verdict against its baseline: the same job on another target, or in an earlier run."""

from collections.abc import Container, Mapping

from msgspec.structs import replace

from suiterun.results.records import Against, Comparison, EarlierRun, Result, Run, Usual, status_of
from suiterun.results.warnings import TypedWarning, warned
from suiterun.upgrades.worsening import failure_of, has_verdict, is_bindings_limit, worsening


class Comparer:
    def __init__(self, baselines: Mapping[str, str], planned: Container[str], earlier: Run | None = None) -> None:
        """`baselines` gives the target that each target is `against`. `planned` holds the ids of the run's jobs."""
        self._baselines, self._planned = baselines, planned
        self._earlier = {job.id: job for job in earlier.jobs} if earlier else {}

    def baseline_of(self, job: Result) -> str | None:
        """Returns the id of the job of this run that a job is held against."""
        baseline = self._baselines.get(job.target)
        return other if baseline and (other := job.id_on(baseline)) in self._planned else None

    def judged(self, job: Result, results: Mapping[str, Result]) -> Result:
        if job.against and not job.red:
            return job
        is_set_up_wrongly = job.cause in ("unavailable", "input") and not is_bindings_limit(job)
        if job.red and job.target not in self._baselines and not is_set_up_wrongly:
            for target, baseline in self._baselines.items():
                if baseline == job.target and job.id_on(target) in self._planned:
                    return _excused(job, Against("baseline", target), f"{baseline} is only the baseline of {target}")
        if on_baseline := results.get(self.baseline_of(job) or ""):
            job = _held_to(job, on_baseline, on_baseline.target)
        if (before := self._earlier.get(job.id)) and (job.red or not job.against):
            held = _held_to(job, before, None)
            job = job if job.against and held.red else held
        return job


def _held_to(job: Result, baseline: Result, target: str | None) -> Result:
    if not (has_verdict(job) and has_verdict(baseline)):
        return job
    if job.cause == "unexpected-pass":  # The list of known failures is out of date, but nothing got worse.
        job = warned(replace(job, status="passed", cause=None, message=""), TypedWarning("known-failure", job.message))
    if not job.red:
        is_fixed = job.status == "passed" and failure_of(baseline)
        return replace(job, against=Against("fixed", target, failure_of(baseline))) if is_fixed else job
    if better := worsening(job, baseline):
        return replace(job, against=Against("regressed", target, failure_of(baseline), better))
    reason = f"it fails in the same way on {target}" if target else "it failed in the same way in the earlier run"
    return _excused(job, Against("same", target, failure_of(baseline)), reason)


def _excused(job: Result, against: Against, reason: str) -> Result:
    return replace(job, status="xfailed", known=reason, against=against)


def compared(run: Run, baselines: Mapping[str, str], earlier: Run | None = None) -> Run:
    """Returns the run with its `comparison`. A new `earlier` run takes the place of one that it was held against."""
    before = run.comparison.earlier if run.comparison else None
    if not (baselines or earlier or before):
        return run
    results = {job.id: _uncompared(job) if earlier else job for job in run.jobs}
    comparer = Comparer(baselines, results, earlier)
    jobs = [comparer.judged(job, results) for job in results.values()]
    if earlier:
        versions = {name: info.label for name, info in earlier.targets.items() if info.state == "ready"}
        before = EarlierRun(earlier.started, versions, sum(job.id in results for job in earlier.jobs))

    def ids(change: str) -> tuple[str, ...]:
        return tuple(job.id for job in jobs if job.against and job.against.change == change)

    return replace(run, jobs=jobs, comparison=Comparison(ids("regressed"), ids("fixed"), dict(baselines), before))


def usual_in(earlier: Run) -> dict[str, dict[str, Usual]]:
    """Returns an earlier run's figures as the baselines of latency jobs, by job id and then by hardware."""
    timed = ((job.id, job.benchmark) for job in earlier.jobs if job.benchmark)
    return {job: {own.hardware: Usual("the earlier run", own.median_ms, own.startup)} for job, own in timed}


def _uncompared(job: Result) -> Result:
    if job.is_excused_by_baseline:
        return replace(job, status=status_of(job.cause), known=None, against=None)
    return replace(job, against=None) if job.against else job
