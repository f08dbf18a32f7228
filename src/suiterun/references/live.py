"""The reference of a streamed job. It computes each draw in a worker of its own, while the target does."""

from concurrent.futures import Future, ThreadPoolExecutor, wait

from suiterun.checks.check import Check, Outcome, Retries, run_checks
from suiterun.checks.feeds import GivenFeeds, Step
from suiterun.checks.judges import Answer, Observer
from suiterun.checks.oracles import Oracle, ReferenceFailed, why_stood_in
from suiterun.checks.runner import Runner
from suiterun.references.computing import key_of, key_prefix, needs_stand_in, problem_of, require_repeat, runs_to_agree
from suiterun.spec.job import ALWAYS_RETRIED, JobSpec
from suiterun.spec.loading import LoadSpec, on_another
from suiterun.storage.files import digest_of, own_build
from suiterun.tensors import wire
from suiterun.tensors.raw import Values
from suiterun.tensors.types import from_bits
from suiterun.workers.probe import runtime_key
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot


class LiveReference(Oracle):
    load: LoadSpec

    def __init__(self, spec: JobSpec, slot: WorkerSlot, role: str = "reference") -> None:
        assert spec.reference
        self._spec, self._slot, self._role = spec, slot, role
        self._room = 0 if slot.cache.temporary else slot.cache.room_for_a_job
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[Values] | None = None
        self._may_be_replaced = True  # No answer has been given yet.
        self._use(spec.reference)

    def _use(self, load: LoadSpec) -> None:
        self.name, self.load, self._prefix = load.target.name, load, ""
        slot = self._slot.companion(load.target, self._role)
        self._session = RemoteSession(slot, load, self._spec.name, shares_cores=True)

    def close(self) -> None:
        self._thread.shutdown()

    def prepare(self, draw: int, step: Step) -> None:
        self._pending = self._thread.submit(self.outputs_for, step.as_reference())
        if self._slot.takes_turns(self.load.target, self._spec.load.target):
            wait([self._pending])

    def expected(self, draw: int) -> Values:
        assert self._pending
        return self._pending.result()

    def failure(self) -> ReferenceFailed | None:
        error = self._pending.exception() if self._pending else None
        return error if isinstance(error, ReferenceFailed) else None

    def correct(self, draw: int, step: Step, outputs: Values) -> None:
        """Stores the right outputs and ends the job, since the earlier ones have been counted or carried."""
        self._slot.cache.put(self._key(step), wire.encode({}, outputs))
        raise ReferenceFailed(f"the reference ({self.name}) had given other outputs before; it may have a race")

    def outputs_for(self, step: Step) -> Values:
        """Computes one step's outputs. No prepared draw may be under way. Raises ReferenceFailed."""
        if (stored := self._slot.cache.get(key := self._key(step))) is not None:
            self._may_be_replaced = False
            return wire.decode(stored, from_bits)[1]
        answers: list[Answer] = []
        outcome = self._run(step, answers)
        if outcome.error:
            return self._from_stand_in(step, outcome)
        self._may_be_replaced, outputs = False, answers[-1].outputs
        parts = wire.encode({}, outputs)
        self._room -= sum(map(len, parts))
        if self._room >= 0:
            self._slot.cache.put(key, parts)
        return outputs

    def _key(self, step: Step) -> str:
        if not self._prefix:
            runtime = digest_of(runtime_key(self.load.target, self._session.slot), own_build())
            self._prefix = key_prefix(self.load, runtime)
        return key_of(self._prefix, step.feeds)

    def _run(self, step: Step, answers: list[Answer]) -> Outcome:
        def keep(answer: Answer) -> None:
            if answer.draw:
                require_repeat(answers[-1].outputs, answer.outputs, self.load.model.facts)
            answers.append(answer)

        runs = runs_to_agree(self.load.model.facts)
        check = Check(GivenFeeds([step] * runs), judges=[Observer(keep)], draws=range(runs))
        [outcome] = run_checks([check], Runner(self._session), Retries(self._spec.retries, ALWAYS_RETRIED))
        return outcome

    def _from_stand_in(self, step: Step, failed: Outcome) -> Values:
        spec, fault = self._spec, failed.fault
        if not (fault or isinstance(failed.error, ReferenceFailed)):
            assert failed.error
            raise failed.error
        problem = problem_of(failed, self.load, None if spec.inputs.samples else spec.inputs)
        is_due = self._may_be_replaced and fault and needs_stand_in(fault, self.load, self._slot.cache)
        if not (is_due and fault and spec.stand_in and spec.stand_in.backend != spec.load.target.backend):
            raise ReferenceFailed(problem, failed.log)
        usual, self._may_be_replaced = self.load, False
        self._use(on_another(usual, spec.stand_in))
        try:
            outputs = self.outputs_for(step)
        except ReferenceFailed as error:
            self._use(usual)
            raise ReferenceFailed(f"{problem}\nstanding in, {error}", failed.log) from None
        self.stood_in = why_stood_in(usual, fault)
        return outputs
