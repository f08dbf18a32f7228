"""The files of a report: their names, sizes and formats."""

import json
import subprocess
import sys

import pytest
from msgspec.structs import replace
from support import ROOT, check_junit

from suiterun.report.folder import OutputFolder
from suiterun.report.writing import read_results, write_refusal, write_reports
from suiterun.results.job_names import class_names


def test_classes_stay_apart_however_jenkins_replaces_their_punctuation():
    names = class_names("s", ["a.b", "a_b", "a/b", "zoo/c"])
    assert (names["a_b"], names["zoo/c"]) == ("s.a_b", "s.zoo/c")
    assert len({name.replace("/", "_") for name in names.values()}) == 4


@pytest.mark.whole_run
def test_no_page_of_a_huge_run_is_over_2_mb(project):
    run = read_results(ROOT / "tests/format-1/results.json")
    run = replace(run, jobs=[next(job for job in run.jobs if not (job.cause or job.benchmark))])
    jobs = [
        replace(run.jobs[0], id=f"m::cpu::{n}", case=f"batch={n}", dims={"batch": n}, margin=n / 1e5)
        for n in range(25_000)
    ]
    jobs += [replace(run.jobs[0], id=f"m{n}::cpu::a", model=f"m{n}") for n in range(9_000)]
    failing = {"status": "error", "cause": "run", "message": "<" * 2000, "log": "&" * 4000}
    jobs += [replace(run.jobs[0], id=f"f{n}::cpu::a", model=f"f{n}", **failing) for n in range(1000)]
    with OutputFolder(project.path / "huge") as folder:
        write_reports(replace(run, jobs=jobs), folder)
    pages = [page.read_text() for page in folder.path.rglob("*") if page.suffix in (".html", ".js")]
    assert max(len(page.encode()) for page in pages) < 2e6
    assert all(any(words in page for page in pages) for words in ("batch=24999<", ">m8999<", "f999 on cpu"))
    assert len(check_junit(folder.path / "junit.xml").findall(".//testcase")) == 35_000
    assert len((folder.path / "summary.md").read_text()) <= 3000


@pytest.mark.whole_run
def test_the_results_schema_follows_from_the_types():
    made = subprocess.run([sys.executable, ROOT / "scripts/write-results-schema.py"], capture_output=True, check=True)
    assert json.loads(made.stdout) == json.loads((ROOT / "schemas/results.schema.json").read_bytes())


@pytest.mark.whole_run
def test_results_of_another_format_are_refused_by_name(project):
    project.write("results.json", '{"format": 99}')
    outcome = project.command("report", "results.json")
    assert outcome.status == 2 and "format 99" in outcome.out


def test_a_summary_of_the_users_stays_and_ours_is_never_left_stale(project):
    project.write("out/summary.md", "mine")
    run = read_results(ROOT / "tests/format-1/results.json")
    with OutputFolder(project.path / "out") as folder:
        write_reports(run, folder)
        assert "is red" in (folder.path / "summary-2.md").read_text()
        write_refusal("suite", "a *mistake*", folder)
        assert (folder.path / "summary-2.md").read_text() == "### ❌ suite did not run\n\na \\*mistake\\*\n"
        folder.withdraw_reports()
    assert [file.read_text() for file in folder.path.glob("*.md")] == ["mine"]
