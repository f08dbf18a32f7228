"""Every answer meets every judge, however many jobs there are and however they are spread."""

import pytest
from support import NEGATE

pytestmark = pytest.mark.whole_run
# The one edit is to the list of judges. The command then runs as it always does.
OBJECTING = """
    import sys

    if "suiterun" in sys.orig_argv:
        from suiterun.checks.judges import Verdict
        from suiterun.jobs.batch import BatchChecks

        class Objector:
            def judge(self, answer):
                return Verdict("check", "objection")

        usual = BatchChecks._judges
        BatchChecks._judges = lambda *given: [*usual(*given), Objector()]
"""
GROWING_ERROR = """g (float[n] x) => (float[n] y) <float far = {36}, float power = {40}, float share = {0.002}> {
    size = Size (x)
    n = Cast <to = 1> (size)
    part = Div (n, far)
    steep = Pow (part, power)
    error = Mul (steep, share)
    y = Sub (error, x)
}"""


def test_a_judge_that_always_objects_turns_every_job_red(project):
    project.model("m.onnx", NEGATE)
    for number in range(200):
        project.negation(f"tree/{number}")
    project.suite(
        "models: {sweep: {path: m.onnx, dims: {n: {min: 1, max: 1000}}, sweep: {points: all}}, tree: {path: tree}}"
    )
    project.env["PYTHONPATH"] = str(project.write("site/sitecustomize.py", OBJECTING).parent)
    assert [job["message"] for job in project.run().jobs.values()] == ["objection"] * 1200


def test_results_are_equal_across_workers_filters_shards_and_printing(project):
    project.model("right.onnx", NEGATE)
    project.model("m.onnx", GROWING_ERROR)
    for number in range(40):
        project.negation(f"tree/{number}", error=[0, 1e-6, 1][number % 3])
    project.suite("""
        defaults: {second_opinion: none}
        models:
          sweep: {path: m.onnx, reference: {path: right.onnx}, dims: {n: {min: 1, max: 40}}, sweep: {points: all}}
          tree: {path: tree}
    """)

    def results(*flags):
        keys = ("status", "cause", "message", "margin", "rounding", "warnings", "error_map")
        return {name: [job.get(key) for key in keys] for name, job in project.run(*flags).jobs.items()}

    whole = results("-j", "1")
    assert {(name[0], own[1]) for name, own in whole.items()} == {
        (kind, cause) for kind in "st" for cause in (None, "mismatch")
    }
    assert results("-j", "3") == results("--print") == results("--shard", "1/2") | results("--shard", "2/2") == whole
    assert len(some := results("-k", "*3*")) > 10 and some.items() <= whole.items()
