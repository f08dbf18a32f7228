"""What can be told of each tensor without running the graph: its type, and whether rounding can reach it."""

import math
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from msgspec import Struct
from msgspec.structs import replace
from onnx import TensorProto

from suiterun.backends.weights import external_place, subgraphs
from suiterun.graph import operators
from suiterun.graph.nodes import attribute, attributes, constant_of, opsets_of, schema_of

FLOAT_BITS: dict[int, int] = {
    TensorProto.BFLOAT16: 8,
    TensorProto.FLOAT16: 11,
    TensorProto.FLOAT: 24,
    TensorProto.DOUBLE: 53,
}
_NUMBERED = {f"tensor({name.lower()})": number for name, number in TensorProto.DataType.items()}
_INTEGERS = {number for name, number in TensorProto.DataType.items() if "INT" in name or name == "BOOL"}
SMALL = 4096  # Values.
WHOLE = "rounding: whole numbers"  # The `doc_string` of such a tensor, where its values are outside the graph.


class Trait(Struct, frozen=True):
    dtype: int = TensorProto.UNDEFINED  # Of the tensors in it, for a sequence.
    fixed: bool = False  # It depends on constants and shapes alone.
    whole: bool = False  # Every value is a whole number, as in a mask or a count.
    rounded: bool = False  # Arithmetic made it, so runtimes may differ in its last digits.
    dims: tuple[int, ...] | None = None  # Of a constant, and of what is made of one value for value.
    is_tensor: bool = True

    @property
    def can_round(self) -> bool:
        return self.dtype in FLOAT_BITS and self.is_tensor and not self.whole

    @property
    def is_large_constant(self) -> bool:
        return self.fixed and self.dims is not None and math.prod(self.dims) > SMALL


UNKNOWN = Trait()
Traits = Mapping[str, Trait]


def is_whole(array: Any) -> bool:
    if not isinstance(array, np.ndarray) or array.dtype.kind in "OSUc":
        return False
    with np.errstate(all="ignore"):
        values = array.reshape(-1)
        return all(np.array_equal(part, np.rint(part)) for part in (values[:16].astype(float), values))


def declared(value: onnx.ValueInfoProto, whole: bool = False) -> Trait:
    kind, is_tensor = value.type, value.type.HasField("tensor_type")
    while (wrapper := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
        kind = getattr(kind, wrapper).elem_type
    dtype = kind.tensor_type.elem_type
    return Trait(dtype, whole=whole or dtype in _INTEGERS, is_tensor=is_tensor)


def is_cast(node: onnx.NodeProto) -> bool:
    return node.op_type in ("Cast", "CastLike")


def computes(node: onnx.NodeProto, traits: Traits) -> bool:
    """Whether it does arithmetic that can round."""
    if is_cast(node):
        source, result = (traits.get(name, UNKNOWN).dtype for name in (node.input[0], node.output[0]))
        return FLOAT_BITS.get(result, 99) < FLOAT_BITS.get(source, 0)
    exact = operators.only_moves(node) or operators.decides(node) or node.op_type in operators.READING_SHAPES
    return not exact and node.op_type not in operators.CONTROL_FLOW and node.op_type != "Constant"


def jumps(node: onnx.NodeProto, traits: Traits) -> bool:
    """Whether rounding can change its result by a step."""
    if operators.quantizes(node):
        return any(not traits.get(name, UNKNOWN).fixed for name in node.input if name)
    to_steps = is_cast(node) and traits.get(node.output[0], UNKNOWN).dtype not in FLOAT_BITS
    return (to_steps or operators.jumps(node)) and any(traits.get(name, UNKNOWN).can_round for name in node.input)


class Analysis:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.opsets = opsets_of(model)

    def of_graph(self, graph: onnx.GraphProto, outer: Traits, inputs: Traits) -> Traits:
        """Returns the traits of a graph's tensors. The nodes must be in their order of execution."""
        own = {tensor.name: _constant(tensor) for tensor in graph.initializer} | dict(inputs)
        for sparse in graph.sparse_initializer:
            own[sparse.values.name] = Trait(sparse.values.data_type, fixed=True, dims=tuple(sparse.dims))
        stated = {value.name: declared(value) for value in (*graph.value_info, *graph.output)}
        traits: Traits = ChainMap(own, dict(outer)) if outer else own
        for node in graph.node:
            for name, trait in zip(node.output, self._results(node, traits), strict=False):
                if name in stated and stated[name].dtype:
                    trait = replace(trait, dtype=stated[name].dtype, is_tensor=stated[name].is_tensor)
                if trait.dtype in _INTEGERS and not trait.whole:
                    trait = replace(trait, whole=True, rounded=False)
                own[name] = trait
        own.pop("", None)
        return traits

    def of_subgraph(self, node: onnx.NodeProto, graph: onnx.GraphProto, outer: Traits) -> Traits:
        """Returns the traits in a subgraph. A value that a loop carries is whole if it starts so and stays so."""
        given = [outer.get(name, UNKNOWN) for name in node.input][-len(graph.input) :]
        inputs = {}
        for value, start in zip(graph.input, given, strict=False):
            own = declared(value, start.whole)
            inputs[value.name] = own if own.dtype else Trait(start.dtype, whole=start.whole, is_tensor=start.is_tensor)
        carried = graph.input[1:] if node.op_type == "Loop" else graph.input
        while True:
            traits = self.of_graph(graph, outer, inputs)
            pairs = zip(carried, graph.output, strict=False)
            lost = [value.name for value, result in pairs if not traits.get(result.name, UNKNOWN).whole]
            if not (lost := [name for name in lost if name in inputs and inputs[name].whole]):
                return traits
            inputs |= {name: replace(inputs[name], whole=False) for name in lost}

    def _results(self, node: onnx.NodeProto, traits: Traits) -> list[Trait]:
        if node.op_type == "Constant":
            return [Trait(fixed=True) if (value := constant_of(node)) is None else _constant(value)]
        if node.op_type in operators.CONTROL_FLOW:
            return self._control_flow(node, traits)
        operands = [traits.get(name, UNKNOWN) for name in node.input if name]
        floats = [operand for operand in operands if operand.dtype not in _INTEGERS]
        fixed = node.op_type in operators.READING_SHAPES or all(operand.fixed for operand in operands)
        fixed &= not node.op_type.startswith("Random")
        whole, rounded = all(operand.whole for operand in floats), any(operand.rounded for operand in floats)
        dtypes = self._result_types(node, traits)
        if is_cast(node):
            whole = operands[0].whole
            rounded |= FLOAT_BITS.get(dtypes[0], 99) < FLOAT_BITS.get(operands[0].dtype, 0)
        elif operators.decides(node):
            whole, rounded = True, False
        elif node.op_type == "ConstantOfShape":
            whole = all(_constant(value).whole for value in attributes(node).values())
        elif not operators.only_moves(node):
            whole &= node.op_type in operators.KEEPING_WHOLE
            rounded = True
        value_for_value = is_cast(node) or node.op_type in (
            "Identity",
            "DequantizeLinear",
            "QuantizeLinear",
            "Transpose",
        )
        dims = operands[0].dims if fixed and value_for_value else None
        if dims and node.op_type == "Transpose":
            order = attribute(node, "perm")
            dims = tuple(dims[axis] for axis in order) if order else dims[::-1]
        is_tensor = (
            not node.op_type.startswith(("Sequence", "SplitToSequence", "Optional")) or node.op_type == "SequenceAt"
        )
        is_tensor &= node.op_type != "Identity" or operands[0].is_tensor
        return [Trait(dtype, fixed, whole, rounded and not whole, dims, is_tensor) for dtype in dtypes]

    def _control_flow(self, node: onnx.NodeProto, outer: Traits) -> list[Trait]:
        branches = []
        for graph in subgraphs(node):
            traits = self.of_subgraph(node, graph, outer)
            branches.append([traits.get(value.name, UNKNOWN) for value in graph.output[-len(node.output) :]])
        return [
            Trait(
                dtype=max(trait.dtype for trait in alternatives),
                whole=all(trait.whole for trait in alternatives),
                rounded=any(trait.rounded for trait in alternatives),
                is_tensor=all(trait.is_tensor for trait in alternatives) and node.op_type != "SequenceMap",
            )
            for alternatives in zip(*branches, strict=False)
        ]

    def _result_types(self, node: onnx.NodeProto, traits: Traits) -> list[int]:
        """Reads the results' types from the operator's signature. ONNX's inference stops at an unknown operator."""
        given = [traits.get(name, UNKNOWN).dtype for name in node.input]
        first_float = next((dtype for dtype in given if dtype in FLOAT_BITS), TensorProto.UNDEFINED)
        stated = next((own for name, own in attributes(node).items() if name in ("to", "dtype", "output_dtype")), 0)
        if node.op_type == "ConstantOfShape":
            return [next((value.data_type for value in attributes(node).values()), TensorProto.FLOAT)]
        if stated or node.op_type == "DequantizeLinear":
            return [stated or first_float] * len(node.output)
        if node.op_type == "QuantizeLinear" or node.op_type.startswith("QLinear"):
            return [TensorProto.UINT8]  # Any whole type will do.
        if (schema := schema_of(node, self.opsets)) is None:
            return [first_float] + [TensorProto.UNDEFINED] * (len(node.output) - 1)
        bound = {formal.type_str: dtype for formal, dtype in zip(schema.inputs, given, strict=False) if dtype}
        found = []
        for position in range(len(node.output)):
            formal = schema.outputs[min(position, len(schema.outputs) - 1)]
            only = _NUMBERED.get(next(iter(formal.types)), 0) if len(formal.types) == 1 else 0
            moved = given[0] if given and operators.only_moves(node) else 0
            found.append(bound.get(formal.type_str) or only or moved)
        return found


def _constant(tensor: onnx.TensorProto) -> Trait:
    whole = tensor.data_type in _INTEGERS or tensor.doc_string == WHOLE
    if tensor.data_type in FLOAT_BITS and not external_place(tensor):
        whole = is_whole(onnx.numpy_helper.to_array(tensor))
    return Trait(tensor.data_type, fixed=True, whole=whole, dims=tuple(tensor.dims))
