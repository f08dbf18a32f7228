"""The slot that a pool's slots take turns in, for second opinions."""

from contextlib import ExitStack, closing

import pytest

from suiterun.backends.registry import EVALUATOR
from suiterun.storage.cache import Cache
from suiterun.suite.targets import Target
from suiterun.workers import slot as slots
from suiterun.workers.slot import WorkerSlot

TARGET = Target(name=EVALUATOR, backend=EVALUATOR)


@pytest.fixture
def pair():
    with Cache(None) as cache, ExitStack() as stack:
        common, first, second = (stack.enter_context(closing(WorkerSlot(cache))) for _ in range(3))
        first.common = second.common = common
        yield first, second


def test_slots_that_ask_in_turn_share_one_process_even_after_an_error(pair):
    first, second = pair
    with pytest.raises(LookupError), first.briefly(TARGET) as lent:
        worker, _ = lent.worker(TARGET)
        raise LookupError
    with second.briefly(TARGET) as lent:
        assert lent.worker(TARGET)[0] is worker


def test_a_long_opinion_does_not_hold_up_another_slot(pair, monkeypatch):
    monkeypatch.setattr(slots, "_SECONDS_TO_START", 0.01)
    first, second = pair
    with first.briefly(TARGET) as held, second.briefly(TARGET) as lent:
        assert held is first.common and lent is second.companion(TARGET)
