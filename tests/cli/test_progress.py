"""What a run prints as it goes, and at its end."""

import io
import sys

import pytest
from msgspec.structs import replace
from support import ROOT, wait_for

from suiterun.cli.progress import Progress
from suiterun.jobs.streaming import Advanced
from suiterun.report.writing import read_results
from suiterun.results.records import TargetInfo, status_of
from suiterun.run.coordinator import Began, Ended

OLD = read_results(ROOT / "tests/format-1/results.json")


def job(name, cause=None, target="cpu", **fields):
    plain = {
        "status": status_of(cause),
        "triage": None,
        "benchmark": None,
        "known": None,
        "message": "",
        "change": None,
    }
    return replace(OLD.jobs[0], id=f"{name}::{target}::a", model=name, target=target, cause=cause, **plain | fields)


JOBS = [
    job("good"),
    job("bad", "crash", message="it died"),
    job("bare", reference="none"),
    job("doubtful", target="soft", warnings=("constant",), warning_kinds=("weak",)),
    job("listed", "mismatch", status="xfailed", known="ticket 12"),
    *(job(f"m{number}", "unavailable", "cuda", status="skipped", message="no such GPU") for number in range(5)),
]


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty = lambda: is_terminal


def shown(monkeypatch, is_terminal=False, **options):
    monkeypatch.setattr(sys, "stdout", screen := Screen(is_terminal))
    progress = Progress(**options)
    for event in (Began(len(JOBS)), *JOBS):
        progress.show(event)
    return progress, screen


@pytest.mark.parametrize(("verbose", "lines"), [(False, 1), (True, len(JOBS))])
def test_a_log_has_a_line_for_each_failure_or_with_v_for_each_job(monkeypatch, verbose, lines):
    progress, screen = shown(monkeypatch, verbose=verbose)
    progress.close()
    assert len(screen.getvalue().splitlines()) == lines and "error bad::cpu::a (crash: it died)" in screen.getvalue()


def test_a_log_has_a_heartbeat_while_no_result_comes(monkeypatch):
    progress, screen = shown(monkeypatch, first_beat=0.01)
    wait_for(lambda: screen.getvalue().count(": 1 failing\n") > 1)
    progress.show(Advanced("long::cpu::samples", 8, 32, "samples"))
    wait_for(lambda: "1 failing, long::cpu::samples: 8 of 32 samples\n" in screen.getvalue())
    progress.close()
    assert screen.getvalue().splitlines()[-1].startswith("[10/10] after")


def test_a_terminal_has_one_bar_that_is_drawn_over(monkeypatch):
    progress, screen = shown(monkeypatch, is_terminal=True)
    wait_for(lambda: "10/10" in screen.getvalue())
    progress.close()
    assert screen.getvalue().count("\n") == 1 and "1 failing" in screen.getvalue()


def test_the_last_lines_say_what_the_run_covers(monkeypatch):
    soft = TargetInfo(name="soft", state="ready", runtime="R", version="2", devices=("Shader",), software=True)
    cpu = replace(OLD.targets["cpu"], on_cpu=True, devices=("Chip",), runtime="R", version="1")
    progress, screen = shown(monkeypatch)
    run = replace(OLD, jobs=JOBS, targets={"cpu": cpu, "soft": soft}, warnings=(), filters=("--tag=small",))
    progress.show(Ended(run))
    assert [" ".join(line.split()) for line in screen.getvalue().splitlines()[-11:-3]] == [
        "Ran: cpu (R 1, 4 jobs) on the CPU, Chip",
        "Ran: soft (R 2, 1 job) on Shader, which is not a GPU",
        "Skipped: cuda (5 jobs): no such GPU",
        "Only: --tag=small",
        "Proved less: 1 job of doubtful passed a weak test; the warnings say why",
        "Not compared: 1 job has no reference, in bare",
        "Warnings: 1 job passed with a warning (weak)",
        "Known failures: ticket 12 (1 job)",
    ]
    assert screen.getvalue().count("no such GPU") == 1
