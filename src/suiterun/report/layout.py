"""The matrix of models by targets, and the address of each model, job and group of failures.

An anchor follows from a name alone. Pages are filled in the plan's order, and not by tonight's sizes.
"""

import heapq
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import xxhash
from msgspec import Struct

from suiterun.report import overview
from suiterun.report.overview import WORST_FIRST
from suiterun.report.strength import Strength
from suiterun.report.wording import noun_for
from suiterun.results.records import FormerBug, Profile, Result, Run, Trend
from suiterun.text import first_line

_LONG_SWEEP, _NARROWEST = 2000, 200
_STATUS_WORDS = {"error": "in error", "xfailed": "known to fail"}
GROUPS_ON_INDEX = 12
_GROUPS_ON_PAGE, _ROWS_ON_PAGE, _CELLS_ON_PAGE = 25, 500, 1000
_ROWS_FOR_HEADING, _DETAILS_ON_PAGE = 30, 100
_CELLS_WITH_PAGES = 300  # Past this, a lone job is told in full by its cell or its failure.
_PUNCTUATION = re.compile(r"[^a-z0-9]+")
_Item = TypeVar("_Item")


class Cell(Struct):
    """One model on one target."""

    jobs: list[Result] = []
    profile: Profile | None = None
    trend: Trend | None = None  # Of its margins over the past nights.
    status: str = ""
    label: str = ""
    note: str = ""
    closest: Result | None = None  # The pass that used most of its tolerance.

    @property
    def is_red(self) -> bool:
        return self.status in ("failed", "error")

    @property
    def has_not_started(self) -> bool:
        return self.status == "skipped" and all(job.cause == "unavailable" for job in self.jobs)

    def summarize(self) -> None:
        first = self.jobs[0]
        if len(self.jobs) == 1:
            self.status, self.label = first.status, noun_for(first) if first.red else first.status
            if overview.shown_status(first) == "compiled":
                self.label = "only compiled"
            if first.status == "skipped":
                self.note = first.message
            if first.known:
                self.label, self.note = f"known: {noun_for(first)}", first.known
            self.closest = None if first.cause or first.margin is None else first
            return
        statuses: Counter[str] = Counter([job.status for job in self.jobs])
        self.status = next(status for status in WORST_FIRST if statuses[status])
        share, words = statuses[self.status], _STATUS_WORDS.get(self.status, self.status)
        self.label = f"{share:,}{'' if share == len(self.jobs) else f' of {len(self.jobs):,}'} {words}"
        passes = [job for job in self.jobs if job.margin is not None and not job.cause]
        self.closest = max(passes, key=_margin, default=None)

    def worth_listing(self) -> list[Result]:
        """Returns the jobs to list. A very long sweep lists only what did not pass, and its narrowest passes."""
        if len(self.jobs) <= _LONG_SWEEP:
            return self.jobs
        passes = heapq.nlargest(_NARROWEST, [job for job in self.jobs if not job.cause], key=_margin)
        return [job for job in self.jobs if job.cause not in (None, "cancelled", "unavailable")] + passes


def _margin(job: Result) -> float:
    return job.margin or 0


Matrix = dict[str, dict[str, Cell]]


def matrix_of(run: Run) -> Matrix:
    matrix: Matrix = {}
    for job in run.jobs:
        row = matrix.get(job.model) or matrix.setdefault(job.model, {})
        (row.get(job.target) or row.setdefault(job.target, Cell())).jobs.append(job)
    for profile in run.profiles:
        if cell := matrix.get(profile.model, {}).get(profile.target):
            cell.profile = profile
    for trend in run.trends:
        if cell := matrix.get(trend.model, {}).get(trend.target):
            cell.trend = trend
    for row in matrix.values():
        for cell in row.values():
            cell.summarize()
    return matrix


class Section(NamedTuple):
    """The part of a page that lists some jobs of one model on one target."""

    cell: Cell
    jobs: list[Result]
    is_first: bool
    unlisted: int


def _hashed(name: str) -> str:
    return xxhash.xxh3_64_hexdigest(name.encode(errors="replace"))[:12]


def job_anchor(job: Result) -> str:
    return f"job-{_hashed(job.id)}"


def bug_anchor(bug: str) -> str:
    return f"bug-{re.sub('[^0-9a-f]', '', bug)[:12]}"


def model_anchor(model: str) -> str:
    readable = _PUNCTUATION.sub("-", model.lower())[-40:].strip("-")
    return f"model-{readable}-{_hashed(model)[:8]}"


def cell_anchor(job: Result) -> str:
    return f"on-{_hashed(f'{job.model}::{job.target}')}"


def chunks(items: Sequence[_Item], size: int) -> Iterator[Sequence[_Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


class SiteLayout:
    """Which page and anchor each thing has. Addresses are relative to the output folder."""

    def __init__(self, run: Run, folder: str) -> None:
        self.run, self.folder = run, folder
        self.matrix, self.groups = matrix_of(run), overview.failure_groups(run)
        self.targets = list(dict.fromkeys(target for row in self.matrix.values() for target in row))
        self.matrix_pages = self._numbered(
            "models", list(self.matrix), _CELLS_ON_PAGE // max(len(self.targets), 1) or 1
        )
        has_more = len(self.groups) > GROUPS_ON_INDEX
        self.failure_pages = self._numbered("failures", self.groups if has_more else [], _GROUPS_ON_PAGE)
        self.model_pages: dict[str, dict[str, list[Section]]] = {}
        self._page_of_model = {model: page for page, models in self.matrix_pages.items() for model in models}
        self._page_of_job: dict[str, str] = {}
        is_small = sum(map(len, self.matrix.values())) <= _CELLS_WITH_PAGES
        for model, row in self.matrix.items():
            if is_small or any(len(cell.jobs) > 1 or cell.profile for cell in row.values()):
                self._lay_out(model)
        self._group_of = {job.id: group for group in self.groups for job in group.jobs}
        self._anchors: dict[str, str] = {}  # These two by a group's lead.
        self._page_of_group = {group.lead.id: page for page, groups in self.failure_pages.items() for group in groups}
        self._name_groups()
        self.strength = Strength(run)
        self.detail_pages = self._numbered("details", list(filter(self._needs_details, run.jobs)), _DETAILS_ON_PAGE)
        self._details_of = {job.id: page for page, jobs in self.detail_pages.items() for job in jobs}
        present = set(self._anchors.values())
        self.former_pages: dict[str, FormerBug] = {
            f"{folder}/{anchor}.html": bug for bug in run.former_bugs if (anchor := bug_anchor(bug.id)) not in present
        }

    def _needs_details(self, job: Result) -> bool:
        """Whether a job has a log or a message that neither its row nor a card of its own shows in full."""
        if job.cause in (None, "cancelled", "unavailable"):
            return bool(job.retries)
        is_lead = (group := self._group_of.get(job.id)) and group.lead is job
        has_more = job.log or job.retries or first_line(job.message) != job.message
        return bool(job.retries or (not is_lead and (has_more or job.id not in self._page_of_job)))

    def _numbered(self, stem: str, items: list[_Item], size: int) -> dict[str, Sequence[_Item]]:
        return {f"{self.folder}/{stem}-{number}.html": own for number, own in enumerate(chunks(items, size), 1)}

    def _lay_out(self, model: str) -> None:
        pages: dict[str, list[Section]] = {}
        page, room = "", 0
        for cell in self.matrix[model].values():
            listed = cell.worth_listing()
            for number, jobs in enumerate(list(chunks(listed, _ROWS_ON_PAGE)) or [[]]):
                if room < len(jobs) + _ROWS_FOR_HEADING:
                    page = f"{self.folder}/{model_anchor(model)}{f'-{len(pages) + 1}' if pages else ''}.html"
                    pages[page], room = [], _ROWS_ON_PAGE + _ROWS_FOR_HEADING
                room -= len(jobs) + _ROWS_FOR_HEADING
                pages[page].append(Section(cell, list(jobs), number == 0, len(cell.jobs) - len(listed)))
                self._page_of_job.update((job.id, page) for job in jobs)
                self._page_of_job.setdefault(cell_anchor(cell.jobs[0]), page)
        self.model_pages[model], self._page_of_model[model] = pages, next(iter(pages))

    def _name_groups(self) -> None:
        taken: set[str] = set()
        for group in self.groups:
            lead = group.lead
            anchor = f"failure-{_hashed('::'.join(map(str, overview.group_key(lead))))}"
            if group.bug:
                anchor = bug_anchor(group.bug.id)
            self._anchors[lead.id] = anchor = f"{anchor}-{_hashed(lead.id)}" if anchor in taken else anchor
            taken.add(anchor)
            if self.has_own_page(group):
                self._page_of_group[lead.id] = f"{self.folder}/{anchor}.html"

    @staticmethod
    def has_own_page(group: overview.Group) -> bool:
        return bool(group.bug or (group.lead.triage and group.lead.triage.repro))

    def group_anchor(self, group: overview.Group) -> str:
        return self._anchors[group.lead.id]

    def group_of(self, job: Result) -> overview.Group | None:
        return self._group_of.get(job.id)

    def of_group(self, group: overview.Group) -> str:
        return f"{self._page_of_group.get(group.lead.id, 'index.html')}#{self.group_anchor(group)}"

    def of_model(self, model: str) -> str:
        return f"{self._page_of_model[model]}#{model_anchor(model)}"

    def of_cell(self, job: Result) -> str:
        """Returns the address of the job's model on its target."""
        if job.model in self.model_pages and (page := self._page_of_job.get(cell_anchor(job))):
            return f"{page}#{cell_anchor(job)}"
        return f"{self._page_of_model[job.model]}#{job_anchor(job)}"

    def of_job(self, job: Result) -> str:
        page = self._page_of_job.get(job.id)
        return f"{page}#{job_anchor(job)}" if page else self.of_cell(job)

    def weakness_of(self, cell: Cell) -> str:
        return next(filter(None, map(self.strength.weakness, cell.jobs)), "")

    def details_of(self, job: Result) -> str | None:
        """Returns the address of a job's whole message and its own log, if its row has not room for them."""
        if page := self._details_of.get(job.id):
            return f"{page}#details-{_hashed(job.id)}"
        group = self.group_of(job)
        return self.of_group(group) if group and group.lead is job else None

    def published(self, address: str) -> str:
        """Returns an address as a whole URL, where the run was told its own."""
        return f"{self.run.url.rstrip('/')}/{address}" if self.run.url else address
