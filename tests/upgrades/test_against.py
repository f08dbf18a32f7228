"""A run against a baseline is red only for what got worse."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import DENSE, NEGATE

from suiterun.results.records import ErrorMap, Measure
from suiterun.spec.job import new_result
from suiterun.upgrades.comparing import Comparer
from suiterun.upgrades.worsening import worsening

VERDICTS = [None, "mismatch", "crash", "load", "unsupported", "check"]
NO_VERDICTS = ["unavailable", "cancelled", "input", "reference"]


def job(target, cause, message="", **fields):
    return replace(new_result((f"m::{target}::c", "m", target, "c"), {}, cause, message), **fields)


def judged(baselines, *jobs):
    results = {own.id: own for own in jobs}
    return [Comparer(baselines, results).judged(own, results) for own in jobs]


@given(*[st.sampled_from(VERDICTS + NO_VERDICTS)] * 2)
def test_a_failure_is_excused_only_by_the_same_verdict_on_its_baseline(was, now):
    old, new = judged({"new": "old"}, job("old", was), job("new", now))
    assert new.red == (now is not None and (now != was or now in NO_VERDICTS))
    assert new.has_regressed == (new.red and now in VERDICTS and was in VERDICTS)
    assert old.red == (was in ("unavailable", "input"))
    assert (new.against is not None and new.against.change == "fixed") == (now is None and was in VERDICTS[1:])


def test_a_value_that_neither_version_can_carry_is_not_red():
    old, new = job("old", "input", phase="run"), job("new", "input", phase="run")
    assert [own.status for own in judged({"new": "old"}, old, new)] == ["xfailed", "xfailed"]
    assert judged({"new": "old"}, job("old", None), new)[1].has_regressed


def test_in_a_chain_the_version_that_brought_a_bug_is_red():
    jobs = judged({"b": "a", "c": "b"}, job("a", None), job("b", "crash"), job("c", "crash"))
    assert [own.status for own in jobs] == ["passed", "error", "xfailed"]


def test_a_baseline_that_nothing_is_held_against_stays_red():
    assert judged({"new": "old"}, job("old", "crash"))[0].red


def test_a_known_failure_that_the_upgrade_fixes_is_not_red():
    _, new = judged({"new": "old"}, job("old", "crash", status="xfailed"), job("new", "unexpected-pass", "remove it"))
    assert (new.status, new.against.change, new.warnings) == ("passed", "fixed", ("remove it",))


def off_by(error):
    return {"error_map": ErrorMap("y", (2,), error, ())}


@pytest.mark.parametrize(
    ("was", "now", "better"),
    [
        ({"margin": 3.0}, {"margin": 29.0}, None),
        ({"margin": 3.0}, {"margin": 30.0}, "is off by 10 times less"),
        ({"margin": 30.0}, {"margin": 3.0}, None),
        (off_by(0.01), off_by(0.5), "is off by 50 times less"),
        ({"histogram": (9, 0, 0, 0, 1, 0, 0, 0)}, {"histogram": (0, 0, 0, 0, 10, 0, 0, 0)}, "gets only 1 value wrong, and not 10"),
        ({"wrong": ("a",)}, {"wrong": ("a", "b")}, "gets b right"),
        ({"wrong": ("a", "b")}, {"wrong": ("a",)}, None),
        ({"draw": 2}, {}, "fails only with more unusual values"),
        ({}, {"draw": 2}, None),
        ({"message": "y: 1 of 2 values differ"}, {"message": "y: the shape is [1]"}, "fails in another way"),
        ({"loss": (Measure("agree", "y", 0.97, limit=0.98),)}, {"loss": (Measure("agree", "y", 0.4, limit=0.98),)}, "is off by 20 times less"),
    ],
)  # fmt: skip
def test_a_mismatch_that_has_grown_is_worse(was, now, better):
    assert worsening(job("new", "mismatch", **now), job("old", "mismatch", **was)) == better


def test_a_runtime_may_reword_its_error():
    assert worsening(job("new", "load", "no kernel for Foo"), job("old", "load", "Foo is unknown")) is None


def upgrade(project, old, new, keys=""):
    project.model("dense.onnx", DENSE)
    project.model("negate.onnx", NEGATE)
    return project.suite(f"""
        targets:
          old: {{backend: rig, options: {old}}}
          new: {{backend: rig, options: {new}, against: old}}
        defaults: {{invariants: false, targets: [new]{keys}}}
        models: {{dense: {{path: dense.onnx}}, negate: {{path: negate.onnx}}}}
    """)


@pytest.mark.parametrize("chosen", [{"patterns": ("dense::new::*",)}, {"patterns": ("dense::*",), "targets": ("new",)}])
def test_a_chosen_job_brings_its_baseline(project, chosen):
    upgrade(project, {}, {})
    assert project.ids(**chosen) == ["dense::old::batch=1", "dense::new::batch=1"]


@pytest.mark.parametrize(
    ("targets", "words"),
    [
        ("{cpu: {against: cpu}}", "leads back to it"),
        ("{a: {provider: cpu, against: b}, b: {provider: cpu, against: a}}", "a against b against a"),
        ("{cpu: {against: olt}, old: {provider: cpu}}", "did you mean 'old'"),
    ],
)
def test_a_bad_baseline_is_a_mistake(project, targets, words):
    project.model("m.onnx", DENSE)
    assert words in project.problems(f"targets: {targets}\nmodels: {{m: {{path: m.onnx}}}}")[0][1]


@pytest.mark.whole_run
def test_every_report_leads_with_what_regressed(project):
    upgrade(project, {"wrong_ops": "Tanh"}, {"wrong_ops": "Neg"})
    run = project.run(triage=True)
    assert run.status == 1
    assert run.results["comparison"] == {
        "regressed": ["negate::new::n=1"],
        "fixed": ["dense::new::batch=1"],
        "baselines": {"new": "old"},
    }
    assert run.jobs["dense::old::batch=1"]["status"] == "xfailed" and not run.jobs["dense::old::batch=1"]["triage"]
    assert "The same piece passes on old" in run.jobs["negate::new::n=1"]["triage"]["summary"]
    assert "dense::old" not in run.out
    lead = "new (rig 1.0) against old (rig 1.0)"
    assert (
        run.out.index(f"{lead}: 1 job regressed and 1 job is fixed") < run.out.index("FAILED") < run.out.index("FIXED")
    )
    assert "It has regressed: old (rig 1.0) passes." in run.junit.find(".//testcase/failure").get("message")
    assert run.junit.find(".//testcase").get("name") == "new[n=1]"
    assert lead in (run.folder / "summary.md").read_text().split("\n\n")[1]
    page = (run.folder / "index.html").read_text()
    assert page.index(lead) < page.index('id="covers"')
    assert "against" not in (run.folder / run.results["bugs"][0]["repro"] / "suite.yaml").read_text()
    assert "dense" not in project.command("accept", run.folder).green().stdout


@pytest.mark.whole_run
def test_an_old_failure_is_green_even_under_fail_fast_and_in_shards_until_it_grows(project):
    wrong = {"wrong_ops": "Tanh Neg", "wrong_by": 0.01}
    upgrade(project, wrong | {"sleep": 0.3}, wrong)
    assert {own["status"] for own in project.run("--fail-fast").green().jobs.values()} == {"xfailed"}
    upgrade(project, wrong, wrong | {"wrong_by": 0.5})
    for part in (1, 2):
        project.run("--shard", f"{part}/2", "--out", f"s{part}", folder=f"s{part}")
    merged = project.command("report", "s1", "s2", "--out", "all", folder="all")
    assert merged.status == 1 and len(merged.results["comparison"]["regressed"]) == 2
    assert "is off by 50 times less" in merged.out


@pytest.mark.whole_run
def test_a_run_and_a_report_go_against_an_earlier_run(project):
    project.model("dense.onnx", DENSE)
    project.model("negate.onnx", NEGATE)

    def night(wrong, *flags, folder="reports/suite"):
        project.suite(
            f"targets: {{t: {{backend: rig, options: {{wrong_ops: {wrong}}}}}}}\nmodels: {{m: {{path: '*.onnx', invariants: false}}}}"
        )
        return project.run(*flags, "--out", folder, folder=folder)

    night("Tanh", folder="first")
    worse = night("Tanh Neg", "--against", "first/results.json")
    assert worse.status == 1 and worse.results["comparison"]["regressed"] == ["m/negate.onnx::t::n=1"]
    assert "It has regressed: the earlier run (rig 1.0) passes." in worse.out
    mistyped = project.run("--against", "reports/suite/results.json", "--no-such-flag")
    assert mistyped.status == 2 and mistyped.results == worse.results
    better = night("Neg", "--against", "reports/suite/results.json").green()
    assert better.results["comparison"]["fixed"] == ["m/dense.onnx::t::batch=1"]
    again = project.command("report", "reports/suite", "--against", "first", "--out", "again", folder="again")
    assert again.status == 1 and again.results["comparison"]["regressed"] == ["m/negate.onnx::t::n=1"]


@pytest.mark.whole_run
def test_a_baseline_that_does_not_start_excuses_nothing_and_is_skipped_by_git_bisect(project):
    upgrade(project, {"blurts": "start"}, {"wrong_ops": "Neg"})
    run = project.run()
    assert run.status == 1 and run.jobs["negate::new::n=1"]["status"] == "failed"
    assert "Nothing was compared, since old did not start" in run.out
    assert project.run("--skip-status").status == 125
    upgrade(project, {}, {"wrong_ops": "Neg"})
    assert project.run("--skip-status").status == 1


@pytest.mark.whole_run
@pytest.mark.parametrize(
    ("old", "new", "limit", "cause", "words"),
    [
        ({}, {"load_takes": 0.4}, "max_load_slowdown", "slow", "over `max_load_slowdown` of 2"),
        ({}, {"holds": 300 << 20}, "max_memory_ratio", "memory", "over `max_memory_ratio` of 2"),
        ({"holds": 200 << 20}, {"holds": 300 << 20}, "max_memory_ratio", None, ""),
        ({"blurts": "load"}, {}, "max_load_slowdown", "no-baseline", "the model fails on old"),
    ],
)
def test_load_time_and_memory_are_held_to_the_baseline(project, old, new, limit, cause, words):
    upgrade(project, old, new, f", benchmark: {{runs: 1, {limit}: 2}}")
    run = project.run("-k", "negate::*")
    timed = run.jobs["negate::new::n=1::latency"]
    assert (timed["cause"], run.status) == (cause, int(cause in ("slow", "memory"))) and words in timed["message"]


@pytest.mark.whole_run
def test_memory_is_held_to_an_accepted_night_or_to_an_earlier_run(project):
    project.model("m.onnx", NEGATE)

    def night(holds, *flags):
        project.suite(
            f"targets: {{t: {{backend: rig, options: {{holds: {holds}}}}}}}\nmodels: {{m: {{path: m.onnx, benchmark: {{runs: 1, max_memory_ratio: 2}}}}}}"
        )
        return project.run(*flags).jobs["m::t::n=1::latency"]["cause"]

    assert night(0) == "no-baseline"
    project.command("baseline", "reports/suite/results.json").green()
    assert night(300 << 20) == "memory"
    assert night(310 << 20, "--against", "reports/suite") is None
