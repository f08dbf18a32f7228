"""Reads a stored data set. A run that has none is spared the import of onnx."""

from typing import Literal

from suiterun.models.datasets import DataSet
from suiterun.models.facts import Facts
from suiterun.storage.contents import Contents
from suiterun.tensors.raw import Values


def read_stored(data: DataSet, role: Literal["input", "output"], facts: Facts, contents: Contents) -> Values:
    """Raises FileChanged unless its files are as they were planned."""
    from suiterun.models import pairing

    return (
        pairing.read_inputs(data, facts, contents) if role == "input" else pairing.read_outputs(data, facts, contents)
    )
