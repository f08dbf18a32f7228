"""Runs a batch, here or on a cluster's node, and gives exactly one Result for each case.

`BatchChecks` is the one list of a job's oracle and judges.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from msgspec import Struct
from msgspec.structs import replace

from suiterun.checks.check import Check, Retries, run_checks
from suiterun.checks.feeds import Feeds
from suiterun.checks.judges import AllOf, Answer, HasProperties, Judge, MatchesExpected, Observer, lacks_rank_0
from suiterun.checks.oracles import NO_ORACLE, NoAnswers, Oracle, StoredOutputs
from suiterun.checks.other_targets import OtherTargets
from suiterun.checks.runner import RecoveringRunner, Runner
from suiterun.checks.second_opinion import BlamesFiles, Parties, SecondOpinion
from suiterun.checks.stability import SessionGrowth, with_reruns
from suiterun.compare.tolerance import LOSS_KEYS
from suiterun.feeds import feeds_of
from suiterun.inputs.coverage import Coverage
from suiterun.inputs.edge_values_judge import ByKindOfDraw, EdgeValuesJudge
from suiterun.invariants.job import check_invariants
from suiterun.invariants.sameness import Sameness
from suiterun.invariants.shapes import HasDeclaredShapes
from suiterun.jobs.compiling import compile_job
from suiterun.jobs.new_file import OnNewFile
from suiterun.jobs.result import result_of
from suiterun.jobs.streaming import Advanced, StreamedJob
from suiterun.latency.profiles import Remark, Trace, collect_profile
from suiterun.references.live import LiveReference
from suiterun.references.store import ReferenceOutputs, ReferenceReader, References
from suiterun.results.records import ANSWERED, Result
from suiterun.rounding.judge import WithinRounding
from suiterun.rounding.measurer import Measurer
from suiterun.samples.loss import Loss, loss_for
from suiterun.samples.ranking import Ranked, ranked_for
from suiterun.spec.job import Batch, Case, JobSpec
from suiterun.spec.loading import LoadSpec, on_another
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot


class BatchWork(Struct, frozen=True):
    batch: Batch
    references: References = References()
    profile: bool = False
    show: bool = False


class Shown(Struct, frozen=True):
    """A job's values as text, for `--print`."""

    job: str
    text: str


class BatchChecks:
    def __init__(self, work: BatchWork, session: RemoteSession, emit: Callable[[Shown | Advanced], None]) -> None:
        slot, self._growth = (
            session.slot,
            SessionGrowth(session, next((case.name for case in work.batch.usual_cases[-1:]), "")),
        )
        self.work, self.spec, self.slot, self.emit = work, work.batch.spec, slot, emit
        spec, rounding = self.spec, self.spec.rounding
        is_watched = work.profile or spec.load.limits.memory or spec.stable or spec.conversion
        self.runs_once = len(work.batch.cases) * spec.inputs.draws == 1 and not is_watched
        self.references = ReferenceReader(work.references, slot.cache)
        if self.references.has_stand_in:
            rounding = replace(rounding, gives_expected=False)
        self.measurer = Measurer(rounding, spec.load, slot, None, self.runs_once, work.references.measurements)
        self.other_targets = OtherTargets(slot, spec.load.target if self.runs_once else None)
        self.coverage = Coverage(spec, self.other_targets, slot.cache)
        self.live = LiveReference(spec, slot) if spec.reference and spec.inputs.is_streamed else None
        self._shapes = [HasDeclaredShapes(spec, self.other_targets)] if "shapes" in spec.invariants.checked else []
        is_own_reference = spec.reference and spec.reference.target.name == spec.load.target.name
        self._on_new_file = (
            OnNewFile(spec, slot, self.other_targets) if spec.conversion and not is_own_reference else None
        )
        self._counting: dict[str, list[Ranked | Loss]] = {}  # By case, until it has its result.
        self._as_judged: dict[bool, JobSpec] = {}  # By whether a case has stored outputs.

    def close(self) -> None:
        if self.live:
            self.live.close()
        if self._on_new_file:
            self._on_new_file.close()
        self.measurer.close()
        self.coverage.close()
        self.slot.close_companions(keep=self.spec.rounding.runtimes)  # The others may hold a GPU's memory.

    def results(self, runner: Runner) -> Iterator[Result]:
        for result in self._all_results(runner):
            gaps = self.coverage.gaps() if result.cause in ANSWERED else ()
            yield replace(result, gaps=gaps) if gaps else result

    def _all_results(self, runner: Runner) -> Iterator[Result]:
        batch, faults = self.work.batch, set[str | None]()
        for result in self._results(runner, usual := batch.usual_cases):
            faults.add(result.cause if result.status == "error" else None)
            yield self._with_loss(result)
        for case in batch.cases[len(usual) :]:
            yield self._invariants(case, runner, faults - {None})

    def _with_loss(self, result: Result) -> Result:
        counting = self._counting.pop(result.case, ())
        if (
            not (loss := tuple([measure for judge in counting for measure in judge.measured()]))
            or result.status == "error"
        ):
            return result
        figures = {own.name: own.value for own in loss if own.name in LOSS_KEYS}
        return replace(result, loss=loss, samples=result.samples and replace(result.samples, **figures))

    def _invariants(self, case: Case, runner: Runner, faults: set[str | None]) -> Result:
        """Runs the invariants' job. It is skipped where it would only repeat the error of another job."""
        batch = self.work.batch
        with closing(
            Sameness(self.spec, self.slot, self._on_new_file.measurer if self._on_new_file else self.measurer)
        ) as sameness:
            outcome = check_invariants(self.spec, case, runner, sameness, [*self._observers(case), *self._shapes])
        result = result_of(outcome, batch, case, self.slot, "")
        is_unasked = result.cause == "run" and (self.spec.inputs.samples or self.spec.unsized)
        if result.status == "error" and (result.cause in faults or "reference" in faults or is_unasked):
            return replace(result, status="skipped", message=f"not checked, as the model did not run: {result.message}")
        return result

    def _results(self, runner: Runner, cases: Sequence[Case]) -> Iterator[Result]:
        batch, spec, slot = self.work.batch, self.spec, self.slot
        retries = Retries(spec.retries, spec.retry_on)
        if not spec.inputs.is_streamed:
            checks = (self._check(case, self._feeds(case)) for case in cases)
            for case, outcome in zip(cases, run_checks(checks, runner, retries), strict=True):
                yield result_of(outcome, batch, case, slot, self._stand_in_note(case))
            return
        for case in cases:  # One at a time, since they share the reference's worker.
            job = StreamedJob(batch.job_id(case), spec.inputs, self._feeds(case), self.emit)
            [outcome] = run_checks([self._check(case, job)], runner, retries)
            yield job.completed(result_of(outcome, batch, case, slot, self._stand_in_note(case)), outcome)

    def _feeds(self, case: Case) -> Feeds:
        return feeds_of(self.spec.inputs, case, self.slot.cache.contents)

    def _check(self, case: Case, feeds: Feeds) -> Check:
        if case.has_outputs not in self._as_judged:
            self._as_judged[case.has_outputs] = self.spec.as_judged(case)
        spec, oracle = self._as_judged[case.has_outputs], self._oracle(case)
        if isinstance(oracle, NoAnswers):
            return Check(feeds, oracle)
        finite_from, unordered = None if case.data else oracle.name, spec.inputs.facts.unordered
        uncounted = {spec.ranked: spec.tolerances[spec.ranked].uncounted()} if spec.ranked else {}
        fixed = MatchesExpected(
            spec.tolerances | uncounted,
            spec.variant,
            finite_from,
            not spec.checks,
            unordered,
            lacks_rank_0(spec.load, oracle.load),
        )
        has_no_others = bool(case.data) or spec.inputs.is_streamed
        other_step = None if has_no_others else lambda draw: feeds.step(spec.inputs.draws + draw)
        rounding = WithinRounding(fixed, self.measurer, other_step)
        properties: list[Judge] = [HasProperties(spec.checks)] if spec.checks else []
        judges = [*self._observers(case), *self._judges(case, feeds, oracle, rounding, properties)]
        judges += () if case.has_outputs else self._shapes
        check = Check(feeds, oracle, judges, range(spec.inputs.draws))
        if not spec.stable:
            check.may_run_ahead = not (spec.inputs.is_streamed or self.runs_once)
            return check
        if spec.ranked and not spec.inputs.is_streamed:
            rounding = rounding._replace(fixed=fixed._replace(tolerances=spec.tolerances))
        return with_reruns(check, spec.stable, spec.inputs, has_no_others, [rounding, *properties], self._growth)

    def _observers(self, case: Case) -> Iterator[Judge]:
        if self.work.show:
            yield Observer(lambda answer: self.emit(Shown(self.work.batch.job_id(case), _as_text(answer))))
        yield Observer(self.coverage.see)

    def _judges(
        self, case: Case, feeds: Feeds, oracle: Oracle, rounding: WithinRounding, properties: Sequence[Judge]
    ) -> list[Judge]:
        spec, fixed = self.spec, rounding.fixed
        parties = Parties(
            target=spec.load.target.name,
            oracle=oracle,
            second=lambda: self._second_opinion(oracle.load),
            other_targets=self.other_targets,
            noisy=self.measurer.noisy_outputs,
            files=spec.files,
            new_file=self._new_file(oracle.load) if spec.files else None,
        )
        second_opinion = SecondOpinion(rounding, fixed, parties)
        ranked, loss = ranked_for(spec), loss_for(spec)
        if counting := [judge for judge in (ranked, loss) if judge]:
            self._counting[case.name] = counting
        # The loss sees every answer first, so that it is reported whichever judge objects.
        first: list[Judge] = [Observer(loss.see)] if loss else []
        last: list[Judge] = [BlamesFiles(loss, second_opinion)] if loss else []
        last += [self._on_new_file] if self._on_new_file else []
        if isinstance(feeds, StreamedJob):
            streamed = [BlamesFiles(judge, second_opinion) for judge in feeds.judges(rounding, parties, ranked)]
            return [*first, *streamed, *last, *properties]
        counted = [BlamesFiles(ranked, second_opinion)] if ranked else []
        judges: list[Judge] = [*first, second_opinion, *counted, *last, *properties]
        if not spec.inputs.further:
            return judges
        further = SecondOpinion(EdgeValuesJudge(rounding, parties, spec.inputs.in_fp16), fixed, parties)
        return [ByKindOfDraw(spec.inputs, AllOf(judges), further, properties)]

    def _stand_in_note(self, case: Case) -> str:
        if case.has_outputs or not self.spec.stand_in:
            return ""
        source = self.live or self.references.of(case.name)
        if not (source.stood_in and self._may_stand_in):
            return ""
        return f"{self.spec.stand_in.name} stood in as the reference, because {source.stood_in}"

    @property
    def _may_stand_in(self) -> bool:
        return self.spec.stand_in is not None and self.spec.stand_in.backend != self.spec.load.target.backend

    def _oracle(self, case: Case) -> Oracle:
        spec, reference = self.spec, self.spec.reference
        if case.data and case.has_outputs:
            return StoredOutputs(case.data, spec.inputs.facts, self.slot.cache.contents, spec.rounding.is_recorded)
        if reference is None or self.live:
            return self.live or NO_ORACLE
        expected = self.references.of(case.name)
        if expected.problem:
            return NoAnswers(reference.target.name, expected.problem, expected.log)
        if expected.stood_in and spec.stand_in:
            if not self._may_stand_in:
                problem = f"the reference {expected.stood_in}\nnothing was tested, since a target cannot judge itself"
                return NoAnswers(reference.target.name, problem, "")
            reference = on_another(reference, spec.stand_in)
        return ReferenceOutputs(reference, expected, self.references)

    def _new_file(self, reference: LoadSpec | None) -> LoadSpec | None:
        """The tested file, on the runtime that gave the expected outputs or would have recorded them."""
        reference = reference or self.spec.reference
        return on_another(self.spec.load, reference.target) if reference else None

    def _second_opinion(self, reference: LoadSpec | None) -> LoadSpec | None:
        """Chooses the target for a second opinion. It runs the file that gave the expected outputs."""
        spec = self.spec
        sides = {load.target.name for load in (reference, None if spec.variant else spec.load) if load}
        if spec.reference and reference and reference.target is spec.stand_in:
            sides.add(spec.reference.target.name)
        target = next((target for target in spec.opinions if target.name not in sides), None)
        model = reference.model if reference else spec.rounding.model
        return replace(on_another(spec.load, target), model=model) if target and model else None


def _as_text(answer: Answer) -> str:
    sides = ("input", answer.step.feeds), ("output", answer.outputs)
    return "\n".join(f"{role} {name}:\n{value}" for role, values in sides for name, value in values.items())


BatchEvent = Result | Trace | Remark | Shown | Advanced


def run_batch(work: BatchWork, slot: WorkerSlot, emit: Callable[[BatchEvent], None]) -> None:
    spec = work.batch.spec
    if work.batch.is_conversion:
        from suiterun.conversion.job import check_conversion  # It imports onnx.

        emit(check_conversion(work.batch, slot))
        return
    if work.batch.target.compile_only:
        for _ in work.batch.cases:  # A stop may have settled its one job already.
            emit(compile_job(work.batch, slot))
        return
    if spec.inputs.is_streamed and slot.current and slot.current.served:
        slot.drop_worker()  # Otherwise a crash would be confirmed in a fresh one, by running all draws again.
    session = RemoteSession(slot, spec.load, spec.name, work.profile, shares_cores=spec.inputs.is_streamed)
    with closing(BatchChecks(work, session, emit)) as checks:
        for result in checks.results(RecoveringRunner(session)):
            emit(result)
        session.give_up_ahead()
    if work.profile and (found := collect_profile(session, spec.name)):
        emit(found)
