"""The Jinja environment of the HTML report and of junit.xml."""

import functools
from contextlib import suppress
from pathlib import Path

import jinja2
from markupsafe import Markup

from suiterun import __version__, text
from suiterun.errors import count, some

TEMPLATES = Path(__file__).parent / "templates"


class _Bytecode(jinja2.FileSystemBytecodeCache):
    """A cache of compiled templates, which saves a fifth of a second. No trouble with it may cost a report."""

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(Exception):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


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
    with suppress(OSError, RuntimeError):
        templates.bytecode_cache = _Bytecode(pattern=f"suiterun-{__version__}-%s")
    templates.filters.update(
        when=text.when,
        counted=count,
        some=some,
        shortened=text.shortened,
        first_line=text.first_line,
        telling_line=text.telling_line,
        duration=text.duration,
        worded=_with_code,
    )
    return templates


def _with_code(message: str) -> Markup:
    """Escapes a message, and shows what stands between backticks as code."""
    parts = text.code_spans(message)
    return Markup("").join(
        Markup("<code>{}</code>").format(own) if place % 2 else own for place, own in enumerate(parts)
    )
