"""The state of a run, driven by events, with no worker."""

import pytest
from msgspec.structs import replace
from support import DENSE

from suiterun.errors import Stop
from suiterun.report.folder import OutputFolder
from suiterun.results.records import Finding, TargetInfo
from suiterun.run import journal
from suiterun.run.coordinator import Coordinator

READY = {name: TargetInfo(name=name, state="ready", version="1", build=name) for name in ("cpu", "cpu-unoptimized")}


@pytest.fixture
def begin(project):
    project.model("dense.onnx", DENSE)
    plan = project.plan("""
        models: {m: {path: dense.onnx, dims: {batch: [1, 2, 3]}, invariants: false}}
        known_failures: [{match: "*=3", cause: crash, reason: r}]
    """)
    [batch] = plan.batches
    with OutputFolder(project.path / "out") as folder:

        def begun(*causes, targets=READY, earlier=lambda *_: journal.Earlier(), fail_fast=False):
            stop = Stop()
            coordinator = Coordinator(plan, folder, stop, lambda _: None, fail_fast)
            coordinator.begin(targets, earlier(folder, plan))
            for case, cause in zip(batch.cases, causes, strict=False):
                coordinator.handle(batch.result(case, cause))
            return coordinator, stop

        yield begun


def verdicts(coordinator):
    return [(job.status, job.cause) for job in coordinator.close((), 0, []).jobs]


def test_every_job_has_one_result_and_the_first_stands(begin):
    coordinator, _ = begin(None)
    [first] = coordinator.results.values()
    coordinator.handle(replace(first, cause="crash", status="error"))
    assert verdicts(coordinator) == [("passed", None), ("error", "cancelled"), ("error", "cancelled")]
    coordinator.handle(replace(first, id="m::cpu::batch=2"))
    assert coordinator.is_due("m::cpu::batch=2")


def test_fail_fast_stops_at_a_failure_that_is_not_known(begin):
    assert begin(None, None, "crash", fail_fast=True)[1].reason is None
    assert "batch=2" in begin(None, "crash", fail_fast=True)[1].reason


@pytest.mark.parametrize(
    ("earlier", "changed", "kept"),
    [
        (journal.to_resume, {}, [1, 2, 3]),
        (lambda folder, _: journal.to_keep_on_rerun(folder), {}, [1, 3]),
        (journal.to_resume, {"cpu": {"driver": "2"}}, []),
        (journal.to_resume, {"cpu-unoptimized": {"settings": "other"}}, []),
    ],
)
def test_what_is_kept_of_an_earlier_run(begin, earlier, changed, kept):
    verdicts(begin(None, "mismatch", "crash")[0])
    targets = {name: replace(info, **changed.get(name, {})) for name, info in READY.items()}
    coordinator, _ = begin(targets=targets, earlier=earlier)
    assert [job.dims["batch"] for job in coordinator.results.values()] == kept


def test_a_group_shares_its_finding(begin):
    coordinator, _ = begin(None, "run", "run")
    run = coordinator.close((), 0, [])
    finding = Finding(job=run.jobs[2].id, summary="", dims={}, node="n", op="Add", repro=None)
    coordinator.handle(finding)
    assert [job.triage for job in coordinator.with_findings(run, [run.jobs[1:]]).jobs] == [None, finding, finding]
