"""Puts a recording into a model's `data` folder, which may hold the user's own files too."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from suiterun.errors import InputError, some
from suiterun.graph.reading import read_facts
from suiterun.sources.data_notes import MODEL_COPY, NOTE, read_note
from suiterun.sources.datasets import RECORDING, TENSOR_FILE
from suiterun.storage.files import digest_of, digest_of_file
from suiterun.storage.ownership import LEDGER, OwnedFolder

_WRITTEN_WITHIN = 60  # Seconds between the note and the sets' files, also after a checkout or a copy.


class DataFolder(OwnedFolder):
    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            if not (self.path / LEDGER).stat().st_size:
                (self.path / LEDGER).unlink()
        super().__exit__()

    def written_without_digests(self, ledger: bytes) -> Iterator[str]:
        if not (note := read_note(self.path)):
            return
        yield NOTE
        noted = (self.path / NOTE).stat().st_mtime
        for name in note.sets:
            for file in self._files_of(name):
                if _is_tensor(file) and (self.path / file).lstat().st_mtime <= noted + _WRITTEN_WITHIN:
                    yield file
        with suppress(OSError, InputError):
            facts, _ = read_facts(str(self.path / MODEL_COPY), MODEL_COPY)
            weights = [digest_of_file(self.path / name) for name in facts.external]
            if note.model_copied and note.model == (digest_of(facts.digest, weights) if weights else facts.digest):
                yield from (MODEL_COPY, *facts.external)

    def takes_model_copy(self) -> bool:
        """Whether the folder may get a copy of the model. It may not where the user keeps a model of their own."""
        return self.owns(MODEL_COPY) or all(self.owns(file.name) for file in self.path.glob("*.onnx*"))

    def require_room(self, sets: list[str], model_files: list[str]) -> None:
        """Raises InputError, with their names, if the user's files would be replaced or left as a broken set."""
        taken = [name for name in (NOTE, *model_files) if self.is_foreign(name)]
        if os.path.lexists(self.path / RECORDING) and not _is_empty_file(self.path / RECORDING):
            taken.append(RECORDING)
        for name in sets:
            if not self.has_room_for(f"{name}/input_0.pb"):
                taken.append(name)
            else:
                taken += [file for file in self._files_of(name) if _is_tensor(file) and not self.owns(file)]
        for name in sorted({os.path.dirname(file) for file in self.listed() if _is_tensor(file)} - set(sets)):
            taken += [file for file in self._files_of(name) if not self.owns(file)]
        if taken:
            names = some(str(self.path / name) for name in taken)
            raise InputError(
                f"suiterun did not write {names}, or it has changed since; move it, or choose another `data`"
            )

    def replace_with(self, draft: Path, with_model: bool) -> None:
        """Replaces the recording with the draft. A marker makes runs refuse the data until that is done."""
        (self.path / RECORDING).touch()
        self.remove([name for name in self.listed() if with_model or _is_tensor(name)])
        for name in files_in(draft):
            self.copy_in(name, draft / name)
        (self.path / RECORDING).unlink()

    def _files_of(self, name: str) -> list[str]:
        return (
            [f"{name}/{file}" for file in sorted(os.listdir(self.path / name))] if (self.path / name).is_dir() else []
        )


def files_in(folder: Path) -> Iterable[str]:
    return [str(file.relative_to(folder)) for file in sorted(folder.rglob("*")) if file.is_file()]


def _is_tensor(name: str) -> bool:
    return TENSOR_FILE.fullmatch(os.path.basename(name)) is not None


def _is_empty_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and not path.stat().st_size
