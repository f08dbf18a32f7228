"""Turns the plan's batches into tasks: references first, each target batch once its reference exists, then latency."""

import math
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from suiterun.jobs.batch import BatchEvent, BatchWork, run_batch
from suiterun.latency.timing import LatencyWork, time_batch
from suiterun.plan.jobs import Plan
from suiterun.pools.tasks import NO_DEVICE_LEFT, Task
from suiterun.references.computing import ReferenceWork, compute_references
from suiterun.references.measuring_ahead import Ahead, wanted_by
from suiterun.references.store import References
from suiterun.results.identity import runtime_identity
from suiterun.results.records import ANSWERED, Cause, KnownBug, Result, TargetInfo, Usual, traced_cause
from suiterun.run.coordinator import Coordinator
from suiterun.spec.job import Batch, Case
from suiterun.spec.loading import LoadSpec
from suiterun.storage.files import digest_of, own_build
from suiterun.suite.targets import Target
from suiterun.upgrades.comparing import usual_in
from suiterun.upgrades.worsening import has_verdict


def needs_reference(batch: Batch) -> tuple[Case, ...]:
    """The cases whose outputs the reference target computes beforehand."""
    if batch.latency or batch.is_conversion or batch.target.compile_only:
        return ()
    if not batch.spec.reference or batch.spec.inputs.is_streamed:
        return ()
    return tuple([case for case in batch.usual_cases if not case.has_outputs])


def helper_of(batch: Batch) -> LoadSpec | None:
    """The other target that a batch cannot do without."""
    if batch.latency:
        return batch.spec.benchmark.against if batch.spec.benchmark else None
    is_live = batch.spec.inputs.is_streamed and not batch.target.compile_only
    return batch.spec.reference if is_live or needs_reference(batch) else None


def targets_of(plan: Plan) -> list[Target]:
    loads = (load for batch in plan.batches for load in (batch.spec.load, helper_of(batch)) if load)
    return list({load.target.name: load.target for load in loads}.values())


def reference_task(
    batch: Batch,
    cases: Iterable[Case],
    runtime: TargetInfo,
    then: Callable[[References], list[Task]],
    ahead: tuple[Ahead, ...] = (),
) -> Task:
    """Returns the task that computes a batch's reference outputs. `then` is called whatever happens."""
    spec, load = batch.spec, batch.spec.reference
    assert load
    identity = digest_of(runtime_identity(runtime), own_build())
    work = ReferenceWork(
        spec.name, load, spec.inputs, tuple(cases), identity, spec.retries, spec.stand_in, batch.part, ahead
    )
    computed: list[References] = []

    def finish(failure: str | None) -> list[Task]:
        problem = f"the reference ({load.target.name}) did not finish: {failure}"
        return then(computed.pop() if computed else References(problem=problem))

    return Task(
        load.target,
        compute_references,
        lambda: work,
        computed.append,
        finish,
        _weight(batch),
        urgent=True,
        is_relayed=True,
    )


def _weight(batch: Batch) -> float:
    """A guess at its length, so that long batches start first."""
    nodes, inputs = sum(batch.spec.load.model.facts.operators.values()), batch.spec.inputs
    sizes = sum([math.prod(filter(None, case.dims.values())) for case in batch.cases])
    return float(nodes * inputs.draws * sizes * (inputs.samples.batch if inputs.samples else 1))


Suspected = list[tuple[Result, list[KnownBug]]]


class TaskMaker:
    def __init__(
        self, coordinator: Coordinator, profile: bool, show: bool, proving: Callable[[Batch, Suspected], Task]
    ) -> None:
        self.proving = proving
        self._uses_no_gpu = all(batch.target.vendor == "none" for batch in coordinator.plan.batches)
        self.plan, self.coordinator, self.profile, self.show = coordinator.plan, coordinator, profile, show

    def answer_tasks(self) -> list[Task]:
        tasks = []
        sharing: dict[object, list[Batch]] = {}  # Those that wait for one reference computation.
        for batch in self._runnable(latency=False):
            spec = batch.spec
            if spec.reference and needs_reference(batch):
                reference, inputs = spec.reference, spec.inputs
                key = spec.name, batch.part, reference.target.name, reference.model.digest, id(inputs)
                sharing.setdefault(key, []).append(batch)
            else:
                tasks.append(self._batch_task(batch, References()))
        return tasks + [self._reference_task(group) for group in sharing.values()]

    def _reference_task(self, group: list[Batch]) -> Task:
        first = group[0]
        assert first.spec.reference
        runtime = self.coordinator.targets[first.spec.reference.target.name]

        def release(references: References) -> list[Task]:
            return [self._batch_task(batch, references) for batch in group]

        cases = {case.name: case for batch in group for case in needs_reference(batch)}
        return reference_task(first, cases.values(), runtime, release, wanted_by(group))

    def _batch_task(self, batch: Batch, references: References) -> Task:
        def work() -> BatchWork:
            return BatchWork(
                batch.only(self.coordinator.is_due), references, self.profile and not batch.part, self.show
            )

        suspected: Suspected = []

        def take(event: BatchEvent) -> None:
            if isinstance(event, Result) and event.red and (bugs := self._known_bugs(batch, event)):
                self.coordinator.await_proof(event)
                suspected.append((event, bugs))
            else:
                self.coordinator.handle(event)

        def then(failure: str | None) -> list[Task]:
            if suspected and not failure:
                return [self.proving(batch, suspected)]
            for job, _ in suspected:
                self.coordinator.handle(job)
            return self._closing(batch)(failure)

        # Otherwise a long sweep gives no result until all its references are made, though no GPU waits for them.
        urgent = batch.part > 0 and self._uses_no_gpu
        spec = batch.spec
        needs_whole_gpu = self.profile or spec.stable or spec.load.limits.memory or spec.inputs.is_streamed
        may_overlap = batch.target.may_load_early and not (needs_whole_gpu or batch.is_conversion)
        return Task(batch.target, run_batch, work, take, then, _weight(batch), urgent, may_overlap=may_overlap)

    def _known_bugs(self, batch: Batch, failure: Result) -> list[KnownBug]:
        """The entries with `op` that may be at work, if one of them may explain it and no other entry does."""
        known, version = self.plan.known, self.coordinator.version(failure.target)
        operators = batch.spec.load.model.facts.operators.keys()
        bugs = [bug for bug in known.bugs_for(failure.id, version) if any(map(bug.names, operators))]
        is_due = any(traced_cause(failure) in bug.causes for bug in bugs) and known.judge(failure, version).red
        return bugs if is_due else []

    def latency_tasks(self, from_history: dict[str, dict[str, Usual]]) -> list[Task]:
        earlier = self.coordinator.against
        baselines = usual_in(earlier) if earlier else from_history

        def task(batch: Batch) -> Task:
            work = LatencyWork(
                batch, {job: baselines[job] for job in map(batch.job_id, batch.cases) if job in baselines}
            )
            if self._has_failing_baseline(batch):  # Otherwise a model that the upgrade fixes would be red.
                assert batch.spec.benchmark
                alone = replace(batch.spec, benchmark=replace(batch.spec.benchmark, against=None))
                work = LatencyWork(replace(batch, spec=alone), {}, f"the model fails on {batch.target.against}")
            elif earlier:
                work = replace(work, why_no_baseline="the earlier run did not measure it on this hardware")
            return Task(batch.target, time_batch, lambda: work, self.coordinator.handle, self._closing(batch))

        return [task(batch) for batch in self._runnable(latency=True)]

    def _has_failing_baseline(self, batch: Batch) -> bool:
        rival = helper_of(batch)
        if not rival or rival.target.name != batch.target.against:
            return False
        answers = (
            self.coordinator.results.get(f"{batch.spec.name}::{rival.target.name}::{case.name}") for case in batch.cases
        )
        return any(job and has_verdict(job) and job.cause not in ANSWERED for job in answers)

    def _closing(self, batch: Batch) -> Callable[[str | None], list[Task]]:
        def then(failure: str | None) -> list[Task]:
            if failure:
                self._settle(batch, "unavailable" if failure.startswith(NO_DEVICE_LEFT) else "cancelled", failure)
            return []

        return then

    def _settle(self, batch: Batch, cause: Cause, message: str, skipped: bool = False) -> None:
        for case in batch.cases:
            result = batch.result(case, cause, message)
            self.coordinator.handle(replace(result, status="skipped") if skipped else result)

    def _runnable(self, latency: bool) -> Iterator[Batch]:
        """Settles the jobs that will not run, and gives the rest."""
        for planned in self.plan.batches:
            if planned.latency != latency:
                continue
            batch = planned.only(self.coordinator.is_due) if self.coordinator.results else planned
            if not batch.cases or not self._starts(batch):
                continue
            if self.plan.known.entries or latency:
                for case in batch.cases:
                    self._settle_if_pointless(batch, case)
                batch = batch.only(self.coordinator.is_due)
            if batch.cases:
                yield batch

    def _starts(self, batch: Batch) -> bool:
        helper = helper_of(batch)
        for target in (batch.target, *([helper.target] if helper else [])):
            info, own = self.coordinator.targets[target.name], target is batch.target
            if info.state == "ready":
                continue
            message = info.reason if own else f"it needs {target.name}, which is unavailable: {info.reason}"
            if info.state == "absent" and target.optional and not {target.name, batch.target.name} & self.plan.required:
                self._settle(batch, "unavailable", message, skipped=True)
            else:
                self._settle(batch, "unavailable" if own or batch.latency else "reference", message)
            return False
        return True

    def _settle_if_pointless(self, batch: Batch, case: Case) -> None:
        job, take = batch.job_id(case), self.coordinator.handle
        if entry := self.plan.known.forbidding(job, batch.latency, self.coordinator.version(batch.target.name)):
            unrun = batch.result(case, "known", f"not run: {entry.reason}")
            take(replace(unrun, known=entry.reason, known_as=entry.summary()))
        checked = self.coordinator.results.get(job.removesuffix("::latency")) if batch.latency else None
        if checked and checked.cause not in (None, "warning"):
            message = f"not timed, because its answers were not right ({checked.cause})"
            take(batch.result(case, "cancelled" if checked.red else "known", message))
