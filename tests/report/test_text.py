"""Users' text in junit.xml."""

from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from suiterun.report.junit import render_refusal
from suiterun.text import printable

AWKWARD = ["<a>", "&amp;", "]]>", "'", '"', "\x00", "\x1b[31m", "\r", "\x7f", "\x85", "\udc80", "\ufffe", "é", "𝄞"]
texts = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=3), max_size=6).map("".join)


@given(texts)
def test_any_text_reads_back_from_junit_as_text(text):
    root = etree.fromstring(b"".join(render_refusal(text, text)))
    [error] = root.findall(".//error")
    assert (error.text or "") == printable(text) and len(error) == 0
    assert root.get("name").split() == printable(text).split()
