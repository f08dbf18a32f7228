"""What the filter searches beyond its own page. It is a script, since a page that is opened as a file cannot fetch."""

import json
from collections.abc import Iterator

from suiterun.report import overview
from suiterun.report.layout import SiteLayout, chunks
from suiterun.report.text import first_line, printable
from suiterun.results import Result

_ENTRIES_IN_FILE = 2000


def search_files(layout: SiteLayout) -> dict[str, bytes]:
    return {
        f"{layout.folder}/search-{number}.js": f"addToSearch({json.dumps(entries)});\n".encode()
        for number, entries in enumerate(chunks(list(_entries(layout)), _ENTRIES_IN_FILE), 1)
    }


def _entries(layout: SiteLayout) -> Iterator[tuple[str, str]]:
    """Each is a text and its address."""
    for group in layout.groups:
        finding = group.lead.triage.summary if group.lead.triage else ""
        yield (
            printable(first_line(f"{overview.title(group)}: {group.lead.cause}. {finding}", 400)),
            layout.of_group(group),
        )
    for model, row in layout.matrix.items():
        if model in layout.model_pages:
            sections = (section for page in layout.model_pages[model].values() for section in page)
            jobs = [job for section in sections for job in section.jobs]
        else:
            jobs = [cell.jobs[0] for cell in row.values()]
        yield from ((_words(job), layout.of_job(job)) for job in jobs)


def _words(job: Result) -> str:
    why = f" ({job.cause}) {first_line(job.known or job.message, 160)}" if job.cause else ""
    warned = f" {first_line('; '.join(job.warnings), 160)}" if job.warnings else ""
    return printable(f"{job.id} {job.status}{why}{warned}")
