"""Finds stored data sets, and the tolerances kept beside them. `pairing` reads them."""

import json
import math
import os
import re

import msgspec

from suiterun.errors import InputError
from suiterun.files import File, read_bytes

RECORDING = "recording-in-progress"
TENSOR_FILE = re.compile(r"(input|output)_(\d+)\.pb")
_CONFIG_KEYS = {"per_sample_tolerance": "atol", "relative_per_sample_tolerance": "rtol"}


class DataSet(msgspec.Struct, frozen=True):
    name: str
    inputs: tuple[File, ...] = ()
    outputs: tuple[File, ...] = ()
    archive: File | None = None  # An .npz, which holds both.
    problem: str = ""

    @property
    def has_outputs(self) -> bool:
        return bool(self.outputs) or (self.archive is not None and "outputs" in _archive_keys(self.archive.path))


def natural_key(name: str) -> list[str | int]:
    parts: list[str | int] = list(re.split(r"([0-9]+)", name))
    parts[1::2] = map(int, parts[1::2])
    return parts


def data_sets_in(folder: str) -> list[DataSet]:
    try:
        found, _ = data_sets_among([entry for entry in os.scandir(folder) if not entry.name.startswith(".")])
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}; `suiterun record` writes it") from None
    if not found:
        raise InputError(f"{folder} holds no data set; `suiterun record` writes them")
    return found


def data_sets_among(entries: list[os.DirEntry[str]]) -> tuple[list[DataSet], list[os.DirEntry[str]]]:
    """The data sets, in the order of their numbers, and the folders that are something else."""
    found, others = [], []
    for entry in entries:
        if entry.name == RECORDING:
            return [DataSet("default", problem=f"{entry.path}: a recording was cut short; record it again")], []
        if entry.is_dir():
            matches = [match for name in os.listdir(entry.path) if (match := TENSOR_FILE.fullmatch(name))]
            if matches or entry.name.startswith("test_data_set"):
                found.append(_numbered(entry, matches))
            else:
                others.append(entry)
        elif entry.name.startswith("test_data") and entry.name.endswith(".npz"):
            found.append(DataSet(entry.name.removesuffix(".npz"), archive=File(entry.path)))
    if len(found) > 1:
        found.sort(key=lambda data: natural_key(data.name))
    return found, others


def _numbered(folder: os.DirEntry[str], matches: list[re.Match[str]]) -> DataSet:
    files: dict[str, list[File]] = {"input": [], "output": []}
    problem = "" if matches else f"{folder.path} holds no input_N.pb or output_N.pb"
    for role, number, name in sorted([(match[1], int(match[2]), match[0]) for match in matches]):
        due = len(files[role])
        if number > due and not problem:
            problem = f"{folder.path}/{role}_{due}.pb is missing, though {name} is there"
        elif number < due and not problem:
            problem = f"{folder.path}/{name} repeats a number"
        files[role].append(File(f"{folder.path}/{name}"))
    return DataSet(folder.name, tuple(files["input"]), tuple(files["output"]), problem=problem)


def _archive_keys(path: str) -> list[str]:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except (OSError, zipfile.BadZipFile):
        return ["outputs"]  # Reading it will say what is wrong.


def stored_tolerance(paths: tuple[str, ...]) -> dict[str, float]:
    """`rtol` and `atol` from ONNX's data.json and ONNX Runtime's config.txt."""
    tolerance: dict[str, float] = {}
    for path in paths:
        try:
            content = read_bytes(path)
            if path.endswith(".json"):
                given = {key: value for key, value in json.loads(content).items() if key in ("rtol", "atol")}
            else:
                pairs = (line.partition(":") for line in content.decode("utf-8-sig").splitlines())
                given = {_CONFIG_KEYS[key.strip()]: value for key, _, value in pairs if key.strip() in _CONFIG_KEYS}
            tolerance |= {key: float(value) for key, value in given.items()}
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise InputError(f"cannot read the tolerances in {path}: {error}") from None
        if not all(0 <= value < math.inf for value in tolerance.values()):
            raise InputError(f"the tolerances in {path} must be finite, and not negative")
    return tolerance
