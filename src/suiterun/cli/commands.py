"""The commands, and what becomes of their errors."""

import os
from pathlib import Path
from typing import Any

import click

from suiterun import __version__
from suiterun.cli import flags
from suiterun.errors import InputError, UsageError

_USAGE = 2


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
def run(**given: Any) -> int:
    """Run suites, or models with no suite, and write the reports."""
    from suiterun.schedule import spawn

    if not given["ray"] and not given["debug"]:
        spawn.start_early(min(given["workers"] or 2, 2))
    try:
        from suiterun.cli.request import Request
        from suiterun.cli.running import run_request

        return run_request(Request(**given))
    finally:
        spawn.stop_early()


@suiterun.command("list")
@click.argument("sources", nargs=-1, required=True, metavar="SUITE.yaml...")
@flags.choosing
@flags.caching
def list_jobs(**given: Any) -> int:
    """Print the job ids, one a line, with no runtime started."""
    from suiterun.cli import tools

    return tools.list_jobs(tools.Request(**given))


@suiterun.command()
@click.argument("sources", nargs=-1, required=True, metavar="SUITE.yaml...")
@flags.caching
def validate(**given: Any) -> int:
    """Check suites against the schema and their models."""
    from suiterun.cli import tools

    return tools.validate(tools.Request(**given))


@suiterun.command()
@click.argument("sources", nargs=-1, metavar="[SUITE.yaml]")
@flags.caching
def targets(**given: Any) -> int:
    """Say which targets start here, on what, and why not."""
    from suiterun.cli import tools

    return tools.show_targets(tools.Request(**given))


@suiterun.command()
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@flags.caching
def inspect(model: str, as_json: bool, **given: Any) -> int:
    """Show a model's metadata, inputs, outputs, free dimensions and operators."""
    from suiterun.cli import describing

    return describing.inspect(model, as_json, describing.Request(**given))


@suiterun.command()
@click.argument("sources", nargs=-1, required=True, metavar="MODEL...")
@flags.caching
def init(**given: Any) -> int:
    """Print a commented suite for these models."""
    from suiterun.cli import describing

    return describing.init(describing.Request(**given))


@suiterun.command()
@click.argument("sources", nargs=-1, required=True, metavar="SUITE.yaml...")
@click.option("--force", is_flag=True, help="Overwrite data sets that are already there.")
@flags.patterns
@flags.tags
@flags.workers
@flags.caching
def record(force: bool, **given: Any) -> int:
    """Store the reference's inputs and outputs in each model's `data`."""
    from suiterun.cli import tools

    return tools.record_data(tools.Request(**given), force)


@suiterun.command()
@click.argument("results", type=flags.PATH, metavar="RESULTS.json")
@flags.patterns
def accept(results: Path, patterns: tuple[str, ...]) -> int:
    """Print a known-failures list for a run's failures."""
    from suiterun.cli import afterwards

    return afterwards.accept(results, patterns)


@suiterun.command()
@click.argument("results", type=flags.PATH, metavar="RESULTS.json")
@flags.patterns
@flags.history
def baseline(results: Path, patterns: tuple[str, ...], history: Path | None) -> int:
    """Accept a run's latencies as the new baseline."""
    from suiterun.cli import afterwards

    return afterwards.baseline(results, patterns, history)


@suiterun.command()
@click.argument("results", nargs=-1, required=True, type=flags.PATH, metavar="RESULTS.json...")
@flags.out
@flags.history
def report(results: tuple[Path, ...], out: Path | None, history: Path | None) -> int:
    """Write the reports again, merging shards."""
    from suiterun.cli import afterwards

    return afterwards.report(results, out, history)


def dispatch(arguments: list[str]) -> int:
    if arguments and arguments[0] not in (*suiterun.commands, "-h", "--help", "--version"):
        arguments = ["run", *arguments]
    try:
        return int(suiterun.main(arguments, "suiterun", standalone_mode=False) or 0)
    except click.Abort:
        return 130
    except click.ClickException as error:
        error.show()
        _refuse(arguments, error.format_message())
    except (UsageError, InputError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError):
            message = f"cannot use {os.fsdecode(error.filename or 'a file')}: {error.strerror}"
        from suiterun.cli.console import say

        say(message, error=True)
        _refuse(arguments, message)
    return _USAGE


def _refuse(arguments: list[str], message: str) -> None:
    if arguments and arguments[0] in ("run", "report"):
        from suiterun.cli.refusal import leave_failed_reports

        leave_failed_reports(arguments[1:], message, merging=arguments[0] == "report")
