"""Computes reference outputs once, into the cache, for every target to be judged against."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from suiterun.checks.check import Check, Outcome, Retries, run_check, run_checks
from suiterun.checks.feeds import Step
from suiterun.checks.judges import NO_OBJECTION, Answer, Verdict
from suiterun.checks.oracles import ReferenceFailed, why_stood_in
from suiterun.checks.runner import RecoveringRunner, Runner
from suiterun.compare.outputs import compare
from suiterun.compare.tolerance import Tolerance
from suiterun.errors import InputError
from suiterun.feeds import feeds_of
from suiterun.graph.baked_batch import baked_batch_in
from suiterun.graph.facts import Facts
from suiterun.graph.opening import complaint_about
from suiterun.inputs.feeds import advice_on
from suiterun.references.measuring_ahead import Ahead, measure_ahead
from suiterun.references.store import Expected, References, ReferenceWriter
from suiterun.spec.inputs import InputSpec
from suiterun.spec.job import ALWAYS_RETRIED, Case
from suiterun.spec.loading import LoadSpec, on_another
from suiterun.storage.cache import Cache
from suiterun.storage.contents import FileChanged
from suiterun.storage.files import digest_of, digest_of_bytes, own_build
from suiterun.suite.targets import Target
from suiterun.tensors import wire
from suiterun.tensors.raw import Values
from suiterun.workers.faults import Aborted, Fault
from suiterun.workers.probe import runtime_key
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

_RUNS_FOR_A_RACE = 6
_NO_INPUTS = "its inputs could not be made"


class ReferenceWork(Struct, frozen=True):
    label: str
    load: LoadSpec
    inputs: InputSpec
    cases: tuple[Case, ...]
    runtime: str  # A digest of the runtime's identity, and of suiterun's build.
    retries: int = 0
    stand_in: Target | None = None
    part: int = 0  # Which cut of a long sweep.
    ahead: tuple[Ahead, ...] = ()


def compute_references(work: ReferenceWork, slot: WorkerSlot, emit: Callable[[References], None]) -> None:
    store = ReferenceWriter(slot.cache, digest_of("pack", key_prefix(work.load, work.runtime), work.label, work.part))
    references = store.close({expected.case: expected for expected in _expected(work, slot, store)})
    if due := [own for own in work.ahead if own.is_worthwhile(references, store.seconds)]:
        found = measure_ahead(due, work.load, work.inputs, work.cases, references, slot)
        references = replace(references, measurements=found)
    emit(references)


def _expected(work: ReferenceWork, slot: WorkerSlot, store: ReferenceWriter) -> Iterator[Expected]:
    beyond_it: dict[str, tuple[Expected, Fault]] = {}
    for expected, fault in _Computation(work, slot, store).results():
        if work.stand_in and fault and needs_stand_in(fault, work.load, slot.cache):
            beyond_it[expected.case] = expected, fault
        else:
            yield expected
    if not (beyond_it and work.stand_in):
        return
    companion = slot.companion(work.stand_in)
    instead = replace(
        work,
        load=on_another(work.load, work.stand_in),
        cases=tuple(case for case in work.cases if case.name in beyond_it),
        runtime=digest_of(runtime_key(work.stand_in, companion), own_build()),
    )
    for expected, _ in _Computation(instead, companion, store).results():
        first, fault = beyond_it[expected.case]
        if expected.problem:
            yield replace(first, problem=f"{first.problem}\nstanding in, {expected.problem}")
        else:
            yield replace(expected, stood_in=why_stood_in(work.load, fault))


def needs_stand_in(fault: Fault, reference: LoadSpec, cache: Cache) -> bool:
    """Whether the evaluator is to stand in after this fault. A reference is right to refuse an invalid model."""
    if fault.cause in ("load", "run"):
        return not complaint_about(reference.model, cache)
    return fault.cause in ("unsupported", "crash")


def runs_to_agree(facts: Facts) -> int:
    """How many runs of a reference must give the same outputs, before they are believed."""
    return _RUNS_FOR_A_RACE if facts.accumulates else 2 if facts.random else 1


class _Computation:
    """Computes a batch's expected outputs on one target."""

    def __init__(self, work: ReferenceWork, slot: WorkerSlot, store: ReferenceWriter) -> None:
        self.work, self.slot, self.store, self.prefix = work, slot, store, key_prefix(work.load, work.runtime)
        self.session = RemoteSession(slot, work.load, work.label)
        # On one thread, a race would show only by chance.
        self.session.least_threads = 2 if work.load.model.facts.accumulates else 1

    def results(self) -> Iterator[tuple[Expected, Fault | None]]:
        """Yields each case's expected outputs, or its fault, as soon as that is known."""
        work, runner = self.work, RecoveringRunner(self.session)
        if work.inputs.further:  # They need the session in between, so no case starts before the last has ended.
            for case in work.cases:
                for expected, fault in self._plain([case], runner):
                    yield expected if expected.problem else self._with_further(expected, case), fault
        else:
            yield from self._plain(work.cases, runner)
        self.session.give_up_ahead()
        self.session.unload()

    def _plain(self, cases: Sequence[Case], runner: Runner) -> Iterator[tuple[Expected, Fault | None]]:
        work, entries, ready = self.work, {}, []

        def uncached() -> Iterator[Check]:
            for case in cases:
                try:
                    check, entries[case.name] = self._missing(case, range(work.inputs.repeats))
                except InputError:
                    ready.append(Expected(case.name, problem=_NO_INPUTS))
                    continue
                if check.draws:
                    yield check
                else:
                    ready.append(Expected(case.name, entries[case.name]))

        for outcome in run_checks(uncached(), runner, Retries(work.retries, ALWAYS_RETRIED)):
            case = outcome.check.name
            if outcome.error:
                yield Expected(case, problem=self._problem(outcome), log=outcome.log), outcome.fault
            else:
                yield Expected(case, entries[case]), None
        yield from ((expected, None) for expected in ready)

    def _with_further(self, plain: Expected, case: Case) -> Expected:
        inputs, entries, refused = self.work.inputs, list(plain.draws), {}
        for draw in range(inputs.repeats, inputs.draws):
            try:
                check, [entry] = self._missing(case, [draw])
            except InputError:
                return Expected(case.name, problem=_NO_INPUTS)
            entries.append(entry)
            if check.draws and (outcome := run_check(check, Runner(self.session))).error:
                refused[draw] = f"{self.work.load.target.name} refuses them: {outcome.verdict.message}"
        return replace(plain, draws=tuple(entries), refused=refused)

    def _missing(self, case: Case, draws: Sequence[int]) -> tuple[Check, tuple[str, ...]]:
        """A check that puts those that the cache lacks into it, and the key of every draw."""
        if self.slot.aborted.is_set():
            raise Aborted
        cache, runs = self.slot.cache, runs_to_agree(self.work.load.model.facts)
        feeds = feeds_of(self.work.inputs, case, cache.contents)
        keys: dict[int, str] = {}
        missing: list[int] = []
        made: dict[int, Step] = {}
        for draw in draws:
            step = feeds.step(draw)
            keys[draw] = key_of(self.prefix, step.feeds)
            if not self.store.has(keys[draw]):
                made = made or {draw: step}
                missing += [draw] * runs
        judges = [_Caching(self.store, self.session, keys, runs)]
        check = Check(feeds, judges=judges, draws=missing, name=case.name, made=made, may_run_ahead=runs == 1)
        return check, tuple(keys.values())

    def _problem(self, outcome: Outcome) -> str:
        if outcome.fault or isinstance(outcome.error, ReferenceFailed):
            return problem_of(outcome, self.work.load, None if self.work.cases[0].data else self.work.inputs)
        return str(outcome.error) if isinstance(outcome.error, FileChanged) else _NO_INPUTS


def problem_of(outcome: Outcome, load: LoadSpec, drawn: InputSpec | None) -> str:
    """Why a reference gave nothing, with advice if the inputs were `drawn`."""
    target = load.target.name
    if not (fault := outcome.fault):
        return f"the reference ({target}) {outcome.error}"
    problem = f"the reference ({target}) failed with `{fault.cause}`, so nothing was tested: {fault.message}"
    if fault.cause != "run" or outcome.draw is None:
        return problem
    with suppress(InputError):
        if baked := baked_batch_in(load.model, outcome.check.feeds.step(outcome.draw).feeds):
            return f"{baked}\n{problem}"
    return "\n".join([problem, *(advice_on(drawn, fault.message) if drawn else ())])


def key_prefix(load: LoadSpec, runtime: str) -> str:
    loading = load.target.for_backend(), load.shapes, load.ranges, load.fed_initializers
    return digest_of("reference", load.model.digest, loading, runtime)


def key_of(prefix: str, feeds: Values) -> str:
    """Returns a cache key from the inputs' own bytes, so that no change of rule, file or generator is missed."""
    return digest_of_bytes([prefix.encode(), *wire.encode({}, feeds)])


class _Caching:
    """Stores each draw's outputs, once so many `runs` of it have agreed."""

    def __init__(self, store: ReferenceWriter, session: RemoteSession, keys: dict[int, str], runs: int) -> None:
        self._store, self._session, self._keys, self._runs = store, session, keys, runs
        self._last: Answer | None = None
        self._agreeing = 0

    def judge(self, answer: Answer) -> Verdict:
        if self._last and self._last.draw == answer.draw:
            require_repeat(self._last.outputs, answer.outputs, self._session.spec.model.facts)
            self._agreeing += 1
        else:
            self._agreeing = 1
        self._last = answer if self._agreeing < self._runs else None
        if not self._last:
            self._store.put(self._keys[answer.draw], wire.encode({}, answer.outputs), self._session.run_seconds)
        return NO_OBJECTION


def require_repeat(first: Values, second: Values, facts: Facts) -> None:
    if not (differing := compare(second, first, dict.fromkeys(first, Tolerance()), {}).wrong):
        return
    words = f"gives another {', '.join(differing)} each time"
    if not facts.random:
        raise ReferenceFailed(f"does not repeat itself: it {words}, so it may have a race; choose another `reference`")
    raise ReferenceFailed(
        f"{words}, because the model has random operators. Under `inputs`, "
        "set whatever scales its noise to 0; or use `reference: none` with `checks`"
    )
