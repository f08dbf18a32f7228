"""Many small models with one run each, which a worker has been sent ahead. Their plain passes are judged together.

Each step is far quicker over many models than in turn with the others. Any answer that is not plainly fine stays with
its session, where `run_checks` takes it up.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from suiterun.checks.check import Check, Outcome
from suiterun.checks.feeds import GivenFeeds, Step
from suiterun.checks.judges import as_margin
from suiterun.checks.oracles import Oracle, ReferenceFailed
from suiterun.checks.summing_up import result_of
from suiterun.errors import InputError
from suiterun.plan.jobs import Batch
from suiterun.results import Result
from suiterun.tensors.raw import Values
from suiterun.values.clear_passes import clear_margins
from suiterun.workers.session import RemoteSession


class Single(NamedTuple):
    batch: Batch
    session: RemoteSession
    step: Step
    oracle: Oracle
    outputs: Values


def plain_passes(singles: Sequence[Single]) -> list[Result | None]:
    """None for each job that needs a look of its own."""
    expected = [_expected(single) for single in singles]
    tolerances = [single.batch.spec.tolerances for single in singles]
    margins = clear_margins([single.outputs for single in singles], expected, tolerances).tolist()
    taken = [
        not math.isnan(margin) and single.session.take_early_run()
        for single, margin in zip(singles, margins, strict=True)
    ]
    return [
        _passed(single, margin) if is_taken else None
        for single, margin, is_taken in zip(singles, margins, taken, strict=True)
    ]


def _expected(single: Single) -> Values:
    """Nothing, if there is anything to say of the job's data."""
    with suppress(InputError, ReferenceFailed):
        single.oracle.prepare(0, single.step)
        if not (single.step.notes or single.oracle.notes):
            return single.oracle.expected(0) or {}
    return {}


def _passed(single: Single, margin: float) -> Result:
    session = single.session
    outcome = Outcome(
        Check(GivenFeeds([single.step]), single.oracle),
        had_inputs=True,
        placement=session.placement,
        load_seconds=session.load_seconds,
        seconds=session.run_seconds,
        margin=as_margin(margin),
    )
    outcome.warn(session.warnings())
    return result_of(outcome, single.batch, single.batch.cases[0], session.slot, "")
