"""recorded.json, in which `suiterun record` notes how a folder's data sets came about."""

import os
from pathlib import Path

import msgspec

from suiterun.results import Processor

NOTE = "recorded.json"
MODEL_COPY = "model.onnx"  # ONNX's own loader needs it under this name.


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
    """None where the folder has no such file of suiterun's."""
    try:
        with open(os.path.join(folder, NOTE), "rb") as stream:
            return msgspec.json.decode(stream.read(), type=RecordingNote)
    except (OSError, ValueError, RecursionError):
        return None


def write_note(note: RecordingNote, folder: Path) -> None:
    (folder / NOTE).write_bytes(msgspec.json.format(msgspec.json.encode(note)) + b"\n")
