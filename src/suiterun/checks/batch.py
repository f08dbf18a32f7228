"""Runs a batch, here or on a cluster's node. It gives exactly one Result a case."""

from collections.abc import Callable
from contextlib import closing

from msgspec import Struct
from msgspec.structs import replace

from suiterun.checks.check import Check, Retries, run_checks
from suiterun.checks.coverage import Coverage
from suiterun.checks.feeds import feeds_of
from suiterun.checks.further import ByKindOfDraw, JudgesFurther
from suiterun.checks.judges import AllOf, Answer, HasProperties, Judge, MatchesExpected, Observer, lacks_rank_0
from suiterun.checks.opinions import Doubting, Panel
from suiterun.checks.oracles import NO_ORACLE, Expected, NoAnswers, Oracle, ReferenceOutputs, StoredOutputs
from suiterun.checks.profiles import Remark, Trace, collect_profile
from suiterun.checks.rounding.judge import WithinRounding
from suiterun.checks.rounding.measurer import Measurer
from suiterun.checks.runner import RecoveringRunner
from suiterun.checks.stability import with_reruns
from suiterun.checks.summing_up import result_of
from suiterun.checks.witnesses import Witnesses, on_another
from suiterun.plan.jobs import Batch, Case, LoadSpec
from suiterun.results import ANSWERED, Result
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot


class BatchWork(Struct, frozen=True):
    batch: Batch
    expected: dict[str, Expected] = {}  # By case name.
    profile: bool = False
    show: bool = False


class Shown(Struct, frozen=True):
    """A job's values as text, for `--print`."""

    job: str
    text: str


def run_batch(work: BatchWork, slot: WorkerSlot, emit: Callable[[Result | Trace | Remark | Shown], None]) -> None:
    batch, spec = work.batch, work.batch.spec
    session = RemoteSession(slot, spec.load, spec.name, work.profile)
    with closing(_Checks(work, slot, emit)) as checks:
        retries = Retries(spec.retries, spec.retry_on)
        outcomes = run_checks(map(checks.of, batch.cases), RecoveringRunner(session), retries)
        for case, outcome in zip(batch.cases, outcomes, strict=True):
            result = result_of(outcome, batch, case, slot, checks.stand_in_note(case))
            gaps = checks.coverage.gaps() if result.cause in ANSWERED else ()
            emit(replace(result, gaps=gaps) if gaps else result)
    if work.profile and (found := collect_profile(session, spec.name)):
        emit(found)


class _Checks:
    """Puts each case's feeds, oracle and judges together."""

    def __init__(self, work: BatchWork, slot: WorkerSlot, emit: Callable[[Shown], None]) -> None:
        self.work, self.spec, self.slot, self.emit = work, work.batch.spec, slot, emit
        spec, rounding = self.spec, self.spec.rounding
        is_watched = work.profile or spec.load.limits.memory or spec.stable
        runs_once = len(work.batch.cases) * spec.inputs.draws == 1 and not is_watched
        if any(expected.stood_in for expected in work.expected.values()):
            rounding = replace(rounding, gives_expected=False)
        self.measurer = Measurer(rounding, spec.load, slot, runs_once=runs_once)
        self.witnesses = Witnesses(slot)
        self.coverage = Coverage(spec, self.witnesses, slot.cache)

    def close(self) -> None:
        self.measurer.close()
        self.slot.close_companions(keep=self.spec.rounding.runtimes)  # The others may hold a GPU's memory.

    def of(self, case: Case) -> Check:
        spec = self.spec
        feeds, (oracle, reference) = feeds_of(spec.inputs, case, self.slot.cache.contents), self._oracle(case)
        if oracle.failure:
            return Check(feeds, oracle)
        finite_from, unordered = None if case.data else oracle.name, spec.inputs.facts.unordered
        fixed = MatchesExpected(
            spec.tolerances, spec.variant, finite_from, not spec.checks, unordered, lacks_rank_0(spec.load, reference)
        )
        other_step = None if case.data else lambda draw: feeds.step(spec.inputs.draws + draw)
        rounding = WithinRounding(fixed, self.measurer, other_step)
        panel = Panel(spec.load.target.name, oracle, reference, lambda: self._second_opinion(reference), self.witnesses)
        properties = [HasProperties(spec.checks)] if spec.checks else []
        judges: list[Judge] = [Doubting(rounding, fixed, panel), *properties]
        if spec.inputs.further:
            further = Doubting(JudgesFurther(rounding, panel, spec.inputs.in_fp16), fixed, panel)
            judges = [ByKindOfDraw(spec.inputs, AllOf(judges), further, properties)]
        judges.insert(0, Observer(self.coverage.see))
        if self.work.show:
            shown = Observer(lambda answer: self.emit(Shown(self.work.batch.job_id(case), _as_text(answer))))
            judges.insert(0, shown)
        check = Check(feeds, oracle, judges, range(spec.inputs.draws))
        if spec.stable:
            return with_reruns(check, spec.stable, spec.inputs, bool(case.data), [rounding, *properties])
        return check

    def stand_in_note(self, case: Case) -> str:
        expected = self.work.expected.get(case.name)
        if not (expected and expected.stood_in and self.spec.stand_in and self._may_stand_in):
            return ""
        return f"{self.spec.stand_in.name} stood in as the reference, because {expected.stood_in}"

    @property
    def _may_stand_in(self) -> bool:
        return self.spec.stand_in is not None and self.spec.stand_in.backend != self.spec.load.target.backend

    def _oracle(self, case: Case) -> tuple[Oracle, LoadSpec | None]:
        """And what it runs."""
        spec, reference = self.spec, self.spec.reference
        if case.data and case.has_outputs:
            return StoredOutputs(case.data, spec.inputs.facts, self.slot.cache.contents), None
        if reference is None:
            return NO_ORACLE, None
        expected = self.work.expected[case.name]
        if expected.problem:
            return NoAnswers(reference.target.name, expected.problem, expected.log), None
        if expected.stood_in and spec.stand_in:
            if not self._may_stand_in:
                problem = f"the reference {expected.stood_in}\nnothing was tested, since a target cannot judge itself"
                return NoAnswers(reference.target.name, problem, ""), None
            reference = on_another(reference, spec.stand_in)
        return ReferenceOutputs(reference.target.name, expected), reference

    def _second_opinion(self, reference: LoadSpec | None) -> LoadSpec | None:
        """It runs the file that gave the expected outputs."""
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
