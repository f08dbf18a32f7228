"""What a long job's measuring costs: its loads, its workers and its room in the cache."""

from contextlib import closing

import numpy as np
import pytest
from rounding_models import WIDTH, quantized

from suiterun.checks.check import outputs_of
from suiterun.checks.feeds import Step
from suiterun.checks.judges import Answer, MatchesExpected
from suiterun.rounding import measurer as measuring
from suiterun.rounding.judge import WithinRounding
from suiterun.storage.cache import Cache
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

ANSWERS = 8


@pytest.fixture
def long_job(project, monkeypatch):
    """Judges answers of an int8 network in pieces. Gives their verdicts, the loads for each, and the workers left."""
    project.model("m.onnx", quantized(reordered=True))
    project.model("right.onnx", quantized())
    [batch] = project.plan("models: {m: {path: m.onnx, reference: {path: right.onnx}}}").batches
    spec, loads, load = batch.spec.as_judged(batch.cases[0]), [], RemoteSession._load_for

    def counted(session, *arguments):
        loads[-1] += "variant" in session.label
        load(session, *arguments)

    monkeypatch.setattr(RemoteSession, "_load_for", counted)

    def run(cache):
        loads.clear()
        verdicts, chance = [], np.random.default_rng(0)
        with cache, closing(WorkerSlot(cache)) as slot:
            with closing(measuring.Measurer(spec.rounding, spec.load, slot)) as measurer:
                for _ in range(ANSWERS):
                    loads.append(0)
                    step = Step("", {}, {"x": chance.uniform(-1, 1, (32, WIDTH)).astype(np.float32)})
                    got, want = (outputs_of(RemoteSession(slot, side), step) for side in (spec.load, spec.reference))
                    judge = WithinRounding(MatchesExpected(spec.tolerances), measurer)
                    verdicts.append(judge.judge(Answer(0, step, got, want)))
            return verdicts, list(loads), len(slot.live_workers())

    return run


def test_variants_that_are_slow_to_load_get_workers_for_the_length_of_the_job(long_job, monkeypatch):
    monkeypatch.setattr(measuring, "_WORTH_A_WORKER", np.inf)
    verdicts, loads, workers = long_job(Cache(None))
    assert all(verdict.pieces and not verdict.cause for verdict in verdicts) and min(loads) == 4
    monkeypatch.setattr(measuring, "_WORTH_A_WORKER", 0)
    same_verdicts, loads, same_workers = long_job(Cache(None))
    assert (same_verdicts, same_workers) == (verdicts, workers) and not any(loads[4:])


def test_a_long_job_fills_only_its_share_of_the_cache(long_job, tmp_path, monkeypatch):
    written = []
    put = Cache.put
    monkeypatch.setattr(Cache, "put", lambda *given: (written.append(sum(map(len, given[2]))), put(*given)))
    verdicts, *_ = long_job(Cache(tmp_path / "ample"))
    room = sum(written) // 3
    written.clear()
    assert long_job(Cache(tmp_path / "tight", size=8 * room))[0] == verdicts
    assert room / 2 < sum(written) <= room
