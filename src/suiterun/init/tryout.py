"""Runs a model on the default reference, to learn which inputs it takes."""

import math
import time
from contextlib import closing, suppress
from typing import Any

from msgspec.structs import replace

from suiterun.backends.registry import DEFAULT_REFERENCE, DEFAULT_TARGET
from suiterun.checks.check import outputs_of
from suiterun.checks.judges import Answer, MatchesExpected
from suiterun.compare.outputs import compare
from suiterun.compare.tolerance import Tolerance
from suiterun.errors import InputError
from suiterun.expressions import ExpressionError
from suiterun.feeds import feeds_of
from suiterun.graph.facts import Model
from suiterun.inputs.feeds import uses_of
from suiterun.plan.cases import Cases
from suiterun.rounding.judge import WithinRounding
from suiterun.rounding.measurer import Measurer
from suiterun.spec.inputs import InputSpec
from suiterun.spec.job import Case, RoundingSpec
from suiterun.spec.loading import Limits, LoadSpec
from suiterun.spec.space import Sizes
from suiterun.spec.uses import Uses
from suiterun.steps.feeds import SteppedFeeds
from suiterun.suite.diagnostics import Diagnostics
from suiterun.suite.keys import EVERY_MODEL, ModelSettings, keys_from
from suiterun.suite.loader import suite_of_models
from suiterun.suite.targets import as_reference
from suiterun.tensors.raw import Values
from suiterun.workers.faults import Fault
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

_SECONDS = 180  # For all tries of one model. After that, each counts as failed.
_MOST_VALUES = 1 << 26


class CannotTry(Exception):
    """The model does not load, or it crashes or hangs, which other sizes must not hide."""


class Tryout:
    def __init__(self, model: Model, slot: WorkerSlot) -> None:
        self.model, self._slot = model, slot
        target = as_reference(suite_of_models([], []).targets[DEFAULT_REFERENCE])
        self._session = RemoteSession(slot, LoadSpec(model, target, Limits(timeout=60)), may_fall_back=True)
        self._deadline = time.monotonic() + _SECONDS
        self.first_refusal = ""
        self.has_given_up = False  # On some try, which then counted as refused.

    def cases_under(self, keys: dict[str, Any]) -> Cases:
        """Plans the model's cases under these keys. Raises Reported if it cannot have them."""
        layer, cache = keys_from(keys, EVERY_MODEL), self._slot.cache
        cases = Cases(self.model.facts, [], ModelSettings.of([layer], layer.place), Diagnostics(), cache.contents)
        cases.consult(self.model, self.model.facts, cache)
        return cases

    def uses(self) -> Uses:
        return uses_of(self.model, self._slot.cache)

    def runs(self, cases: Cases, choice: Sizes) -> bool:
        assert cases.space
        try:
            dims = cases.space.complete(choice)
        except ExpressionError:
            return False
        return dims is not None and self.outputs(cases.inputs, dims) is not None

    def outputs(self, inputs: InputSpec, dims: Sizes) -> Values | None:
        """Returns the last step's outputs, or None if the model refuses or gives nothing finite. Raises CannotTry."""
        if time.monotonic() > self._deadline:
            self.has_given_up = True
            return None
        try:
            found = self._last_outputs(inputs, dims)
        except (Fault, InputError, ExpressionError) as error:
            if isinstance(error, Fault) and error.cause != "run":
                raise CannotTry(error.message) from None
            self.first_refusal = self.first_refusal or str(error)
            return None
        return None if compare(found, found, dict.fromkeys(found, Tolerance()), {}).nothing_finite else found

    def chaotic_outputs(self, inputs: InputSpec, dims: Sizes) -> tuple[str, ...]:
        """Returns the outputs that two right runtimes give so differently that comparing them proves nothing."""
        reference = self._session.spec
        load = replace(reference, target=suite_of_models([], []).targets[DEFAULT_TARGET])
        measured = dict.fromkeys(self.model.facts.outputs, Tolerance().measured_by_default())
        rounding = RoundingSpec(self.model, "fp32", (reference.target,), gives_expected=True)
        with suppress(Fault, InputError, ExpressionError), closing(Measurer(rounding, load, self._slot)) as measurer:
            step = feeds_of(inputs, Case("", dims), self._slot.cache.contents).step(0)
            expected = outputs_of(self._session, step)
            answer = Answer(0, step, outputs_of(RemoteSession(self._slot, load, may_fall_back=True), step), expected)
            if MatchesExpected(measured).in_numbers().judge(answer).cause:  # Measuring takes long.
                verdict = WithinRounding(MatchesExpected(measured), measurer).judge(answer)
                return verdict.wrong if verdict.proves_nothing else ()
        return ()

    def _last_outputs(self, inputs: InputSpec, dims: Sizes) -> Values:
        if any(math.prod(rule.sizes(dims)) > _MOST_VALUES for rule in inputs.rules.values()):
            self.has_given_up = True
            raise InputError("its inputs would be too large")
        feeds, found = feeds_of(inputs, Case("", dims), self._slot.cache.contents), {}
        for draw in range(inputs.steps.count if inputs.steps else 1):
            found = outputs_of(self._session, step := feeds.step(draw))
            if isinstance(feeds, SteppedFeeds):
                feeds.advance(step, found, None)
        return found
