"""Two nights of one suite, read in Chromium as Jenkins serves them."""

import functools
import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from urllib.parse import unquote

import pytest
from lxml import html
from msgspec.structs import replace
from playwright.sync_api import sync_playwright
from support import ALTERED, DENSE, DIVIDE, Project, need, parse

from suiterun.history.database import append_run
from suiterun.report.folder import OutputFolder
from suiterun.report.layout import SiteLayout
from suiterun.report.writing import read_results, write_reports

pytestmark = [pytest.mark.whole_run, pytest.mark.xdist_group("pages")]

POLICY = "sandbox allow-same-origin; default-src 'none'; img-src 'self'; style-src 'self';"
HOSTILE = '<img src=x onerror="document.title=1">&\x1b[2J\0]]>[a](b)'
URL = "https://ci.example/job/7/suiterun"
CHAIN = "chain (float[n, 4] x) => (float[n, 4] y) { [first] a = Sin (x)\n [second] b = Exp (a)\n [third] y = Cos (b) }"


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """A green night, kept in `green`, and then a red one."""
    project = Project(tmp_path_factory.mktemp("agent"))
    project.gpus(0)
    for name, graph in {"dense": DENSE, "shipped": DENSE, "chain": CHAIN, "divide": DIVIDE}.items():
        project.model(f"{name}.onnx", graph)
    models = {
        HOSTILE: {"path": "shipped.onnx", "reference": {"path": "dense.onnx"}, "dims": {"batch": [1, 2]}},
        "net.v1.onnx": {"path": "dense.onnx", "benchmark": {"runs": 5}},
        "chain": {"path": "chain.onnx", "targets": ["rig"], "dims": {"n": 3}, "tolerance": "measured"},
        "listed" + "-long" * 20: {"path": "dense.onnx", "dims": {"batch": 1}, "checks": {"y": {"range": [5, 6]}}},
        "dropped": {"path": "dense.onnx", "dims": {"batch": 1}},
    }
    suite = {
        "targets": {"cpu": {}, "cuda": {"optional": True}, "rig": {"backend": "rig"}},
        "defaults": {"targets": ["cpu", "cuda"], "invariants": False},
        "known_failures": [{"match": "listed*", "cause": "check", "reason": "ticket 12"}],
    }
    project.suite(json.dumps(suite | {"models": models}))
    shutil.copytree(project.run().green().folder, project.path / "green")
    altered = parse(ALTERED)
    altered.graph.name = altered.producer_name = altered.graph.node[0].name = HOSTILE
    project.model("shipped.onnx", altered)
    del models["dropped"]
    crashing = {"a": {"fill": -(2**63)}, "b": {"fill": -1}}
    added = {
        "divide": {"path": "divide.onnx", "reference": "none", "dims": {"n": 1}, "inputs": crashing},
        "bounds": {"path": "dense.onnx", "dims": {"batch": 1}, "checks": {"y": {"range": [5, 6]}}},
    }
    suite["targets"]["rig"]["options"] = {"wrong_node": "second"}
    project.suite(json.dumps(suite | {"models": added | models}))
    return project, project.command(project.path / "suite.yaml", "--report-url", URL, folder="reports/suite")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    need(chromium, "Chromium is not installed")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield launched
        launched.close()


class Jenkins(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Content-Security-Policy", POLICY)
        super().end_headers()


@contextmanager
def jenkins_for(folder):
    handler = functools.partial(Jenkins, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def address(nights):
    with jenkins_for(nights[1].folder) as served:
        yield served


@pytest.fixture(scope="module", params=[(390, "dark"), (1280, "light")], ids=str)
def tab(request, browser, address):
    width, scheme = request.param
    with browser.new_context(base_url=address, viewport={"width": width, "height": 800}, color_scheme=scheme) as window:
        yield window.new_page()


@pytest.fixture
def page(tab):
    tab.goto("index.html")
    return tab


def pages_in(folder):
    return {str(file.relative_to(folder)): html.parse(file) for file in sorted(folder.rglob("*.html"))}


def card_of(page, words):
    return page.locator(".card", has=page.locator("h3", has_text=words))


LAYOUT_FAULTS = """() => {
    for (const folded of document.querySelectorAll("details")) folded.open = true;
    const faults = document.documentElement.scrollWidth > innerWidth ? ["the page is too wide"] : [];
    for (const own of document.querySelectorAll("table:not(.grid), svg")) {
        if (own.getBoundingClientRect().right > innerWidth) faults.push(own.outerHTML.slice(0, 80));
    }
    for (const svg of document.querySelectorAll("svg")) {
        const drawn = svg.getBBox(), box = svg.viewBox.baseVal;
        const isCut = drawn.x < -1 || drawn.y < -3 || drawn.x + drawn.width > box.width + 1 || drawn.y + drawn.height > box.height + 1;
        if (!box.width || isCut) faults.push(svg.outerHTML.slice(0, 80));
    }
    return faults;
}"""


def test_every_page_is_styled_fits_the_screen_and_has_its_own_title(nights, page):
    blocked, titles = [], set()
    page.on("console", lambda message: blocked.append(f"{message.text} {message.location}"))
    for name in (names := pages_in(nights[1].folder)):
        page.goto(name)
        assert page.evaluate(LAYOUT_FAULTS) == [] and not page.locator("img").count(), name
        titles.add(page.title())
    red, *_ = map(int, re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor")))
    assert red < 50 if page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches") else red > 200
    assert len(titles) == len(names) > 8
    assert all("script" in text.lower() or "favicon" in text for text in blocked), blocked


def test_the_first_screen_says_what_the_run_covers_and_leads_on(page):
    assert page.locator(".verdict").inner_text().split("\n\n") == [
        "✗ Red, with 4 problems, all new: 2 wrong answers, 1 crash and 1 failed check",
        "Of 15 jobs, 4 failed, 1 ended in an error, 2 passed, 1 failed as expected and 7 were skipped.",
    ]
    covers = page.locator("#covers")
    assert covers.bounding_box()["y"] < 330
    for words in (
        "on the CPU",
        "cuda (7 jobs): no NVIDIA GPU",
        "1 job has no reference",
        "passed with a warning",
        "ticket 12",
    ):
        assert words in covers.inner_text()
    page.locator("#contents").get_by_text("Known failures").click()
    assert page.locator(":target").inner_text().startswith("Known failures")
    assert page.locator("#known + table").get_by_text("ticket 12").is_visible()
    assert page.get_by_text("1 job of dropped vanished").is_visible() and page.locator(".toc li").count() == 4


def test_a_mismatch_is_drawn_with_its_past(page):
    card = card_of(page, "in chain on rig")
    assert card.locator(".heat-map g path").count() and card.locator(".profiles g").count() == 2
    assert card.locator(".growth .named").text_content() == "second (Exp)"
    first, second, _ = (point.bounding_box()["y"] for point in card.locator(".growth circle").all())
    assert first > second + 20 and card.locator(".sparkline .limit").count() == 1
    assert card.locator(".fault").inner_text() == "The runtime is at fault: rig 1.0 (rig)."
    assert (
        "shipped.onnx on cpu is compared with dense.onnx on cpu-unoptimized" in card_of(page, "<img src=x").inner_text()
    )
    labels = " | ".join(card.locator(".sparkline text").all_text_contents())
    assert re.fullmatch(r"limit 100% \| .*% \| .*(times|far over)( \| \d{4}-\d\d-\d\d){2}", labels)
    assert re.fullmatch(r"[\d.]+ ms", page.locator("#latency + table .sparkline .named").text_content())


def test_no_page_speaks_our_private_language(nights, page):
    private = r"`|Of what rounding|measured 1|further values|\u00d7 history|\d calling|version 0|no runtime\b(?![:.])|would pass with"
    for name in pages_in(nights[1].folder):
        page.goto(name)
        page.evaluate("document.querySelectorAll('pre').forEach(own => own.remove())")
        assert not re.search(private, page.locator("main").text_content()), name


def test_a_known_failure_shows_what_happened_and_a_blank_cell_why(page):
    known = page.locator("#known + table .item").inner_text()
    assert "ticket 12" in known and "Failed check: y" in known
    assert (
        page.locator(".matrix .item", has_text="chain").locator(".unplanned").inner_text().endswith("not in the suite")
    )
    assert page.get_by_text("cuda did not start, and has no column here").is_visible()


def test_a_jobs_link_shows_its_model_and_its_target(nights, page):
    page.goto(re.findall(f"{URL}/(\\S+)", nights[1].junit.find(".//testcase[@name='rig[n=3]']/failure").text)[0])
    place = page.locator(":target .place")
    assert place.inner_text() == "chain on rig" and 0 <= place.bounding_box()["y"] < 800


def test_the_reproducer_is_there_as_text_and_by_its_address(nights, page):
    card = card_of(page, "in divide")
    card.get_by_text("A bug report to send to the runtime's authors").click()
    card.locator(".report").click()
    selected = page.evaluate("getSelection().toString()")
    assert selected.startswith("# Div: crash") and "q = Div (a, b)" in selected and "To reproduce" in selected
    assert str(nights[0].path) not in page.locator("main").inner_text()
    card.get_by_text("get the reproducer").click()
    with page.expect_download() as download, pytest.raises(Exception, match="Download is starting"):
        page.goto(page.locator("a[href$='.zip']").evaluate("link => link.href"))
    assert download.value.path().read_bytes()[:2] == b"PK"


def test_what_a_reader_pastes_fails_again_on_another_machine(nights, browser, address, tmp_path):
    with browser.new_context(base_url=address) as window:
        page = window.new_page()
        page.goto("index.html")
        assert card_of(page, "bounds").locator(".command").inner_text().startswith("suiterun suite.yaml -k bounds::")
        card_of(page, "in divide").get_by_text("get the reproducer").click()
        page.locator(".paste").click()
        pasted = page.evaluate("getSelection().toString()")
    variables = nights[0].env | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    pasted = pasted.rstrip() + " --no-triage"
    done = subprocess.run(["sh", "-c", pasted], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 1 and "SIGFPE" in done.stdout, done.stdout + done.stderr


def assert_links_lead_somewhere(folder):
    pages = pages_in(folder)
    anchors = {name: tree.xpath("//@id") for name, tree in pages.items()}
    for name, tree in pages.items():
        assert len(set(anchors[name])) == len(anchors[name])
        for link in set(tree.xpath("//a/@href")):
            file, _, anchor = link.partition("#")
            file = os.path.normpath(os.path.join(os.path.dirname(name), unquote(file))) if file else name
            assert (folder / file).is_file() and (not anchor or anchor in anchors[file]), (name, link)
    return {(name, anchor) for name, own in anchors.items() for anchor in own if anchor.startswith(("job-", "model-"))}


def test_addresses_hold_from_night_to_night_and_junit_leads_to_them(nights, page):
    project, red = nights
    before, after = map(assert_links_lead_somewhere, (project.path / "green", red.folder))
    assert {name.split("-")[1] for name, _ in before - after} == {"dropped"}
    assert sum(anchor.startswith("job-") for _, anchor in after) == len(red.jobs)
    text = red.junit.find(".//testcase[@name='rig[n=3]']/failure").text
    job, bug = re.findall(f"{URL}/(\\S+)", text)
    assert str(project.path) not in text
    for link, words in ((job, "n=3"), (bug, "Exp in chain on rig")):
        page.goto(link)
        assert words in page.locator(":target").inner_text()


def test_a_large_run_has_an_anchor_for_each_job_and_is_searched_across_pages(nights, browser, tmp_path):
    run = read_results(nights[1].folder)
    passing, failing = (next(job for job in run.jobs if job.cause == cause) for cause in (None, "check"))
    jobs = [replace(failing if n % 50 == 0 else passing, id=f"m{n}::cpu::a", model=f"m{n}") for n in range(1200)]
    jobs += [replace(passing, id=f"sweep::cpu::n={n}", model="sweep", case=f"n={n}") for n in range(900)]
    jobs[0] = replace(jobs[0], log="a needle in the log")
    with OutputFolder(tmp_path) as folder:
        write_reports(replace(run, jobs=jobs, bugs=[]), folder)
    assert len(assert_links_lead_somewhere(tmp_path)) == len(jobs) + 1201
    with browser.new_context() as window:
        page = window.new_page()
        page.goto((tmp_path / "index.html").as_uri())
        page.fill("#filter", "needle")
        assert page.get_by_text("a needle in the log").is_visible() and page.locator(".card:visible").count() == 1
        page.fill("#filter", "no such thing")
        page.get_by_text("Nothing that these pages list matches").wait_for()
        page.fill("#filter", "sweep n=8")
        page.get_by_text("These are the first 30. Show more").click()
        assert page.locator("#matches li").count() == 60
        page.fill("#filter", "needle")
        page.locator(".toc a").nth(1).click()
        assert page.locator(":target").is_visible() and not page.input_value("#filter")
        page.fill("#filter", "sweep n=899")
        page.locator("#matches a").click()
        page.wait_for_url("**/model-sweep-*-2.html#*")
        assert "n=899" in page.locator(":target").inner_text()


def published(nights, name, run):
    """Writes a run's reports where Jenkins serves them, and returns their folder."""
    with OutputFolder(nights[0].path / name) as folder:
        write_reports(run, folder)
    return folder.path


@pytest.mark.parametrize("others", [0, 400])
def test_each_jobs_link_leads_to_its_own_log(nights, browser, others):
    run = read_results(nights[1].folder)
    crash, passing = (next(job for job in run.jobs if job.cause == cause) for cause in ("crash", None))
    jobs = [replace(crash, id=f"m{n}::cpu::a", model=f"m{n}", case="a", log=f"the log of job {n}") for n in range(3)]
    jobs[2] = replace(jobs[2], status="xfailed", known="ticket 3")
    bug = replace(
        next(own for own in run.bugs if own.cause == "crash"), jobs=("m0::cpu::a", "m1::cpu::a"), lead="m0::cpu::a"
    )
    padding = [replace(passing, id=f"p{n}::cpu::a", model=f"p{n}") for n in range(others)]
    run = replace(run, jobs=jobs + padding, bugs=[bug])
    folder, site = published(nights, f"logs-{others}", run), SiteLayout(run, "pages")
    with jenkins_for(folder) as address, browser.new_context(base_url=address) as window:
        page = window.new_page()
        for number, job in enumerate(jobs):
            page.goto(site.of_job(job))
            page.locator(":target a").last.click()
            assert re.findall("the log of job .", page.locator(":target").text_content()) == [
                f"the log of job {number}"
            ]


def test_a_bugs_page_outlasts_the_bug(nights, browser, tmp_path):
    red = read_results(nights[1].folder)
    shutil.copy(nights[1].folder / "history.sqlite", tmp_path)
    mended = [
        replace(job, status="passed", cause=None, triage=None) if job.model == "chain" else job for job in red.jobs
    ]
    later = append_run(tmp_path / "history.sqlite", replace(red, run="later", jobs=mended, bugs=[]))
    with jenkins_for(published(nights, "later", later)) as address, browser.new_context(base_url=address) as window:
        page = window.new_page()
        said = {}
        for group in SiteLayout(red, "pages").groups[:3]:
            page.goto(SiteLayout(red, "pages").of_group(group))
            said[group.lead.model] = page.locator(":target").inner_text()
    assert "fixed A bug in Exp, last seen on" in said["chain"] and "That job passes now" in said["chain"]
    assert "That job still fails" in said["divide"]


def test_names_stay_text_in_junit_files_markdown_and_the_terminal(nights):
    project, outcome = nights
    cases = [(case.get("classname"), case.get("name")) for case in outcome.junit.iter("testcase")]
    assert len(set(cases)) == len(outcome.jobs) and {name.count(".") for name, _ in cases} == {1}
    assert ("suite.net_v1_onnx", "cpu[batch=1::latency]") in cases
    assert "\x1b" not in outcome.out and "\0" not in outcome.out
    assert all(re.fullmatch(r"[\w.-]+", path.name) for path in outcome.folder.rglob("*"))
    summary = (outcome.folder / "summary.md").read_text()
    assert summary.startswith("### ❌ suite is red") and f"[Open the report]({URL}/index.html)" in summary
    assert "\\<img" in summary and not re.search(r"(?<!\\)(<img|\[a\])", summary) and len(summary) <= 3000
    again = project.command("report", outcome.folder / "results.json", "--out", "again", folder="again")
    assert again.status == 1 and again.jobs == outcome.jobs and list((again.folder / "repro").glob("*.zip"))
