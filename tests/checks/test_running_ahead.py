"""Runs that are sent before their turn: whatever happens is still charged to the job that caused it."""

import json
import sys
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace
from support import CRASH_IN_LOAD, DENSE, DIVIDE, ENDLESS, NEGATE, tensor_bytes

from suiterun.checks import batch_checks
from suiterun.checks.batch import BatchRun, Results, run_batch
from suiterun.checks.batch_checks import BatchWork
from suiterun.checks.reference_store import ReferenceReader, References
from suiterun.checks.references import ReferenceWork, compute_references
from suiterun.results import Result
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


def jobs_in(events):
    return [job for event in events for job in (event.jobs if isinstance(event, Results) else [event])]


def failures(events):
    jobs = jobs_in(events)
    assert [job.dims["n"] for job in jobs] == list(range(1, 61))
    return {job.dims["n"]: job.cause for job in jobs if job.cause}


@pytest.mark.parametrize("draws", ["", ", repeats: 2"], ids=["in bulk", "one by one"])
def test_a_crash_or_a_hang_among_tiny_jobs_costs_that_job_only(project, slot, draws):
    project.model("m.onnx", DIVIDE)
    crashing = "{a: {fill: -9223372036854775808}, b: {fill: '1 - 2 * (n == 41)'}}"
    events = events_of(project, slot, f"{SWEEP}, reference: none, inputs: {crashing}{draws}")
    assert failures(events) == {41: "crash"}
    assert any(isinstance(event, Results) for event in events) == (not draws)
    project.model("m.onnx", ENDLESS)
    hanging = f"{SWEEP}, reference: none, timeout: 0.5, inputs: {{spin: {{fill: n == 30}}}}{draws}"
    assert failures(events_of(project, slot, hanging)) == {30: "timeout"}


def test_each_error_gets_its_own_part_of_the_log(project, slot):
    project.model("m.onnx", "g (float[n] x, int64[1] at) => (float[1] y) { y = Gather (x, at) }")
    keys = f"{SWEEP}, reference: none, inputs: {{at: {{fill: '1000 * n * (20 <= n <= 22)'}}}}"
    events = events_of(project, slot, keys)
    assert failures(events) == dict.fromkeys((20, 21, 22), "run")
    for job in jobs_in(events)[19:22]:
        assert job.log.count("idx=") == 1 and f"idx={job.dims['n']}000" in job.log


def test_jobs_in_bulk_get_the_results_that_they_get_one_by_one(project, slot, monkeypatch):
    """The error grows with n: past what rounding gives, and then past the tolerance."""
    project.model("released.onnx", NEGATE)
    project.model(
        "m.onnx",
        """g (float[n] x) => (float[n] y) <float far = {46}, float power = {40}, float share = {0.002}> {
            size = Size (x)
            n = Cast <to = 1> (size)
            part = Div (n, far)
            steep = Pow (part, power)
            error = Mul (steep, share)
            y = Sub (error, x)
        }""",
    )
    keys = "dims: {n: {min: 1, max: 47}}, sweep: {points: all}, reference: {path: released.onnx}, second_opinion: none"
    in_bulk = events_of(project, slot, keys)
    monkeypatch.setattr(batch_checks, "made_in_bulk", lambda *_: None)
    together, apart = (
        [replace(job, seconds=0, load_seconds=0) for job in jobs_in(events)]
        for events in (in_bulk, events_of(project, slot, keys))
    )
    assert together == apart and len(in_bulk) < 47
    assert {(job.cause, bool(job.warnings)) for job in apart} == {(None, False), (None, True), ("mismatch", False)}


def test_small_batches_behind_a_crash_run_again_and_those_before_it_do_not(project, slot):
    for name, graph in {"dense": DENSE, "folded": CRASH_IN_LOAD}.items():
        project.model(f"{name}.onnx", graph)
    models = {name: {"path": "folded.onnx" if name == "c" else "dense.onnx", "reference": "none"} for name in "abcde"}
    first, *others = project.plan(json.dumps({"models": models})).batches
    jobs = []
    run_batch(BatchWork(first), slot, jobs.append)
    worker, runs = slot.current, [BatchRun(BatchWork(batch), slot, jobs.append) for batch in others]
    assert all(run.send_ahead() for run in runs)
    for run in runs:
        run.finish()
    assert [job.cause for job in jobs if isinstance(job, Result)] == [None, None, "crash", None, None]
    assert worker.served[-5:] == list("abcde") and "confirmed in a fresh worker" in jobs[2].message


def test_models_that_are_judged_together_get_the_results_that_they_get_alone(project, slot):
    for name, error in {"a": 0, "right": 0, "close": 1e-6, "wrong": 1, "garbled": 0, "flat": 0, "swapped": 0}.items():
        project.negation(f"tree/{name}", error)
    project.write("tree/garbled/test_data_set_0/output_0.pb", b"no tensor")
    project.write("tree/flat/test_data_set_0/input_0.pb", tensor_bytes([3, 3]))
    project.write("tree/flat/test_data_set_0/output_0.pb", tensor_bytes([-3, -3]))
    first, *others = project.plan("models: {t: {path: tree, second_opinion: none}}").batches
    slot.cache.contents.digest(others[-2].spec.load.model.file.path)
    alone, together = [], []
    run_batch(BatchWork(first), slot, [].append)
    runs = [BatchRun(BatchWork(batch), slot, together.append) for batch in others]
    assert all(run.send_ahead() for run in runs)
    slot.current.settle()
    project.model("tree/swapped/model.onnx", "g (float[n] x) => (float[n] y) { z = Identity (x) y = Neg (z) }")
    runs[0].look_ahead(runs[1:])
    assert [job.model for job in jobs_in(together)] == ["t/close", "t/right"]
    for run in runs:
        run.finish()
    together = sorted(jobs_in(together), key=lambda job: job.id)
    assert "changed during this run" in together.pop(-2).message and others.pop(-2).spec.name == "t/swapped"
    for batch in others:
        run_batch(BatchWork(batch), slot, alone.append)
    alone, together = ([replace(job, seconds=0, load_seconds=0) for job in jobs] for jobs in (alone, together))
    assert together == alone
    assert [job.model for job in together if job.cause or job.warnings] == ["t/flat", "t/garbled", "t/wrong"]


def test_a_worker_that_has_served_another_target_is_still_sent_ahead(project, slot):
    project.negation("stored")
    suite = "targets: {cpu: {}, basic: {provider: cpu, optimization: basic}}\nmodels: {m: {path: stored}}"
    first, second = project.plan(suite).batches
    jobs = []
    for batch in (first, second):
        run_batch(BatchWork(batch), slot, jobs.append)
    again = BatchRun(BatchWork(first), slot, jobs.append)
    assert again.send_ahead()
    again.finish()
    assert [(job.target, job.status) for job in jobs] == [("cpu", "passed"), ("basic", "passed"), ("cpu", "passed")]


def test_stored_data_that_leaves_a_branch_untaken_is_no_plain_pass(project, slot):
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
    slot.worker(batch.target)
    run = BatchRun(BatchWork(batch), slot, jobs.append)
    assert run.send_ahead()
    run.look_ahead([])
    run.finish()
    assert [(job.cause, job.gaps) for job in jobs] == [(None, ("no job took the else branch of the If node fork",))]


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
        for feeds in sent[1:]:  # More than there are trays, and more than the socket holds.
            session.send_ahead(feeds)
        assert sum(ticket.tray is not None for _, ticket in session.ahead) == (0 if launcher else shared.TRAYS)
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


def test_references_that_were_made_in_bulk_are_found_one_by_one(project, slot):
    project.model(
        "m.onnx", "g (float[n] x, float[n] z, float[2] k) => (float[T] y) { y = Concat <axis = 0> (x, z, k) }"
    )
    [batch], found = project.plan(f"models: {{m: {{path: m.onnx, {SWEEP}}}}}").batches, []
    for cases in (batch.cases, batch.cases[20:23]):
        compute_references(ReferenceWork("m", batch.spec.reference, batch.spec.inputs, cases, ""), slot, found.append)
    together, alone = (ReferenceReader(references, slot.cache) for references in found)
    assert len({together.of(case.name).draws for case in batch.cases}) == 60
    assert all(alone.of(case.name) == together.of(case.name) for case in batch.cases[20:23])


def test_a_sweep_with_large_outputs_runs_only_its_first_case_alone(project, slot, monkeypatch):
    project.model(
        "m.onnx", "g (float[n] x, float[200, 1] a, float[1, 200] b) => (float[200, 200] y) { y = Mul (a, b) }"
    )
    send_ahead, sizes = RemoteSession.send_ahead, []
    monkeypatch.setattr(
        RemoteSession, "send_ahead", lambda session, feeds: sizes.append(feeds["x"].size) or send_ahead(session, feeds)
    )
    assert failures(events_of(project, slot, f"{SWEEP}, reference: none")) == {}
    assert sizes == list(range(3, 61))
