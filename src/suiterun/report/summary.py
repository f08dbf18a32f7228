"""summary.md: a run in a few lines, for a pull request or a chat message."""

from collections.abc import Iterator
from urllib.parse import quote

from suiterun.errors import count, some
from suiterun.report import overview
from suiterun.report.coverage import coverage, has_only_compiled
from suiterun.report.gates import GateTable, gate_tables
from suiterun.report.layout import SiteLayout
from suiterun.report.news import news
from suiterun.report.upgrades import upgrades
from suiterun.report.wording import noun_for, whose_fault
from suiterun.text import first_line, prose, telling_line

_MOST_FAILURES, _MOST_ERRORS = 5, 3
_MOST_CHARACTERS = 3000  # What Slack takes in one block.


def render(site: SiteLayout) -> str:
    run = site.run
    heading = f"### {'✅' if run.green else '❌'} {_short(run.suite, 80)} is {'green' if run.green else 'red'}"
    heading += ", but nothing ran" if run.green and has_only_compiled(run) else ""
    problems = overview.problems(run, site.groups)
    compared = upgrades(run)
    leads = [f"**{_short(own.title, 200)}**: {own.counts}." for own in compared[:_MOST_FAILURES]]
    parts = {
        "": list(_failures(site)),
        "Fixed": [_short(some(own.fixed_lines(), 5, "; "), 300) for own in compared if own.fixed],
        "Since the last run": [_short(item.sentence, 200) for item in news(run)],
        "What it covers": [f"{line.label}: {_short(line.text, 260)}" for line in coverage(run)],
    }
    gates, is_cut = [_as_table(gate) for gate in gate_tables(run)], False
    while True:
        blocks = [heading, *leads, (f"{problems}. " if problems else "") + overview.totals_as_sentence(run), *gates]
        for title, lines in parts.items():
            blocks += [f"**{title}**"] * bool(title and lines) + ["\n".join(f"- {line}" for line in lines)] * bool(
                lines
            )
        ending = "The report has more." if is_cut else ""
        blocks += filter(None, [" ".join(filter(None, [ending, _link(site, "Open the report", "index.html")]))])
        text = "\n\n".join(blocks) + "\n"
        if len(text) <= _MOST_CHARACTERS or not (gates or any(parts.values())):
            return text
        is_gates_turn = sum(map(len, gates)) > _MOST_CHARACTERS / 2 or not any(parts.values())
        (gates if is_gates_turn else max(parts.values(), key=lambda lines: sum(map(len, lines)))).pop()
        is_cut = True


def render_refusal(suite: str, message: str) -> str:
    return f"### ❌ {_short(suite, 80)} did not run\n\n{_short(message, 1000)}\n"


def _as_table(gate: GateTable) -> str:
    heading, *rows = (f"| {' | '.join(_short(cell, 80) for cell in row)} |" for row in gate.cells())
    return "\n".join([f"**{_short(gate.title, 200)}**", "", heading, "|---|---|---|---|---|", *rows])


def _short(text: str, most: int) -> str:
    return prose(first_line(text, most))


def _link(site: SiteLayout, words: str, address: str) -> str:
    """Returns a link if the run knows its URL, since only a whole URL leads anywhere from a message."""
    return f"[{words}]({quote(site.published(address), safe=':/#%?=&')})" if site.run.url else ""


def _failures(site: SiteLayout) -> Iterator[str]:
    yield from (
        f"**{_short(error.name, 60)}**: {_short(error.message, 200)}" for error in site.run.errors[:_MOST_ERRORS]
    )
    for group in site.groups[:_MOST_FAILURES]:
        lead = group.lead
        facts = [noun_for(lead), count(len(group.jobs), "job"), *["new"] * bool(group.new)]
        facts += ["regressed"] * group.has_regressed
        is_traced = lead.triage and lead.cause != "invariant"  # An invariant's title has its node already.
        words = _short(lead.triage.summary if lead.triage and is_traced else telling_line(lead.message), 160)
        fault, link = _short(whose_fault(site.run, lead), 160), _link(site, "details", site.of_group(group))
        heading = f"**{_short(overview.title(site.run, group), 120)}** ({', '.join(facts)}):"
        yield " ".join(filter(None, [heading, fault, words, link]))
    if len(site.groups) > _MOST_FAILURES:
        yield f"and {count(len(site.groups) - _MOST_FAILURES, 'more problem')}"
