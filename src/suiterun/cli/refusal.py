"""A command that cannot start still replaces junit.xml, because Jenkins would read last night's as tonight's."""

import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from suiterun import globs, limits
from suiterun.cli.flags import SUITE_SUFFIXES
from suiterun.errors import UsageError
from suiterun.files import digest_of_bytes, safe_name
from suiterun.report.folder import SOURCE_NOTE, OutputFolder
from suiterun.report.writing import write_refusal

_ROOT = Path("reports")


def output_folder(name: str, out: Path | None, several: bool) -> Path:
    folder = name if re.fullmatch(r"\w[\w .+-]{0,80}", name) else safe_name(name)
    return out if out and not several else (out or _ROOT) / folder


def note_sources(folder: OutputFolder, sources: Iterable[str]) -> None:
    """So that the folder is found again when its sources can no longer be read, and their suite's name is unknown."""
    with folder.writing(SOURCE_NOTE) as stream:
        stream.write(b"\0".join(os.fsencode(os.path.abspath(source)) for source in sources))


def sources_of(folder: Path) -> list[str]:
    try:
        return [os.fsdecode(source) for source in (folder / SOURCE_NOTE).read_bytes().split(b"\0")]
    except OSError:
        return []


def _made_from(source: str, folders: Iterable[Path]) -> Iterator[Path]:
    """`source` may be a glob that the shell found nothing for."""
    path = os.path.abspath(source)
    older_mark = digest_of_bytes([os.fsencode(path)])  # What suiterun 0.1.0 noted.
    for folder in folders:
        if any(noted == older_mark or globs.matches(noted, path) for noted in sources_of(folder)):
            yield folder


def _split(arguments: list[str]) -> tuple[list[str], Path | None]:
    """The words that may name files, and --out. It works from the bare arguments, since the mistake may be in them."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    flagged = {value: flag for flag, value in itertools.pairwise(words)}
    out = next((Path(value) for value, flag in flagged.items() if flag == "--out"), None)
    files = [word for word in words if flagged.get(word) not in ("--out", "--history", "--cache-dir")]
    return [word for word in files if not word.startswith("-")], out


def refuse_run(arguments: list[str], message: str) -> None:
    files, out = _split(arguments)
    suites = [word for word in files if word.lower().endswith(SUITE_SUFFIXES)]
    models = [word for word in files if word.endswith((".onnx", ".onnxtxt")) or os.path.isdir(word)]
    several = len(suites) > 1
    folders = {out: "suiterun"} if out and not several else {}
    for source in suites or files:
        if several or not out:
            folders |= {folder: folder.name for folder in _made_from(source, (out or _ROOT).glob("*/"))}
    for source in suites or models[:1]:
        name = _declared_name(source) if suites else Path(os.path.abspath(source)).stem
        folders[output_folder(name, out, several)] = name
    _leave_refusals(folders, message)


def refuse_unknown_word(word: str, arguments: list[str], message: str) -> None:
    """A mistyped command touches nothing. It is a run only if that word, a test folder then, has made reports."""
    _, out = _split(arguments)
    _leave_refusals(dict.fromkeys(_made_from(word, [out] if out else _ROOT.glob("*/")), word), message)


class _Named(msgspec.Struct):
    suite: str


def refuse_merge(arguments: list[str], message: str) -> None:
    files, out = _split(arguments)
    folders = {out: "suiterun"} if out else {}
    inputs = {source: Path(source, "results.json") if os.path.isdir(source) else Path(source) for source in files}
    for source, results in () if out else inputs.items():
        folders |= {folder: folder.name for folder in _made_from(source, _ROOT.glob("*/"))}
        try:
            name = msgspec.json.decode(results.read_bytes(), type=_Named).suite
            folders[output_folder(name, None, False)] = name
        except (OSError, ValueError, RecursionError):
            if results.name == "results.json" and results.parent.is_dir() and _in_default_place(results.parent):
                folders[results.parent] = results.parent.name
    _leave_refusals(folders, message, spared={os.path.realpath(results) for results in inputs.values()})


def _in_default_place(folder: Path) -> bool:
    return folder.resolve().parent == _ROOT.resolve()


def _leave_refusals(folders: dict[Path, str], message: str, spared: Collection[str] = ()) -> None:
    """The journal stays, so that a refused --resume loses nothing."""
    for path, suite in folders.items():
        with suppress(UsageError, OSError), OutputFolder(path) as folder:
            write_refusal(suite, message, folder, keep_results=os.path.realpath(path / "results.json") in spared)


def _declared_name(source: str) -> str:
    with suppress(OSError, ValueError), open(source, "rb") as stream:
        if found := re.search(rb"""^name: *["']?([\w .+-]*\w)["']?\s*(#.*)?$""", stream.read(limits.SUITE_BYTES), re.M):
            return found[1].decode()
    return Path(source).stem
