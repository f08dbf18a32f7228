"""Stored cases that a worker runs while the suite is still being planned."""

import os
from contextlib import closing

import numpy as np
import onnx
import pytest
from support import CRASH_IN_LOAD, ENDLESS, tensor_bytes

from suiterun.plan.planner import make_plan
from suiterun.plan.selection import Selection
from suiterun.pools.local import LocalPool
from suiterun.run.head_start import HeadStart
from suiterun.stop import Stop
from suiterun.storage.cache import Cache
from suiterun.suite.loader import load_suite

FOLDERS, EARLY = 70, 64


@pytest.fixture(autouse=True)
def tree(project):
    for number in range(FOLDERS):
        project.negation(f"tree/{number}", error=1.0 if number == 55 else 0.0)


def started_early(project, text):
    """The results of the jobs that were sent during planning, by their folders' numbers."""
    suite, jobs = load_suite(str(project.suite(text))), []
    with Cache(None) as cache, closing(LocalPool(cache, Stop(), 2)) as pool:
        head_start = HeadStart(pool, suite.known)
        for batch in make_plan(suite, Selection(), cache, head_start.offer).batches:
            if begun := head_start.claim(batch, jobs.append):
                begun.finish()
    return {int(job.model.removeprefix("t/")): job for job in jobs}


def test_the_folders_of_a_tree_start_early_and_get_their_own_verdicts(project):
    jobs = started_early(project, "models: {t: {path: tree, second_opinion: none}}")
    assert list(jobs) == list(range(EARLY))
    assert {number: job.cause for number, job in jobs.items() if job.cause} == {55: "mismatch"}


def test_a_job_that_must_not_run_does_not_start_early(project):
    known = "known_failures: [{match: 't/5?::*', cause: crash, reason: it harms the host, run: false}]"
    assert list(started_early(project, f"models: {{t: {{path: tree}}}}\n{known}")) == [*range(50), *range(60, EARLY)]


@pytest.mark.parametrize("target", ["{backend: rig}", "{session: {ep.context_enable: 1}}"])
def test_a_target_that_may_leave_traces_waits_for_the_plan(project, target):
    assert not started_early(project, f"targets: {{cpu: {target}}}\nmodels: {{t: {{path: tree}}}}")


@pytest.mark.whole_run
@pytest.mark.parametrize("fault", ["crash", "timeout"])
def test_a_fault_during_planning_costs_its_own_job(project, fault):
    data = "tree/60/test_data_set_0"
    if fault == "crash":
        project.model("tree/60/model.onnx", CRASH_IN_LOAD)
        os.unlink(project.path / data / "input_0.pb")
        project.write(f"{data}/output_0.pb", onnx.numpy_helper.from_array(np.array(0, np.int32)).SerializeToString())
    else:
        project.model("tree/60/model.onnx", ENDLESS)
        project.write(f"{data}/input_0.pb", onnx.numpy_helper.from_array(np.array(True)).SerializeToString())
        project.write(f"{data}/input_1.pb", tensor_bytes([1, 2]))
    project.suite("models: {t: {path: tree, second_opinion: none, each: {'60': {timeout: 1}}}}")
    outcome = project.run("-j1")  # The target is then tried in the worker that met the fault.
    assert len(outcome.jobs) == FOLDERS
    assert {job["model"]: job["cause"] for job in outcome.jobs.values() if job["cause"]} == {
        "t/55": "mismatch",
        "t/60": fault,
    }


@pytest.mark.whole_run
def test_a_mistake_late_in_the_suite_leaves_no_result(project):
    project.suite("models: {t: {path: tree}, late: {path: tree/0/model.onnx, dims: {misspelt: 2}}}")
    outcome = project.run()
    assert outcome.status == 2 and "misspelt" in outcome.out
    assert outcome.results is None and not (outcome.folder / "journal.jsonl").exists()


def test_the_plan_is_the_same_with_a_head_start_and_without(project):
    suite = load_suite(str(project.suite("models: {t: {path: tree}, swept: {path: tree/0/model.onnx}}")))
    with Cache(None) as cache:
        seen = []
        plain, previewed = (make_plan(suite, Selection(), cache, previewer) for previewer in (None, seen.extend))
    assert len(seen) == EARLY
    assert (plain.digest, list(plain.models.items())) == (previewed.digest, list(previewed.models.items()))
