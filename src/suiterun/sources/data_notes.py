"""The small files that describe stored data.

`suiterun record` notes in recorded.json how the data came about. Tolerances are in ONNX's data.json and in
ONNX Runtime's config.txt.
"""

import functools
import json
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from suiterun.errors import InputError
from suiterun.results.records import Processor
from suiterun.storage.files import read_bytes

NOTE = "recorded.json"
MODEL_COPY = "model.onnx"  # ONNX's own loader needs it under this name.
_NAMES = ("config.txt", "data.json")
_CONFIG_KEYS = {"per_sample_tolerance": "atol", "relative_per_sample_tolerance": "rtol"}


class RecordedSet(msgspec.Struct):
    case: str
    draw: int


class RecordingNote(msgspec.Struct):
    format: int
    recorded: str
    versions: dict[str, str]
    reference: str
    model: str  # Its digest.
    model_copied: bool
    seed: int
    sets: dict[str, RecordedSet]
    inputs: str | None = None  # A digest of the rules that made them.
    cpu: Processor | None = None


def read_note(folder: str | Path) -> RecordingNote | None:
    """Reads a folder's recorded.json, or returns None if it has no such file of suiterun's."""
    try:
        with open(os.path.join(folder, NOTE), "rb") as stream:
            return msgspec.json.decode(stream.read(), type=RecordingNote)
    except (OSError, ValueError, RecursionError):
        return None


def write_note(note: RecordingNote, folder: Path) -> None:
    (folder / NOTE).write_bytes(msgspec.json.format(msgspec.json.encode(note)) + b"\n")


def tolerance_files(entries: Iterable[os.DirEntry[str]]) -> tuple[str, ...]:
    return tuple(sorted([entry.path for entry in entries if entry.name.lower() in _NAMES]))


def read_tolerances(paths: Iterable[str]) -> tuple[dict[str, float], list[str]]:
    """Returns the `rtol` and `atol` that these files give, and remarks on unused entries. A later file wins."""
    given, remarks = {}, []
    for path in paths:
        is_json = path.lower().endswith(".json")
        try:
            entries = _entries(read_bytes(path), is_json)
        except (OSError, ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"cannot read the tolerances in {path}: {error}") from None
        names = {"rtol": "rtol", "atol": "atol"} if is_json else _CONFIG_KEYS
        for written, value in entries:
            if key := names.get(written.lower()):
                given[key] = _number(value, path)
            elif "tol" in written.lower() or (written == "post_processing" and str(value).strip() == "true"):
                remarks.append(f"{path}: `{written}` is not used; suiterun reads {' and '.join(names)}")
    return given, remarks


@functools.lru_cache(maxsize=8)  # In a tree of tests, most of these files are alike.
def _entries(content: bytes, is_json: bool) -> list[tuple[str, Any]]:
    if is_json:
        return list(json.loads(content).items())
    lines = (re.fullmatch(r"([^:=#]*)[:=]?(.*)", line) for line in content.decode("utf-8-sig").splitlines())
    return [(line[1].strip(), line[2]) for line in lines if line]


def _number(value: str | float, path: str) -> float:
    try:
        number = float(value)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"cannot read the tolerances in {path}: {error}") from None
    if not 0 <= number < math.inf:
        raise InputError(f"the tolerances in {path} must be finite, and not negative")
    return number
