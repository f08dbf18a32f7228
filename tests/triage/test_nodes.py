"""The search for the first wrong node, called directly on real workers."""

import time

import pytest

from suiterun.feeds import feeds_of
from suiterun.triage.experiments import Experiments
from suiterun.triage.nodes import NodeSearch
from suiterun.triage.pieces import Pieces


def chain(length, odd_one=None):
    nodes = "\n".join(f"[n{n}] t{n + 1} = {'Cos' if n == odd_one else 'Sin'} (t{n})" for n in range(length))
    return f"g (float[4] t0) => (float[4] t{length}) {{ {nodes} }}"


@pytest.mark.parametrize("wrong", [0, 13, 31])
def test_the_one_wrong_node_is_found_in_few_loads(project, slot, wrong):
    project.model("right.onnx", chain(32))
    project.model("wrong.onnx", chain(32, wrong))
    [batch] = project.plan("models: {m: {path: wrong.onnx, reference: {path: right.onnx}}}").batches
    spec, [case] = batch.spec, batch.cases
    experiments = Experiments(spec, batch.result(case, "mismatch"), slot)
    experiments.deadline = time.monotonic() + 600
    pieces = Pieces(experiments, [feeds_of(spec.inputs, case, slot.cache.contents).step(0)], spec.reference)
    pieces.prepare()
    search = NodeSearch(pieces)
    search.run(["t32"])
    assert search.culprit.nodes == [wrong] and experiments.compiles <= 8
