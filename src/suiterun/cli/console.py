"""Printing, with secrets masked, and with users' text kept from steering the terminal."""

from contextlib import suppress

import click

from suiterun.errors import UsageError
from suiterun.redaction import masked
from suiterun.text import printable


def say(text: str, colour: str | None = None, error: bool = False) -> None:
    text = masked(text)
    with suppress(OSError):  # A closed pipe must not cost the reports.
        click.echo(click.style(printable(text), fg=colour) if colour else printable(text), err=error)


def deliver(text: str, may_be_cut: bool = False) -> None:
    """Prints what a command is run for, or fails. A listing `may_be_cut` by its reader, as `head` does."""
    try:
        click.echo(printable(text))
    except OSError as error:
        if not (may_be_cut and isinstance(error, BrokenPipeError)):
            raise UsageError(f"cannot write to the standard output: {error.strerror}") from None
