"""The judge of rounding, given answers that are off by a known amount."""

from contextlib import ExitStack, closing

import numpy as np
import pytest
from support import DENSE

from suiterun.checks.check import outputs_of
from suiterun.checks.feeds import Step
from suiterun.checks.judges import Answer, MatchesExpected
from suiterun.checks.oracles import ReferenceFailed
from suiterun.rounding.judge import Weighing, WithinRounding
from suiterun.rounding.measurer import Measurer
from suiterun.workers.session import RemoteSession

NOISY = "g (float[4, 3] x) => (float[4, 3] y) { noise = RandomUniformLike (x) y = Add (x, noise) }"
CANCELLING = """g (float[4, 3] x) => (float[4, 3] y) <float huge = {3e6}> {
    raised = Add (x, huge)
    y = Sub (raised, huge)
}"""
STEP = Step("", {}, {"x": np.random.default_rng(0).uniform(0.5, 1, (4, 3)).astype(np.float32)})


@pytest.fixture
def verdict_on(project, slot):
    """Judges the reference's own output after `change`."""
    with ExitStack() as stack:

        def judge(change, graph=DENSE, tolerance="{}"):
            project.model("m.onnx", graph)
            [batch] = project.plan(f"models: {{m: {{path: m.onnx, tolerance: {tolerance}}}}}").batches
            spec = batch.spec.as_judged(batch.cases[0])
            expected = outputs_of(RemoteSession(slot, spec.reference), STEP)
            measurer = stack.enter_context(closing(Measurer(spec.rounding, spec.load, slot)))
            answer = Answer(0, STEP, {"y": change(expected["y"])}, expected)
            return WithinRounding(MatchesExpected(spec.tolerances), measurer).judge(answer)

        yield judge


def last_digit(values):
    return np.nextafter(values, np.float32(np.inf))


def slightly(values):
    """The fixed default would pass this."""
    return values * np.float32(1.0002)


def test_equal_bits_are_measured_only_when_the_suite_asks(verdict_on):
    assert verdict_on(np.copy).rounding is None
    assert verdict_on(np.copy, tolerance="measured").rounding == 0


def test_an_error_in_the_last_digit_passes_and_says_its_share(verdict_on):
    verdict = verdict_on(last_digit)
    assert verdict.cause is None and 0 < verdict.rounding < 0.5 and not verdict.warnings


def test_a_small_fault_fails_and_no_wider_tolerance_is_advised(verdict_on):
    verdict = verdict_on(slightly)
    assert (verdict.cause, verdict.wrong) == ("mismatch", ("y",)) and verdict.rounding > 10
    assert "measured" not in verdict.message and "would pass" not in verdict.message


def test_a_tolerance_in_numbers_is_obeyed_both_ways(verdict_on):
    assert verdict_on(slightly, tolerance="{rtol: 0.001}").cause is None
    verdict = verdict_on(last_digit, tolerance="{rtol: 0, atol: 0}")
    assert verdict.cause == "mismatch" and "rounding explains it" in verdict.message


def test_a_wrong_shape_is_not_put_down_to_rounding(verdict_on):
    verdict = verdict_on(np.transpose)
    assert "the shape is [2, 4]" in verdict.message and verdict.rounding is None


@pytest.mark.parametrize(("graph", "why"), [(NOISY, "random operators"), (CANCELLING, "proves nothing")])
def test_without_a_useful_allowance_the_fixed_default_decides_unless_measured_is_asked(verdict_on, graph, why):
    [warning] = [own for own in verdict_on(slightly, graph).warnings if own.kind == "rounding"]
    assert why in warning.text and verdict_on(lambda values: values * 1.1, graph).cause == "mismatch"
    with pytest.raises(ReferenceFailed, match=why):
        verdict_on(slightly, graph, "measured")


@pytest.mark.parametrize(("steps", "cause"), [(0.5, None), (5, "mismatch")])
def test_fp16_behind_an_fp32_output_has_coarse_steps_near_zero(verdict_on, steps, cause):
    """A runtime that skips the rounding to fp16 gives values between those steps, and is right."""
    graph = """g (float[4, 3] x) => (float[4, 3] y) <float[3] gain = {1, 1e-7, 1}> {
        scaled = Mul (x, gain)
        half = Cast <to = 10> (scaled)
        y = Cast <to = 1> (half)
    }"""
    error = np.float32([0, steps * np.finfo(np.float16).smallest_subnormal.item(), 0])
    assert verdict_on(lambda values: values + error, graph).cause == cause


LAYERS = """g (float[4, 3] x) => (float[4, 3] y) <float[3, 3] w = {1, -2, 0.5, 0.25, 3, -1, -1.5, 0.75, 2}> {
    mixed = MatMul (x, w)
    bent = Tanh (mixed)
    again = MatMul (bent, w)
    y = Softmax (again)
}"""


@pytest.mark.parametrize("graph", [LAYERS, CANCELLING.replace("3e6", "30")])
def test_an_early_stop_passes_only_what_the_whole_measurement_passes(verdict_on, graph, monkeypatch):
    random, early_passes, failures = np.random.default_rng(0), 0, 0
    for size in np.geomspace(1e-7, 1e-4, 12):
        factors = (1 + size * random.normal(size=(4, 3))).astype(np.float32)
        early = verdict_on(factors.__mul__, graph)
        with monkeypatch.context() as patched:
            patched.setattr(Weighing, "_share_at_first_sight", lambda _: None)
            whole = verdict_on(factors.__mul__, graph)
        assert (early.cause, early.warnings) == (whole.cause, whole.warnings) and early.rounding >= whole.rounding
        early_passes, failures = early_passes + (early.rounding > whole.rounding), failures + bool(whole.cause)
    assert early_passes > 2 and failures


@pytest.mark.parametrize(("factor", "runs"), [(1 + 2**-23, 0), (1 + 2**-20, 1), (1.01, 3)])
def test_only_as_much_is_measured_as_the_verdict_needs(verdict_on, monkeypatch, factor, runs):
    made, run_nudged = [], Measurer.run_nudged
    monkeypatch.setattr(Measurer, "run_nudged", lambda *arguments: made.append(1) or run_nudged(*arguments))
    verdict = verdict_on(lambda values: values * np.float32(factor), LAYERS.replace("0.75", f"0.7{runs}"))
    assert (len(made), verdict.cause) == (runs, "mismatch" if factor > 1.001 else None)
