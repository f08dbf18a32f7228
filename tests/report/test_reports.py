"""JUnit as Jenkins reads it, and HTML as Jenkins serves it."""

import functools
import http.server
import json
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import pytest
from msgspec.structs import replace
from playwright.sync_api import sync_playwright
from support import ALTERED, DENSE, ROOT, check_junit, need, parse

from suiterun.report.folder import OutputFolder
from suiterun.report.junit import class_names
from suiterun.report.writing import read_results, write_reports

POLICY = "sandbox allow-same-origin; default-src 'none'; img-src 'self'; style-src 'self';"
HOSTILE = '<img src=x onerror="document.title=1">&\x1b[2J\0]]>'


@contextmanager
def browser_on(folder, policy):
    chromium = shutil.which("chromium")
    need(chromium, "Chromium is not installed")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def end_headers(self):
            if policy:
                self.send_header("Content-Security-Policy", policy)
            super().end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
            yield browser.new_page(base_url=f"http://127.0.0.1:{server.server_port}")
            browser.close()
        server.shutdown()


def red_run(project):
    model = parse(ALTERED)
    model.graph.name = model.producer_name = model.graph.node[0].name = HOSTILE
    project.model("altered.onnx", model)
    project.model("dense.onnx", DENSE)
    project.gpus(0)
    models = {
        HOSTILE: {"path": "altered.onnx", "reference": {"path": "dense.onnx"}, "dims": {"batch": [1, 2]}},
        "net.v1.onnx": {"path": "dense.onnx", "benchmark": {"runs": 5}},
    }
    project.suite(json.dumps({"targets": {"cpu": {}, "cuda": {"optional": True}}, "models": models}))
    return project.run(triage=True)


@pytest.mark.whole_run
def test_the_report_is_styled_and_complete_under_the_jenkins_policy(project):
    outcome = red_run(project)
    with browser_on(outcome.folder, POLICY) as page:
        blocked, fetched = [], []
        page.on("console", lambda message: blocked.append(f"{message.text} {message.location}"))
        page.on("request", lambda request: fetched.append(request.url))
        page.goto("index.html")
        assert page.locator("h1").inner_text() == "✗ Red, with 1 target not tested"
        assert page.locator(".finding").inner_text().count("<img src=x") == 1 and not page.locator("img").count()
        assert page.locator("svg.histogram rect.over").count() and page.locator(".grid td.failed").count() == 2
        grounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            grounds.add(page.evaluate("getComputedStyle(document.querySelector('.verdict')).backgroundColor"))
        assert len(grounds - {"rgba(0, 0, 0, 0)"}) == 2
        for link in page.locator("a").all():
            assert (outcome.folder / link.get_attribute("href").partition("#")[0]).is_file()
        page.locator(".matrix td.passed a").click()
        assert page.get_by_text("Median to p99").is_visible() and page.locator("meter").count()
        assert all("script" in text.lower() or "favicon" in text for text in blocked), blocked
        assert all(url.startswith("http://127.0.0.1:") for url in fetched)
    with browser_on(outcome.folder, None) as page:
        page.goto("index.html")
        page.fill("#filter", "net.v1")
        assert page.locator(".matrix .item:visible").count() == 1 and page.title() == "suite · suiterun"


@pytest.mark.whole_run
def test_names_stay_text_in_junit_files_and_the_terminal(project):
    outcome = red_run(project)
    cases = [(case.get("classname"), case.get("name")) for case in outcome.junit.iter("testcase")]
    assert len(set(cases)) == len(outcome.jobs) and {name.count(".") for name, _ in cases} == {1}
    assert ("suite.net_v1_onnx", "cpu[batch=1::latency]") in cases
    assert "\x1b" not in outcome.out and "\0" not in outcome.out
    assert all(
        path.name.replace("-", "").replace(".", "").replace("_", "").isalnum() for path in outcome.folder.rglob("*")
    )
    again = project.command("report", outcome.folder / "results.json", "--out", "again", folder="again")
    assert again.status == 1 and again.jobs == outcome.jobs and list((again.folder / "repro").glob("*.zip"))


def test_classes_stay_apart_however_jenkins_replaces_their_punctuation():
    names = class_names("s", ["a.b", "a_b", "a/b", "zoo/c"])
    assert (names["a_b"], names["zoo/c"]) == ("s.a_b", "s.zoo/c")
    assert len({name.replace("/", "_") for name in names.values()}) == 4


@pytest.mark.whole_run
def test_no_page_of_a_huge_run_is_over_2_mb(project):
    project.model("dense.onnx", DENSE)
    project.suite("models: {m: {path: dense.onnx}}")
    run = read_results(project.run().green().folder)
    jobs = [
        replace(run.jobs[0], id=f"m::cpu::{n}", case=f"batch={n}", dims={"batch": n}, margin=n / 1e5)
        for n in range(80_000)
    ]
    jobs += [replace(run.jobs[0], id=f"m{n}::cpu::a", model=f"m{n}") for n in range(19_000)]
    failing = {"status": "error", "cause": "run", "message": "<" * 2000, "log": "&" * 4000}
    jobs += [replace(run.jobs[0], id=f"f{n}::cpu::a", model=f"f{n}", **failing) for n in range(1000)]
    with OutputFolder(project.path / "huge") as folder:
        write_reports(replace(run, jobs=jobs), folder)
    pages = [page.read_text() for page in folder.path.rglob("*.html")]
    assert max(len(page.encode()) for page in pages) < 2e6
    assert all(any(words in page for page in pages) for words in ("batch=79999<", ">m18999<", "f999 on cpu"))
    assert len(check_junit(folder.path / "junit.xml").findall(".//testcase")) == 100_000


@pytest.mark.whole_run
def test_the_results_schema_follows_from_the_types():
    made = subprocess.run([sys.executable, ROOT / "scripts/write-results-schema.py"], capture_output=True, check=True)
    assert json.loads(made.stdout) == json.loads((ROOT / "schemas/results.schema.json").read_bytes())


@pytest.mark.whole_run
def test_files_of_format_1_still_open(project):
    """These files are never made again: a later format must still read them."""
    shutil.copytree(ROOT / "tests/format-1", project.path / "old")
    outcome = project.command("report", "old/results.json", "--out", "again", folder="again")
    assert outcome.results["jobs"] == json.loads((project.path / "old/results.json").read_bytes())["jobs"]
    with closing(sqlite3.connect(project.path / "history.sqlite")) as database:
        database.executescript((project.path / "old/history.sql").read_text())
    tonight = project.command("old/suite.yaml", "--history", "history.sqlite", "--no-triage", folder="reports/suite")
    assert list(tonight.jobs) == list(outcome.jobs)
    assert {job["change"] for job in tonight.jobs.values()} == {"same"}


@pytest.mark.whole_run
def test_results_of_another_format_are_refused_by_name(project):
    project.write("results.json", '{"format": 99}')
    outcome = project.command("report", "results.json")
    assert outcome.status == 2 and "format 99" in outcome.out
