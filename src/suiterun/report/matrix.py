"""The rows of the table of models by targets. A template would take several times as long for thousands of them."""

from collections.abc import Sequence

from markupsafe import Markup

from suiterun.report.cells import Cell
from suiterun.report.layout import Layout, job_anchor, model_anchor
from suiterun.report.text import escaped, first_line

MARKS = {"passed": "✓", "failed": "✗", "error": "!", "skipped": "–", "xfailed": "×"}  # noqa: RUF001
_WORTH_SHOWING = 0.01  # Of a tolerance.


def matrix_rows(site: Layout, models: Sequence[str], targets: Sequence[str], root: str) -> Markup:
    """With a `root` they are on the table's own pages, which hold the anchors of what has no other place."""
    return Markup("".join([_row(site, model, targets, root) for model in models]))


def _row(site: Layout, model: str, targets: Sequence[str], root: str) -> str:
    row, is_home = site.matrix[model], bool(root) and model not in site.model_pages
    anchor = f' id="{model_anchor(model)}"' if is_home else ""
    name = escaped(model) if is_home else _linked(escaped(model), root + site.of_model(model))
    cells = [_cell(site, row[target], root, is_home) if target in row else "<td></td>" for target in targets]
    return f'<tr class="item"{anchor}><th>{name}</th>{"".join(cells)}</tr>\n'


def _cell(site: Layout, cell: Cell, root: str, is_home: bool) -> str:
    job, content = cell.jobs[0], f"{MARKS[cell.status]} {escaped(cell.label)}"
    attributes = f'class="{cell.status}" data-label="{escaped(job.target)}"'
    if is_home:
        attributes += f' id="{job_anchor(job)}"'
    if cell.note:
        attributes += f' title="{escaped(first_line(cell.note))}"'
    if job.model in site.model_pages:
        content = _linked(content, root + site.of_cell(job))
    elif group := site.group_of(job):
        content = _linked(content, root + site.of_group(group))
    if cell.status == "passed" and cell.closest and (margin := cell.closest.margin or 0) >= _WORTH_SHOWING:
        content += f" <small>at {margin * 100:.0f}% of tolerance</small>"
    return f"<td {attributes}>{content}</td>"


def _linked(html: str, address: str) -> str:
    return f'<a href="{escaped(address)}">{html}</a>'
