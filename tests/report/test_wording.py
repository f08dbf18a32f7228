"""The sentences that all reports share, each as a function of the results alone."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from msgspec.structs import replace
from test_from_results import MODEL, TARGET, job, run

from suiterun.checks.judges import as_margin
from suiterun.history.database import append_run
from suiterun.history.thresholds import tolerance_in_words
from suiterun.report import charts, junit, overview, summary, wording
from suiterun.report.coverage import coverage
from suiterun.report.layout import SiteLayout
from suiterun.report.news import news
from suiterun.results.records import Allowed, Finding, Gate, Latency, Reading, RunError, Standard
from suiterun.text import from_the_reason

TIMED = Latency(9, 1, *[2.0] * 9, 0, True, "A chip, 1 calling", "", baseline="history", baseline_ms=0.86, slowdown=2.33)


def with_model(night, **fields):
    return replace(night, models={MODEL: replace(night.models[MODEL], **fields)})


def on_the_file(case, cause=None):
    return replace(job(case, cause), id=f"{MODEL}::graph::{case}", target="graph", reference=None)


def test_the_headline_counts_every_problem_and_not_only_the_traced_ones():
    night = run(job("a", "crash", change="new"), job("b", "slow", change="new"), job("c", "mismatch", change="same"))
    assert overview.problems(night, overview.failure_groups(night)) == (
        "3 problems, 2 of them new: 1 crash, 1 slowdown and 1 wrong answer"
    )
    stopped = replace(run(job("a", "cancelled")), errors=(RunError("a", "x"), RunError("b", "y")))
    assert overview.problems(stopped, overview.failure_groups(stopped)) == (
        "3 problems: 2 errors of the run itself and 1 early stop"
    )


def test_a_job_that_has_never_passed_is_new_only_on_its_first_night(tmp_path):
    nights = [run(job("a")), *[run(job("a"), job("b", "crash"))] * 3]
    nights = [
        replace(own, run=str(day), started=f"2026-12-0{day}T02:00:00+00:00", jobs=[*own.jobs])
        for day, own in enumerate(nights, 1)
    ]
    said = [overview.onset(append_run(tmp_path / "h", night).jobs[-1]) for night in nights]
    assert said == ["", "This is its first run.", *["It has failed since its first run, on 2026-12-02 02:00 UTC."] * 2]


def test_a_slowdown_after_the_nights_that_made_its_baseline_is_no_first_run(tmp_path):
    for number, cause in enumerate(["no-baseline"] * 3 + ["slow"]):
        timed = job("a", cause, benchmark=replace(TIMED, measured=f"2026-12-0{number + 1}"))
        night = append_run(tmp_path / "h", replace(run(timed), run=str(number)))
    assert overview.onset(night.jobs[0]) == "Its speed was first judged in this run."
    assert [item.sentence for item in news(night)] == [f"1 job of {MODEL} on {TARGET} began to fail"]


def test_a_check_of_the_file_names_both_files_and_no_target():
    night = with_model(
        run(job("a"), on_the_file("interface"), on_the_file("conversion", "conversion")),
        gate=Gate("v2.onnx", "v1.onnx", 1, 1),
    )
    [group] = overview.failure_groups(night)
    assert overview.title(night, group) == f"{MODEL}, v2.onnx against v1.onnx"
    said = " ".join(line.text for line in coverage(night))
    assert f"is the same network as its source (1 model); this fails for {MODEL}" in said
    assert "no runtime" not in said and "graph" not in said
    compared = replace(night.jobs[0], reference="cpu-unoptimized")
    assert wording.comparison(night, compared) == f"v2.onnx on {TARGET} is compared with v1.onnx on cpu-unoptimized"


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        (job("a", "mismatch", blame="runtime"), "The runtime is at fault: ONNX Runtime"),
        (job("a", "crash"), "The runtime is at fault"),
        (job("a", "invariant", blame="model"), "The model's file is at fault"),
        (job("a", "load", message="no\nONNX's checker refuses this model: x"), "The model's file may be at fault"),
        (job("a", "mismatch", reference="stored data"), "or the stored data is at fault"),
        (job("a", "run", reference="none"), "or the inputs are at fault"),
        (job("a", "slow", benchmark=TIMED), "or this machine is at fault"),
        (job("a", "input"), "The suite or its files are at fault"),
        (job("a", "slow", benchmark=replace(TIMED, baseline="previous", broken=("max_slowdown",))), "The model's file"),
    ],
)
def test_every_report_says_whose_fault_a_failure_is(failure, words, tmp_path):
    site = SiteLayout(run(failure), "pages")
    [case] = etree.fromstring(b"".join(junit.render(site, tmp_path))).iter("testcase")
    assert words in case[0].text and words in summary.render(site)


def test_limits_and_speeds_are_in_plain_words():
    assert tolerance_in_words(Allowed(measured=1)) == "what rounding explains"
    assert (
        tolerance_in_words(Allowed(measured=3, cosine=0.6)) == "3 times what rounding explains, cosine of at least 0.6"
    )
    assert wording.slowdown(TIMED) == "2.33 times as long as usual (0.86 ms)"
    assert wording.timed_on(TIMED) == "A chip, with one call at a time"


def test_backticks_become_code_in_markdown_and_quotes_in_junit(tmp_path):
    site = SiteLayout(run(job("a", "input", message="set `dims`, not `<b>` or ``x``")), "pages")
    assert "set `dims`, not \\`\\<b\\>\\` or \\`\\`x\\`\\`" in summary.render(site)
    assert b"set &#39;dims&#39;" in b"".join(junit.render(site, tmp_path))


@given(st.floats(min_value=0) | st.just(float("nan")))
def test_a_stored_share_is_zero_or_a_number_of_a_sane_size(share):
    assert (stored := as_margin(share)) == 0 or 1e-9 <= stored <= 1e9
    assert not share > 1.01 or stored > 1


def test_a_green_run_says_which_passes_proved_less():
    passes = job("a", reference="cpu-unoptimized", pieces=28), job("b", reference="cpu-unoptimized")
    loose = with_model(run(*passes), standards={TARGET: Standard(tolerances={"y": Allowed(cosine=0.6)})})
    tight = with_model(run(passes[1]), standards={TARGET: Standard(tolerances={"y": Allowed(rtol=1e-5, atol=1e-6)})})
    under_limit, in_pieces = (line.text for line in coverage(loose) if line.label == "Proved less")
    assert under_limit.startswith("2 jobs") and under_limit.endswith("looser limit: cosine of at least 0.6")
    assert in_pieces.startswith("1 job") and "piece by piece" in in_pieces
    assert "Proved less" not in [line.label for line in coverage(tight)]


@pytest.mark.parametrize(
    ("nodes", "errors", "marked"),
    [
        (("a", "b"), (0, 1e-7, 1e-7), None),
        (("a", "b"), (0, 0.1, 0.1), "b"),
        (("a",), (0, 1e-7, 1e-7), None),
        (("b",), (0, 1e-6, 1), "b"),
    ],
)
def test_the_red_dot_stands_only_on_a_node_with_an_error(nodes, errors, marked):
    growth = tuple(Reading(node, "Op", error) for node, error in zip("abc", errors, strict=True))
    plot = charts.growth_plot(Finding("j", "", {}, nodes[0], "Op", None, nodes=nodes, growth=growth))
    assert (plot and plot.marked.reading.node) == marked


def test_a_crashs_log_is_quoted_from_its_reason():
    frames = [f"#{number} 0x7f00 in frame{number}" for number in range(40)]
    log = "\n".join(["[W] some warning about an error", "terminate called", "  what():  vector::at", *frames])
    assert from_the_reason(log)[0].strip() == "what():  vector::at" and from_the_reason("a warning") == []
