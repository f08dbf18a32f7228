"""Computes reference outputs once, into the cache, for every target to be judged against."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from suiterun.checks.check import Check, Outcome, Retries, run_checks
from suiterun.checks.feeds import Step, feeds_of
from suiterun.checks.judges import NO_OBJECTION, Answer, Verdict
from suiterun.checks.oracles import Expected, ReferenceFailed
from suiterun.checks.runner import RecoveringRunner
from suiterun.errors import InputError
from suiterun.plan.job_specs import ALWAYS_RETRIED
from suiterun.plan.jobs import Case, InputSpec, LoadSpec
from suiterun.storage.cache import Cache
from suiterun.storage.contents import FileChanged
from suiterun.storage.files import File, digest_of, digest_of_bytes
from suiterun.tensors import wire
from suiterun.tensors.raw import Values
from suiterun.values.compare import compare
from suiterun.values.tolerance import Tolerance
from suiterun.workers.faults import Aborted
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

_NO_INPUTS = "its inputs could not be made"


class ReferenceWork(Struct, frozen=True):
    label: str
    load: LoadSpec
    inputs: InputSpec
    cases: tuple[Case, ...]
    runtime: str  # A digest of the runtime's identity, and of suiterun's build.
    retries: int = 0


def compute_references(work: ReferenceWork, slot: WorkerSlot, emit: Callable[[Expected], None]) -> None:
    load, cache = work.load, slot.cache
    loading = load.target.for_backend(), load.shapes, load.ranges, load.fed_initializers
    common = digest_of("reference", load.model.digest, loading, work.runtime)
    entries: dict[str, tuple[File, ...]] = {}  # By case.

    def uncached() -> Iterator[Check]:
        for case in work.cases:
            if slot.aborted.is_set():
                raise Aborted
            try:
                check, keys = _missing_draws(work, case, common, cache)
            except InputError:
                emit(Expected(case.name, problem=_NO_INPUTS))
                continue
            entries[case.name] = tuple(File(cache.path(key)) for key in keys)
            if check.draws:
                yield check
            else:
                emit(Expected(case.name, entries[case.name]))

    runner = RecoveringRunner(RemoteSession(slot, load, work.label))
    for outcome in run_checks(uncached(), runner, Retries(work.retries, ALWAYS_RETRIED)):
        case = outcome.check.name
        if outcome.error:
            emit(Expected(case, problem=_problem(outcome, load.target.name), log=outcome.log))
        else:
            emit(Expected(case, entries[case]))


def _missing_draws(work: ReferenceWork, case: Case, common: str, cache: Cache) -> tuple[Check, list[str]]:
    """A check that puts them in the cache, and the key of every draw."""
    feeds, is_random = feeds_of(work.inputs, case, cache.contents), work.load.model.facts.random
    keys: list[str] = []
    missing: list[int] = []
    made: dict[int, Step] = {}
    for draw in range(work.inputs.repeats):
        step = feeds.step(draw)
        # Keyed by the inputs' own bytes, so that no change of rule, file or generator can go unnoticed.
        keys.append(digest_of_bytes([common.encode(), *wire.encode({}, step.feeds)]))
        if cache.get(keys[draw]) is None:
            made = made or {draw: step}
            missing += [draw, draw] if is_random else [draw]
    return Check(feeds, judges=[_Caching(cache, keys, is_random)], draws=missing, name=case.name, made=made), keys


class _Caching:
    """A model with random operators runs each draw twice, and must repeat itself."""

    def __init__(self, cache: Cache, keys: list[str], must_repeat: bool) -> None:
        self._cache, self._keys, self._must_repeat = cache, keys, must_repeat
        self._first: dict[int, Values] = {}

    def judge(self, answer: Answer) -> Verdict:
        if self._must_repeat:
            if answer.draw not in self._first:
                self._first[answer.draw] = answer.outputs
                return NO_OBJECTION
            _require_repeat(self._first.pop(answer.draw), answer.outputs)
        self._cache.put(self._keys[answer.draw], wire.encode({}, answer.outputs))
        return NO_OBJECTION


def _require_repeat(first: Values, second: Values) -> None:
    if differing := compare(second, first, dict.fromkeys(first, Tolerance()), {}).wrong:
        raise ReferenceFailed(
            f"gives another {', '.join(differing)} each time, because the model has random operators. Under `inputs`, "
            "set whatever scales its noise to 0; or use `reference: none` with `checks`"
        )


def _problem(outcome: Outcome, target: str) -> str:
    if fault := outcome.fault:
        return f"the reference ({target}) failed with `{fault.cause}`, so nothing was tested: {fault.message}"
    if isinstance(outcome.error, ReferenceFailed):
        return f"the reference ({target}) {outcome.error}"
    return str(outcome.error) if isinstance(outcome.error, FileChanged) else _NO_INPUTS
