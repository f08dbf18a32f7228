"""Finds the operators that a group of nodes really needs in order to fail.

Some faults only need an input that was computed, or survive whatever lies between two nodes. Each neighbour would
otherwise make them look like another bug.
"""

import numpy as np
import onnx

from suiterun.graph.cutting import value_info_for
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array
from suiterun.triage.pieces import Pieces
from suiterun.triage.submodel import Submodel, answers_for, tried

_SAME_AS = {"CastLike": "Cast"}


def needed_operators(pieces: Pieces, submodel: Submodel) -> tuple[str, ...]:
    """Returns the operators that no stand-in can replace. May raise OutOfTime and NoValues."""
    *others, last = submodel.nodes
    made = [name for node in others for name in node.output if pieces.knows(name)]
    values = [given | inner for given, inner in zip(submodel.feeds, pieces.right.fetch(made), strict=True)]
    needed = []
    for node in others:
        candidate = _with_stand_in(submodel, node, values) if len(node.output) == 1 and node.output[0] in made else None
        if candidate and _fails(pieces, candidate):
            submodel = candidate
        else:
            needed.append(node.op_type)
    return tuple(dict.fromkeys(_SAME_AS.get(name, name) for name in [*needed, last.op_type]))


def _with_stand_in(submodel: Submodel, node: onnx.NodeProto, values: list[Values]) -> Submodel | None:
    """Replaces a node by a Max of two equal operands. They are its input if that was computed, and else its result."""
    [output], model = node.output, onnx.ModelProto.FromString(submodel.model.SerializeToString())
    result, feeds = values[-1][output], submodel.feeds
    if not isinstance(result, np.ndarray) or result.dtype.kind not in "fiu":
        return None
    stand_ins = {own.output[0] for own in submodel.nodes if own.name == "stand-in" and own.input[0].endswith("/given")}
    computed = [
        name for name in node.input if any(name in own.output for own in submodel.nodes) and name not in stand_ins
    ]
    if not computed:
        operand = f"{output}/given"
        model.graph.input.append(value_info_for(operand, [own[output] for own in values], sized=True))
        feeds = [given | {operand: own[output]} for given, own in zip(feeds, values, strict=True)]
    elif not _are_alike(values[-1].get(operand := computed[0]), result):
        return None
    [replaced] = [own for own in model.graph.node if output in own.output]
    replaced.CopyFrom(onnx.helper.make_node("Max", [operand, operand], [output], "stand-in"))
    return Submodel(model, feeds, tolerances=submodel.tolerances)


def _are_alike(first: object, second: Array) -> bool:
    return isinstance(first, np.ndarray) and (first.dtype, first.shape) == (second.dtype, second.shape)


def _fails(pieces: Pieces, candidate: Submodel) -> bool:
    expected = answers_for(pieces, candidate) if pieces.judge else []
    if pieces.judge and not expected:
        return False
    judged = Submodel(candidate.model, candidate.feeds, expected, candidate.tolerances)
    return bool(pieces.experiments.shows_failure(tried(pieces, judged).seen))
