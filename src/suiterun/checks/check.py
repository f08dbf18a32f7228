"""The one function that runs a model and judges it: for a batch, a reference, a recording, triage and latency."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, get_type_hints

from msgspec import Struct

from suiterun.checks.feeds import Feeds, GivenFeeds, Step
from suiterun.checks.judges import NO_OBJECTION, Answer, Judge, Observer, Verdict
from suiterun.checks.lookahead import Lookahead
from suiterun.checks.oracles import NO_ORACLE, LeftOut, Oracle, ReferenceFailed
from suiterun.checks.runner import Draw, Runner
from suiterun.errors import InputError
from suiterun.expressions import ExpressionError
from suiterun.results.records import Attempt, Cause, Figures
from suiterun.results.warnings import TypedWarning, of_kind
from suiterun.tensors.raw import Values
from suiterun.workers.faults import Fault
from suiterun.workers.offload import Placement
from suiterun.workers.session import Memory, RemoteSession

_FAILURES = (Fault, InputError, ReferenceFailed, ExpressionError)
_EVEN_WITHOUT_REFERENCE = ("crash", "timeout", "cancelled")
_MOST_WARNINGS = 50
_NUMBERS = [name for name, kind in get_type_hints(Figures).items() if kind in (float | None, int | None)]


class Check(Struct):
    """One job's inputs, expected outputs and judges. The draws run in the order given, until a judge objects."""

    feeds: Feeds
    oracle: Oracle = NO_ORACLE
    judges: Sequence[Judge] = ()
    draws: Sequence[int] = (0,)
    name: str = ""
    made: dict[int, Step] = {}  # Draws that the caller has made already.
    may_refuse: Callable[[int], bool] = lambda _: False  # The draws for which a `run` error does not count.
    weighs: bool = False  # Answers say how large the worker is.
    may_run_ahead: bool = False  # No draw depends on an answer, and no judge on the worker being idle.

    def steps_from(self, position: int) -> Iterator[Step | None]:
        for draw in self.draws[position:]:
            if not self.may_run_ahead:
                yield None
            elif self.oracle.wants(draw):
                yield self.made.get(draw) or self.made.setdefault(draw, self.feeds.step(draw))


class Retries(NamedTuple):
    most: int = 0
    causes: Collection[str] = ()


_NO_RETRIES = Retries()


class Outcome(Struct):
    check: Check
    verdict: Verdict = NO_OBJECTION  # The objection, if there is one.
    error: Exception | None = None  # What kept it from being judged.
    draw: int | None = None  # The one that failed.
    had_inputs: bool = False
    placement: Placement | None = None  # None if the target was never asked.
    load_seconds: float | None = None  # None if the model was loaded already.
    seconds: float = 0.0
    largest: dict[str, float] = {}  # Of each figure that is a number, over the draws.
    excused: bool = False
    judged: list[float] = []  # For each further draw, the share of its values.
    left_out: dict[int, str] = {}  # Further draws, with the reason.
    note: str = ""  # What a judge said of a pass.
    log: str = ""
    warnings: list[TypedWarning] = []
    earlier_tries: tuple[Attempt, ...] = ()

    @property
    def cause(self) -> Cause | None:
        return self.verdict.cause

    @property
    def fault(self) -> Fault | None:
        return self.error if isinstance(self.error, Fault) else None

    @property
    def figures(self) -> dict[str, Any]:
        """The fields of `Figures`, over all the draws."""
        of_objection = {name: getattr(self.verdict, name) for name in Figures.__struct_fields__}
        return of_objection | self.largest | {"excused": self.excused and not self.cause}

    def add_figures(self, verdict: Verdict) -> None:
        for name in _NUMBERS:
            if (figure := getattr(verdict, name)) is not None:
                self.largest[name] = max(self.largest.get(name, 0), figure)
        if verdict.judged is not None:
            self.judged.append(verdict.judged)

    def warn(self, warnings: Iterable[TypedWarning]) -> None:
        for warning in warnings:
            if warning not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
                self.warnings.append(warning)


def run_checks(checks: Iterable[Check], runner: Runner, retries: Retries = _NO_RETRIES) -> Iterator[Outcome]:
    """Yields one outcome for each check, in order.

    While the worker computes one check, this judges the one before, and makes and sends the inputs of those after. An
    answer that has come is judged before anything that can take long or be stopped.
    """
    lookahead = Lookahead(checks, runner.session)
    # A retry takes a new worker. A fault in a run behind it would be lost with the old one.
    supply = _no_supply if retries.most else lookahead.supply
    tries = (_Try(check, supply) for check in lookahead)
    unjudged: _Try | None = None
    current = next(tries, None)
    while current:
        if unjudged and not current.can_start_at_once(runner):
            yield unjudged.conclude()
            unjudged = None
        try:
            current.start(runner)
        finally:
            if unjudged:
                yield unjudged.conclude()
        current.supply()
        # The next check is taken now, or the lookahead would pass it over.
        following = next(tries, None) if current.is_at_last_draw else None
        current.finish(runner)
        unjudged = _last_try(current, runner, retries) if retries.most else current
        current = following or next(tries, None)
    if unjudged:
        yield unjudged.conclude()


def _no_supply(_: Check, __: int) -> None:
    pass


def run_check(check: Check, runner: Runner) -> Outcome:
    [outcome] = run_checks([check], runner)
    return outcome


def outputs_of(session: RemoteSession, step: Step) -> Values:
    """Runs one step and returns its outputs. Raises Fault or InputError."""
    answers: list[Answer] = []
    if error := run_check(Check(GivenFeeds([step]), judges=[Observer(answers.append)]), Runner(session)).error:
        raise error
    return answers[0].outputs


def _last_try(attempt: "_Try", runner: Runner, retries: Retries) -> "_Try":
    while True:
        outcome = attempt.conclude()
        is_due = outcome.cause in retries.causes and len(outcome.earlier_tries) < retries.most
        if not (outcome.cause and is_due and runner.may_retry(outcome.fault)):
            return attempt
        failed = Attempt(cause=outcome.cause, message=outcome.verdict.message, log=outcome.log)
        attempt = _Try(outcome.check)
        attempt.outcome.earlier_tries = (*outcome.earlier_tries, failed)
        attempt.start(runner)
        attempt.finish(runner)


class _Try:
    """One try at one check. Creating it makes the first inputs."""

    def __init__(self, check: Check, supply: Callable[[Check, int], None] = _no_supply) -> None:
        self.check, self.outcome, self._supply = check, Outcome(check), supply
        self._position = 0  # Of the next draw.
        self._unjudged: tuple[Draw, Values, Memory] | None = None
        self._loads_before = 0
        self._draw = self._next_draw()

    def can_start_at_once(self, runner: Runner) -> bool:
        return self._draw is not None and runner.session.is_loaded_for(self._draw.step.feeds)

    def start(self, runner: Runner) -> None:
        if self._draw:
            self._loads_before = runner.session.loads
            runner.start(self._draw)

    def supply(self) -> None:
        if self._draw and self.check.may_run_ahead:
            self._supply(self.check, self._position)

    @property
    def is_at_last_draw(self) -> bool:
        return self._position >= len(self.check.draws)

    def finish(self, runner: Runner) -> None:
        """Runs every draw, and judges all but the last."""
        while self._draw:
            self._receive(self._draw, runner)
            self._draw = None
            if self._position < len(self.check.draws):
                self.conclude()
                self._draw = self._next_draw()
                self.start(runner)
                self.supply()

    def conclude(self) -> Outcome:
        answered, self._unjudged = self._unjudged, None
        if answered:
            try:
                self._judge(*answered)
            except LeftOut as reason:
                self.outcome.left_out[answered[0].number] = str(reason)
            except _FAILURES as error:
                self._blame(error)
            if self.outcome.cause:
                blamed = self.outcome.verdict.draw
                self.outcome.draw = answered[0].number if blamed is None else blamed
        return self.outcome

    def _next_draw(self) -> Draw | None:
        check, outcome = self.check, self.outcome
        while self._position < len(check.draws) and not outcome.cause:
            number = check.draws[self._position]
            self._position += 1
            try:
                step = check.made.pop(number, None) or check.feeds.step(number)
                outcome.had_inputs = True
                check.oracle.prepare(number, step)
            except LeftOut as reason:
                outcome.left_out[number] = str(reason)
            except _FAILURES as error:
                self._blame(error)
            else:
                outcome.warn(of_kind("input", [*step.notes, *check.oracle.notes]))
                return Draw(check.feeds, number, step)
        return None

    def _receive(self, draw: Draw, runner: Runner) -> None:
        outcome, session = self.outcome, runner.session
        try:
            self._unjudged = draw, runner.finish(), session.memory() if self.check.weighs else Memory()
            outcome.seconds += session.run_seconds
            outcome.log = draw.step.publishable(session.take_log())
        except _FAILURES as error:
            if isinstance(error, Fault) and error.phase == "run":
                error.reword(draw.step.publishable)
            if not (isinstance(error, Fault) and error.cause == "run" and self.check.may_refuse(draw.number)):
                self._blame(error)
                outcome.draw = draw.number
        outcome.placement = session.placement
        if session.loads > self._loads_before:
            outcome.load_seconds = session.load_seconds
        outcome.warn(runner.take_warnings())

    def _judge(self, draw: Draw, outputs: Values, memory: Memory) -> None:
        outcome = self.outcome
        answer = Answer(draw.number, draw.step, outputs, self.check.oracle.expected(draw.number), memory)
        for judge in self.check.judges:
            verdict = judge.judge(answer)
            outcome.warn(verdict.warnings)
            outcome.add_figures(verdict)
            if verdict.cause:
                outcome.verdict = verdict
                return
            outcome.excused |= verdict.excused
            outcome.note = outcome.note or verdict.message

    def _blame(self, error: Exception) -> None:
        outcome = self.outcome
        outcome.error = error.with_traceback(None)  # Its frames would keep the tensors.
        if isinstance(error, Fault):
            failure = self.check.oracle.failure() or self.check.oracle.doubt_about(error)
            outcome.verdict = _verdict_on(error, failure)
            outcome.log = failure.log if failure and outcome.cause == "reference" else error.log
        elif isinstance(error, ReferenceFailed):
            outcome.verdict, outcome.log = Verdict("reference", str(error)), error.log
        else:
            outcome.verdict = Verdict("input", str(error).encode(errors="backslashreplace").decode())


def _verdict_on(fault: Fault, no_answers: ReferenceFailed | None) -> Verdict:
    if no_answers and fault.cause in _EVEN_WITHOUT_REFERENCE:
        return Verdict(fault.cause, f"{fault.message}\n{no_answers}")
    if no_answers:  # The model or its inputs may be invalid.
        return Verdict("reference", f"{no_answers}\nthe target failed too, with `{fault.cause}`: {fault.message}")
    if fault.lacks == "carrier":
        return Verdict("input", f"{fault.message}; the target is not at fault")
    return Verdict(fault.cause, fault.message)
