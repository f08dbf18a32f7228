"""A model without its weights, and what ONNX's own tools can tell of it."""

import functools
import math
from collections.abc import Container, Iterator
from contextlib import suppress

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import DecodeError

from suiterun.backends.weights import all_nodes, external_place, subgraphs
from suiterun.errors import InputError
from suiterun.graph.nodes import attributes, in_execution_order, node_label, opsets_of
from suiterun.graph.skimming import skim
from suiterun.tensors.protos import as_text, value_type
from suiterun.tensors.raw import Values
from suiterun.tensors.types import KnownSizes, Shape, ValueType

_SMALL = 64  # Values, in a tensor that may give axes or sizes.
_FOLLOWS_SHAPES = 14  # The first opset in which inference sees through a Reshape to a computed shape.
_REFUSALS = (
    RuntimeError,
    ValueError,
    LookupError,
    onnx.version_converter.ConvertError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
)
_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "PRelu", "Where", "LayerNormalization"}
Axis = int | str | None


class Outline:
    def __init__(self, path: str, parsed: onnx.ModelProto | None = None) -> None:
        """Reads the file, or takes the weights out of `parsed`, which is that file's content."""
        self._path = path
        try:
            model = onnx.ModelProto.FromString(skim(path)) if parsed is None else parsed
        except DecodeError:
            raise InputError(f"{path} is no longer an ONNX model") from None
        self.inputs = [value.name for value in model.graph.input]
        self.weights = {name for graph in _graphs(model.graph) for name in _drop_weights(graph, model.graph)}
        self._as_written = model.SerializeToString()  # Otherwise the weights' memory would stay with it.
        self._content = flattened(onnx.ModelProto.FromString(self._as_written)).SerializeToString()

    def shapes_for(self, feeds: Values, unsettled: frozenset[str] = frozenset()) -> dict[str, KnownSizes]:
        """Infers the tensors' shapes for these inputs. The shapes that the file declares for them do not count."""
        fed = {name: value for name, value in feeds.items() if isinstance(value, np.ndarray)}
        known = {name: value for name, value in fed.items() if value.size <= _SMALL and name not in unsettled}
        return self._inferred_sizes({name: value.shape for name, value in fed.items()}, known, feeds)

    def shapes_at(self, shapes: dict[str, tuple[int, ...]]) -> dict[str, KnownSizes]:
        """Infers the tensors' shapes for these input shapes, whatever the inputs' values are."""
        return self._inferred_sizes(shapes, {}, shapes)

    def _inferred_sizes(
        self, shapes: dict[str, tuple[int, ...]], known: Values, fed: Container[str]
    ) -> dict[str, KnownSizes]:
        model = onnx.ModelProto.FromString(self._for_inference)
        graph = model.graph
        kept = [tensor for tensor in graph.initializer if tensor.name not in fed]
        graph.ClearField("initializer")
        graph.initializer.extend([*kept, *(onnx.numpy_helper.from_array(value, name) for name, value in known.items())])
        for value in graph.input:
            if value.name in shapes and value.type.HasField("tensor_type"):
                number = value.type.tensor_type.elem_type
                value.type.CopyFrom(onnx.helper.make_tensor_type_proto(number, shapes[value.name]))
        sizes = {name: kind.known_sizes for name, kind in _inferred(model, {}).items() if not kind.wrappers}
        return {name: shape for name, shape in sizes.items() if shape is not None}

    def fixed_sizes(self) -> dict[str, int]:
        """Returns the free dimensions that can have only one size. An unnamed axis is called INPUT.AXIS."""
        model = onnx.ModelProto.FromString(self._for_inference)
        for value in model.graph.input:
            for index, axis in enumerate(value.type.tensor_type.shape.dim):
                if not axis.dim_param and not (axis.HasField("dim_value") and axis.dim_value >= 0):
                    axis.dim_param = f"{value.name}.{index}"
        return sizes_fixed_by_weights(model.graph, _inferred(model, {}))

    def reshapes(self) -> list[tuple[str, str, str]]:
        """Returns each Reshape's name, operand and result, in the order of execution."""
        nodes = [(index, node) for index, node in enumerate(self.model().graph.node) if node.op_type == "Reshape"]
        return [(node_label(node, index), node.input[0], node.output[0]) for index, node in nodes if node.input]

    def names(self) -> set[str]:
        """Returns whatever the model's author has named. A runtime's message may quote these names."""
        model = onnx.ModelProto.FromString(self._as_written)
        names = {model.graph.name}
        for body in (model.graph.node, *(function.node for function in model.functions)):
            for node in all_nodes(body):
                names.update([node.name, node.op_type, *node.input, *node.output])
        return set(map(as_text, names))

    def complaint(self) -> str | None:
        """Returns why ONNX's checker refuses the model, or None."""
        try:
            onnx.checker.check_model(self._as_written, full_check=True)
        except _REFUSALS as error:
            return " ".join(str(error).split())
        return None

    @functools.cached_property
    def types(self) -> tuple[dict[str, ValueType], dict[str, ValueType]]:
        """All the tensors' types that are known, and then only those that the file declares."""
        model = self.model()
        declared = _types_in(model)
        return declared | _inferred(model, declared), declared

    @functools.cached_property
    def _for_inference(self) -> bytes:
        model = self.model()
        if opsets_of(model).get("", _FOLLOWS_SHAPES) < _FOLLOWS_SHAPES:
            with suppress(*_REFUSALS):
                return bytes(onnx.version_converter.convert_version(model, _FOLLOWS_SHAPES).SerializeToString())
        return self._content

    def model(self) -> onnx.ModelProto:
        return onnx.ModelProto.FromString(self._content)


def _graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    return [graph, *(inner for node in all_nodes(graph.node) for inner in subgraphs(node))]


def _drop_weights(graph: onnx.GraphProto, main: onnx.GraphProto) -> Iterator[str]:
    """Turns a graph's weights into inputs of the main graph, so that their types and shapes stay known."""
    inputs = {value.name for value in main.input}
    for position in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[position]
        if math.prod(tensor.dims) > _SMALL or external_place(tensor):
            if tensor.name not in inputs:
                main.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
            yield tensor.name
            del graph.initializer[position]


def flattened(model: onnx.ModelProto) -> onnx.ModelProto:
    with suppress(*_REFUSALS):
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
    in_execution_order(model.graph)
    return model


def _types_in(model: onnx.ModelProto) -> dict[str, ValueType]:
    types = {}
    for graph in _graphs(model.graph):
        for tensor in graph.initializer:
            types[tensor.name] = value_type(onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims))
        types |= {value.name: value_type(value.type) for value in (*graph.value_info, *graph.output, *graph.input)}
    return types


def _inferred(model: onnx.ModelProto, declared: dict[str, ValueType]) -> dict[str, ValueType]:
    """Returns the inferred types, except where `declared` says more. This changes `model`."""
    for graph in _graphs(model.graph):
        graph.ClearField("value_info")
        for output in graph.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
    try:
        found = _types_in(onnx.shape_inference.infer_shapes(model, data_prop=True))
    except _REFUSALS:
        return {}
    return {name: kind for name, kind in found.items() if kind.dtype or name not in declared}


def sizes_fixed_by_weights(graph: onnx.GraphProto, types: dict[str, ValueType]) -> dict[str, int]:
    """Finds the free dimensions that weights fix, as a Conv does its channels.

    `types` has those dimensions as names.
    """
    found: dict[str, int] = {}
    for node in graph.node:
        shapes = [(types[name].shape if name in types else None) or () for name in node.input]
        for first, second in _equal_axes(node, shapes):
            for name, size in ((first, second), (second, first)):
                if isinstance(name, str) and isinstance(size, int) and size > 0:
                    found.setdefault(name, size)
    return found


def _equal_axes(node: onnx.NodeProto, shapes: list[Shape]) -> Iterator[tuple[Axis, Axis]]:
    first, second, *_ = (*shapes, (), ())
    numbers = attributes(node)
    if not (first and second):
        return
    if node.op_type in ("Conv", "ConvInteger", "ConvTranspose") and len(first) == len(second) > 2:
        groups, taken = numbers.get("group", 1), second[1]
        yield (
            first[1],
            second[0] if node.op_type == "ConvTranspose" else taken * groups if isinstance(taken, int) else None,
        )
    elif node.op_type in ("MatMul", "MatMulInteger"):
        yield first[-1], second[-2:][0]
    elif node.op_type == "Gemm" and len(first) == len(second) == 2:
        yield first[1 - numbers.get("transA", 0) % 2], second[numbers.get("transB", 0) % 2]
    elif node.op_type in ("LSTM", "GRU", "RNN"):
        yield first[-1], second[-1]
    elif node.op_type in ("BatchNormalization", "InstanceNormalization") and len(first) > 1:
        yield first[1], second[0]
    elif node.op_type == "Concat" and len(first) == len(second):
        joined = numbers.get("axis", 0) % len(first)
        yield from (pair for axis, pair in enumerate(zip(first, second, strict=True)) if axis != joined)
    elif node.op_type in _BROADCASTING:
        yield from (pair for pair in zip(first[::-1], second[::-1], strict=False) if 1 not in pair)
