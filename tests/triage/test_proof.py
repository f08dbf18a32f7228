"""The proof that a known failure with `op` explains a job, on a runtime whose named operators are wrong."""

import pytest

from suiterun.results.records import KnownBug, Result
from suiterun.triage.proof import ProofWork, prove

CHAIN = """g (float[8] x) => (float[8] y) {
    [first] a = Elu <alpha = 0.5> (x)
    [second] b = Sin (a)
    [third] y = Softsign (b)
}"""


@pytest.fixture
def proof_of(project, slot):
    def run(wrong, op, keys="", cause="mismatch", **when):
        project.model("m.onnx", CHAIN)
        [batch] = project.plan(f"""
            targets: {{rig: {{backend: rig, options: {{wrong_ops: "{wrong}"}}}}}}
            models: {{m: {{path: m.onnx, {keys}}}}}
        """).batches
        bug, proved = KnownBug("*", (op,), (cause,), "a reason", when), []
        prove(
            ProofWork(batch, [(batch.result(batch.cases[0], "mismatch", "y: wrong"), [bug])], 60), slot, proved.append
        )
        [result] = proved
        assert isinstance(result, Result) and not result.warnings
        return result.proof and (result.proof.nodes, result.proof.rest)

    return run


def test_the_operator_fails_and_the_rest_is_right(proof_of):
    assert proof_of("Elu", "Elu") == (("first",), None)


def test_an_operator_that_is_present_but_right_proves_nothing(proof_of):
    assert proof_of("Softsign", "Elu") is None


def test_an_operator_that_fails_in_another_way_proves_nothing(proof_of):
    assert proof_of("Elu", "Elu", cause="crash") is None


def test_a_second_fault_is_found_in_the_rest(proof_of):
    assert proof_of("Elu Softsign", "Elu") == (("first",), "mismatch")


@pytest.mark.parametrize(
    ("when", "holds"),
    [({"alpha": 0.5}, True), ({"alpha": "*"}, True), ({"alpha": 2}, False), ({"type": "float16"}, False)],
)
def test_the_node_must_meet_the_conditions(proof_of, when, holds):
    assert bool(proof_of("Elu", "Elu", **when)) == holds


def test_a_check_that_the_right_outputs_break_is_not_hidden(proof_of):
    assert proof_of("Elu", "Elu", "checks: {y: {range: [5, 6]}}") == (("first",), "check")
