"""Finds the settings of its target that a failing submodel needs, by trying it without each."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from suiterun.spec.loading import LoadSpec
from suiterun.triage.pieces import Pieces
from suiterun.triage.submodel import Submodel, tried


def needed_settings(pieces: Pieces, submodel: Submodel) -> Iterator[tuple[str, str]]:
    """Yields each setting with its value, as soon as it is known. May raise OutOfTime."""
    load = pieces.load
    target, threads = load.target, pieces.experiments.slot.threads

    def passes_as(other: LoadSpec) -> bool:
        return tried(pieces, submodel, other).seen.cause is None

    def passes_with(**keys: Any) -> bool:
        return passes_as(replace(load, target=dataclasses.replace(target, **keys)))

    yield from target.runtime_spec.needed_settings(target, threads, passes_with)
    if load.shapes != "static" and _has_free_axes(submodel) and passes_as(replace(load, shapes="static", ranges={})):
        yield "shapes", "dynamic"
    elif target.shapes == "static" and _has_free_axes(submodel) and passes_as(replace(load, shapes=None)):
        yield "shapes", "static"


def _has_free_axes(submodel: Submodel) -> bool:
    axes = (axis for value in submodel.model.graph.input for axis in value.type.tensor_type.shape.dim)
    return not all(axis.HasField("dim_value") for axis in axes)
