"""The output folder. It lists every file that it writes, so that it never deletes anyone else's."""

import fcntl
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from suiterun.errors import UsageError
from suiterun.files import Artifact, link_or_copy, replacing

REPORTS = ("junit.xml", "results.json", "index.html")
_MANIFEST = ".suiterun-files"


class FolderBusy(UsageError):
    pass


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._manifest = open(path / _MANIFEST, "a+", encoding="utf-8", errors="replace")  # noqa: SIM115
        except OSError as error:
            raise UsageError(f"cannot write to the output folder {path}: {error.strerror}") from None
        try:
            fcntl.flock(self._manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._manifest.close()
            raise FolderBusy(f"another run is writing to {path}; give this one its own --out") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._manifest.close()

    def clear(self, keep: Collection[str] = ()) -> None:
        """Remove the last run's files, the JUnit first. `keep` holds the beginnings of names to spare."""
        self._manifest.seek(0)
        listed = dict.fromkeys([*REPORTS, *self._manifest.read().splitlines()])
        kept = [name for name in listed if name.startswith(tuple(keep))]
        root = self.path.resolve()
        for name in listed:
            file = root / name
            if name and name not in kept and file.parent.resolve().is_relative_to(root) and not file.is_dir():
                file.unlink(missing_ok=True)
                with suppress(OSError):
                    for folder in Path(name).parents[:-1]:
                        (root / folder).rmdir()
        self._manifest.truncate(0)
        self._note(*kept)

    def _note(self, *names: str) -> None:
        self._manifest.write("".join(f"{name}\n" for name in names))
        self._manifest.flush()

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        self._note(name)
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path / name) as stream:
            yield stream

    def adopt(self, artifact: Artifact) -> None:
        destination = self.path / artifact.relative
        self._note(artifact.relative)
        if not (destination.exists() and os.path.samefile(destination, artifact.file.path)):
            destination.unlink(missing_ok=True)
            link_or_copy(artifact.file.path, destination)
