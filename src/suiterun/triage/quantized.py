"""Which layers of a float model lose the most in its quantized file.

Each float layer is given what the quantized file fed its own, so that it is charged only with the error that it adds.
"""

from typing import NamedTuple

import numpy as np

from suiterun.models.graph import Graph
from suiterun.results import Jump
from suiterun.tensors.dtypes import dtype_named, is_float
from suiterun.tensors.raw import Values
from suiterun.triage.pieces import Pieces
from suiterun.triage.variants import relative_error

_LISTED = 5
_QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention")


def is_quantized(graph: Graph) -> bool:
    return any(part in operator for operator in graph.model.facts.operators for part in _QUANTIZED)


def largest_losses(pieces: Pieces) -> tuple[Jump, ...]:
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
    """For each float tensor, the one that the quantized file goes on with, where it has one."""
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
    """Between two quantized operators there is no float tensor, only steps, which ONNX Runtime's tools name so."""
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
