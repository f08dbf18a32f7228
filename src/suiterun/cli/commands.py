"""The commands and their flags. Each only turns its words into a Request."""

import os
import re
from typing import Any

import click

from suiterun import __version__
from suiterun.cli import flags
from suiterun.run.request import SUITE_SUFFIXES, Request


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="suiterun")
def suiterun() -> None:
    """Regression tests for ONNX models.

    `suiterun SUITE.yaml`, `suiterun MODEL.onnx` and `suiterun TEST_DIR` are short for `suiterun run`.
    """


@suiterun.command()
@click.argument("sources", nargs=-1, metavar="SUITE.yaml... | MODEL.onnx | TEST_DIR")
@flags.choosing
@flags.running
@flags.caching
def run(**given: Any) -> Request:
    """Run suites, or models with no suite, and write the reports."""
    return Request("run", **given)


@suiterun.command("list")
@click.argument("sources", nargs=-1, required=True, metavar="SUITE.yaml...")
@flags.choosing
@flags.caching
def list_jobs(**given: Any) -> Request:
    """Print the job ids, one a line, with no runtime started."""
    return Request("list", **given)


@suiterun.command()
@click.argument("sources", nargs=-1, required=True, metavar="SUITE.yaml...")
@flags.caching
def validate(**given: Any) -> Request:
    """Check suites against the schema and their models."""
    return Request("validate", **given)


@suiterun.command()
@click.argument("sources", nargs=-1, metavar="[SUITE.yaml]")
@flags.caching
def targets(**given: Any) -> Request:
    """Say which targets start here, on what, and why not."""
    return Request("targets", **given)


@suiterun.command()
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@flags.caching
def inspect(model: str, **given: Any) -> Request:
    """Show a model's metadata, inputs, outputs, free dimensions and operators."""
    return Request("inspect", sources=(model,), **given)


@suiterun.command()
@click.argument("sources", nargs=-1, required=True, metavar="MODEL...")
@click.option("--previous", metavar="MODEL", help="The last release's file. The suite is then a gate for the new one.")
@flags.caching
def init(**given: Any) -> Request:
    """Print a commented suite for these models."""
    return Request("init", **given)


@suiterun.command()
@click.argument("sources", nargs=-1, required=True, metavar="SUITE.yaml...")
@click.option("--force", is_flag=True, help="Replace an earlier recording.")
@flags.patterns
@flags.tags
@flags.workers
@flags.caching
def record(**given: Any) -> Request:
    """Store the reference's inputs and outputs in each model's `data`."""
    return Request("record", **given)


@suiterun.command()
@click.argument("results", type=flags.PATH, metavar="RESULTS.json")
@click.option("--by-bug", is_flag=True, help="One entry for each bug, by its operators, in place of one for each job.")
@flags.patterns
def accept(results: str, **given: Any) -> Request:
    """Print a known-failures list for a run's failures."""
    return Request("accept", results=(results,), **given)


@suiterun.command()
@click.argument("results", type=flags.PATH, metavar="RESULTS.json")
@flags.patterns
@flags.history
def baseline(results: str, **given: Any) -> Request:
    """Accept a run's latencies as the new baseline."""
    return Request("baseline", results=(results,), **given)


@suiterun.command()
@click.argument("results", nargs=-1, required=True, type=flags.PATH, metavar="RESULTS.json...")
@flags.out
@flags.history
@flags.strict
@flags.against
@flags.report_url
def report(**given: Any) -> Request:
    """Write the reports again, merging shards."""
    return Request("report", **given)


@suiterun.command()
@click.argument("source", metavar="SUITE.yaml | MODEL.onnx")
@click.option("--package", required=True, metavar="NAME", help="The package whose releases are tried.")
@click.option("--good", required=True, metavar="VERSION", help="A release on which the jobs pass.")
@click.option("--bad", required=True, metavar="VERSION", help="A later one on which they fail.")
@flags.choosing
@flags.workers
@flags.caching
def bisect(source: str, **given: Any) -> Request:
    """Find the first release of a package on which some jobs fail."""
    return Request("bisect", sources=(source,), **given)


def mistyped_command(arguments: list[str]) -> str | None:
    """The first word that is no flag's, if it looks like a command and cannot be a test folder."""
    with_value = {name for option in run.params if not getattr(option, "is_flag", False) for name in option.opts}
    before = ["", *arguments]
    words = [word for word, last in zip(arguments, before, strict=False) if word[:1] != "-" and last not in with_value]
    if not words or not re.fullmatch(r"[\w-]+", words[0]):
        return None
    beside_suites = any(word.lower().endswith(SUITE_SUFFIXES) for word in words)
    return words[0] if beside_suites or not os.path.lexists(words[0]) else None
