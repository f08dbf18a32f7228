"""The Jinja environment that the JUnit and HTML reports share."""

import functools
from pathlib import Path

import jinja2

from suiterun.errors import count, some
from suiterun.report import text

TEMPLATES = Path(__file__).parent / "templates"


@functools.cache
def environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(
        counted=count, some=some, shortened=text.shortened, first_line=text.first_line, duration=text.duration
    )
    return templates
