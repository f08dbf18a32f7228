"""A long sweep of tiny runs, where the way to the worker and back would cost far more than the run.

The cases go in one message, and the answers that have come are looked at together. Only those that are plainly fine
end here. Any other goes to `run_checks`, which takes up the answer or the fault that is waiting for it.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from suiterun.checks.feeds import GeneratedFeeds, Step
from suiterun.checks.runner import RecoveringRunner
from suiterun.errors import InputError
from suiterun.expressions import ExpressionError
from suiterun.plan.jobs import Case, InputSpec, LoadSpec
from suiterun.storage.contents import Contents
from suiterun.tensors import wire
from suiterun.tensors.raw import Values
from suiterun.values.inputs import inputs_of_sweep
from suiterun.workers.session import RemoteSession
from suiterun.workers.worker import Ticket

_LEAST_CASES = 16
_TINY_BYTES, _TINY_SECONDS = 32 << 10, 0.002
_TRIES_ALONE = 3  # A model's first runs are slow.
_Done = TypeVar("_Done")


class Made(NamedTuple):
    case: Case
    feeds: Values

    def step(self) -> Step:
        return Step(self.case.name, self.case.dims, self.feeds)


def made_in_bulk(cases: Sequence[Case], inputs: InputSpec, load: LoadSpec, contents: Contents) -> list[Made] | None:
    """None unless they are many, and each is one draw of small tensors that this model takes as they are."""
    if len(cases) < _LEAST_CASES or inputs.draws > 1 or inputs.is_streamed or cases[0].data:
        return None
    if load.shapes == "static" or load.limits.memory or load.model.facts.inputs != inputs.facts.inputs:
        return None
    if all(rule.is_random for rule in inputs.rules.values()) and not inputs.uses.ruled:
        sweep = inputs_of_sweep(inputs.rules, (case.dims for case in cases), inputs.seed)
    else:
        sweep = (GeneratedFeeds(inputs, case, contents).step(0).feeds for case in cases)
    try:
        made = list(map(Made, cases, itertools.takewhile(wire.is_small_and_plain, sweep)))
    except (InputError, ExpressionError):
        return None
    return made if len(made) == len(cases) else None


def run_in_bulk(
    due: list[Made],
    runner: RecoveringRunner,
    source: Callable[[Case], GeneratedFeeds],
    together: Callable[[list[Made], list[Ticket]], Sequence[_Done | None]],
    alone: Callable[[list[Made]], Iterator[_Done]],
) -> Iterator[list[_Done]]:
    """In the cases' order. `together` gives None for each answer that must be looked at `alone`."""
    session, waiting, slow = runner.session, deque(due), 0
    while waiting and slow < _TRIES_ALONE and session.run_bytes < _TINY_BYTES:
        if not (_ran_quickly(session) and session.may_send_ahead(waiting[0].feeds)):
            yield list(alone([waiting.popleft()]))
            slow += 1
            continue
        session.send_all_ahead([made.feeds for made in waiting])
        slow = 0
        while session.ahead and not session.ahead[0][1].is_lost:
            tickets = session.answers_at_hand()
            done: list[_Done] = []
            for found in together(list(itertools.islice(waiting, len(tickets))), tickets) if tickets else [None]:
                made = waiting.popleft()
                if found is None:
                    yield done
                    yield list(alone([made]))
                    done = []
                    session.give_up_ahead(until=waiting[0].feeds if waiting else None)
                    if not session.ahead:  # The rest must run again, in a new worker.
                        break
                else:
                    runner.pass_over(source(made.case))
                    done.append(found)
            yield done
        session.give_up_ahead()
    yield from ([one] for one in alone(list(waiting)))


def _ran_quickly(session: RemoteSession) -> bool:
    return session.run_bytes > 0 and session.run_seconds < _TINY_SECONDS
