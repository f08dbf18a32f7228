"""Cuts a graph open, into pieces that are each fed the right values, so that no error spreads from one to the next.

The pieces stay in one model: a tensor at a cut becomes an output, and its readers get a new input in its place.
"""

from collections.abc import Mapping

import onnx

from suiterun.backends.weights import all_nodes, subgraphs
from suiterun.graph import operators
from suiterun.graph.nodes import reads_of
from suiterun.rounding.traits import FLOAT_BITS, UNKNOWN, Traits, computes, is_cast, jumps

_DEEPEST_PIECE = 8  # Arithmetic nodes in a row.
_FEWEST_PIECES = 4


def given_name(name: str) -> str:
    return f"{name}/given"


def cut_points(graph: onnx.GraphProto, traits: Traits, precision: str) -> list[str]:
    """Chooses cuts wherever a value can jump, and often enough between. The fusions of quantized layers stay whole."""
    made = {name for node in graph.node for name in node.output if not traits.get(name, UNKNOWN).fixed}
    points: dict[str, None] = {}
    for node in graph.node:
        if not jumps(node, traits):
            continue
        if node.op_type == "QuantizeLinear" or node.op_type.startswith("QLinear"):
            points[node.output[0]] = None
        else:
            points |= {name: None for name in node.input if traits.get(name, UNKNOWN).can_round}
    looked_up = _looked_up(graph, traits)
    made, points = made.union(looked_up), dict.fromkeys(looked_up + precision_changes(graph, traits)) | points
    is_quantized = any(operators.quantizes(node) and jumps(node, traits) for node in graph.node)
    if precision == "int8" and not is_quantized:  # Where a runtime that quantizes will have its steps.
        products = [node for node in graph.node if node.op_type in operators.MATRIX_PRODUCTS]
        points |= {name: None for node in products for name in node.input[:2] if traits.get(name, UNKNOWN).can_round}
    elif not is_quantized:
        whole = max(_depths(graph, traits, {}, len(graph.node) + 1).values(), default=0)
        _depths(graph, traits, points, min(max(whole // _FEWEST_PIECES, 1), _DEEPEST_PIECE))
    read = {name for node in graph.node for name in reads_of(node)}
    return [name for name in points if name in made and name in read and traits[name].is_tensor]


def precision_changes(graph: onnx.GraphProto, traits: Traits) -> list[str]:
    """The wider side of each Cast between arithmetic in two widths."""
    read = {name for node in graph.node for name in reads_of(node)}
    found = []
    for node in filter(is_cast, graph.node):
        source, result = (traits.get(name, UNKNOWN) for name in (node.input[0], node.output[0]))
        if not source.rounded or source.fixed or result.dtype not in FLOAT_BITS:
            continue
        gain = FLOAT_BITS[result.dtype] - FLOAT_BITS.get(source.dtype, FLOAT_BITS[result.dtype])
        if gain < 0:
            found.append(node.input[0])
        elif gain > 0 and node.output[0] in read:
            found.append(node.output[0])
    return found


def _looked_up(graph: onnx.GraphProto, traits: Traits) -> list[str]:
    """Rows of quantized embedding tables, as floats."""
    rows = {
        node.output[0] for node in graph.node if node.op_type == "Gather" and traits.get(node.input[0], UNKNOWN).dims
    }
    return [node.output[0] for node in graph.node if node.op_type == "DequantizeLinear" and node.input[0] in rows]


def _depths(graph: onnx.GraphProto, traits: Traits, points: dict[str, None], most: int) -> dict[str, int]:
    """The arithmetic nodes on the longest way from a cut to each tensor. Adds a cut wherever that reaches `most`."""
    depths: dict[str, int] = {}
    for node in graph.node:
        depth = max((depths.get(name, 0) for name in reads_of(node)), default=0)
        depth += computes(node, traits) or node.op_type in operators.CONTROL_FLOW
        for name in node.output:
            trait = traits.get(name, UNKNOWN)
            if depth >= most and trait.can_round and not trait.fixed:
                points[name] = None
            depths[name] = 0 if name in points or trait.fixed else depth
    return depths


def expose(model: onnx.ModelProto, values: list[onnx.ValueInfoProto]) -> None:
    outputs = {value.name for value in model.graph.output}
    model.graph.output.extend(value for value in values if value.name not in outputs)


def cut_open(model: onnx.ModelProto, tensors: Mapping[str, tuple[int, int]]) -> None:
    """Cuts the model open in place, at these tensors. Each comes with its type and rank."""
    graph = model.graph
    for node in all_nodes(graph.node):
        for position, name in enumerate(node.input):
            if name in tensors:
                node.input[position] = given_name(name)
        for inner in subgraphs(node):
            for value in inner.output:
                value.name = given_name(value.name) if value.name in tensors else value.name
    for name, (dtype, rank) in tensors.items():
        graph.input.append(onnx.helper.make_tensor_value_info(given_name(name), dtype, [None] * rank))
    expose(
        model,
        [onnx.helper.make_tensor_value_info(name, dtype, [None] * rank) for name, (dtype, rank) in tensors.items()],
    )


def without_idle_casts(graph: onnx.GraphProto, traits: Traits) -> None:
    """Leads readers past each Cast to a float's own type. With a cut behind one, ONNX Runtime may not load a graph."""
    sources: dict[str, str] = {}
    for node in graph.node:
        node.input[:] = [sources.get(name, name) for name in node.input]
        types = {traits.get(name, UNKNOWN).dtype for name in (*node.input, *node.output)}
        if node.op_type == "Cast" and len(types) == 1 and types <= FLOAT_BITS.keys():
            sources[node.output[0]] = node.input[0]
