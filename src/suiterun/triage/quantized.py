"""Which layers of a float model lose the most in its quantized file.

Each float layer is given what the quantized file fed its own, so that it is charged only with the error that it adds.
"""

import numpy as np

from suiterun.models.graph import Graph
from suiterun.results import Jump
from suiterun.tensors.dtypes import Array, is_float, name_of
from suiterun.tensors.raw import Values
from suiterun.triage.pieces import Pieces
from suiterun.triage.variants import relative_error

_LISTED = 5
_QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention")


def is_quantized(graph: Graph) -> bool:
    return any(part in operator for operator in graph.model.facts.operators for part in _QUANTIZED)


def largest_losses(pieces: Pieces, own: Values, right: Values) -> tuple[Jump, ...]:
    """`own` holds every tensor of the quantized file, and `right` of the float one."""
    graph = pieces.judged_graph
    shared = _counterparts(pieces.graph, own, {name: right[name] for name in right.keys() - graph.fixed})
    by_layer = pieces.judged_apart(shared) if shared else {}
    errors = {name: relative_error(value, right[name]) or 0.0 for name, value in shared.items()}
    jumps = []
    for name, value in by_layer.items():
        if loss := relative_error(shared[name], value):
            layer = graph.needed_for([name], shared.__contains__)
            main = next((index for index in reversed(layer) if graph.has_weights(index)), graph.producer[name])
            before = max((errors.get(read, 0.0) for index in layer for read in graph.reads[index]), default=0.0)
            jumps.append(Jump(graph.labels[main], graph.nodes[main].op_type, before, errors[name], loss))
    return tuple(sorted(jumps, key=lambda jump: -(jump.loss or 0))[:_LISTED])


def _counterparts(graph: Graph, own: Values, right: Values) -> Values:
    """For each float tensor, the value that the quantized file goes on with, where it has one."""
    steps = {node.input[0]: node.output[0] for node in graph.nodes if node.op_type == "QuantizeLinear"}
    floats = {node.input[0]: node.output[0] for node in graph.nodes if node.op_type == "DequantizeLinear"}
    found = {}
    for name, want in right.items():
        if not (isinstance(want, np.ndarray) and is_float(name_of(want.dtype))):
            continue
        candidates = own.get(floats.get(steps.get(name, ""), "")), _dequantized(graph, own, name), own.get(name)
        for value in candidates:
            if isinstance(value, np.ndarray) and value.shape == want.shape and is_float(name_of(value.dtype)):
                found[name] = value.astype(want.dtype, copy=False)
                break
    return found


def _dequantized(graph: Graph, own: Values, name: str) -> Array | None:
    """Between two quantized operators there is no float tensor, only steps, which ONNX Runtime's tools name so."""
    steps, scale, zero = (
        own.get(f"{name}_quantized"),
        graph.constant(f"{name}_scale"),
        graph.constant(f"{name}_zero_point"),
    )
    if not isinstance(steps, np.ndarray) or scale is None or zero is None or scale.size * zero.size != 1:
        return None
    return np.asarray((steps.astype(np.float32) - zero.item()) * scale.item())
