"""Failures grouped into bugs, known failures by operator, and the causes other than a wrong answer."""

import subprocess
import sys

import onnx
import pytest
from support import ENDLESS

pytestmark = pytest.mark.whole_run

HEALTHY = ["Sin", "Cos", "Tanh", "Neg", "Sigmoid"]


def chain(*calls, kind="float"):
    """Node N is called `nN`."""
    lines = [f"[n{place}] t{place + 1} = {call} (t{place})" for place, call in enumerate(calls)]
    return f"g ({kind}[2, 3] t0) => ({kind}[2, 3] t{len(calls)}) {{ {' '.join(lines)} }}"


def on_the_rig(project, wrong_ops, entries="[]", **graphs):
    for name, graph in graphs.items():
        project.model(f"zoo/{name}.onnx", graph)
    project.suite(
        f"targets: {{rig: {{backend: rig, options: {{wrong_ops: {wrong_ops}}}}}}}\n"
        f"models: {{zoo: {{path: 'zoo/*.onnx'}}}}\nknown_failures: {entries}"
    )


def statuses(outcome):
    return {job["model"].removeprefix("zoo/").removesuffix(".onnx"): job["status"] for job in outcome.jobs.values()}


def test_twenty_models_with_two_faults_are_two_bugs_which_can_be_accepted_and_are_remembered(project):
    def model(number):
        fault = f"Elu <alpha = 2.{number}>" if number < 8 else "Softplus"
        return chain(*HEALTHY[number % 3 : 3], fault, *HEALTHY[number % 5 :])

    on_the_rig(project, "Softplus Elu.alpha", plain=chain("Sin", "Elu"), **{f"m{n}": model(n) for n in range(20)})
    first = project.run(triage=True)
    bugs = first.results["bugs"]
    assert [(bug["target"], bug["cause"], bug["ops"], bug["when"], len(bug["jobs"])) for bug in bugs] == [
        ("rig", "mismatch", ["Softplus"], {}, 12),
        ("rig", "mismatch", ["Elu"], {"alpha": "*"}, 8),
    ]
    assert [len(onnx.load(first.folder / bug["repro"] / "model.onnx").graph.node) for bug in bugs] == [1, 1]
    for shown in (first.out, (first.folder / "index.html").read_text()):
        assert shown.index("Softplus in 12 models on rig") < shown.index("Elu (alpha) in 8 models on rig")

    accepted = project.command("accept", "--by-bug", "reports/suite/results.json").stdout
    assert accepted.count("\n") == 2 and accepted.count('versions: ["1.0"]') == 2
    project.write("known.yaml", accepted)
    on_the_rig(project, "Softplus Elu.alpha Softsign", "known.yaml", both=chain("Softplus", "Sin", "Softsign"))
    second = project.run(triage=True)
    assert {name for name, status in statuses(second).items() if status != "xfailed"} == {"plain", "both"}
    assert [(bug["ops"], bug["change"]) for bug in second.results["bugs"]] == [(["Softsign"], "new")]

    # The bug is the same in a model that it was never seen in.
    on_the_rig(project, "Softsign Selu", another=chain("Cos", "Softsign"), later=chain("Selu"))
    third = project.run("-k", "zoo/another*", "-k", "zoo/later*", triage=True)
    assert {bug["ops"][0]: bug["change"] for bug in third.results["bugs"]} == {"Softsign": "same", "Selu": "new"}


def test_a_known_failure_with_op_holds_only_where_that_node_is_to_blame_and_the_rest_is_right(project):
    def entry(keys):
        return f"{{match: '*::rig::*', cause: mismatch, reason: planted, {keys}}}"

    keys = ["op: Softplus", "op: Elu, when: {alpha: 2}", "op: Tanh", "op: Selu, versions: '<1'"]
    on_the_rig(
        project,
        "Softplus Elu Softsign Selu",
        f"[{', '.join(map(entry, keys))}]",
        known=chain("Sin", "Softplus", "Cos", "Softplus"),
        two_known=chain("Softplus", "Elu <alpha = 2.0>"),
        unknown_before=chain("Softsign", "Softplus"),
        unknown_after=chain("Softplus", "Sin", "Softsign"),
        other_attribute=chain("Elu <alpha = 3.0>"),
        innocent=chain("Tanh", "Softsign"),
        other_version=chain("Selu"),
        healthy=chain("Tanh"),
    )
    outcome = project.run()
    assert {name: status for name, status in statuses(outcome).items() if status != "failed"} == {
        "known": "xfailed",
        "two_known": "xfailed",
        "healthy": "passed",
    }
    assert "a known failure explains n0, but the rest fails too" in outcome.of("zoo/unknown_after.onnx")[0]["message"]
    [idle] = outcome.results["warnings"]
    assert "no job hit the known failure of Tanh" in idle

    # A proof is kept with its result, and holds only while its entry does.
    assert statuses(project.run("--resume")) == statuses(outcome)
    on_the_rig(project, "Softplus Elu Softsign Selu", f"[{entry(keys[0])}]")
    again = statuses(project.run("--rerun-failed"))
    assert (again["known"], again["two_known"]) == ("xfailed", "failed")


def scripts_fail(outcome):
    """Each bug's script, run as its reader would."""
    scripts = [outcome.folder / bug["repro"] / "reproduce.py" for bug in outcome.results["bugs"]]
    assert all(script.exists() for script in scripts)
    return all(subprocess.run([sys.executable, "-I", script], capture_output=True).returncode for script in scripts)


def test_real_faults_other_than_wrong_answers_are_traced_and_can_be_accepted(project):
    loop = ENDLESS.replace("y = Loop", "before = Neg (x)\n[fault] looped = Loop").replace("spin, x)", "spin, before)")
    graphs = {
        "unsupported": chain("Neg", "Abs", "Erf", "Neg", kind="double"),
        "load": "g (int32[2] x) => (int32[2] y) <int32 low = {3}> { a = Neg (x) b = Relu (a) c = Clip (b, low) y = Abs (c) }",
        "timeout": loop.removesuffix("}") + "y = Abs (looped) }",
        # It kills the default reference too.
        "crash": "g (int64[2] a, int64[2] b) => (int64[2] y) { c = Neg (b) [fault] q = Div (a, c) y = Abs (q) }",
    }
    for name, graph in graphs.items():
        project.model(f"{name}.onnx", graph)
    suite = """models:
        unsupported: {path: unsupported.onnx}
        load: {path: load.onnx}
        timeout: {path: timeout.onnx, reference: none, timeout: 0.3, inputs: {spin: {fill: 1}}}
        crash: {path: crash.onnx, inputs: {a: {fill: -9223372036854775808}, b: {fill: 1}}}
    """
    project.suite(suite)
    outcome = project.run(triage=True)
    assert {bug["cause"]: bug["ops"] for bug in outcome.results["bugs"]} == {
        "unsupported": ["Erf"],
        "load": ["Relu", "Clip"],
        "timeout": ["Loop"],
        "crash": ["Div"],
    }
    assert scripts_fail(outcome)
    project.write("known.yaml", project.command("accept", "--by-bug", "reports/suite/results.json").stdout)
    project.suite(f"known_failures: known.yaml\n{suite}")
    accepted = project.run()
    assert {name for name, status in statuses(accepted).items() if status != "xfailed"} == {"timeout"}
    assert "could not be proved" in accepted.out  # Nothing can give the node after the endless one its input.


def test_a_node_that_a_provider_leaves_to_the_cpu_is_named(project, needs_target):
    needs_target("webgpu")
    project.model("m.onnx", chain("Sin", "Tanh", "Celu", "Neg"), opset=18)
    project.suite("targets: {webgpu: {min_offload: 1}}\nmodels: {m: {path: m.onnx}}")
    outcome = project.run(triage=True)
    [bug] = outcome.results["bugs"]
    assert (bug["cause"], bug["ops"]) == ("fallback", ["Celu"]) and scripts_fail(outcome)


def test_a_fault_that_comes_and_goes_is_traced_and_can_be_accepted(project):
    project.model("m.onnx", chain("Sin", "Softplus", "Cos"))
    suite = "targets: {rig: {backend: rig, options: {wrong_node: n1, wrong_every: 4}}}\nmodels: {m: {path: m.onnx}}\n"
    project.suite(suite)
    outcome = project.run("-j", "1", triage=True)
    assert [bug["ops"] for bug in outcome.results["bugs"]] == [["Softplus"]]
    assert "comes and goes" in outcome.out and outcome.results["bugs"][0]["repro"]
    project.suite(
        f"{suite}known_failures:\n{project.command('accept', '--by-bug', 'reports/suite/results.json').stdout}"
    )
    assert project.run("-j", "1").green().only["status"] == "xfailed"


def test_a_fusion_can_be_accepted_though_one_of_its_nodes_has_a_fault_of_its_own(project, needs_target):
    """MIGraphX 2.14 loses the cropping when it folds this Pad into the Conv, and dies of the Pad alone."""
    needs_target("migraphx-ref")
    project.model(
        "fused.onnx",
        """g (float[3, 1, 4, 4] x, float[1, 1, 3, 3] w) => (float[1, 1, 2, 2] y)
        <int64[8] pads = {-1, 0, 0, 0, -1, 0, 0, 0}> { cropped = Pad (x, pads) y = Conv (cropped, w) }""",
    )
    project.model("cast.onnx", "g (float[9] x) => (bool[9] y) { y = Cast <to = 9> (x) }")
    suite = "targets: {migraphx-ref: {}}\nmodels: {fused: {path: fused.onnx}, cast: {path: cast.onnx}}\n"
    project.suite(suite)
    bugs = project.run(triage=True).results["bugs"]
    assert sorted((bug["ops"], bug["when"]) for bug in bugs) == [(["Cast"], {"to": 9}), (["Pad", "Conv"], {})]
    accepted = project.command("accept", "--by-bug", "reports/suite/results.json").stdout
    project.suite(f"{suite}known_failures:\n{accepted}- {{match: '*', op: Pad, cause: crash, reason: negative pads}}")
    assert set(statuses(project.run().green()).values()) == {"xfailed"}


def test_accepting_by_bug_keeps_a_loose_entry_as_one(project):
    on_the_rig(
        project,
        "Elu",
        "[{match: 'zoo/*', cause: mismatch, strict: false, reason: any}]",
        a=chain("Elu"),
        b=chain("Elu"),
    )
    project.run().green()
    accepted = project.command("accept", "--by-bug", "reports/suite/results.json").stdout
    assert accepted == '- {match: "zoo/*", cause: mismatch, reason: "any", strict: false}\n'


def test_a_known_failure_with_op_hides_no_broken_check_stale_output_or_leak(project):
    project.model("m.onnx", "g (float[4] x) => (float[4] y, float[4] z) { e = Elu (x) y = Neg (e) z = Cos (x) }")
    project.suite("""
        targets:
          wrong: {backend: rig, options: {wrong_ops: Elu, wrong_by: 3}}
          stale: {backend: rig, options: {wrong_ops: Elu, stale_every: 7}}
          leaky: {backend: rig, options: {wrong_ops: Elu, leak: 4000000}}
        defaults: {path: m.onnx, targets: [wrong]}
        models:
          known: {stable: 4, checks: {y: {range: [-1, 1]}}}
          behind: {checks: {y: {range: [5, 6]}}}
          beside: {checks: {z: {range: [5, 6]}}}
          stale: {targets: [stale], stable: 8}
          leaky: {targets: [leaky], stable: {max_growth: 16MiB}}
        known_failures: [{match: "*", op: Elu, cause: mismatch, reason: known}]
    """)
    found = {job["model"]: (job["status"], job["proof"].get("rest")) for job in project.run(triage=True).jobs.values()}
    assert found == {
        "known": ("xfailed", None),
        **dict.fromkeys(["behind", "beside"], ("failed", "check")),
        **dict.fromkeys(["stale", "leaky"], ("failed", "unstable")),
    }
