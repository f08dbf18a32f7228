"""The HTML report: static pages that are complete without scripts, inline styles or other hosts."""

import functools
import heapq
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from suiterun.report import charts, coverage, layout, overview, wording
from suiterun.report.gates import gate_tables
from suiterun.report.layout import GROUPS_ON_INDEX, Cell, Section, SiteLayout, chunks
from suiterun.report.news import news
from suiterun.report.reproducers import read_reproducer
from suiterun.report.templating import TEMPLATES, environment
from suiterun.report.upgrades import upgrades
from suiterun.results.records import INVARIANTS_JOB, Result
from suiterun.results.warnings import warnings_of
from suiterun.text import first_line, printable

_MODELS_ON_INDEX, _ROWS_ON_INDEX, _CLOSEST = 60, 15, 8
_KNOWN_ON_INDEX, _KNOWN_ON_PAGE = 5, 1000  # Jobs.
_WORTH_A_LOOK = 0.001  # Of a tolerance.
_MOST_IN_SMALL_GRID = 200
MARKS = {"passed": "✓", "failed": "✗", "error": "!", "skipped": "–", "xfailed": "×"}  # noqa: RUF001
_MACROS = ("parts", "figures", "failure", "model")
_Page = tuple[str, bytes]
_ENTRIES_IN_FILE = 2000


def pages(site: SiteLayout, folder: Path) -> Iterator[_Page]:
    """Yields each file's name and content. The index comes last, so that it never links to a missing page."""
    return _Site(site, folder).pages()


class _Site:
    def __init__(self, site: SiteLayout, folder: Path) -> None:
        self.site, self.run = site, site.run
        self.known = coverage.known_reasons(self.run)
        self.untested = coverage.untested_targets(self.run)
        self.columns = [target for target in site.targets if target not in self.untested] or site.targets
        self.search = search_files(site)
        self._reproducer = functools.lru_cache(GROUPS_ON_INDEX)(lambda name: read_reproducer(folder, name))
        self.shared: dict[str, Any] = {
            "run": self.run,
            "site": site,
            "is_green": self.run.green,
            "search_files": len(self.search),
            "marks": MARKS,
            "charts": charts,
            "wording": wording,
            "layout": layout,
            "overview": overview,
        }
        for name in _MACROS:
            self.shared[name] = environment().get_template(f"{name}.html").make_module(dict(self.shared))
        self.parts = self.shared["parts"]

    def pages(self) -> Iterator[_Page]:
        site = self.site
        for name in ("report.css", "report.js"):
            yield f"{site.folder}/{name}", (TEMPLATES / name).read_bytes()
        yield from self.search.items()
        for model, own in site.model_pages.items():
            yield from self._series(
                model, {page: self._sections(own[page]) for page in own}, layout.model_anchor(model)
            )
        for group in filter(site.has_own_page, site.groups):
            card = self._card(group, "../", in_full=True)
            yield self._page(site.of_group(group).partition("#")[0], overview.title(self.run, group), card)
        jobs = {job.id: job for job in self.run.jobs} if site.former_pages else {}
        for name, bug in site.former_pages.items():
            yield self._page(name, f"A former bug, {bug.id}", self.shared["failure"].former(bug, jobs.get(bug.lead)))
        details = {page: map(self.shared["failure"].details, own) for page, own in site.detail_pages.items()}
        yield from self._series("Messages and logs", details)
        cards = {page: (self._card(group, "../") for group in own) for page, own in site.failure_pages.items()}
        yield from self._series("Failures", cards)
        if self._has_matrix_pages:
            yield from self._series(
                "Models", {page: self._matrix(own, "../") for page, own in site.matrix_pages.items()}
            )
        yield from self._series("Known failures", self._known_pages())
        yield self._page("index.html", overview.totals(self.run), self._index())

    @property
    def _has_matrix_pages(self) -> bool:
        return len(self.site.matrix) > _MODELS_ON_INDEX or len(self.site.model_pages) < len(self.site.matrix)

    def _page(self, name: str, title: str, body: Markup) -> _Page:
        return name, printable(self.parts.page(title, body, "" if name == "index.html" else "../")).encode()

    def _series(self, title: str, blocks: Mapping[str, Iterator[Markup]], anchor: str = "") -> Iterator[_Page]:
        """Yields a series of pages, and renders the blocks of only one at a time."""
        names = list(blocks)
        for number, name in enumerate(names):
            body = self.parts.heading(title, anchor, names, number) + Markup("").join(blocks[name])
            yield self._page(name, f"{title}, page {number + 1}" if number else title, body)

    def _sections(self, sections: list[Section]) -> Iterator[Markup]:
        template = self.shared["model"]
        for cell, jobs, is_first, unlisted in sections:
            if cell.has_not_started:
                yield template.not_started(cell, jobs, is_first)
                continue
            if is_first:
                checked = [job for job in cell.jobs if not job.latency_job]
                ran = next((job for job in checked if job.nodes), cell.jobs[0])
                grid = charts.sweep_grid(checked) if checked else None
                yield template.on_target(cell, ran, grid)
            if timed := [job for job in jobs if job.benchmark]:
                yield template.latency_table(timed)
            yield template.job_table(jobs, unlisted)

    def _card(self, group: overview.Group, root: str, in_full: bool = False) -> Markup:
        lead, cell = group.lead, self.site.matrix[group.lead.model][group.lead.target]
        swept = len(cell.jobs) > 1 and lead.cause not in ("unavailable", "cancelled") and lead.case != INVARIANTS_JOB
        jobs = [job for job in cell.jobs if job.latency_job == lead.latency_job] if swept else []
        grid = charts.sweep_grid(jobs) if 0 < len(jobs) <= _MOST_IN_SMALL_GRID else None
        reproducer = self._reproducer(lead.triage.repro) if lead.triage and lead.triage.repro else None
        card: Markup = self.shared["failure"].card(group, cell, grid, reproducer, root, in_full)
        return card

    def _matrix(self, models: Sequence[str], root: str) -> Iterator[Markup]:
        columns = self.site.targets if root else self.columns
        yield self.parts.matrix(models, columns, self._statuses, root)

    @functools.cached_property
    def _statuses(self) -> dict[str, list[str]]:
        by_target: dict[str, Counter[str]] = {}
        for (target, status), jobs in Counter(
            (job.target, overview.shown_status(job)) for job in self.run.jobs
        ).items():
            by_target.setdefault(target, Counter())[status] = jobs
        return {target: overview.statuses_in_words(statuses) for target, statuses in by_target.items()}

    def _known_pages(self) -> dict[str, Iterator[Markup]]:
        has_more = len(self.known) > _ROWS_ON_INDEX or any(len(own.jobs) > _KNOWN_ON_INDEX for own in self.known)
        parts = list(_in_pages(self.known)) if has_more else []
        return {
            f"{self.site.folder}/known-{number}.html": map(self.parts.known_table, [own], ["../"], [_KNOWN_ON_PAGE])
            for number, own in enumerate(parts, 1)
        }

    def _index(self) -> Markup:
        run, site = self.run, self.site
        models = [model for model, row in site.matrix.items() if any(cell.is_red for cell in row.values())]
        if len(site.matrix) <= _MODELS_ON_INDEX:
            models += [model for model in site.matrix if model not in models]
        text = (
            environment()
            .get_template("index.html")
            .render(
                self.shared,
                most_rows=_ROWS_ON_INDEX,
                untested=self.untested,
                has_only_compiled=coverage.has_only_compiled(run),
                gates=gate_tables(run),
                upgrades=upgrades(run),
                covers=coverage.coverage(run),
                news=list(news(run)),
                has_history=run.changes is not None or any(job.change for job in run.jobs),
                cards=[self._card(group, "") for group in site.groups[:GROUPS_ON_INDEX]],
                without_baseline=coverage.without_baseline(run),
                streamed=[job for job in run.jobs if (job.samples or job.steps) and not job.cause],
                closest=_closest(site),
                timed=sorted((job for job in run.jobs if job.benchmark), key=lambda job: not job.red),
                matrix=next(self._matrix(models[:_MODELS_ON_INDEX], "")),
                has_matrix_pages=self._has_matrix_pages,
                known=self.known,
                most_known=_KNOWN_ON_INDEX,
                known_pages=list(self._known_pages()),
                run_warnings=[warning for warning in warnings_of(run) if warning.kind != "note"],
                job_warnings=list(overview.job_warnings(run).items()),
                problems=overview.problems(run, site.groups),
                hardware_of=coverage.hardware_of,
            )
        )
        return Markup(text)


def _in_pages(reasons: list[coverage.KnownReason]) -> Iterator[list[coverage.KnownReason]]:
    page, room = list[coverage.KnownReason](), _KNOWN_ON_PAGE
    for reason in reasons:
        if page and room < len(reason.jobs):
            yield page
            page, room = [], _KNOWN_ON_PAGE
        page.append(reason)
        room -= len(reason.jobs) + 1
    yield page


def _closest(site: SiteLayout) -> dict[bool, list[Cell]]:
    """Returns the cells with the narrowest passes, apart by whether their limit is a loose one."""
    found: dict[bool, list[tuple[float, Cell]]] = {False: [], True: []}
    for cell in (cell for row in site.matrix.values() for cell in row.values()):
        if cell.closest and (margin := cell.closest.margin or 0) >= _WORTH_A_LOOK:
            found[bool(site.strength.loose_limit(cell.closest))].append((margin, cell))
    narrowest = {is_loose: heapq.nlargest(_CLOSEST, own, key=lambda item: item[0]) for is_loose, own in found.items()}
    return {is_loose: [cell for _, cell in own] for is_loose, own in narrowest.items() if own}


def search_files(layout: SiteLayout) -> dict[str, bytes]:
    """Returns what the filter searches beyond its own page. It is a script, since a page from a file cannot fetch."""
    return {
        f"{layout.folder}/search-{number}.js": f"addToSearch({json.dumps(entries)});\n".encode()
        for number, entries in enumerate(chunks(list(_entries(layout)), _ENTRIES_IN_FILE), 1)
    }


def _entries(layout: SiteLayout) -> Iterator[tuple[str, str]]:
    """Yields each text that the filter searches, with its address."""
    for group in layout.groups:
        finding = group.lead.triage.summary if group.lead.triage else ""
        yield (
            printable(first_line(f"{overview.title(layout.run, group)}: {group.lead.cause}. {finding}", 400)),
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
    return printable(f"{job.id} {overview.shown_status(job)}{why}{warned}")
