"""Turns the plan's batches into tasks: references first, each target batch once its reference exists, then latency."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from suiterun.files import digest_of, own_build
from suiterun.identity import runtime_identity
from suiterun.plan.jobs import Batch, Case, Plan, Setup
from suiterun.results import Cause, TargetInfo
from suiterun.run.recorder import Recorder
from suiterun.schedule.batch import BatchWork, run_batch
from suiterun.schedule.references import Expected, ReferenceWork, compute_references
from suiterun.schedule.tasks import NO_DEVICE_LEFT, Task
from suiterun.suite.targets import Target


def needs_reference(batch: Batch) -> tuple[Case, ...]:
    """The cases that are judged against the reference target, not against stored outputs."""
    if batch.latency or not batch.subject.reference:
        return ()
    return tuple([case for case in batch.cases if not case.has_outputs])


def helper_of(batch: Batch) -> Setup | None:
    """The other target that a batch cannot do without."""
    if batch.latency:
        return batch.subject.benchmark.against if batch.subject.benchmark else None
    return batch.subject.reference if needs_reference(batch) else None


def targets_of(plan: Plan) -> list[Target]:
    setups = (setup for batch in plan.batches for setup in (batch.subject.setup, helper_of(batch)) if setup)
    return list({setup.target.name: setup.target for setup in setups}.values())


def reference_task(
    batch: Batch,
    cases: dict[str, Case],
    runtime: TargetInfo,
    expected: dict[str, Expected],
    then: Callable[[], list[Task]],
) -> Task:
    """Fills `expected` with an entry for every case, whatever happens."""
    subject = batch.subject
    setup = subject.reference
    assert setup
    identity = digest_of(runtime_identity(runtime), own_build())

    def work() -> ReferenceWork:
        due = tuple(case for name, case in cases.items() if name not in expected)
        return ReferenceWork(subject.name, setup, subject.recipe, due, identity, subject.retries)

    def finish(failure: str | None) -> list[Task]:
        for name in cases.keys() - expected.keys():
            expected[name] = Expected(name, problem=f"the reference ({setup.target.name}) did not finish: {failure}")
        return then()

    def keep(outputs: Expected) -> None:
        expected[outputs.case] = outputs

    return Task(setup.target, compute_references, work, keep, finish, _weight(batch), urgent=True)


def _weight(batch: Batch) -> float:
    """A guess at its length, so that long batches start first."""
    nodes = sum(batch.subject.setup.model.facts.operators.values())
    return float(nodes * batch.subject.recipe.repeats * sum([math.prod(case.dims.values()) for case in batch.cases]))


@dataclass
class _Shared:
    """One reference computation, and the batches that wait for it."""

    waiting: list[Batch] = field(default_factory=list)
    cases: dict[str, Case] = field(default_factory=dict)
    expected: dict[str, Expected] = field(default_factory=dict)


class Checking:
    def __init__(self, plan: Plan, recorder: Recorder, profile: bool, show: bool) -> None:
        self.plan, self.recorder, self.profile, self.show = plan, recorder, profile, show

    def tasks(self) -> list[Task]:
        tasks = []
        shared: dict[object, _Shared] = {}
        for batch in self._runnable(latency=False):
            subject = batch.subject
            if subject.reference and (cases := needs_reference(batch)):
                reference, recipe = subject.reference, subject.recipe
                key = subject.name, batch.part, reference.target.name, reference.model.digest, id(recipe)
                group = shared.setdefault(key, _Shared())
                group.waiting.append(batch)
                group.cases.update((case.name, case) for case in cases)
            else:
                tasks.append(self._batch_task(batch, {}))
        return tasks + [self._reference_task(group) for group in shared.values()]

    def _reference_task(self, group: _Shared) -> Task:
        first = group.waiting[0]
        assert first.subject.reference
        runtime = self.recorder.targets[first.subject.reference.target.name]

        def release() -> list[Task]:
            return [self._batch_task(batch, group.expected) for batch in group.waiting]

        return reference_task(first, group.cases, runtime, group.expected, release)

    def _batch_task(self, batch: Batch, expected: dict[str, Expected]) -> Task:
        def work() -> BatchWork:
            return BatchWork(batch.only(self.recorder.is_due), expected, self.profile and not batch.part, self.show)

        return Task(batch.target, run_batch, work, self.recorder.take, self._closing(batch), _weight(batch))

    def latency_tasks(self, baselines: dict[str, dict[str, float]]) -> list[Task]:
        from suiterun.schedule.latency import LatencyWork, time_batch

        def task(batch: Batch) -> Task:
            own = {job: baselines[job] for job in map(batch.job_id, batch.cases) if job in baselines}
            work = LatencyWork(batch, own)
            return Task(batch.target, time_batch, lambda: work, self.recorder.take, self._closing(batch))

        return [task(batch) for batch in self._runnable(latency=True)]

    def _closing(self, batch: Batch) -> Callable[[str | None], list[Task]]:
        def then(failure: str | None) -> list[Task]:
            if failure:
                self._settle(batch, "unavailable" if failure.startswith(NO_DEVICE_LEFT) else "cancelled", failure)
            return []

        return then

    def _settle(self, batch: Batch, cause: Cause, message: str, **details: str) -> None:
        for case in batch.cases:
            self.recorder.take(batch.result(case, cause, message, **details))

    def _runnable(self, latency: bool) -> Iterator[Batch]:
        """Settles the jobs that will not run, and gives the rest."""
        for planned in self.plan.batches:
            if (
                planned.latency == latency
                and (batch := planned.only(self.recorder.is_due)).cases
                and self._starts(batch)
            ):
                if self.plan.known.entries or latency:
                    for case in batch.cases:
                        self._settle_if_pointless(batch, case)
                    batch = batch.only(self.recorder.is_due)
                if batch.cases:
                    yield batch

    def _starts(self, batch: Batch) -> bool:
        helper = helper_of(batch)
        for target in (batch.target, *([helper.target] if helper else [])):
            info, own = self.recorder.targets[target.name], target is batch.target
            if info.state == "ready":
                continue
            message = info.reason if own else f"it needs {target.name}, which is unavailable: {info.reason}"
            if info.state == "absent" and target.optional and not {target.name, batch.target.name} & self.plan.required:
                self._settle(batch, "unavailable", message, status="skipped")
            else:
                self._settle(batch, "unavailable" if own or batch.latency else "reference", message)
            return False
        return True

    def _settle_if_pointless(self, batch: Batch, case: Case) -> None:
        job, take = batch.job_id(case), self.recorder.take
        if entry := self.plan.known.forbidding(job, batch.latency, self.recorder.version(batch.target.name)):
            take(batch.result(case, "known", f"not run: {entry.reason}", known=entry.reason, known_as=entry.summary()))
        checked = self.recorder.results.get(job.removesuffix("::latency")) if batch.latency else None
        if checked and checked.cause:
            message = f"not timed, because its answers were not right ({checked.cause})"
            take(batch.result(case, "cancelled" if checked.red else "known", message))
