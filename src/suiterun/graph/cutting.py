"""A model's graph, and pieces that are cut out of it."""

import functools
import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from suiterun.backends.weights import all_tensors, external_place
from suiterun.graph.facts import Model
from suiterun.graph.nodes import execution_order, node_label, reads_of, tensor_digest
from suiterun.graph.opening import open_model, outline_of
from suiterun.graph.reading import load_graph
from suiterun.graph.weight_copies import DerivedModels
from suiterun.storage.cache import Cache
from suiterun.tensors.protos import DTYPE_NAMES
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, ValueType

_VALUES_AT_ONCE = 1 << 24
_SHAPE_READERS = ("Shape", "Size")


class Graph:
    """A graph that can be cut. Nodes are known by their place in `nodes`, which is in the order of execution."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.proto = load_graph(model.file.path)
        self.folder = os.path.dirname(model.file.path)
        self._pieces: DerivedModels | None = None
        self._weights = {tensor.name: tensor for tensor in self.proto.graph.initializer}
        stored = list(self.proto.graph.node)
        order = execution_order(stored)
        self.nodes = [stored[index] for index in order]
        self.labels = [node_label(stored[index], index) for index in order]
        self.reads = [list(dict.fromkeys(reads_of(node))) for node in self.nodes]
        self.writes = [[name for name in node.output if name] for node in self.nodes]
        self.producer = {name: index for index, names in enumerate(self.writes) for name in names}
        # Tensors that no input's values reach. A cut keeps them constant, as compilers need them to be.
        self.fixed = {name for names in self.writes for name in names}
        varying = set(model.facts.inputs) - set(model.facts.initialized)
        for node, reads, writes in zip(self.nodes, self.reads, self.writes, strict=True):
            if node.op_type not in _SHAPE_READERS and not varying.isdisjoint(reads):
                varying.update(writes)
        self.fixed -= varying

    def needed_for(self, outputs: Iterable[str], given: Callable[[str], bool] = lambda _: False) -> list[int]:
        """The nodes that compute these tensors, going back no further than tensors that are `given`."""
        pending = [self.producer[name] for name in outputs if name in self.producer]
        found = set(pending)
        while pending:
            for name in self.reads[pending.pop()]:
                index = self.producer.get(name)
                if index is not None and index not in found and (self.is_constant(index) or not given(name)):
                    found.add(index)
                    pending.append(index)
        return sorted(found)

    def is_constant(self, index: int) -> bool:
        return str(self.nodes[index].op_type) == "Constant"

    def cut(self, nodes: list[int], outputs: list[str], steps: list[Values]) -> onnx.ModelProto:
        """A model of these nodes. `steps` hold the values, in each run, of the tensors that cross the cut."""
        source = self.proto.graph
        made = {name for index in nodes for name in self.writes[index]}
        read = dict.fromkeys(name for index in nodes for name in self.reads[index]) | dict.fromkeys(outputs)
        piece = onnx.ModelProto(ir_version=max(self.proto.ir_version, 4), producer_name="suiterun")
        piece.opset_import.extend(self.proto.opset_import)
        piece.functions.extend(self.proto.functions)
        graph = piece.graph
        graph.name = source.name or "piece"
        graph.node.extend(self.nodes[index] for index in nodes)
        graph.initializer.extend(tensor for tensor in source.initializer if tensor.name in read)
        graph.sparse_initializer.extend(item for item in source.sparse_initializer if item.values.name in read)
        graph.input.extend(value for value in source.input if value.name in read and value.name in steps[-1])
        for name in read:
            if name in self.producer and name not in made:
                values = [step[name] for step in steps]
                if name in self.fixed and isinstance(values[0], np.ndarray) and _all_equal(values):
                    graph.initializer.append(onnx.numpy_helper.from_array(values[0], name))
                else:
                    graph.input.append(value_info_for(name, values, sized=True))
        declared = {value.name: value for value in source.output}
        for name in outputs:
            values = [step[name] for step in steps if name in step]
            graph.output.append(declared[name] if name in declared else self._inner_output(name, values))
        return piece

    def _inner_output(self, name: str, values: list[Any]) -> onnx.ValueInfoProto:
        """Declares an inner tensor by its values, or by ONNX's inference. A runtime may refuse one with no type."""
        kind = None if values else self._inferred_types.get(name)
        if not (kind and kind.dtype) or kind.wrappers:
            return value_info_for(name, values, sized=False)
        number = next(number for number, dtype in DTYPE_NAMES.items() if dtype == kind.dtype)
        return onnx.helper.make_tensor_value_info(name, number, kind.shape and [None] * len(kind.shape))

    @functools.cached_property
    def _inferred_types(self) -> dict[str, ValueType]:
        return outline_of(self.model).types[0]

    def cut_apart(self, wanted: list[str], given: Values, feeds: Values) -> tuple[onnx.ModelProto, dict[str, str]]:
        """A model whose nodes read the `given` tensors as inputs, and the names under which it gives the `wanted`."""
        nodes, own_names = self.needed_for(wanted, given.__contains__), {name: f"{name}/own" for name in wanted}
        piece = self.cut(nodes, [], [feeds | given])
        for node in piece.graph.node:
            node.output[:] = [own_names.get(name, name) for name in node.output]
        piece.graph.input.extend(value_info_for(name, [given[name]], sized=True) for name in wanted)
        piece.graph.output.extend(value_info_for(own_names[name], [given[name]], sized=False) for name in wanted)
        return piece, own_names

    def in_chunks(self, names: Sequence[str], feeds: Values) -> Iterator[Sequence[str]]:
        """Yields groups of tensors that are small enough to hold. An unknown shape counts as the largest so far."""
        shapes, start, held = outline_of(self.model).shapes_for(feeds), 0, 0
        largest = max((np.size(value) for value in feeds.values() if hasattr(value, "size")), default=1)
        for index, name in enumerate(names):
            shape = shapes.get(name)
            size = largest if shape is None or None in shape else math.prod(size or 0 for size in shape)
            if held and held + size > _VALUES_AT_ONCE:
                yield names[start:index]
                start, held = index, 0
            held += size
            largest = largest if name in self.fixed else max(largest, size)  # A weight says nothing of the others.
        yield names[start:]

    def entering(self, nodes: Collection[int]) -> list[str]:
        """The tensors that these nodes read from others."""
        inside, read = set(nodes), dict.fromkeys(name for index in nodes for name in self.reads[index])
        return [name for name in read if name in self.producer and self.producer[name] not in inside]

    def constant(self, name: str) -> Array | None:
        tensor = self._weights.get(name)
        return None if tensor is None or external_place(tensor) else onnx.numpy_helper.to_array(tensor)

    def has_weights(self, index: int) -> bool:
        return any(len(self._weights[name].dims) > 1 for name in self.reads[index] if name in self._weights)

    def save(self, piece: onnx.ModelProto, cache: Cache) -> Model:
        """Saves a piece as a model file, which lasts as long as this graph does."""
        self._pieces = self._pieces or DerivedModels(self.model, cache)
        if self.model.facts.external:
            self._pieces.copy_weights(place["location"] for place in map(external_place, all_tensors(piece)) if place)
        return open_model(self._pieces.save(piece.SerializeToString()), cache)

    def signatures(self) -> Iterator[tuple[object, bool]]:
        """What each node is, weights included, and whether it has a weight matrix."""
        weights = self._weights
        for index, (node, reads) in enumerate(zip(self.nodes, self.reads, strict=True)):
            operands = [tensor_digest(weights[name], self.folder) if name in weights else name for name in reads]
            attributes = [attribute.SerializeToString() for attribute in node.attribute]
            yield (node.op_type, *operands, *attributes), self.has_weights(index)

    def leaving(self, inside: Collection[int], later: Iterable[int], outputs: Iterable[str]) -> list[str]:
        """The tensors made inside that later nodes read, or that are among `outputs`."""
        wanted = {name for index in later for name in self.reads[index]}.union(outputs)
        return [name for index in inside for name in self.writes[index] if name in wanted]


def _all_equal(values: list[Any]) -> bool:
    return all(np.array_equal(value, values[0]) for value in values[1:])


def value_info_for(name: str, values: list[Any], sized: bool) -> onnx.ValueInfoProto:
    """A type that fits these values; with none, the runtime infers it."""
    sample = values[-1] if values else None
    tensor = sample[0] if isinstance(sample, list) and sample else sample
    if not isinstance(tensor, np.ndarray):
        return onnx.ValueInfoProto(name=name)
    number = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
    if isinstance(sample, list):
        return onnx.helper.make_tensor_sequence_value_info(name, number, None)
    axes = zip(*(value.shape for value in values), strict=False)
    shape = [sizes[0] if sized and len(set(sizes)) == 1 else None for sizes in axes]
    return onnx.helper.make_tensor_value_info(name, number, shape)
