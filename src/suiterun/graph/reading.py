"""Reads a model's facts out of its graph. External weights are never loaded."""

import math
import operator
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx
import xxhash
from google.protobuf.message import DecodeError

from suiterun.backends.weights import all_nodes, all_tensors, external_place, point_at, subgraphs
from suiterun.errors import InputError
from suiterun.graph.facts import Facts
from suiterun.graph.nodes import attribute, attributes, constant_of
from suiterun.graph.operators import KEEPING_SHAPE, REARRANGING, RESHAPING
from suiterun.graph.skimming import WORTH_SKIMMING, skim
from suiterun.storage.files import digest_of_file, lfs_hint, read_bytes
from suiterun.tensors.protos import as_text, value_type
from suiterun.tensors.rankings import Ranking
from suiterun.tensors.types import Shape, ValueType

_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
# Operators that hand on their first input's values, so that an index stays an index.
_MOVERS = KEEPING_SHAPE | RESHAPING | REARRANGING
_SAME_SHAPE = KEEPING_SHAPE | {"DequantizeLinear"}
_LOOKUPS = {"Gather", "GatherElements", "GatherBlockQuantized"}
_TAKING_INDICES = _MOVERS | _LOOKUPS | {"Concat", "EmbedLayerNormalization"}
_OPERATOR = operator.attrgetter("op_type")
_SMALL_TRIP_COUNT = 65_535
# An attribute's `type` of GRAPH or GRAPHS, as protobuf writes it. Looking at every attribute takes far longer.
_GRAPH_ATTRIBUTE = re.compile(rb"\xa0\x01[\x05\x0a]")
_WORTH_A_SEARCH = 1 << 20  # Bytes. More are mostly weights.


def parse_text(path: str) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(Path(path).read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None
    except onnx.parser.ParseError as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise InputError(f"{path} is not valid ONNX text{lfs_hint(path)}: {reason}") from None


def load_graph(path: str) -> onnx.ModelProto:
    return onnx.load(path, format="protobuf", load_external_data=False)


def load_lazily(path: str) -> onnx.ModelProto:
    """Loads a model without its large weights. They become external tensors whose file is the model's own."""
    name, mark = os.path.basename(path), os.urandom(16)
    if not name.isprintable():  # A graph can name only a file whose name is text.
        return load_graph(path)
    model = onnx.ModelProto.FromString(skim(path, lambda offset, length: mark + b"%d %d" % (offset, length)))
    for tensor in model.graph.initializer:
        if tensor.raw_data.startswith(mark):
            offset, length = map(int, tensor.raw_data.removeprefix(mark).split())
            point_at(tensor, name, offset, length)
    return model


def read_facts(path: str, source: str) -> tuple[Facts, onnx.ModelProto]:
    """Returns a model's facts, and the model without its large weights."""
    digest, data = _digest_and_graph(path)
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        raise InputError(f"{source} is not an ONNX model{lfs_hint(path)}") from None
    graph = model.graph
    if not graph.output:
        raise InputError(f"{source} is not an ONNX model, or has no outputs")
    nodes = list(all_nodes(graph.node) if len(data) > _WORTH_A_SEARCH or _GRAPH_ATTRIBUTE.search(data) else graph.node)
    operators = {as_text(name): number for name, number in Counter(map(_OPERATOR, nodes)).items()}
    in_functions = [node for function in model.functions for node in all_nodes(function.node)]
    present = {*operators, *(node.op_type for node in in_functions)}
    inputs = {_name(value, source): value_type(value.type) for value in graph.input}
    constants = {tensor.name for tensor in graph.initializer} | {part.values.name for part in graph.sparse_initializer}
    open_loops = list(_open_loops(graph, nodes + in_functions)) if "Loop" in present else []
    rankings = rankings_in(graph) if "TopK" in operators else ()
    facts = Facts(
        digest=digest,
        inputs=inputs,
        outputs={_name(value, source): value_type(value.type) for value in graph.output},
        initialized=tuple(name for name in inputs if name in constants),
        operators=operators,
        opsets={as_text(opset.domain) or "ai.onnx": opset.version for opset in model.opset_import},
        ir_version=model.ir_version,
        graph=as_text(graph.name),
        version=model.model_version,
        producer=f"{as_text(model.producer_name)} {as_text(model.producer_version)}".strip(),
        domain=as_text(model.domain),
        description=as_text(model.doc_string or graph.doc_string),
        table_sizes=_table_sizes(graph, nodes, inputs) if present & {*_LOOKUPS, "EmbedLayerNormalization"} else {},
        inner_inputs=_inner_inputs(nodes) if present & {"Loop", "Scan"} else {},
        external=_external_files(model, source) if b"location" in data else (),
        unordered=tuple(found for found in rankings if found.in_any_order),
        narrow=_narrow_kinds(model, nodes, present),
        random=bool(present & _RANDOM) or any(node.op_type == "Dropout" and len(node.input) > 2 for node in nodes),
        accumulates=any(
            attribute(node, "reduction", "none") != "none" for node in nodes if node.op_type.startswith("Scatter")
        ),
        open_loops=bool(open_loops),
        open_scans=any(len(node.output) > len(node.input) - 2 for node in open_loops),
    )
    return facts, model


def _narrow_kinds(model: onnx.ModelProto, nodes: list[onnx.NodeProto], operators: set[str]) -> tuple[str, ...]:
    types = {tensor.data_type for tensor in model.graph.initializer}
    types.update(value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output))
    if "Cast" in operators:
        types.update(attribute(node, "to") for node in nodes if node.op_type == "Cast")
    kinds = {
        "fp16": onnx.TensorProto.FLOAT16 in types,
        "bf16": onnx.TensorProto.BFLOAT16 in types,
        "int8": any(name.endswith("uantizeLinear") or name.startswith("DynamicQuantize") for name in operators),
        "blocks": not operators.isdisjoint(("MatMulNBits", "GatherBlockQuantized")),
    }
    return tuple(kind for kind, is_present in kinds.items() if is_present)


def _digest_and_graph(path: str) -> tuple[str, bytes]:
    """Reads the digest and then the graph, so that a file which changes in between is found to have changed."""
    if os.path.getsize(path) > WORTH_SKIMMING:
        return digest_of_file(path), skim(path)
    data = read_bytes(path)
    return xxhash.xxh3_128_hexdigest(data), data


def _name(value: onnx.ValueInfoProto, source: str) -> str:
    name: str | bytes = value.name
    if isinstance(name, bytes):
        raise InputError(f"{source} has an input or output whose name is not UTF-8")
    return name


def _inner_inputs(nodes: list[onnx.NodeProto]) -> dict[str, Shape]:
    values = (value for node in nodes for graph in subgraphs(node) for value in graph.input)
    shapes = ((as_text(value.name), value_type(value.type).shape or ()) for value in values)
    return {name: shape for name, shape in shapes if any(isinstance(axis, str) for axis in shape)}


def _external_files(model: onnx.ModelProto, source: str) -> tuple[str, ...]:
    places = (external_place(tensor) for tensor in all_tensors(model))
    names = sorted({place.get("location", "") for place in places if place})
    for name in names:
        if not name or os.path.isabs(name) or ".." in Path(name).parts:
            raise InputError(f"{source} keeps weights outside its own folder: '{name}'")
    return tuple(names)


def _constants(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> dict[str, onnx.TensorProto]:
    found = {tensor.name: tensor for tensor in graph.initializer}
    for node in nodes:
        for inner in subgraphs(node):
            found |= {tensor.name: tensor for tensor in inner.initializer}
        if node.output and (value := constant_of(node)) is not None:
            found[node.output[0]] = value
    return found


def _open_loops(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    constants = _constants(graph, nodes)
    for node in nodes:
        if node.op_type == "Loop" and node.input:
            trips = constants.get(node.input[0])
            known = trips is not None and math.prod(trips.dims) == 1 and not external_place(trips)
            if not (known and trips and onnx.numpy_helper.to_array(trips).item() <= _SMALL_TRIP_COUNT):
                yield node


def _table_sizes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto], inputs: dict[str, ValueType]) -> dict[str, int]:
    if not (lookups := list(_lookups(nodes, inputs))):
        return {}
    shapes: dict[str, Any] = {value.name: value_type(value.type).shape for value in (*graph.value_info, *graph.input)}
    shapes |= {name: tuple(tensor.dims) for name, tensor in _constants(graph, nodes).items()}
    for node in nodes:
        if node.op_type in _SAME_SHAPE and node.input and node.input[0] in shapes:
            shapes.update(dict.fromkeys(node.output, shapes[node.input[0]]))
    sizes: dict[str, int] = {}
    for name, table, axis in lookups:
        shape = shapes.get(table) or ()
        if -len(shape) <= axis < len(shape) and isinstance(shape[axis], int) and shape[axis] > 0:
            sizes[name] = min(sizes.get(name, shape[axis]), shape[axis])
    return sizes


def _lookups(nodes: list[onnx.NodeProto], inputs: Iterable[str]) -> Iterator[tuple[str, str, int]]:
    """Yields each input that indexes a table, with that table and its axis."""
    origins = {name: {name} for name in inputs}
    for node in nodes:
        if (op := node.op_type) not in _TAKING_INDICES:
            continue
        operands = [*node.input, "", "", "", "", ""]
        if op in _LOOKUPS and operands[1] in origins:
            axis = attribute(node, "axis") or attribute(node, "gather_axis", 0)
            yield from ((name, operands[0], axis) for name in origins[operands[1]])
        elif op == "EmbedLayerNormalization":
            for index, table in ((0, 2), (1, 4)):
                yield from ((name, operands[table], 0) for name in origins.get(operands[index], ()))
        carried = operands if op == "Concat" else operands[:1] if op in _MOVERS else ()
        if reached := {name for operand in carried for name in origins.get(operand, ())}:
            origins.update(dict.fromkeys(node.output, reached))


def rankings_in(graph: onnx.GraphProto) -> tuple[Ranking, ...]:
    """Finds the ArgMax, ArgMin and TopK nodes whose results are a graph's outputs."""
    producers = {name: node for node in graph.node for name in node.output}

    def outputs_by_origin(through: frozenset[str]) -> dict[str, str]:
        found = {}
        for output in graph.output:
            origin = output.name
            for _ in graph.node:  # A damaged graph may have a cycle.
                if origin not in producers or producers[origin].op_type not in through:
                    break
                origin = producers[origin].input[0]
            found[origin] = output.name
        return found

    same_shape, same_order = outputs_by_origin(KEEPING_SHAPE), outputs_by_origin(KEEPING_SHAPE | RESHAPING)
    rankings = []
    for node in graph.node:
        if node.op_type not in ("TopK", "ArgMax", "ArgMin"):
            continue
        given = attributes(node)
        if node.op_type != "TopK":
            indices = same_order.get(node.output[0])
            rankings.append(Ranking(node.output[0], indices, None, given.get("axis", 0), node.op_type == "ArgMax"))
        elif len(node.output) == 2:
            values, indices = (same_shape.get(name) for name in node.output)
            largest, in_any_order = bool(given.get("largest", 1)), not given.get("sorted", 1)
            axis = given.get("axis", -1)
            rankings.append(Ranking(node.output[1], indices, values, axis, largest, in_any_order, any_of_a_tie=True))
    return tuple(ranking for ranking in rankings if ranking.indices or ranking.values)
