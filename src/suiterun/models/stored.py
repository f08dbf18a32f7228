"""Reads a stored data set. A run that has none is spared the import of onnx."""

from typing import Literal

from suiterun.models.datasets import DataSet
from suiterun.models.facts import Facts
from suiterun.storage.contents import Contents
from suiterun.tensors.raw import Values


def read_stored(
    data: DataSet, role: Literal["input", "output"], facts: Facts, contents: Contents, notes: list[str] | None = None
) -> Values:
    """Raises FileChanged unless its files are as they were planned. `notes` gets what the user should know."""
    from suiterun.models import pairing

    read = pairing.read_inputs if role == "input" else pairing.read_outputs
    return read(data, facts, contents, [] if notes is None else notes)
