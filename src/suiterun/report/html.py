"""The HTML report: static pages that are complete without scripts, inline styles or other hosts."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from suiterun.report import charts, overview
from suiterun.report.templating import TEMPLATES, environment
from suiterun.report.text import printable
from suiterun.results import Profile, Result, Run

_PAGE_BYTES = 1_200_000
_ROWS_IN_BLOCK = 200
_LONG_SWEEP = 2000
_GROUPS_ON_INDEX = 25
_MODELS_ON_INDEX = 60
_CELLS_WITH_DETAILS = 300  # Past this, a lone job is told in full by its cell or its failure.
_WORST_FIRST = ("failed", "error", "passed", "xfailed", "skipped")


@dataclass
class Cell:
    """One model on one target."""

    jobs: list[Result] = field(default_factory=list)
    profile: Profile | None = None
    link: str = ""
    status: str = ""
    label: str = ""
    note: str = ""
    margin: float | None = None

    def summarize(self) -> None:
        first = self.jobs[0]
        if len(self.jobs) == 1:
            self.status, self.label = first.status, first.cause if first.red and first.cause else first.status
            if first.known:
                self.label, self.note = f"known: {first.cause}", first.known
            self.margin = first.margin if first.status == "passed" else None
            return
        statuses: Counter[str] = Counter([job.status for job in self.jobs])
        self.status = next(status for status in _WORST_FIRST if statuses[status])
        share = statuses[self.status]
        self.label = f"{share:,}{'' if share == len(self.jobs) else f' of {len(self.jobs):,}'} {self.status}"
        if self.status == "passed":
            self.margin = max(
                [job.margin for job in self.jobs if job.margin is not None and not job.cause], default=None
            )


def pages(run: Run, folder: str) -> Iterator[tuple[str, bytes]]:
    """File names and contents, the index last, so that it never links to a page that is not there."""
    return _Site(run, folder).pages()


class _Site:
    def __init__(self, run: Run, folder: str) -> None:
        self.run, self.folder = run, folder
        self.matrix: dict[str, dict[str, Cell]] = {}
        for job in run.jobs:
            row = self.matrix.setdefault(job.model, {})
            (row.get(job.target) or row.setdefault(job.target, Cell())).jobs.append(job)
        for profile in run.profiles:
            if cell := self.matrix.get(profile.model, {}).get(profile.target):
                cell.profile = profile
        self.cells = [cell for row in self.matrix.values() for cell in row.values()]
        for cell in self.cells:
            cell.summarize()
        self.targets: dict[str, Counter[str]] = {}
        for (target, status), jobs in Counter([(job.target, job.status) for job in run.jobs]).items():
            self.targets.setdefault(target, Counter())[status] = jobs
        shared = {"run": run, "charts": charts, "sample_figures": overview.sample_figures, "pages_folder": folder}
        self.parts: Any = environment().get_template("parts.html").make_module(shared)

    def pages(self) -> Iterator[tuple[str, bytes]]:
        run, groups = self.run, overview.failure_groups(self.run)
        for name in ("report.css", "report.js"):
            yield f"{self.folder}/{name}", (TEMPLATES / name).read_bytes()
        details = self._pack("details", self._details())
        failures = self._pack("failures", self._failures(groups) if len(groups) > _GROUPS_ON_INDEX else ())
        models = sorted(
            self.matrix, key=lambda model: not any(c.status in _WORST_FIRST[:2] for c in self.matrix[model].values())
        )
        chunks = _chunks(models, _ROWS_IN_BLOCK) if len(models) > _MODELS_ON_INDEX else ()
        matrices = self._pack("models", (([], self._matrix(chunk, "../")) for chunk in chunks))
        for title, series in (("Details", details), ("Failures", failures), ("Models", matrices)):
            for name, body in series.items():
                yield name, self._page(self.parts.continuation(title, name, list(series), body), "../")
        index = (
            environment()
            .get_template("index.html")
            .render(
                run=run,
                parts=self.parts,
                totals=overview.totals(run),
                groups=groups,
                bug_totals=overview.bug_totals(run) if run.bugs else "",
                cards=[self._card(group, "") for group in groups[:_GROUPS_ON_INDEX]],
                skipped=overview.skipped_targets(run),
                changed={change: [job for job in run.jobs if job.change == change] for change in ("new", "fixed")},
                has_history=any(job.change for job in run.jobs),
                sampled=[job for job in run.jobs if job.samples and not job.red],
                flaky=[job for job in run.jobs if job.flaky],
                warnings=overview.job_warnings(run),
                uncompared=list(dict.fromkeys(job.model for job in run.jobs if job.reference == "none")),
                matrix=self._matrix(models[:_MODELS_ON_INDEX], ""),
                model_count=len(models),
                series={"failures": list(failures), "models": list(matrices), "details": list(details)},
            )
        )
        yield "index.html", self._page(Markup(index), "")

    def _page(self, body: Markup, root: str) -> bytes:
        return printable(self.parts.page(body, root)).encode()

    def _pack(self, stem: str, blocks: Iterable[tuple[list[Cell], Markup]]) -> dict[str, Markup]:
        """Fills pages up to their size limit. Each block brings the cells that should link to it."""
        packed: list[list[str]] = []
        room = 0
        for number, (cells, block) in enumerate(blocks):
            size = len(printable(block).encode())
            if size > room:
                packed.append([])
                room = _PAGE_BYTES
            room -= size
            packed[-1].append(f'<div id="at-{number}">{block}</div>')
            for cell in cells:
                cell.link = cell.link or f"{self.folder}/{stem}-{len(packed)}.html#at-{number}"
        return {f"{self.folder}/{stem}-{number}.html": Markup("".join(page)) for number, page in enumerate(packed, 1)}

    def _details(self) -> Iterator[tuple[list[Cell], Markup]]:
        for cell in self.cells:
            if len(cell.jobs) == 1 and len(self.cells) > _CELLS_WITH_DETAILS and not cell.profile:
                continue
            if cell.status == "skipped" and all(job.cause == "unavailable" for job in cell.jobs):
                continue
            checked = [job for job in cell.jobs if not job.latency_job]
            timed = [job for job in cell.jobs if job.benchmark]
            ran = next((job for job in checked if job.nodes), cell.jobs[0])
            grid = charts.sweep_grid(checked) if checked else None
            yield [cell], self.parts.model_on_target(cell, ran, grid, sum(job.compiled for job in checked))
            for jobs in _chunks(timed, _ROWS_IN_BLOCK):
                slowest = max(job.benchmark.p99_ms for job in jobs if job.benchmark)
                yield [], self.parts.latency_table(jobs, slowest or 1)
            listed = _worth_listing(cell.jobs)
            for jobs in _chunks(listed, _ROWS_IN_BLOCK):
                yield [], self.parts.job_table(jobs)
            if len(listed) < len(cell.jobs):
                yield [], self.parts.unlisted(len(cell.jobs) - len(listed))

    def _failures(self, groups: list[overview.Group]) -> Iterator[tuple[list[Cell], Markup]]:
        for group in groups:
            yield [self.matrix[job.model][job.target] for job in group.jobs], self._card(group, "../")

    def _card(self, group: overview.Group, root: str) -> Markup:
        cell = self.matrix[group.lead.model][group.lead.target]
        swept = len(cell.jobs) > 1 and group.lead.cause not in ("unavailable", "cancelled")
        jobs = [job for job in cell.jobs if job.latency_job == group.lead.latency_job] if swept else []
        grid = charts.sweep_grid(jobs) if 0 < len(jobs) <= _ROWS_IN_BLOCK else None
        replay = overview.replay_command(self.run, group.lead)
        card: Markup = self.parts.failure(group, overview.title(group), replay, grid, cell.link, root)
        return card

    def _matrix(self, models: list[str], root: str) -> Markup:
        table: Markup = self.parts.matrix([(model, self.matrix[model]) for model in models], self.targets, root)
        return table


def _worth_listing(jobs: list[Result]) -> list[Result]:
    """Of a very long sweep: what did not pass, and the passes that came nearest to their tolerance."""
    if len(jobs) <= _LONG_SWEEP:
        return jobs
    passes = heapq.nlargest(_ROWS_IN_BLOCK, [job for job in jobs if not job.cause], key=lambda job: job.margin or 0)
    return [job for job in jobs if job.cause not in (None, "cancelled", "unavailable")] + passes


def _chunks(items: list[Any], size: int) -> Iterator[list[Any]]:
    return (items[start : start + size] for start in range(0, len(items), size))
