"""Puts the judges of one streamed job together, and adds what they have counted to its result."""

import time
from collections.abc import Callable

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from suiterun.checks.check import Outcome
from suiterun.checks.feeds import Feeds, Step
from suiterun.checks.judges import Answer, Judge, Observer
from suiterun.checks.second_opinion import Parties, SecondOpinion
from suiterun.compare.rows import Rows
from suiterun.references.live import LiveReference
from suiterun.results.records import Result, Stepped
from suiterun.rounding.judge import WithinRounding
from suiterun.samples.judge import EverySample, SampleJudges
from suiterun.samples.ranking import Ranked
from suiterun.spec.inputs import InputSpec
from suiterun.steps.feeds import SteppedFeeds
from suiterun.steps.judge import WithinDrift

_SECONDS_BETWEEN_NEWS = 0.5
_ROWS_OF_TOKENS = 64


class Advanced(Struct, frozen=True):
    """How far a long job has come."""

    job: str
    done: int
    total: int
    unit: str


class StreamedJob:
    """A job with `samples` or `steps`. It wraps the job's feeds, so that it knows what was running at a fault."""

    def __init__(self, job: str, inputs: InputSpec, feeds: Feeds, tell: Callable[[Advanced], None]) -> None:
        self._job, self._inputs, self._feeds, self._tell = job, inputs, feeds, tell
        self._samples: EverySample | None = None
        self._rows: Rows | None = None
        self._draw = 0
        self._tokens: dict[int, tuple[tuple[int, ...], ...]] = {}  # Of the first start.
        self._next_news = time.monotonic() + _SECONDS_BETWEEN_NEWS

    def step(self, draw: int) -> Step:
        self._draw, self._rows = draw, None
        step = self._feeds.step(draw)
        self._rows = step.rows
        return step

    def judges(self, rounding: WithinRounding, parties: Parties, ranked: Ranked | None) -> list[Judge]:
        inputs, fixed = self._inputs, rounding.fixed
        if inputs.steps and isinstance(parties.oracle, LiveReference):
            judges = SampleJudges(
                fixed,
                SecondOpinion(WithinDrift(rounding, parties.oracle.outputs_for, inputs.steps), fixed, parties),
                None,
            )
        else:
            judges = SampleJudges(fixed, rounding._replace(explains=False), SecondOpinion(rounding, fixed, parties))
        if not inputs.samples:
            return [Observer(self._advance), judges.deciding, *([ranked] if ranked else [])]
        self._samples = EverySample(judges, ranked, inputs.draws)
        return [Observer(self._advance), self._samples]

    def _advance(self, answer: Answer) -> None:
        inputs, rows = self._inputs, answer.step.rows
        if isinstance(self._feeds, SteppedFeeds) and inputs.steps:
            self._feeds.advance(answer.step, answer.outputs, answer.expected)
            if answer.draw == inputs.steps.count - 1:
                self._tokens = {0: self._latest_tokens()}
        if time.monotonic() < self._next_news:
            return
        self._next_news = time.monotonic() + _SECONDS_BETWEEN_NEWS
        if rows and inputs.samples and not inputs.steps:
            self._tell(Advanced(self._job, rows.samples[-1].number, inputs.samples.count, "samples"))
        else:
            self._tell(Advanced(self._job, answer.draw + 1, inputs.draws, "steps"))

    def _latest_tokens(self) -> tuple[tuple[int, ...], ...]:
        """Returns the tokens chosen so far. Private prompts give none, since a decoder may repeat or translate them."""
        is_shown = not self._inputs.has_private_samples
        chosen = self._feeds.tokens if is_shown and isinstance(self._feeds, SteppedFeeds) else []
        rows = min(self._rows.real or _ROWS_OF_TOKENS, _ROWS_OF_TOKENS) if self._rows else _ROWS_OF_TOKENS
        return tuple(map(tuple, np.transpose(chosen)[:rows].tolist())) if chosen else ()

    def completed(self, result: Result, outcome: Outcome) -> Result:
        steps, draw = self._inputs.steps, self._draw if outcome.draw is None else outcome.draw
        never_ran = draw == 0 and outcome.fault is not None and outcome.fault.phase != "run"
        is_at_a_draw = result.cause not in (None, "input") and draw >= 0 and not never_ran
        if self._samples:
            failing = self._rows if is_at_a_draw and result.cause != "mismatch" else outcome.verdict.rows
            message = f"{result.message}\nit was at {failing}" if failing else result.message
            result = replace(result, message=message, samples=self._samples.summary(failing))
        if not steps:
            return result
        if not is_at_a_draw:
            return replace(result, steps=Stepped(steps.count, tokens=self._tokens.get(0, ())))
        start, index = divmod(draw, steps.count)
        tokens = self._latest_tokens() if start == self._draw // steps.count else self._tokens.get(start, ())
        stepped = Stepped(steps.count, index + 1, start, tokens)
        return replace(result, message=f"step {index + 1}: {result.message}", steps=stepped)
