"""When two traced failures are one bug."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support import parse

from suiterun.results.bug_signature import is_same_bug, kind_of
from suiterun.results.records import Origin, Result
from suiterun.run.phases import in_rounds
from suiterun.triage.shrinking import with_explicit_pads


def wrong(*ops, kind="wrong values", **when):
    return Origin("mismatch", ops, kind, len(ops), when=when)


def refused(message, place=""):
    return Origin("load", ("Conv",), kind_of("load", message), 1, place=place)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (wrong("Elu", alpha=2.0), wrong("Elu", alpha=3.0), True),
        (wrong("Conv", pads=[1, 0]), wrong("Conv", pads=[2, 2], strides=[2], kind="wrong shape"), True),
        (wrong("Resize", mode="cubic"), wrong("Resize", mode="cubic", antialias=1), True),
        (wrong("Resize", mode="cubic"), wrong("Resize", mode="nearest"), False),
        (wrong("Conv", pads=[1, 0]), wrong("Conv", dilations=[2]), False),
        (wrong("Cast", to=9), wrong("Cast", to=3), False),
        (wrong("Abs", type="int8"), wrong("Abs"), False),
        (wrong("Pad", "Conv"), wrong("Conv"), False),
        (refused("node 'a' has rank 3"), refused("node 'b' has rank 5"), True),
        (refused("node 'a' has rank 3"), refused("node 'a' lacks a kernel"), False),
        (refused("it failed", "conv.cc:10"), refused("it failed", "conv.cc:99"), False),
    ],
)
def test_what_triggers_a_failure_tells_bugs_apart(first, second, same):
    assert is_same_bug(first, second) == is_same_bug(second, first) == same


@pytest.mark.parametrize("seed", range(20))
def test_explicit_pads_give_the_answer_of_auto_pad(seed):
    random = np.random.default_rng(seed)
    size, taps, stride = random.integers(4, 9), random.integers(1, 5), random.integers(1, 4)
    side = random.choice(["UPPER", "LOWER"])
    model = parse(
        f"g (float[1, 1, n] x, float[1, 1, {taps}] w) => (float[1, 1, m] y)"
        f'{{ y = Conv <auto_pad = "SAME_{side}", strides = [{stride}]> (x, w) }}'
    )
    feeds = {"x": random.random((1, 1, size), np.float32), "w": random.random((1, 1, taps), np.float32)}
    explicit = with_explicit_pads(model, 0, feeds)
    assert "auto_pad" not in onnx.printer.to_text(explicit)
    np.testing.assert_array_equal(*(ReferenceEvaluator(own).run(None, feeds)[0] for own in (model, explicit)))


def test_one_failure_of_each_likely_bug_is_narrowed_before_a_second_of_any(project):
    operators = {"a": "Elu", "b": "Elu", "c": "Elu", "d": "Selu"}
    for name, op in operators.items():
        project.model(f"{name}.onnx", f"g (float[2] x) => (float[2] y) {{ y = {op} (x) }}")
    plan = project.plan("models: {a: {path: a.onnx}, b: {path: b.onnx}, c: {path: c.onnx}, d: {path: d.onnx}}")
    jobs = [
        Result(f"{name}::cpu::default", name, "cpu", "default", {}, "failed", "mismatch", "", None, None, None)
        for name in operators
    ]
    rounds = in_rounds([[job] for job in jobs], SimpleNamespace(jobs=jobs), plan)
    assert [[job.model for [job] in groups] for groups in rounds] == [["a", "d"], ["b"], ["c"]]
