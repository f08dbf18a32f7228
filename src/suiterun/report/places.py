"""Where a suite's reports go, and which folders a source has made reports in."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from suiterun import globs
from suiterun.redaction import without_url_secrets
from suiterun.report.folder import SOURCE_NOTE, OutputFolder
from suiterun.storage.files import digest_of_bytes, safe_name

ROOT = Path("reports")


def as_path(flag: str | None) -> Path | None:
    return None if flag is None else Path(flag)


def output_folder(name: str, out: Path | None, several: bool) -> Path:
    folder = name if re.fullmatch(r"\w[\w .+-]{0,80}", name) else safe_name(name)
    return out if out and not several else (out or ROOT) / folder


def note_sources(folder: OutputFolder, sources: Iterable[str]) -> None:
    """So that the folder is found again when its sources can no longer be read, and their suite's name is unknown."""
    with folder.writing(SOURCE_NOTE) as stream:
        stream.write(b"\0".join(os.fsencode(os.path.abspath(without_url_secrets(source))) for source in sources))


def sources_of(folder: Path) -> list[str]:
    try:
        return [os.fsdecode(source) for source in (folder / SOURCE_NOTE).read_bytes().split(b"\0")]
    except OSError:
        return []


def made_from(source: str, folders: Iterable[Path]) -> Iterator[Path]:
    """`source` may be a glob that the shell found nothing for."""
    path = os.path.abspath(source)
    older_mark = digest_of_bytes([os.fsencode(path)])  # What suiterun 0.1.0 noted.
    for folder in folders:
        if any(noted == older_mark or globs.matches(noted, path) for noted in sources_of(folder)):
            yield folder
