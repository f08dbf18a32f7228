"""A real worker's requests: each gets its own answer, and a fault is put down to the request that caused it."""

import numpy as np
import pytest
from support import DIVIDE, ENDLESS

from suiterun.workers.faults import Fault
from suiterun.workers.session import RemoteSession

LEAST = np.iinfo(np.int64).min  # Dividing it by -1 kills ONNX Runtime.


def pair(a, b):
    return {"a": np.array([a]), "b": np.array([b])}


@pytest.fixture
def worker_with(project, slot):
    def loaded(graph, feeds):
        project.model("m.onnx", graph)
        [batch] = project.plan("models: {m: {path: m.onnx}}").batches
        session = RemoteSession(slot, batch.spec.load)
        session.load(feeds, {})
        return session.worker

    return loaded


def send_all(worker, runs, timeout=60):
    tickets = [worker.send("run", {"op": "run"}, timeout, feeds, ahead=True) for feeds in runs]
    worker.flush()
    return tickets


def test_answers_can_be_taken_in_any_order(worker_with):
    worker = worker_with(DIVIDE, pair(1, 1))
    tickets = send_all(worker, [pair(6 * number, 3) for number in range(20)])
    assert [worker.receive(ticket)[1]["q"].item() for ticket in reversed(tickets)] == list(range(38, -1, -2))


def test_an_error_costs_only_its_own_request(worker_with):
    worker = worker_with(DIVIDE, pair(1, 1))
    before, refused, after = send_all(worker, [pair(4, 2), pair(1, 0), pair(9, 3)])
    assert [worker.receive(ticket)[1]["q"].item() for ticket in (before, after)] == [2, 3]
    with pytest.raises(Fault) as raised:
        worker.receive(refused)
    assert raised.value.cause == "run" and worker.alive


def test_a_crash_is_the_oldest_unanswered_request_s_and_loses_those_behind_it(worker_with):
    worker = worker_with(DIVIDE, pair(1, 1))
    before, fatal, after = send_all(worker, [pair(4, 2), pair(LEAST, -1), pair(9, 3)])
    worker.await_answer(after)
    assert worker.receive(before)[1]["q"].item() == 2
    assert (fatal.fault.cause, fatal.fault.signal) == ("crash", "SIGFPE")
    assert after.is_lost and after.fault is None and not worker.alive


def test_a_hang_ends_the_worker_at_its_own_deadline(worker_with):
    def feeds(spin):
        return {"spin": np.array(spin), "x": np.ones(1, np.float32)}

    worker = worker_with(ENDLESS, feeds(False))
    [quick], [endless] = send_all(worker, [feeds(False)]), send_all(worker, [feeds(True)], timeout=0.2)
    worker.await_answer(endless)
    assert quick.fault is None and endless.fault.cause == "timeout" and not worker.alive


@pytest.mark.parametrize("is_ahead", [True, False])
def test_a_worker_is_reused_only_if_nobody_gave_up_waiting_for_it(worker_with, is_ahead):
    worker = worker_with(DIVIDE, pair(1, 1))
    ticket = worker.send("run", {"op": "run"}, 60, pair(4, 2), ahead=is_ahead)
    worker.settle()
    assert (worker.alive, ticket.is_lost) == (is_ahead, not is_ahead)
