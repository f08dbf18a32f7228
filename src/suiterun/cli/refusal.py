"""A run that cannot start still replaces junit.xml, because Jenkins would read last night's as tonight's."""

import itertools
import os
import re
from contextlib import suppress
from pathlib import Path

from suiterun import limits
from suiterun.errors import UsageError
from suiterun.files import digest_of_bytes, safe_name
from suiterun.report import junit
from suiterun.report.folder import REPORTS, OutputFolder

SUITE_SUFFIXES = (".yaml", ".yml")
SOURCE_NOTE = ".suiterun-source"
_ROOT = Path("reports")


def output_folder(name: str, out: Path | None, several: bool) -> Path:
    folder = name if re.fullmatch(r"\w[\w .+-]{0,80}", name) else safe_name(name)
    return out if out and not several else (out or _ROOT) / folder


def source_mark(source: str) -> bytes:
    """Left in an output folder, to find it again when its suite no longer parses and its `name` is unknown."""
    return digest_of_bytes([os.fsencode(os.path.abspath(source))]).encode()


def leave_failed_reports(arguments: list[str], message: str, merging: bool) -> None:
    """Works from the bare arguments, since the mistake may be in them."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    flagged = {value: flag for flag, value in itertools.pairwise(words)}
    out = next((Path(value) for value, flag in flagged.items() if flag == "--out"), None)
    files = [word for word in words if flagged.get(word) not in ("--out", "--history", "--cache-dir")]
    suites = [word for word in files if word.lower().endswith(SUITE_SUFFIXES)]
    models = [word for word in files if word.endswith((".onnx", ".onnxtxt")) or os.path.isdir(word)]
    folders = {}
    for source in () if merging else suites or models[:1]:
        name = _declared_name(source) if suites else Path(os.path.abspath(source)).stem
        folders[output_folder(name, out, len(suites) > 1)] = name
        for note in (out or _ROOT).glob(f"*/{SOURCE_NOTE}") if not out or len(suites) > 1 else ():
            with suppress(OSError):
                folders |= {note.parent: note.parent.name} if note.read_bytes() == source_mark(source) else {}
    for path, name in (folders or ({out: "suiterun"} if out else {})).items():
        with suppress(UsageError, OSError), OutputFolder(path) as folder:
            # The journal stays, so that a refused --resume loses nothing; so does a results.json being read.
            for report in REPORTS:
                if not (merging and report == "results.json"):
                    (path / report).unlink(missing_ok=True)
            with folder.writing("junit.xml") as stream:
                stream.writelines(junit.render_refusal(name, message))


def _declared_name(source: str) -> str:
    with suppress(OSError, ValueError), open(source, "rb") as stream:
        if found := re.search(rb"""^name: *["']?([\w .+-]*\w)["']?\s*(#.*)?$""", stream.read(limits.SUITE_BYTES), re.M):
            return found[1].decode()
    return Path(source).stem
