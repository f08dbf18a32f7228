"""A command that cannot start still replaces junit.xml, because Jenkins would read last night's as tonight's."""

import itertools
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from suiterun import limits
from suiterun.cli.console import say
from suiterun.errors import UsageError
from suiterun.report.folder import ROOT, OutputFolder, made_from, output_folder
from suiterun.report.writing import write_refusal
from suiterun.run.request import SUITE_SUFFIXES


def explain(message: str) -> None:
    say(message, error=True)


def _words(arguments: list[str]) -> list[str]:
    return [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]


def _split(arguments: list[str]) -> tuple[list[str], Path | None]:
    """The words that may name files, and --out. It works from the bare arguments, since the mistake may be in them."""
    words = _words(arguments)
    flagged = {value: flag for flag, value in itertools.pairwise(words)}
    out = next((Path(value) for value, flag in flagged.items() if flag == "--out"), None)
    files = [word for word in words if flagged.get(word) not in ("--out", "--history", "--cache-dir", "--against")]
    return [word for word in files if not word.startswith("-")], out


def refuse_run(arguments: list[str], message: str) -> None:
    files, out = _split(arguments)
    suites = [word for word in files if word.lower().endswith(SUITE_SUFFIXES)]
    models = [word for word in files if word.endswith((".onnx", ".onnxtxt")) or os.path.isdir(word)]
    several = len(suites) > 1
    folders = {out: "suiterun"} if out and not several else {}
    for source in suites or files:
        if several or not out:
            folders |= {folder: folder.name for folder in made_from(source, (out or ROOT).glob("*/"))}
    for source in suites or models[:1]:
        name = _declared_name(source) if suites else Path(os.path.abspath(source)).stem
        folders[output_folder(name, out, several)] = name
    _leave_refusals(folders, message, spared=_baselines(arguments))


def _baselines(arguments: list[str]) -> set[str]:
    """The file that --against names. It may be in the output folder, and must outlast a mistake in the command."""
    named = [value for flag, value in itertools.pairwise(_words(arguments)) if flag == "--against"]
    return {os.path.realpath(_results_in(path)) for path in named}


def _results_in(source: str) -> Path:
    return Path(source, "results.json") if os.path.isdir(source) else Path(source)


def refuse_unknown_word(word: str, arguments: list[str], message: str) -> None:
    """Withdraws the reports that this word made as a test folder. A mistyped command has made none."""
    _, out = _split(arguments)
    _leave_refusals(dict.fromkeys(made_from(word, [out] if out else ROOT.glob("*/")), word), message)


class _Named(msgspec.Struct):
    suite: str


def refuse_merge(arguments: list[str], message: str) -> None:
    files, out = _split(arguments)
    folders = {out: "suiterun"} if out else {}
    inputs = {source: _results_in(source) for source in files}
    for source, results in () if out else inputs.items():
        folders |= {folder: folder.name for folder in made_from(source, ROOT.glob("*/"))}
        try:
            name = msgspec.json.decode(results.read_bytes(), type=_Named).suite
            folders[output_folder(name, None, False)] = name
        except (OSError, ValueError, RecursionError):
            if results.name == "results.json" and results.parent.is_dir() and _in_default_place(results.parent):
                folders[results.parent] = results.parent.name
    _leave_refusals(folders, message, spared={*map(os.path.realpath, inputs.values()), *_baselines(arguments)})


def _in_default_place(folder: Path) -> bool:
    return folder.resolve().parent == ROOT.resolve()


def _leave_refusals(folders: dict[Path, str], message: str, spared: Collection[str] = ()) -> None:
    """Writes a refusal into each folder. The journal stays, so that a refused --resume loses nothing."""
    for path, suite in folders.items():
        with suppress(UsageError, OSError), OutputFolder(path) as folder:
            write_refusal(suite, message, folder, keep_results=os.path.realpath(path / "results.json") in spared)


def _declared_name(source: str) -> str:
    with suppress(OSError, ValueError), open(source, "rb") as stream:
        if found := re.search(rb"""^name: *["']?([\w .+-]*\w)["']?\s*(#.*)?$""", stream.read(limits.SUITE_BYTES), re.M):
            return found[1].decode()
    return Path(source).stem
