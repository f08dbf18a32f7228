"""Finds out whether a wrong answer comes from a runtime that keeps 64-bit values in fewer bits.

That is one bug, whichever operator shows it.
"""

import numpy as np
import onnx

from suiterun.compare.tolerance import Tolerance
from suiterun.graph.cutting import value_info_for
from suiterun.invariants.sameness import largest_error
from suiterun.tensors.types import Array
from suiterun.triage.pieces import Pieces
from suiterun.triage.submodel import Submodel, tried

_SHORTER = {"float64": np.float32, "int64": np.int32, "uint64": np.uint32}
_SMALL = 1e-4  # Of an output's largest value. Computing in float32 loses less than this.
_MOST_VALUES = 16


def lost_by_copying(pieces: Pieces, submodel: Submodel, needed_type: object) -> tuple[str, Submodel] | None:
    """Returns such a type, with a graph that only copies some of the submodel's values and gets them wrong."""
    right, got = submodel.expected[-1], submodel.seen.outputs
    constants = [submodel.value_of(tensor.name) for tensor in submodel.model.graph.initializer]
    every = [own for own in (*submodel.feeds[-1].values(), *right.values(), *constants) if isinstance(own, np.ndarray)]
    for dtype, shorter in _SHORTER.items():
        values = np.concatenate([np.empty(0, dtype), *(own.ravel() for own in every if own.dtype == dtype)])
        with np.errstate(all="ignore"):
            lost = values[np.isfinite(values) & (values.astype(shorter) != values)][:_MOST_VALUES]
        # Nearly every float64 is lost, and the largest int64 stands for "to the end". So it takes more to suspect them.
        is_slight = all(_is_slight(got.get(name), right.get(name)) for name in submodel.seen.wrong)
        is_output = any(_is(value, dtype) and np.isin(value, lost).any() for value in right.values())
        is_suspect = needed_type == dtype or (is_slight if dtype == "float64" else is_output)
        if (
            lost.size
            and is_suspect
            and pieces.experiments.shows_failure((copy := tried(pieces, _copying(lost, submodel))).seen)
        ):
            return dtype, copy
    return None


def _is(value: object, dtype: str) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == dtype


def _is_slight(got: object, right: object) -> bool:
    is_float = isinstance(right, np.ndarray) and right.dtype.kind == "f"
    return is_float and largest_error(got, right) <= _SMALL * max(np.abs(np.asarray(right)).max(initial=0), 1)


def _copying(values: Array, like: Submodel) -> Submodel:
    """A Concat, since a runtime may hand an Identity's input on untouched."""
    twice, runs = np.concatenate([values, values]), len(like.feeds)
    node = onnx.helper.make_node("Concat", ["values", "values"], ["twice"], axis=0)
    given, made = value_info_for("values", [values], sized=True), value_info_for("twice", [twice], sized=True)
    graph = onnx.helper.make_graph([node], "copy", [given], [made])
    model = onnx.ModelProto(ir_version=like.model.ir_version, opset_import=like.model.opset_import, graph=graph)
    return Submodel(model, [{"values": values}] * runs, [{"twice": twice}] * runs, {"twice": Tolerance(mode="exact")})
