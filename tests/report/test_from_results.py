"""Merging, the history, JUnit and `accept`, each as a function of the results alone."""

import pytest
import yaml
from lxml import etree
from msgspec.structs import replace
from support import ROOT

from suiterun.history.database import append_run
from suiterun.report import accepting, junit
from suiterun.report.layout import SiteLayout
from suiterun.report.merging import merge
from suiterun.report.writing import read_results
from suiterun.results.records import Identity, Shard, status_of

BASE = read_results(ROOT / "tests/format-1/results.json")
MODEL, TARGET = BASE.jobs[0].model, BASE.jobs[0].target


def job(case, cause=None, **fields):
    plain = {"triage": None, "benchmark": None, "change": None, "since": None, "known": None, "message": "why"}
    fields = plain | {"status": status_of(cause)} | fields
    return replace(BASE.jobs[0], id=f"{MODEL}::{TARGET}::{case}", case=case, cause=cause, **fields)


def run(*jobs, data="a", **fields):
    info = replace(BASE.models[MODEL], identities={TARGET: Identity(model="m", settings="s", data=data)})
    return replace(BASE, jobs=list(jobs), models={MODEL: info}, errors=(), warnings=(), **fields)


def shard(index, **fields):
    return run(job(f"case{index}"), shard=Shard(index=index, count=2), **fields)


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (shard(2), None),
        (shard(1), "is repeated"),
        (shard(2, plan="other"), "another plan"),
        (shard(2, data="b"), "different stored data"),
        (shard(2, targets={TARGET: replace(BASE.targets[TARGET], version="0.1")}), "different runtime versions"),
    ],
)
def test_shards_are_one_run_or_an_error(second, words):
    merged = merge({"first": shard(1), "second": second}, [])
    assert merged.green == (words is None)
    assert words is None or any(words in error.message for error in merged.errors)


def test_the_history_says_what_changed_when_a_job_began_to_fail(tmp_path):
    nights = [
        run(job("a")),
        run(job("a", "cancelled")),
        run(job("a", "mismatch"), data="b"),
        run(job("a", "mismatch")),
        run(job("a")),
    ]
    jobs = [append_run(tmp_path / "h", replace(night, run=str(number))).jobs[0] for number, night in enumerate(nights)]
    assert [result.change for result in jobs] == [None, None, "new", "same", "fixed"]
    assert jobs[2].since.differences == jobs[3].since.differences == ("Its stored data or input files changed",)


def test_each_status_has_its_element_in_junit(tmp_path):
    jobs = job("a"), job("b", "mismatch"), job("c", "crash"), job("d", "crash", status="xfailed", known="r")
    tree = etree.fromstring(b"".join(junit.render(SiteLayout(run(*jobs), "pages"), tmp_path)))
    found = [[part.tag for part in case if not part.tag.startswith("system")] for case in tree.iter("testcase")]
    assert found == [[], ["failure"], ["error"], ["skipped"]]


def test_accept_lists_only_what_is_the_targets_and_keeps_odd_ids_whole():
    causes = (None, "mismatch", "reference", "input", "cancelled", "unexpected-pass")
    jobs = [job(f'[{cause}] "x"', cause) for cause in causes]
    [entry] = yaml.safe_load(accepting.known_failures(jobs))
    assert entry == {"match": f'{MODEL}::{TARGET}::[[]mismatch] "x"', "cause": "mismatch", "reason": "why"}
    assert len(list(accepting.remarks(jobs))) == 4
