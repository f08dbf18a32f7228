"""The commands, and what becomes of their errors."""

import importlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from suiterun import __version__
from suiterun.cli import flags
from suiterun.cli.signals import Interrupted, Signals
from suiterun.errors import InputError, UsageError, unknown

_USAGE = 2


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="suiterun")
@click.pass_context
def suiterun(context: click.Context) -> None:
    """Regression tests for ONNX models.

    `suiterun SUITE.yaml`, `suiterun MODEL.onnx` and `suiterun TEST_DIR` are short for `suiterun run`.
    """
    if context.invoked_subcommand != "run":  # A run starts its workers first.
        _import_numpy()


def _import_numpy() -> None:
    """Without BLAS threads: comparing needs none, and starting them costs most of a second of CPU."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        importlib.import_module("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]  # Workers must not inherit it.


@suiterun.command()
@click.argument("sources", nargs=-1, metavar="SUITE.yaml... | MODEL.onnx | TEST_DIR")
@flags.choosing
@flags.running
@flags.caching
def run(**given: Any) -> int:
    """Run suites, or models with no suite, and write the reports."""
    from suiterun.schedule import spawn

    with Signals(given["max_time"]) as signals:
        if not given["ray"] and not given["debug"]:
            spawn.start_early(min(given["workers"] or 2, 2))
        try:
            _import_numpy()
            from suiterun.cli.request import Request
            from suiterun.cli.running import run_request

            return run_request(Request(**given), signals)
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
@click.option("--force", is_flag=True, help="Replace an earlier recording.")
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
    with Signals() as signals:
        from suiterun.cli import afterwards

        with signals.interrupting():
            return afterwards.report(results, out, history)


def dispatch(arguments: list[str]) -> int:
    if arguments and arguments[0] not in (*suiterun.commands, "-h", "--help", "--version"):
        if word := _mistyped_command(arguments):
            return _refuse_word(word, arguments)
        arguments = ["run", *arguments]
    try:
        return int(suiterun.main(arguments, "suiterun", standalone_mode=False) or 0)
    except click.Abort:
        message, status = "stopped by SIGINT", 130
    except Interrupted as interruption:
        message, status = str(interruption), interruption.status
    except click.ClickException as error:
        with suppress(OSError):
            error.show()
        _refuse(arguments, error.format_message())
        return _USAGE
    except (UsageError, InputError) as error:
        message, status = str(error), _USAGE
    except OSError as error:
        message, status = f"cannot use {os.fsdecode(error.filename or 'a file')}: {error.strerror}", _USAGE
    from suiterun.cli.console import say

    say(message, error=True)
    _refuse(arguments, message)
    return status


def _mistyped_command(arguments: list[str]) -> str | None:
    """The first word that is no flag's, if it looks like a command and cannot be a test folder."""
    with_value = {name for option in run.params if not getattr(option, "is_flag", False) for name in option.opts}
    before = ["", *arguments]
    words = [word for word, last in zip(arguments, before, strict=False) if word[:1] != "-" and last not in with_value]
    if not words or not re.fullmatch(r"[\w-]+", words[0]):
        return None
    beside_suites = any(word.lower().endswith(flags.SUITE_SUFFIXES) for word in words)
    return words[0] if beside_suites or not os.path.lexists(words[0]) else None


def _refuse_word(word: str, arguments: list[str]) -> int:
    from suiterun.cli import console, refusal

    if word in suiterun.commands:
        message = f"the command '{word}' must come before its flags"
    elif os.path.lexists(word):
        message = f"{word} cannot be run together with suites; {unknown('command', word, suiterun.commands)}"
    else:
        message = f"{word} is no file or folder; {unknown('command', word, suiterun.commands)}"
    console.say(message, error=True)
    refusal.refuse_unknown_word(word, arguments, message)
    return _USAGE


def _refuse(arguments: list[str], message: str) -> None:
    if arguments and arguments[0] in ("run", "report"):
        from suiterun.cli import refusal

        (refusal.refuse_run if arguments[0] == "run" else refusal.refuse_merge)(arguments[1:], message)
