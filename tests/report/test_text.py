"""Users' text in the files that no template writes."""

from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from suiterun.report.text import escaped, printable, printable_bytes

AWKWARD = ["<a>", "&amp;", "]]>", "'", '"', "\x00", "\x1b[31m", "\r", "\x7f", "\x85", "\udc80", "\ufffe", "é", "𝄞"]
texts = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=3), max_size=6).map("".join)


@given(texts)
def test_a_whole_file_is_made_printable_just_as_a_line_is(text):
    assert printable_bytes(text) == printable(text).encode()


@given(texts)
def test_any_text_reads_back_from_xml_as_text(text):
    element = etree.fromstring(printable_bytes(f'<a b="{escaped(text)}">{escaped(text)}</a>'))
    assert (element.text or "") == printable(text) and len(element) == 0
    assert element.get("b").split() == printable(text).split()
