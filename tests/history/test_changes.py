"""What the history says has changed. The plans are real, and the verdicts are given."""

import itertools
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace
from support import ALTERED, DENSE, ROOT

from suiterun.history.database import append_run
from suiterun.report.news import news
from suiterun.report.writing import read_results
from suiterun.results.records import Processor, Shard

OLD = read_results(ROOT / "tests/format-1/results.json")


@pytest.fixture
def night(project):
    """Appends a run of the suite, in which each model ends with the cause that is given for it."""
    project.model("dense.onnx", DENSE)
    project.model("released.onnx", DENSE)
    numbers = itertools.count()

    def append(models, causes=None, job_fields=None, **fields):
        plan = project.plan(f"defaults: {{path: dense.onnx, dims: {{batch: 1}}}}\nmodels: {models}")
        jobs = [
            replace(
                batch.result(case, (causes or {}).get(batch.spec.name)),
                reference=batch.spec.reference.target.name if batch.spec.reference else "none",
                **(job_fields or {}),
            )
            for batch in plan.batches
            for case in batch.usual_cases
        ]
        run = replace(OLD, run=str(next(numbers)), jobs=jobs, models=plan.models, **fields)
        return append_run(project.path / "history.sqlite", run)

    return append


def said(run):
    return [item.sentence for item in news(run)]


def test_an_added_model_that_fails_is_new_but_nothing_is_on_the_first_night(night):
    assert night("{a: {}}", {"a": "load"}).jobs[0].change is None
    run = night("{a: {}, b: {}, c: {}}", {"a": "load", "b": "mismatch"})
    assert [job.change for job in run.jobs] == ["same", "new", None]
    assert run.jobs[1].since.differences == ("It had not run before",)
    assert said(run) == [
        "1 job of b on cpu ran for the first time, and failed",
        "1 job got a verdict for the first time, and is not red",
    ]


def test_another_cause_is_a_new_failure_with_its_own_onset(night):
    causes = (None, "mismatch", "crash", "crash")
    runs = [night("{a: {}}", {"a": cause}, started=str(day)) for day, cause in enumerate(causes)]
    assert [(run.jobs[0].change, run.jobs[0].since.started) for run in runs[1:]] == [
        ("new", "1"),
        ("new", "2"),
        ("same", "2"),
    ]
    assert runs[2].jobs[0].before.cause == "mismatch" and said(runs[2]) == ["1 job of a on cpu fails in another way"]


def test_known_failures_and_skips_are_not_passed_over_in_silence(night):
    known = {"status": "xfailed", "known": "why"}
    night("{a: {}, b: {}}", {"b": "crash"})
    run = night("{a: {}, b: {}}", {"a": "crash", "b": "crash"}, known)
    assert [(item.tag, item.jobs[0].model) for item in news(run)] == [("known", "a"), ("accepted", "b")]
    skipped = [night("{a: {}, b: {}}", dict.fromkeys("ab", "unavailable"), {"status": "skipped"}) for _ in range(2)]
    assert list(map(said, skipped)) == [["2 jobs of a, b on cpu were tested last time, and are skipped now"], []]


@pytest.mark.parametrize("model_changes", [False, True])
@pytest.mark.parametrize(
    ("cause", "before", "after", "words"),
    [
        ("mismatch", "", "reference: none", "no reference any more"),
        ("mismatch", "", "tolerance: {atol: 0.5}", "for y went from the default to rtol 0.001, atol 0.5"),
        ("mismatch", "tolerance: measured", "tolerance: {measured: 30}", "to 30 times what rounding explains"),
        ("mismatch", "tolerance: measured", "", "from what rounding explains to the default"),
        ("mismatch", "tolerance: {cosine: 0.999}", "tolerance: {cosine: 0.9}", "to cosine of at least 0.9"),
        ("mismatch", "", "tolerance: {outputs: {y: shape}}", "to the right shape, with any values"),
        ("mismatch", "", "precision: fp16", "to the default of 0.01"),
        ("mismatch", "reference: {path: released.onnx}", "", "no longer compared with released.onnx"),
        ("mismatch", "values: [wide]", "", "`values` wide is gone"),
        ("check", "checks: {y: {range: [0, 1]}}", "checks: {y: {range: [-1, 1]}}", "`minimum` of y went from 0 to -1"),
        ("timeout", "timeout: 1", "timeout: 9", "`timeout` went from 1 to 9"),
        ("unstable", "stable: 5", "", "`stable` is gone"),
    ],
)
def test_a_pass_under_a_lower_bar_is_no_fix(project, night, cause, before, after, words, model_changes):
    night(f"{{a: {{{before}}}}}", {"a": cause})
    project.model("dense.onnx", ALTERED if model_changes else DENSE)
    [job] = night(f"{{a: {{{after}}}}}").jobs
    assert job.change == "relaxed" and words in job.before.differences[0]


@pytest.mark.parametrize(
    ("cause", "before", "after"),
    [
        ("mismatch", "", ""),
        ("mismatch", "", "tolerance: measured"),
        ("mismatch", "tolerance: {rtol: 0.1}", "tolerance: {rtol: 0.01}"),
        ("mismatch", "timeout: 1", "timeout: 9"),
        ("crash", "", "tolerance: {atol: 0.5}"),
    ],
)
def test_a_mended_model_is_fixed_unless_the_bar_that_it_failed_was_lowered(project, night, cause, before, after):
    night(f"{{a: {{{before}}}}}", {"a": cause})
    project.model("dense.onnx", ALTERED)
    [job] = night(f"{{a: {{{after}}}}}").jobs
    assert job.change == "fixed" and job.before.differences[0].startswith("The model's hash went from")


def test_other_inputs_fix_an_input_error_but_not_a_crash(night):
    night("{a: {}, b: {}}", {"a": "crash", "b": "input"})
    assert [job.change for job in night("{a: {seed: 1}, b: {seed: 1}}").jobs] == ["relaxed", "fixed"]


@pytest.mark.parametrize(
    ("file", "words"), [("released", "Its reference file, released.onnx, changed"), ("dense", "The model's hash")]
)
def test_the_file_that_changed_is_named_and_not_its_twin(project, night, file, words):
    night(suite := "{a: {reference: {path: released.onnx}}}")
    project.model(f"{file}.onnx", ALTERED)
    [difference] = night(suite, {"a": "mismatch"}).jobs[0].since.differences
    assert difference.startswith(words)


def test_other_instruction_sets_are_named(night):
    def on(*sets):
        return {"cpu": replace(OLD.targets["cpu"], on_cpu=True, cpus=(Processor("X", sets),))}

    night("{a: {}}", targets=on("avx2", "avx512_vnni"))
    [job] = night("{a: {}}", {"a": "mismatch"}, targets=on("avx2")).jobs
    assert job.since.differences == ("The CPU of cpu now lacks avx512_vnni",)


def test_jobs_vanish_only_against_a_run_with_the_same_filters(night):
    night("{a: {}, b: {}, c: {}}", {"c": "crash"})
    assert said(night("{a: {}}", filters=("-k a*",))) == said(night("{b: {}}", shard=Shard(index=1, count=2))) == []
    run = night("{a: {}}")
    assert said(run) == ["2 jobs of c, b vanished from the suite; 1 of them had been failing"]
    assert run.changes.listed == ("c::cpu::batch=1", "b::cpu::batch=1") and said(night("{a: {}}")) == []


def test_margins_are_kept_over_the_nights(night):
    runs = [night("{a: {}}", job_fields={"margin": margin}) for margin in (0.0, 0.2, 0.7)]
    assert [[trend.margins for trend in run.trends] for run in runs] == [[], [(0.0, 0.2)], [(0.0, 0.2, 0.7)]]


def test_a_history_of_the_first_release_loses_no_night(project):
    path = project.path / "history.sqlite"

    def rows():
        with closing(sqlite3.connect(path)) as database:
            return [set(database.execute(f"SELECT * FROM {table}")) for table in ("runs", "results", "latencies")]

    with closing(sqlite3.connect(path)) as database:
        database.executescript((ROOT / "tests/format-1/history.sql").read_text())
    before, failing = rows(), next(job for job in OLD.jobs if job.red)
    first = append_run(path, replace(OLD, run="first", started="later", jobs=[failing]))
    assert first.jobs[0].change == "same" and first.jobs[0].since.started != "later"
    assert first.changes.vanished == sum(job.status != "skipped" for job in OLD.jobs) - 1
    assert all(old <= new for old, new in zip(before, rows(), strict=True))
    passing = replace(failing, status="passed", cause=None)
    assert append_run(path, replace(OLD, run="first", jobs=[passing])).jobs[0].change == "fixed"
