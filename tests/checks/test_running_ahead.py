"""Runs that are sent before their turn: whatever happens is still charged to the job that caused it."""

import sys
from contextlib import closing

import numpy as np
import pytest
from support import DIVIDE, ENDLESS, NEGATE

from suiterun.jobs.batch import BatchWork, run_batch
from suiterun.references.computing import ReferenceWork, compute_references
from suiterun.references.store import References
from suiterun.tensors import shared
from suiterun.workers.probe import probe
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

SWEEP = "dims: {n: {min: 1, max: 60}}, sweep: {points: all}"


def events_of(project, slot, model, target="{}"):
    [batch] = project.plan(f"targets: {{cpu: {target}}}\nmodels: {{m: {{path: m.onnx, {model}}}}}").batches
    references, events, spec = [References()], [], batch.spec
    if spec.reference:
        compute_references(ReferenceWork("m", spec.reference, spec.inputs, batch.cases, "", 0), slot, references.append)
    run_batch(BatchWork(batch, references[-1]), slot, events.append)
    return events


def failures(jobs):
    assert [job.dims["n"] for job in jobs] == list(range(1, 61))
    return {job.dims["n"]: job.cause for job in jobs if job.cause}


@pytest.mark.parametrize("draws", ["", ", repeats: 2"])
def test_a_crash_or_a_hang_among_tiny_jobs_costs_that_job_only(project, slot, draws):
    project.model("m.onnx", DIVIDE)
    crashing = "{a: {fill: -9223372036854775808}, b: {fill: '1 - 2 * (n == 41)'}}"
    events = events_of(project, slot, f"{SWEEP}, reference: none, inputs: {crashing}{draws}")
    assert failures(events) == {41: "crash"}
    project.model("m.onnx", ENDLESS)
    hanging = f"{SWEEP}, reference: none, timeout: 0.5, inputs: {{spin: {{fill: n == 30}}}}{draws}"
    assert failures(events_of(project, slot, hanging)) == {30: "timeout"}


def test_each_error_gets_its_own_part_of_the_log(project, slot):
    project.model("m.onnx", "g (float[n] x, int64[1] at) => (float[1] y) { y = Gather (x, at) }")
    keys = f"{SWEEP}, reference: none, inputs: {{at: {{fill: '1000 * n * (20 <= n <= 22)'}}}}"
    events = events_of(project, slot, keys)
    assert failures(events) == dict.fromkeys((20, 21, 22), "run")
    for job in events[19:22]:
        assert job.log.count("idx=") == 1 and f"idx={job.dims['n']}000" in job.log


def test_stored_data_that_leaves_a_branch_untaken_says_so(project, slot):
    project.negation("stored")
    project.model(
        "stored/model.onnx",
        """g (float[n] x) => (float[n] y) <float zero = {0}> {
            total = ReduceSum <keepdims = 0> (x)
            is_positive = Greater (total, zero)
            [fork] y = If (is_positive) <
                then_branch = a () => (float[n] p) { p = Neg (x) }, else_branch = b () => (float[n] q) { q = Abs (x) }>
        }""",
    )
    [batch], jobs = project.plan("models: {m: {path: stored}}").batches, []
    run_batch(BatchWork(batch), slot, jobs.append)
    assert [(job.cause, job.gaps) for job in jobs] == [(None, ("no job took the else branch of the If node fork",))]


def test_one_bad_expression_in_checks_costs_only_its_own_job(project, slot):
    project.model("m.onnx", NEGATE)
    keys = f"{SWEEP}, reference: none, checks: {{y: {{shape: ['n * (n - 40) // (n - 40)']}}}}"
    assert failures(events_of(project, slot, keys)) == {40: "input"}


@pytest.mark.parametrize("launcher", [False, True], ids=["shared", "with the descriptor closed"])
def test_large_tensors_cross_whole(project, slot, launcher):
    project.model("m.onnx", NEGATE)
    closing_all = "import os, sys; os.closerange(3, 999); os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    project.write("launcher", f"#!{sys.executable}\n{closing_all}\n").chmod(0o755)
    target = "{python: ./launcher}" if launcher else "{}"
    [batch] = project.plan(f"targets: {{cpu: {target}}}\nmodels: {{m: {{path: m.onnx}}}}").batches
    with closing(WorkerSlot(slot.cache)) as own:
        session = RemoteSession(own, batch.spec.load)
        sent = [{"x": np.arange(size, dtype=np.float32)} for size in (1 << 20, 3, *range(99_000, 99_007))]
        answers = [session.run(sent[0], {})]
        for feeds in sent[1:]:  # More than there are buffers, and more than the socket holds.
            session.send_ahead(feeds)
        assert sum(ticket.buffer is not None for _, ticket in session.ahead) == (0 if launcher else shared.BUFFERS)
        answers += [session.run(feeds, {}) for feeds in sent[1:]]
    assert all(np.array_equal(answer["y"], -feeds["x"]) for answer, feeds in zip(answers, sent, strict=True))


def test_inputs_that_a_backend_keeps_do_not_change_under_it(project, slot):
    project.model("m.onnx", "g (float[n, 20000] x) => (float[1, 1] y) { y = ReduceMax (x) }")
    target = "{backend: rig, options: {keeps_inputs: true}}"
    assert failures(events_of(project, slot, f"{SWEEP}, reference: none", target)) == {}


def test_a_target_is_not_called_broken_for_what_an_earlier_model_did_to_its_worker(project, slot):
    project.model("m.onnx", NEGATE)
    suite = (
        "targets: {cpu: {backend: rig, options: {poisoned_by: negate}}}\nmodels: {m: {path: m.onnx, reference: none}}"
    )
    [batch], found = project.plan(suite).batches, []
    run_batch(BatchWork(batch), slot, found.append)
    poisoned = slot.current
    probe(batch.target, slot, found.append)
    assert found[-1].state == "ready" and not poisoned.alive
