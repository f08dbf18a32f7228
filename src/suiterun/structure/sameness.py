"""Whether two model files hold the same graph, and if not, where they first differ."""

import os
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from suiterun.backends.weights import external_place
from suiterun.errors import InputError, count
from suiterun.graph.facts import Model
from suiterun.graph.nodes import node_label, tensor_digest
from suiterun.graph.reading import load_graph
from suiterun.tensors.protos import DTYPE_NAMES, value_type


def first_difference(model: Model, other: Model) -> str | None:
    """Describes the first difference between two graphs. Names of nodes, documentation and producers do not count."""
    if model.facts.opsets != other.facts.opsets:
        return f"the opsets are {model.facts.opsets}, expected {other.facts.opsets}"
    comparison = _Comparison(os.path.dirname(model.file.path), os.path.dirname(other.file.path))
    try:
        return next(comparison.models(load_graph(model.file.path), load_graph(other.file.path)), None)
    except (DecodeError, OSError, ValueError, TypeError, LookupError) as error:
        raise InputError(f"a tensor of one of the two models cannot be read: {error}") from None


def _called(domain: str, name: str, overload: str) -> str:
    """All that picks out an operator or a function, as ONNX's text form writes it."""
    return f"{domain}.{name}".lstrip(".") + (f":{overload}" if overload else "")


class _Comparison:
    def __init__(self, our_folder: str, their_folder: str) -> None:
        self.folders = our_folder, their_folder

    def models(self, ours: onnx.ModelProto, theirs: onnx.ModelProto) -> Iterator[str]:
        yield from self.graphs(ours.graph, theirs.graph, "")
        functions = [
            {_called(item.domain, item.name, item.overload): item for item in side.functions} for side in (ours, theirs)
        ]
        for name, mine, other in (yield from _paired("function", functions[0], functions[1])):
            where = f"in function {name}: "
            yield from _unequal(f"{where}the signature", [*mine.input, *mine.output], [*other.input, *other.output])
            opsets = [
                {opset.domain or "ai.onnx": opset.version for opset in side.opset_import} for side in (mine, other)
            ]
            yield from _unequal(f"{where}the opset", opsets[0], opsets[1])
            yield from self.attributes(mine.attribute_proto, other.attribute_proto, where)
            yield from self.nodes(mine.node, other.node, where)

    def graphs(self, ours: onnx.GraphProto, theirs: onnx.GraphProto, where: str) -> Iterator[str]:
        for role in ("input", "output"):
            sides = [[f"{v.name}: {value_type(v.type)}" for v in getattr(side, role)] for side in (ours, theirs)]
            yield from _unequal(f"{where}the list of {role}s", sides[0], sides[1])
        yield from self.nodes(ours.node, theirs.node, where)
        dense = [{tensor.name: tensor for tensor in side.initializer} for side in (ours, theirs)]
        for name, mine, other in (yield from _paired(f"{where}initializer", dense[0], dense[1])):
            yield from self.values(mine, other, f"{where}initializer {name}")
        sparse = [{tensor.values.name: tensor for tensor in side.sparse_initializer} for side in (ours, theirs)]
        for name, mine, other in (yield from _paired(f"{where}sparse initializer", sparse[0], sparse[1])):
            yield from self.values(mine, other, f"{where}sparse initializer {name}")

    def nodes(self, ours: Sequence[onnx.NodeProto], theirs: Sequence[onnx.NodeProto], where: str) -> Iterator[str]:
        for index, (mine, other) in enumerate(zip(ours, theirs, strict=False)):
            here = f"{where}node {node_label(mine, index)}: "
            operators = [_called(node.domain, node.op_type, node.overload) for node in (mine, other)]
            yield from _unequal(f"{here}the operator", operators[0], operators[1])
            yield from _unequal(f"{here}the list of inputs", list(mine.input), list(other.input))
            yield from _unequal(f"{here}the list of outputs", list(mine.output), list(other.output))
            yield from self.attributes(mine.attribute, other.attribute, here)
        yield from _unequal(f"{where}the number of nodes", len(ours), len(theirs))

    def attributes(self, ours: Sequence[Any], theirs: Sequence[Any], where: str) -> Iterator[str]:
        sides = [
            {item.name: item.ref_attr_name or onnx.helper.get_attribute_value(item) for item in side}
            for side in (ours, theirs)
        ]
        for name, mine, other in (yield from _paired(f"{where}attribute", sides[0], sides[1])):
            yield from self.values(mine, other, f"{where}attribute {name}")

    def values(self, ours: Any, theirs: Any, what: str) -> Iterator[str]:
        if type(ours) is not type(theirs):
            yield f"{what} is of another type"
        elif isinstance(ours, onnx.GraphProto):
            yield from self.graphs(ours, theirs, f"{what}: ")
        elif isinstance(ours, onnx.TensorProto):
            yield from self.tensors(ours, theirs, what)
        elif isinstance(ours, onnx.SparseTensorProto):
            yield from _unequal(f"{what}: the shape", list(ours.dims), list(theirs.dims))
            yield from self.tensors(ours.indices, theirs.indices, f"{what} (indices)")
            yield from self.tensors(ours.values, theirs.values, what)
        elif isinstance(ours, list) and len(ours) == len(theirs) and ours and hasattr(ours[0], "DESCRIPTOR"):
            for index, pair in enumerate(zip(ours, theirs, strict=True)):
                yield from self.values(*pair, f"{what}[{index}]")
        else:
            yield from _unequal(what, repr(ours), repr(theirs))

    def tensors(self, ours: onnx.TensorProto, theirs: onnx.TensorProto, what: str) -> Iterator[str]:
        types = [f"{DTYPE_NAMES.get(tensor.data_type)}{list(tensor.dims)}" for tensor in (ours, theirs)]
        if types[0] != types[1]:
            yield from _unequal(what, types[0], types[1])
        elif tensor_digest(ours, self.folders[0]) == tensor_digest(theirs, self.folders[1]):
            return
        elif external_place(ours) or external_place(theirs):
            yield f"{what} has other values (in external weights)"
        else:
            mine, other = onnx.numpy_helper.to_array(ours), onnx.numpy_helper.to_array(theirs)
            changed = np.flatnonzero((mine != other) & ((mine == mine) | (other == other)))
            if changed.size:
                first, index = changed[0], [int(axis) for axis in np.unravel_index(changed[0], mine.shape)]
                yield (
                    f"{what} differs in {changed.size:,} of {count(mine.size, 'value')}: "
                    f"at {index} it is {mine.flat[first]!s}, expected {other.flat[first]!s}"
                )


def _unequal(what: str, ours: object, theirs: object) -> Iterator[str]:
    if ours != theirs:
        yield f"{what} is {ours}, expected {theirs}"


def _paired(kind: str, ours: dict[str, Any], theirs: dict[str, Any]) -> Generator[str, None, list[Any]]:
    """Yields what only one side has, and returns what both have."""
    yield from (f"{kind} {name} is missing" for name in theirs if name not in ours)
    yield from (f"{kind} {name} is not expected" for name in ours if name not in theirs)
    return [(name, ours[name], theirs[name]) for name in ours if name in theirs]
