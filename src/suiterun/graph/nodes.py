"""Reads the nodes of a graph: their attributes, schemas, constants and names, and the order in which they run."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import xxhash

from suiterun.backends.weights import external_blocks, external_place, subgraphs
from suiterun.results.records import Condition
from suiterun.tensors.protos import as_text

_ONNX_DOMAINS = ("", "ai.onnx")
_CONSTANT_TYPES = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}
ANY = "*"


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """Returns the attributes by name, with a string as text. One that refers to a function's is left out."""
    return _decoded(node.attribute)


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return _decoded(item for item in node.attribute if item.name == name).get(name, default)


def _decoded(items: Iterable[onnx.AttributeProto]) -> dict[str, Any]:
    values = {item.name: onnx.helper.get_attribute_value(item) for item in items if not item.ref_attr_name}
    return {name: as_text(own) if isinstance(own, bytes) else own for name, own in values.items() if own is not None}


def constant_of(node: onnx.NodeProto) -> onnx.TensorProto | None:
    """Returns the value of a Constant node. None stands for any other node, and for strings and sparse tensors."""
    for name, value in attributes(node).items() if node.op_type == "Constant" else ():
        if isinstance(value, onnx.TensorProto):
            return value
        if name in _CONSTANT_TYPES:
            return onnx.numpy_helper.from_array(np.array(value, _CONSTANT_TYPES[name]))
    return None


def node_label(node: onnx.NodeProto, index: int) -> str:
    return node.name or f"{node.op_type}#{index}"


def domain_of(item: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    """Returns the empty string for ONNX's own domain, which has two spellings."""
    return "" if item.domain in _ONNX_DOMAINS else item.domain


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    return {domain_of(opset): opset.version for opset in model.opset_import}


def schema_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> Any:
    """Returns None for an operator that ONNX does not define."""
    try:
        return onnx.defs.get_schema(node.op_type, opsets.get(domain_of(node), 1), domain_of(node))
    except onnx.defs.SchemaError:
        return None


def reads_of(node: onnx.NodeProto) -> Iterator[str]:
    """Yields the tensors that a node reads: its inputs, and what its subgraphs take from outside."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        local = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        local.update(name for inner in graph.node for name in inner.output)
        taken = [*(name for inner in graph.node for name in reads_of(inner)), *(value.name for value in graph.output)]
        yield from (name for name in taken if name not in local)


def execution_order(nodes: list[onnx.NodeProto]) -> list[int]:
    """The file's own order, wherever that is valid. ONNX Runtime accepts files in which it is not."""
    producer = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    waits = [{producer[name] for name in reads_of(node) if name in producer} for node in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for index, sources in enumerate(waits):
        for source in sources:
            readers[source].append(index)
    ready, order = [index for index, sources in enumerate(waits) if not sources], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for reader in readers[done]:
            waits[reader].discard(done)
            if not waits[reader]:
                heapq.heappush(ready, reader)
    return order


def in_execution_order(graph: onnx.GraphProto) -> None:
    nodes = list(graph.node)
    if (order := execution_order(nodes)) != list(range(len(nodes))):
        ordered = onnx.GraphProto(node=[nodes[index] for index in order])
        del graph.node[:]
        graph.node.extend(ordered.node)


def formal_of(schema: Any, position: int) -> Any:
    return schema.inputs[min(position, len(schema.inputs) - 1)]


def plain_value(attribute: onnx.AttributeProto) -> Condition:
    """Returns an attribute's value as a suite would write it. A tensor or a graph is only said to be there."""

    def plain(item: Any) -> Any:
        return as_text(item) if isinstance(item, bytes) else float(f"{item:.6g}") if isinstance(item, float) else item

    value = onnx.helper.get_attribute_value(attribute)
    items = [plain(item) for item in (value if isinstance(value, list) else [value])]
    if not all(isinstance(item, str | int | float) for item in items):
        return ANY
    found: Condition = items if isinstance(value, list) else items[0]
    return found


def settings_of(node: onnx.NodeProto, schema: Any) -> tuple[dict[str, Condition], dict[str, Condition]]:
    """Returns the attributes and optional inputs that a node gives, and then the defaults of its attributes."""
    given = {attribute.name: plain_value(attribute) for attribute in node.attribute}
    if schema is None:
        return given, {}
    given |= {formal_of(schema, position).name: ANY for position, name in enumerate(node.input) if name}
    defaults = {
        name: plain_value(own.default_value) for name, own in schema.attributes.items() if own.default_value.type
    }
    return given, defaults


def main_operand(node: onnx.NodeProto) -> int:
    """The place of the input whose type is the node's `type`."""
    return int(node.op_type == "Where")


def tensor_digest(tensor: onnx.TensorProto, folder: str) -> str:
    """Returns a digest that is equal for equal values, however they are stored."""
    state = xxhash.xxh3_128()
    if external_place(tensor):
        for block in external_blocks(tensor, folder):
            state.update(block)
    elif tensor.data_type == onnx.TensorProto.STRING:
        state.update(repr(list(tensor.string_data)).encode())
    else:
        state.update(tensor.raw_data or onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)).raw_data)
    return state.hexdigest()
