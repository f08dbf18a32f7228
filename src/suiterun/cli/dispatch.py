"""Carries out a command line, and turns whatever goes wrong into a message and an exit status."""

import os
from contextlib import suppress

import click

from suiterun.cli.commands import mistyped_command, suiterun
from suiterun.errors import InputError, Interrupted, UsageError, unknown
from suiterun.run.request import Request

_USAGE = 2


def dispatch(arguments: list[str]) -> int:
    if arguments and arguments[0] not in (*suiterun.commands, "-h", "--help", "--version"):
        if word := mistyped_command(arguments):
            return _fail(_about_mistyped(word), arguments, mistyped=word)
        arguments = ["run", *arguments]
    try:
        request = suiterun.main(arguments, "suiterun", standalone_mode=False)
        if not isinstance(request, Request):
            return 0
        from suiterun.cli.starting import start

        return start(request)
    except (click.Abort, KeyboardInterrupt):
        return _fail("stopped by SIGINT", arguments, status=130)
    except Interrupted as interruption:
        return _fail(str(interruption), arguments, status=interruption.status)
    except click.ClickException as error:
        with suppress(OSError):
            error.show()
        return _fail(error.format_message(), arguments, is_shown=True)
    except (UsageError, InputError) as error:
        return _fail(str(error), arguments)
    except OSError as error:
        return _fail(f"cannot use {os.fsdecode(error.filename or 'a file')}: {error.strerror}", arguments)


def _about_mistyped(word: str) -> str:
    if word in suiterun.commands:
        return f"the command '{word}' must come before its flags"
    as_folder = "cannot be run together with suites" if os.path.lexists(word) else "is no file or folder"
    return f"{word} {as_folder}; {unknown('command', word, suiterun.commands)}"


def _fail(message: str, arguments: list[str], status: int = _USAGE, is_shown: bool = False, mistyped: str = "") -> int:
    from suiterun.cli import refusal

    if not is_shown:
        refusal.explain(message)
    if mistyped:
        refusal.refuse_unknown_word(mistyped, arguments, message)
    elif arguments[:1] == ["run"]:
        refusal.refuse_run(arguments[1:], message)
    elif arguments[:1] == ["report"]:
        refusal.refuse_merge(arguments[1:], message)
    return status
