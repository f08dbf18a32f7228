"""What a job runs beyond its plain draws: wide and special values, other branches, and `stable`."""

import pytest
from support import DENSE

pytestmark = pytest.mark.whole_run

BRANCHING = """g ({inputs}, float[4] x) => (float[4] y) <float zero = {{0}}, int64 seven = {{7}}> {{
    {condition}
    [fork] y = If (c) <then_branch = a () => (float[4] p) {{ p = Exp (x) }}, else_branch = b () => (float[4] q) {{ q = {other} (x) }}>
}}"""
NESTED = """g (float[n] x) => (float[n] y) <int64[1] three = {3}, int64 twice = {2}> {
    y = Loop (twice, , x) <body = b (int64 i, bool go, float[n] v) => (bool on, float[n] w) {
        on = Identity (go)
        size = Shape (v)
        long = Greater (size, three)
        [inner] w = If (long) <then_branch = p () => (float[n] s) { s = Sin (v) }, else_branch = q () => (float[n] t) { t = Cos (v) }>
    }>
}"""


def branching(inputs="bool[1] c", condition="", other="Abs"):
    return BRANCHING.format(inputs=inputs, condition=condition, other=other)


def test_real_overflows_show_only_with_wide_values(project, needs_target):
    needs_target("migraphx-ref")
    needs_target("webgpu")
    project.model("plus.onnx", "g (float[3, 40] x) => (float[3, 40] y) { h = Neg (x) y = Softplus (h) }")
    project.model("norm.onnx", "g (float[6, 96] x, float[96] s) => (float[6, 96] y) { y = LayerNormalization (x, s) }")
    project.suite("""
        targets: {cpu: {}, migraphx-ref: {}, webgpu: {}}
        models: {plus: {path: plus.onnx}, norm: {path: norm.onnx}}
    """)
    project.run().green()
    red = {name: job for name, job in project.run("--values", "wide").jobs.items() if job["cause"]}
    assert list(red) == ["plus::migraphx-ref::default", "norm::webgpu::default"]
    overflow, mean = red.values()
    assert overflow["message"].startswith("with wide values (large):") and "(large mean)" in mean["message"]
    outcome = project.run("--values", "wide", "-k", overflow["id"], triage=True)
    found = outcome.only["triage"]
    assert found["op"] == "Softplus" and "--values=wide" in outcome.results["command"]
    reproducer = outcome.folder / found["repro"] / "suite.yaml"
    replay = project.command(reproducer, "--no-triage", "--out", "again", folder="again")
    assert replay.only["cause"] == "mismatch"


def test_valid_inputs_on_real_targets(project, needs_target):
    needs_target("webgpu")
    project.model(
        "domain.onnx", "g (float[50] a, float[50] b) => (float[50] p, float[50] q) { p = Log (a) q = Acosh (b) }"
    )
    project.model(
        "picks.onnx",
        """g (float[4, 5] x, int64[4, 3] c, int64[3, 2] at, int64[1] a, int64[3] s)
        => (float[] p, float[] q, float[] r, float[] t) {
        p = GatherElements <axis = 1> (x, c) q = GatherND (x, at) r = ReduceMax (x, a) t = Reshape (x, s) }""",
        opset=18,
    )
    project.suite("""
        models:
          domain: {path: domain.onnx, targets: [webgpu], checks: {"*": {finite: true}}}
          picks: {path: picks.onnx, targets: [cpu, onnx-reference], values: [wide]}
    """)
    assert not any("warnings" in job for job in project.run().green().jobs.values())


def test_what_the_references_cannot_settle_is_left_out(project):
    project.model("dense.onnx", DENSE)
    project.model(
        "refused.onnx",
        """g (float[40] x) => (float[40] y) <float big = {99}, int64[1] flat = {40}> {
        small = Less (x, big) kept = Compress (x, small) y = Reshape (kept, flat) }""",
    )
    project.suite("""
        targets: {wrong: {backend: rig, options: {wrong_beyond: 5}}}
        defaults: {path: dense.onnx, values: [wide], targets: [cpu]}
        models:
          disputed: {reference: wrong, dims: {batch: 9}}
          undisputed: {targets: [wrong], dims: {batch: 9}}
          refused: {path: refused.onnx}
    """)
    disputed, undisputed, refused = project.run().jobs.values()
    assert [job["cause"] for job in (disputed, undisputed, refused)] == [None, "mismatch", None]
    assert 0.3 < disputed["judged"] < 0.5 and "the two references disagree" in disputed["warnings"][0]
    assert refused["judged"] == 0.333 and "(large) was left out: cpu-unoptimized refuses" in refused["warnings"][0]


def test_further_draws_are_not_recorded(project):
    project.model("m.onnx", branching())
    project.suite("models: {m: {path: m.onnx, values: [wide, special], data: golden}}")
    assert "1 data set in" in project.command("record", "suite.yaml").green().out
    assert "`values` adds no draw" in project.run().green().out


def test_both_branches_run_or_a_warning_names_the_node(project):
    selectors = {
        "flag": ("bool[1] c", ""),
        "mode": ("int64 m", "c = Equal (m, seven)"),
        "sum": ("float[5] z", "total = ReduceSum <keepdims = 0> (z) c = Greater (total, zero)"),
        "either": ("bool u, bool v", "c = Or (u, v)"),
    }
    for name, parts in selectors.items():
        project.model(f"right/{name}.onnx", branching(*parts))
    project.model("wrong.onnx", branching(other="Neg"))
    project.model("nested.onnx", NESTED)
    project.model(
        "empty.onnx", "g (float[9] x) => (int64[1, ?] at) <float t = {3}> { h = Greater (x, t) at = NonZero (h) }"
    )
    project.suite("""
        models:
          both: {path: right}
          wrong: {path: wrong.onnx, reference: {path: right/flag.onnx}}
          fixed: {path: right/flag.onnx, inputs: {c: {fill: 1}}}
          swept: {path: nested.onnx, dims: {n: [2, 5]}}
          short: {path: nested.onnx, dims: {n: [2, 3]}}
          empty: {path: empty.onnx}
          filled: {path: empty.onnx, values: [wide]}
    """)
    outcome = project.run(triage=True)
    assert {job["model"]: job["warnings"] for job in outcome.jobs.values() if "warnings" in job} == {
        "fixed": ["no job took the else branch of the If node fork"],
        "short": ["no job took the then branch of the If node inner"],
        "empty": ["the output at was empty in every job"],
    }
    [wrong] = [job for job in outcome.jobs.values() if job["cause"]]
    assert wrong["message"].startswith("with c = 0 (another branch):") and wrong["triage"]["node"] == "fork"


def test_stable(project):
    project.model("dense.onnx", DENSE)
    project.negation("stored")
    project.suite("""
        targets:
          stale: {backend: rig, options: {stale_every: 7}}
          shaky: {backend: rig, options: {jitter: 2e-8}}
          leaky: {backend: rig, options: {leak: 4000000}}
        defaults: {path: dense.onnx, dims: {"*": 2}, stable: 8}
        models:
          healthy: {targets: [cpu], stable: {exact: true, max_growth: 8MiB}, values: [wide]}
          unasked: {targets: [stale], stable: 0}
          stale: {targets: [stale]}
          stale-stored: {targets: [stale], path: stored}
          stale-alone: {targets: [stale], reference: none}
          shaky: {targets: [shaky]}
          shaky-exact: {targets: [shaky], stable: {exact: true}}
          leaky: {targets: [leaky], stable: {max_growth: 16MiB}}
          leaky-long: {targets: [leaky], stable: 20}
    """)
    outcome = project.run()
    red = {job["model"]: job for job in outcome.jobs.values() if job["cause"]}
    assert list(red) == ["stale", "stale-stored", "stale-alone", "shaky-exact", "leaky", "leaky-long"]
    assert {(job["status"], job["cause"]) for job in red.values()} == {("failed", "unstable")}
    assert red["stale"]["message"].startswith("in run 3 of 8 with the same inputs: y:")
    assert "bit for bit" in red["shaky-exact"]["message"] and "`max_growth` of 16.0 MiB" in red["leaky"]["message"]


def test_stable_sees_memory_that_grows_with_each_shape_but_not_with_a_larger_one(project):
    project.model("wide.onnx", "g (float[n, 40000] x) => (float[n, 40000] y) { y = Neg (x) }")
    project.suite("""
        targets: {cpu: {}, hoarding: {backend: rig, shapes: dynamic, options: {leak_by_shape: 1000000}}}
        models:
          m: {path: wide.onnx, reference: none, dims: {n: {min: 1, max: 40}}, sweep: {points: all}, stable: {runs: 2, max_growth: 16MiB}}
    """)
    [red] = [job for job in project.run().jobs.values() if job["cause"]]
    assert (red["id"], red["cause"]) == ("m::hoarding::n=1", "unstable") and "over the 40 shapes" in red["message"]


def test_a_fault_that_needs_padding_on_the_left_says_so(project):
    graph = "g (int64[n, 6] attention_mask) => (int64[n] y) { y = %s }"
    project.model("right.onnx", graph % "ReduceMax <axes = [1], keepdims = 0> (attention_mask)")
    project.model("first.onnx", (graph % "Gather <axis = 1> (attention_mask, z)").replace(" {", " <int64 z = {0}> {"))
    project.suite("models: {m: {path: first.onnx, reference: {path: right.onnx}, dims: {n: 8}, values: [wide]}}")
    message = project.run().only["message"]
    assert message.startswith("with padding on the left: ") and "only with padding on the left" in message
