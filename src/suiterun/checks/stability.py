"""`stable`: runs a job's first inputs again and again, between other inputs, and holds each run to the first.

Its runs have the negative draw numbers: an odd one has the other inputs, and the even one after it the first ones.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from suiterun.checks.check import Check
from suiterun.checks.feeds import Feeds, Step
from suiterun.checks.judges import NO_OBJECTION, AllOf, Answer, Judge, Verdict
from suiterun.checks.oracles import Oracle
from suiterun.compare.measures import tensors_in
from suiterun.compare.positions import same_bits
from suiterun.errors import some
from suiterun.graph.decoders import TOKENS
from suiterun.results.warnings import TypedWarning
from suiterun.spec.inputs import InputSpec
from suiterun.spec.job import Stability
from suiterun.tensors.raw import Values
from suiterun.workers.session import Memory, RemoteSession

_WARM_UP = 2  # Runs in which a healthy runtime's arenas still grow.
_USUAL_GROWTH = 64 << 20
_BLIND_ON_GPU = TypedWarning(
    "coverage", "`stable` did not watch the GPU's memory, since the driver does not give the worker's"
)


class SessionGrowth:
    """Watches how far a worker grows over all the shapes of one session, as a cache for each shape makes it.

    The session's last job answers for that, so that the same job is red on every night.
    """

    def __init__(self, session: RemoteSession, last_case: str) -> None:
        self._session, self._last_case, self._loads = session, last_case, 0
        self._largest: list[list[int]] = []  # The sizes of inputs that no earlier job's had covered.
        self._latest, self._grown = Memory(), _NO_GROWTH
        self._jobs = self._carried = 0

    def after_job(self, answer: Answer, wanted: Stability) -> Verdict | None:
        """Takes a job's last answer."""
        if self._session.loads != self._loads:
            self._loads, self._largest, self._jobs = self._session.loads, [], 0
            self._latest, self._grown = answer.memory, _NO_GROWTH
        change = _growth(self._latest, answer.memory)
        sizes = [size for tensor in tensors_in(answer.step.feeds) for size in tensor.shape]
        if not any(all(map(operator.le, sizes, earlier)) for earlier in self._largest):
            self._largest.append(sizes)
            change = {place: min(own, 0) for place, own in change.items()}  # A larger shape rightly needs more.
        self._grown = {place: self._grown[place] + own for place, own in change.items()}
        self._latest, self._jobs, self._carried = answer.memory, self._jobs + 1, max(self._carried, _carried(answer))
        when = f"over the {self._jobs:,} shapes of its session"
        return _if_too_much(self._grown, when, wanted, self._carried) if answer.step.name == self._last_case else None

    def is_blind_on_gpu(self, answer: Answer) -> bool:
        return answer.memory.on_gpu is None and self._session.slot.is_on_gpu(self._session.spec.target)


def _growth(before: Memory, after: Memory) -> dict[str, int]:
    """Returns the bytes that a worker has gained, by where it holds them."""
    on_gpu = 0 if before.on_gpu is None or after.on_gpu is None else after.on_gpu - before.on_gpu
    return {"the worker": after.on_host - before.on_host, "the worker's memory on the GPU": on_gpu}


_NO_GROWTH = _growth(Memory(), Memory())


def _carried(answer: Answer) -> int:
    return sum(own.nbytes for side in (answer.step.feeds, answer.outputs) for own in tensors_in(side))


def _if_too_much(growth: dict[str, int], when: str, wanted: Stability, carried: int) -> Verdict | None:
    what, grown = max(growth.items(), key=operator.itemgetter(1))
    if grown <= (most := wanted.max_growth or max(_USUAL_GROWTH, 4 * carried)):
        return None
    by, allowed = (f"{size / 2**20:,.1f} MiB" for size in (grown, most))
    return Verdict(message=f"{what} has grown by {by} {when}, over the `max_growth` of {allowed}")


def with_reruns(
    check: Check,
    wanted: Stability,
    inputs: InputSpec,
    is_stored: bool,
    reruns: Sequence[Judge],
    growth: SessionGrowth | None = None,
) -> Check:
    """Adds the runs of `stable` to a check. The judges in `reruns` get each run that differs from the first."""
    return replace(
        check,
        feeds=_Feeds(check.feeds, inputs.draws, is_stored),
        oracle=_OnlyOwnDraws(check.oracle),
        judges=[_Steady(wanted, AllOf(check.judges), reruns, inputs.facts.random, growth)],
        draws=[*check.draws, *range(-1, -2 * wanted.runs - 1, -1)],
        may_refuse=_is_between,  # No reference has found them valid.
        weighs=True,
    )


def _is_between(draw: int) -> bool:
    return draw < 0 and draw % 2 == 1


def describe_run(draw: int, wanted: Stability) -> str:
    return f"{'before' if _is_between(draw) else 'in'} run {(1 - draw) // 2} of {wanted.runs} with the same inputs"


class _Feeds(NamedTuple):
    own: Feeds
    draws: int
    is_stored: bool

    def step(self, draw: int) -> Step:
        first = self.own.step(max(draw, 0))
        if not _is_between(draw):
            return first
        other = first if self.is_stored else self.own.step(self.draws - draw)
        return other_values(first) if same_bits(other.feeds, first.feeds) else other


def other_values(step: Step, distance: int = 1) -> Step:
    """Returns other inputs of the same shapes, where nothing is drawn. Floats and tokens change places."""

    def rolled(name: str, value: Any) -> Any:
        may_move = isinstance(value, np.ndarray) and value.ndim and (value.dtype.kind == "f" or name == TOKENS)
        return np.roll(value, distance) if may_move and "mask" not in name.lower() else value

    return step._replace(feeds={name: rolled(name, value) for name, value in step.feeds.items()})


class _OnlyOwnDraws(Oracle):
    def __init__(self, own: Oracle) -> None:
        self._own, self.name = own, own.name

    def prepare(self, draw: int, step: Step) -> None:
        if draw >= 0:
            self._own.prepare(draw, step)
        self.name, self.notes = self._own.name, self._own.notes

    def expected(self, draw: int) -> Values | None:
        return self._own.expected(draw) if draw >= 0 else None


class _Steady:
    def __init__(
        self, wanted: Stability, usual: Judge, reruns: Sequence[Judge], is_random: bool, growth: SessionGrowth | None
    ) -> None:
        self._wanted, self._usual, self._reruns, self._is_random = wanted, usual, reruns, is_random
        self._session_growth = growth
        self._first: Answer | None = None
        self._sizes: list[Memory] = []  # The worker's, after each run.

    def judge(self, answer: Answer) -> Verdict:
        if answer.draw == 0:
            self._first, self._sizes = answer, [answer.memory]
        if answer.draw >= 0:
            return self._usual.judge(answer)
        if _is_between(answer.draw):
            return NO_OBJECTION
        self._sizes.append(answer.memory)
        objection = self._against_first(answer) or (len(self._sizes) > self._wanted.runs and self._growth(answer))
        if objection:
            return replace(objection, cause="unstable")
        is_blind = self._session_growth and self._session_growth.is_blind_on_gpu(answer)
        return Verdict(warnings=(_BLIND_ON_GPU,)) if is_blind else NO_OBJECTION

    def _against_first(self, answer: Answer) -> Verdict | None:
        first = self._first
        assert first
        changed = [name for name, value in first.outputs.items() if not same_bits(answer.outputs.get(name), value)]
        expected = first.outputs if first.expected is None and not self._is_random else first.expected
        for judge in self._reruns if changed else ():
            if (verdict := judge.judge(answer._replace(draw=0, expected=expected))).cause:
                return verdict
        if changed and self._wanted.exact:
            return Verdict(message=f"{some(changed)} is within the tolerance, but not the first run's, bit for bit")
        return None

    def _growth(self, answer: Answer) -> Verdict | None:
        grown = _growth(self._sizes[min(_WARM_UP, self._wanted.runs // 2)], self._sizes[-1])
        over_shapes = self._session_growth.after_job(answer, self._wanted) if self._session_growth else None
        return _if_too_much(grown, "since it was warm", self._wanted, _carried(answer)) or over_shapes
