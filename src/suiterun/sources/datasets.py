"""Finds stored data sets. `stored_values` reads them."""

import os
import re
import zipfile
from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from suiterun.errors import InputError
from suiterun.storage import archives
from suiterun.storage.files import File

RECORDING = "recording-in-progress"
MODEL_SUFFIXES = (".onnx", ".onnxtxt")
TENSOR_FILE = re.compile(r"(input|output)_(\d+)\.pb")
_DIGITS = re.compile(r"([0-9]+)")
_LIKE_OUTPUT = re.compile(r"(output|expected)[^.]*(\.(pb|npy|npz))?", re.IGNORECASE)
_LIKE_DATA = re.compile(r"(input|output|test_data).*\.(pb|npy|npz)", re.IGNORECASE)


class DataSet(msgspec.Struct, frozen=True):
    name: str
    inputs: tuple[File, ...] = ()
    outputs: tuple[File, ...] = ()
    archive: File | None = None  # An .npz, which holds both.
    problem: str = ""
    others: tuple[str, ...] = ()  # The folder's other files, in which a tensor may keep its values.

    @property
    def has_outputs(self) -> bool:
        return bool(self.outputs) or (self.archive is not None and "outputs" in _archive_keys(self.archive.path))

    def paths(self) -> list[str]:
        if self.archive:
            return [self.archive.path]
        return [file.path for file in self.inputs + self.outputs] + list(self.others)


class Folder(NamedTuple):
    entry: os.DirEntry[str]
    inside: list[os.DirEntry[str]]


class FolderContents(NamedTuple):
    """What a folder holds."""

    data: list[DataSet]  # In the order of their numbers.
    folders: list[Folder]  # Those that are no data sets.
    files: list[os.DirEntry[str]]
    remarks: list[str]  # On what looks like test data, but is not read.


def natural_key(name: str) -> list[str | int]:
    parts: list[str | int] = list(_DIGITS.split(name))
    parts[1::2] = map(int, parts[1::2])
    return parts


def list_data_folder(folder: str) -> FolderContents:
    try:
        listing = list_folder(folder)
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}; `suiterun record` writes it") from None
    if not listing.data:
        raise InputError(
            "; ".join([f"{folder} holds no data set; `suiterun record` writes them", *listing.remarks[:1]])
        )
    return listing


def list_folder(folder: str, inside: list[os.DirEntry[str]] | None = None) -> FolderContents:
    """Lists a folder's data sets and other entries. `inside` is what it holds, if that has been read already."""
    listing = FolderContents([], [], [], [])
    entries = [entry for entry in inside or os.scandir(folder) if not entry.name.startswith((".", "__MACOSX"))]
    for entry in entries:
        if entry.name == RECORDING:
            cut_short = DataSet("default", problem=f"{entry.path}: a recording was cut short; record it again")
            return FolderContents([cut_short], [], [other for other in entries if not _is_folder(other)], [])
        if _is_folder(entry):
            _add_folder(entry, listing)
        elif entry.name.startswith("test_data") and entry.name.endswith(".npz"):
            listing.data.append(DataSet(_as_text(entry.name.removesuffix(".npz")), archive=File(entry.path)))
        elif entry.name.startswith("test_data") and leads_nowhere(entry):
            listing.data.append(DataSet(_as_text(entry.name), problem=about_dead_link(entry.path)))
        else:
            listing.files.append(entry)
    if len(listing.data) > 1:
        taken = {data.name for data in listing.data if not data.archive}
        listing.data[:] = [
            replace(data, name=f"{data.name}.npz") if data.archive and data.name in taken else data
            for data in listing.data
        ]
        listing.data.sort(key=lambda data: natural_key(data.name))
    return listing


def leads_nowhere(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not os.path.exists(entry.path)


def about_dead_link(path: str) -> str:
    return _as_text(f"{path} is a link to nothing")


def with_lost_outputs_as_problems(data: list[DataSet], recorded: Collection[str]) -> list[DataSet]:
    """Marks the sets that were meant to have outputs and lack them. They must not be judged against the reference."""
    lacking = [own for own in data if not (own.problem or own.has_outputs)]
    if not lacking:
        return data
    # That `record` gave its own sets outputs says nothing of one that the user has added.
    whole = next((own.name for own in data if own.name not in recorded and own.has_outputs and not own.problem), None)
    problems = {}
    for own in lacking:
        where = own.archive.path if own.archive else os.path.dirname(own.inputs[0].path)
        if unread := looking_like_outputs([*own.others, *unread_keys(own)]):
            due = "the key `outputs`" if own.archive else "files named output_N.pb"
            problems[own.name] = f"{where} has {os.path.basename(unread[0])}, but outputs are read only from {due}"
        elif own.name in recorded:
            problems[own.name] = f"{where} has lost the outputs that were recorded; restore them, or record again"
        elif whole:
            problems[own.name] = f"{where} has no outputs, though {whole} has; restore them, or remove the set"
    return [replace(own, problem=_as_text(problems[own.name])) if own.name in problems else own for own in data]


def looking_like_outputs(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if _LIKE_OUTPUT.fullmatch(os.path.basename(path))]


def looks_like_data(name: str) -> bool:
    return _LIKE_DATA.fullmatch(name) is not None


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def _as_text(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _add_folder(folder: os.DirEntry[str], listing: FolderContents) -> None:
    inside, matches, others = list(os.scandir(folder.path)), [], []
    for entry in inside:
        if match := TENSOR_FILE.fullmatch(name := entry.name):
            matches.append(match)
        elif not name.startswith("."):
            others.append(name)
    if not matches and not folder.name.startswith("test_data_set"):
        listing.folders.append(Folder(folder, inside))
        return
    others.sort()
    for name in others:
        if looks_like_data(name):
            listing.remarks.append(f"{folder.path}/{name} is not read: a data set has input_N.pb and output_N.pb")
        elif name.endswith(MODEL_SUFFIXES):
            listing.remarks.append(
                f"{folder.path}/{name} is not run: with tensor files directly in it, its folder counts as a data set; "
                "move them into test_data_set_0"
            )
    listing.data.append(_numbered(folder, matches, tuple([f"{folder.path}/{name}" for name in others])))


def _numbered(folder: os.DirEntry[str], matches: list[re.Match[str]], others: tuple[str, ...]) -> DataSet:
    files: dict[str, list[File]] = {"input": [], "output": []}
    problem = "" if matches else f"{folder.path} holds no input_N.pb or output_N.pb"
    for role, number, name in sorted([(match[1], int(match[2]), match[0]) for match in matches]):
        due = len(files[role])
        if number > due and not problem:
            problem = f"{folder.path}/{role}_{due}.pb is missing, though {name} is there"
        elif number < due and not problem:
            problem = f"{folder.path}/{name} repeats a number"
        files[role].append(File(f"{folder.path}/{name}"))
    return DataSet(_as_text(folder.name), tuple(files["input"]), tuple(files["output"]), None, problem, others)


def _archive_keys(path: str) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except archives.DAMAGE:
        return ["outputs"]  # Reading it will say what is wrong.


def unread_keys(data: DataSet) -> list[str]:
    """Returns the unused keys of an .npz. With `output` for `outputs`, it would be judged against the reference."""
    return [key for key in _archive_keys(data.archive.path) if key not in ("inputs", "outputs")] if data.archive else []
