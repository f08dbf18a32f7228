"""The output folder: where it is, and which files in it a run may write.

Where a file of the user's has a name that a run needs, the run takes the next free name.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from suiterun import globs
from suiterun.errors import UsageError
from suiterun.redaction import without_url_secrets
from suiterun.storage.files import digest_of_bytes, safe_name
from suiterun.storage.ownership import LEDGER, OwnedFolder, numbered

REPORTS = ("junit.xml", "results.json", "index.html")
SOURCE_NOTE = ".suiterun-source"
_PAGE = re.compile(r"report\.(css|js)|search-\d+\.js|(failures|models|known|model|bug|failure)-[\w-]+\.html")
_SUMMARY = re.compile(r"summary(-\d+)?\.md")
_JOURNAL_START = re.compile(rb'\{"run":"[0-9a-f]{32}","started":')
_EVER_WRITTEN = (*REPORTS, SOURCE_NOTE, "journal.jsonl", "pages/", "repro/", "profiles/")
_WRITTEN_WITHIN = 5  # Seconds between listing a file and finishing it.
ROOT = Path("reports")


class OutputFolder(OwnedFolder):
    def __init__(self, path: Path) -> None:
        try:
            super().__init__(path)
        except BlockingIOError:
            raise UsageError(f"another run is writing to {path}; give this one its own --out") from None
        except OSError as error:
            culprit = f" ({LEDGER})" if str(error.filename).endswith(LEDGER) else ""
            raise UsageError(f"cannot write to the output folder {path}{culprit}: {error.strerror}") from None
        self.remarks: list[str] = []  # What the user should know of their own files here.
        self.journal = next(name for name in numbered("journal", ".jsonl") if self._suits_journal(name))
        if self.journal != "journal.jsonl":
            self._left_alone("journal.jsonl", self.journal)

    def written_without_digests(self, ledger: bytes) -> Iterator[str]:
        listed_until = (self.path / LEDGER).stat().st_mtime + _WRITTEN_WITHIN
        for name in ledger.decode(errors="replace").splitlines():
            with suppress(OSError, ValueError):
                untouched = name == "journal.jsonl" or (self.path / name).lstat().st_mtime <= listed_until
                if name.startswith(_EVER_WRITTEN) and untouched:
                    yield name

    def _suits_journal(self, name: str) -> bool:
        file = self.path / name
        if not file.is_file() or file.is_symlink():
            return not os.path.lexists(file)
        with suppress(OSError), open(file, "rb") as stream:
            return _JOURNAL_START.match(stream.read(64)) is not None
        return False

    def _left_alone(self, name: str, instead: str) -> None:
        self.remarks.append(f"{self.path / name} is not as suiterun wrote it, so it stays; this run uses {instead}")

    def withdraw(self, names: Iterable[str]) -> None:
        """Frees names that must be this run's, since Jenkins reads them. Anyone else's file is renamed."""
        for name in names:
            self.remove([name])
            if os.path.lexists(self.path / name):
                aside = next(other for other in numbered(f"{name}.kept") if not os.path.lexists(self.path / other))
                os.rename(self.path / name, self.path / aside)
                self.remarks.append(f"{self.path / name} was not as suiterun wrote it, and is now {aside}")

    def withdraw_reports(self, keep_results: bool = False) -> None:
        self.withdraw(name for name in REPORTS if not (keep_results and name == "results.json"))
        self.remove(list(filter(_SUMMARY.fullmatch, self.listed())))

    def summary_name(self) -> str:
        name = next(name for name in numbered("summary", ".md") if not self.is_foreign(name))
        if name != "summary.md":
            self._left_alone("summary.md", name)
        return name

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        if name in (*REPORTS, SOURCE_NOTE, self.journal) and self.is_foreign(name):
            self.withdraw([name])
        with super().writing(name) as stream:
            yield stream

    def clear(self, in_use: Collection[str] = ()) -> None:
        """Removes the last run's pages, profiles and reproducers. A reproducer that is edited or in use stays whole."""
        earlier = [name for name in self.listed() if "/" in name]
        spared = {_reproducer_of(name) for name in earlier if _reproducer_of(name) and self.is_foreign(name)}
        if any(map(_reproducer_of, earlier)):
            root = self.path.resolve()
            folders = {os.path.realpath(folder) for folder in set(map(os.path.dirname, in_use))}
            spared |= {_reproducer_of(os.path.relpath(folder, root)) for folder in folders}
        self.remove(name for name in earlier if _reproducer_of(name) not in spared - {None})

    def pages_folder(self) -> str:
        for name in numbered("pages"):
            present = os.listdir(self.path / name) if (self.path / name).is_dir() else []
            pages = [f"{name}/{page}" for page in present if _PAGE.fullmatch(page)]
            taken = next(filter(self.is_foreign, pages), None) if self.has_room_for(f"{name}/report.css") else name
            if taken is None:
                break
            self._left_alone(taken, "another folder for its pages")
        return name

    def free_name(self, kind: str, stem: str, suffix: str = "") -> str:
        """A name in the folder `kind` for a new file, or for a new folder and its archive."""
        folder = next(name for name in numbered(kind) if self.has_room_for(f"{name}/{stem}"))
        names = numbered(f"{folder}/{stem}", suffix)
        return next(
            name for name in names if not any(os.path.lexists(self.path / f"{name}{end}") for end in ("", ".zip"))
        )


def _reproducer_of(name: str) -> str | None:
    found = re.match(r"repro(-\d+)?/[^/]+", name)
    return found[0].removesuffix(".zip") if found else None


def as_path(flag: str | None) -> Path | None:
    return None if flag is None else Path(flag)


def output_folder(name: str, out: Path | None, several: bool) -> Path:
    folder = name if re.fullmatch(r"\w[\w .+-]{0,80}", name) else safe_name(name)
    return out if out and not several else (out or ROOT) / folder


def note_sources(folder: OutputFolder, sources: Iterable[str]) -> None:
    """Notes what made the folder, so that it is found again when the suite, and so its name, cannot be read."""
    with folder.writing(SOURCE_NOTE) as stream:
        stream.write(b"\0".join(os.fsencode(os.path.abspath(without_url_secrets(source))) for source in sources))


def sources_of(folder: Path) -> list[str]:
    try:
        return [os.fsdecode(source) for source in (folder / SOURCE_NOTE).read_bytes().split(b"\0")]
    except OSError:
        return []


def made_from(source: str, folders: Iterable[Path]) -> Iterator[Path]:
    """Yields the folders that `source` has made. `source` may be a glob that the shell found nothing for."""
    path = os.path.abspath(source)
    older_mark = digest_of_bytes([os.fsencode(path)])  # What suiterun 0.1.0 noted.
    for folder in folders:
        if any(noted == older_mark or globs.matches(noted, path) for noted in sources_of(folder)):
            yield folder
