"""Follows the error along the graph: for the report's picture, and for files that differ too widely to blame a node.

Exposing tensors undoes fusions, so nothing here gives a verdict.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from suiterun.compare.measures import elements, spread, vectors
from suiterun.graph.cutting import Graph
from suiterun.results.records import Jump, Reading
from suiterun.tensors.raw import Values
from suiterun.tensors.types import dtype_named, is_float, name_of
from suiterun.triage.finding import FileDifference
from suiterun.triage.pieces import Pieces

_MOST_NODES = 120
_LISTED = 5
_SEVERAL = 3
_QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention")


def growth(pieces: Pieces, blamed: Collection[str]) -> tuple[Reading, ...]:
    """Returns the error at evenly spaced nodes, and at those beside the `blamed` ones. Raises NoValues or OutOfTime."""
    graph = pieces.graph
    names = [name for name in pieces.own.names if pieces.knows(name)]
    step = -(-len(names) // _MOST_NODES) or 1
    kept = {*range(0, len(names), step), len(names) - 1}
    for position, name in enumerate(names):
        if graph.labels[graph.producer[name]] in blamed:
            kept |= {position - 1, position}
    chosen = [name for position, name in enumerate(names) if position in kept]
    errors: dict[int, float] = {}
    for chunk in pieces.own.in_chunks(chosen) if len(chosen) > 1 else ():
        own, right = (side.fetch(chunk)[-1] for side in (pieces.own, pieces.right))
        for name in chunk:
            if (error := relative_error(own.get(name), right.get(name))) is not None:
                errors[graph.producer[name]] = max(error, errors.get(graph.producer[name], 0))
    readings = [Reading(graph.labels[index], graph.nodes[index].op_type, error) for index, error in errors.items()]
    return tuple(readings) if len(readings) > 1 and any(errors.values()) else ()


def wide_difference(ours: Graph, theirs: Graph) -> FileDifference | None:
    """Returns None unless most nodes, or most of those with weights, have no twin in the reference's graph."""
    twins = {signature for signature, _ in theirs.signatures()}
    nodes = [(signature not in twins, is_weighted) for signature, is_weighted in ours.signatures()]
    for only_weighted in (False, True):
        differing = [is_new for is_new, is_weighted in nodes if is_weighted or not only_weighted]
        if sum(differing) >= _SEVERAL and sum(differing) > len(differing) / 2:
            return FileDifference(sum(differing), len(differing), only_weighted)
    return None


def largest_jumps(pieces: Pieces) -> tuple[Jump, ...]:
    """Returns the nodes whose relative error most exceeds that of the nearest compared tensors before them."""
    compared: dict[str, float | None] = {}
    for chunk in pieces.own.in_chunks(list(filter(pieces.knows, pieces.own.names))):
        own, right = (side.fetch(chunk)[-1] for side in (pieces.own, pieces.right))
        compared |= {name: relative_error(own[name], right[name]) for name in chunk}
    graph, jumps = pieces.graph, []
    errors: dict[str, float] = {}
    for index, node in enumerate(graph.nodes):
        before = max((errors.get(name, 0.0) for name in graph.reads[index]), default=0.0)
        for name in graph.writes[index]:
            after = compared.get(name)
            errors[name] = before if after is None else after
            if after is not None and after > before:
                jumps.append(Jump(node=graph.labels[index], op=node.op_type, before=before, after=after))
    return tuple(sorted(jumps, key=lambda jump: jump.before - jump.after)[:_LISTED])


def relative_error(got: object, right: object) -> float | None:
    if not (isinstance(got, np.ndarray) and isinstance(right, np.ndarray) and is_float(name_of(right.dtype))):
        return None
    if got.shape != right.shape or not right.size:
        return None
    with np.errstate(all="ignore"):
        snr_db = vectors(got, right, None, spread(right).largest).snr_db
        stray_nan = math.isinf(elements(got, right, 0, 1e300, None).worst_ratio)
    return 1e9 if stray_nan else float(f"{10 ** min(-snr_db / 20, 9):.3g}")


def is_quantized(graph: Graph) -> bool:
    return any(part in operator for operator in graph.model.facts.operators for part in _QUANTIZED)


def largest_losses(pieces: Pieces) -> tuple[Jump, ...]:
    """Returns the float layers that lose the most in the quantized file.

    Each layer is given what the quantized file fed its own, so that it is charged only with the error that it adds.
    """
    graph, sources = pieces.judged_graph, _counterparts(pieces)
    errors: dict[str, float] = {}
    jumps = []
    for chunk in pieces.right.in_chunks(list(sources)):
        layers = {name: graph.needed_for([name], sources.__contains__) for name in chunk}
        read = [name for layer in layers.values() for name in graph.entering(layer)]
        given, right = (
            _as_floats(pieces, {name: sources[name] for name in (*chunk, *read)}),
            pieces.right.fetch(chunk)[-1],
        )
        errors |= {name: relative_error(given[name], right[name]) or 0.0 for name in chunk}
        for name, value in pieces.judged_apart(list(chunk), given).items() if chunk else ():
            if loss := relative_error(given[name], value):
                main = next(
                    (index for index in reversed(layers[name]) if graph.has_weights(index)), graph.producer[name]
                )
                before = max((errors.get(operand, 0.0) for operand in graph.entering(layers[name])), default=0.0)
                jumps.append(Jump(graph.labels[main], graph.nodes[main].op_type, before, errors[name], loss))
    return tuple(sorted(jumps, key=lambda jump: -(jump.loss or 0))[:_LISTED])


class _Counterpart(NamedTuple):
    """A tensor of the quantized file."""

    name: str
    scale: float = 1.0
    zero: float = 0.0


def _counterparts(pieces: Pieces) -> dict[str, _Counterpart]:
    """Maps each float tensor to the one that the quantized file goes on with, where it has one."""
    graph, layouts = pieces.graph, pieces.own_layouts
    steps = {node.input[0]: node.output[0] for node in graph.nodes if node.op_type == "QuantizeLinear"}
    floats = {node.input[0]: node.output[0] for node in graph.nodes if node.op_type == "DequantizeLinear"}
    found = {}
    for name, right in pieces.right_layouts.items():
        if right is None or not is_float(right.dtype) or name in pieces.judged_graph.fixed:
            continue
        for candidate in (
            _Counterpart(floats.get(steps.get(name, ""), "")),
            _steps_of(graph, name),
            _Counterpart(name),
        ):
            own = layouts.get(candidate.name)
            if own and own.shape == right.shape and (is_float(own.dtype) or candidate.name != name):
                found[name] = candidate
                break
    return found


def _steps_of(graph: Graph, name: str) -> _Counterpart:
    """Finds the quantized tensor between two quantized operators, by the name that ONNX Runtime's tools give it."""
    scale, zero = graph.constant(f"{name}_scale"), graph.constant(f"{name}_zero_point")
    if scale is None or zero is None or scale.size * zero.size != 1:
        return _Counterpart("")
    return _Counterpart(f"{name}_quantized", scale.item(), zero.item())


def _as_floats(pieces: Pieces, sources: dict[str, _Counterpart]) -> Values:
    own = pieces.own.fetch(list(dict.fromkeys(source.name for source in sources.values())))[-1]
    values = {
        name: (own[source.name].astype(np.float32) - source.zero) * source.scale for name, source in sources.items()
    }
    layouts = {name: layout for name in values if (layout := pieces.right_layouts[name])}
    return {name: np.asarray(values[name], dtype_named(layout.dtype)) for name, layout in layouts.items()}
