"""Rewrites a quantized graph so that it computes in floats, and rounds nothing.

A tensor that was quantized then holds the real values from before that. Every form becomes plain operators: QDQ,
QOperator, dynamic int8 and weights in blocks.
"""

from collections import ChainMap, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.helper import make_node

from suiterun.backends.weights import subgraphs
from suiterun.conversion.narrow_weights import (
    CannotUndo,
    NarrowWeight,
    Quantization,
    from_blocks,
    read_tensor,
    unpacked_rows,
)
from suiterun.conversion.restoring import Restorer
from suiterun.graph.nodes import attributes, constant_of, in_execution_order, reads_of
from suiterun.graph.operators import REARRANGING, RESHAPING, names
from suiterun.tensors.types import Array

_MOVING = RESHAPING | REARRANGING | names("DepthToSpace Identity MaxPool Resize SpaceToDepth")
_UNARY = names("AveragePool GlobalAveragePool LeakyRelu Sigmoid Softmax")
#: For each QOperator: where each operand's values, scale and zero point begin, and where its result's scale is.
_QOPERATORS = {
    **{f"QLinear{op}": ((0,), 3) for op in _UNARY},
    **dict.fromkeys(names("QLinearAdd QLinearConv QLinearMatMul QLinearMul"), ((0, 3), 6)),
    "QGemm": ((0, 3), 7),
    "QLinearWhere": ((1, 4), 7),
}
_OF_QOPERATORS_ONLY = ("channels_last", "opset", "accuracy_level")


class Range(NamedTuple):
    """What a statically quantized activation can hold."""

    tensor: str
    low: float
    high: float
    step: float


class Dequantizer:
    """Rewrites one model in place. With no `restorer`, its weights stay packed, and only its activations change."""

    def __init__(self, folder: str, restorer: Restorer | None) -> None:
        self._folder, self._restorer = folder, restorer
        self.ranges: list[Range] = []  # Those of the main graph.
        self._constants: ChainMap[str, onnx.TensorProto] = ChainMap()
        self._weights: ChainMap[tuple[object, ...], str] = ChainMap()  # The float tensor for each narrow one.
        self._real: dict[str, Quantization | None] = {}  # What each quantized tensor had. None where it was dynamic.
        self._producers: dict[str, onnx.NodeProto] = {}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._scaled: dict[str, str] = {}  # The result of a Mul that a product has taken over, to the product.
        self._nodes: list[onnx.NodeProto] = []
        self._made: dict[str, onnx.NodeProto] = {}  # The new graph's node for each tensor.
        self._graph = onnx.GraphProto()
        self._names = 0

    def rewrite(self, graph: onnx.GraphProto) -> None:
        """Raises CannotUndo."""
        outer = self._constants, self._weights, self._nodes, self._graph
        self._constants = self._constants.new_child({tensor.name: tensor for tensor in graph.initializer})
        self._weights, self._nodes, self._graph = self._weights.new_child(), [], graph
        in_execution_order(graph)
        for node in graph.node:
            for name in node.input:
                self._readers[name].append(node)
            self._producers.update(dict.fromkeys(node.output, node))
        for node in graph.node:
            self._rewrite_node(node)
        if quantized := [value.name for value in graph.output if value.name in self._real]:
            raise CannotUndo(f"its output {quantized[0]} is quantized")
        rewritten = onnx.GraphProto(node=self._nodes)
        del graph.node[:], graph.value_info[:]
        graph.node.extend(rewritten.node)
        self._constants, self._weights, self._nodes, self._graph = outer

    def _rewrite_node(self, node: onnx.NodeProto) -> None:
        for inner in subgraphs(node):
            self.rewrite(inner)
        if node.output and (value := constant_of(node)) is not None:
            self._constants[node.output[0]] = value
        before = len(self._nodes)
        self._replace(node, [*node.input, *[""] * 12])
        if len(self._nodes) > before:
            return
        if node.op_type in _MOVING and node.input[0] in self._real:
            self._real.update(
                dict.fromkeys(node.output[:1] if node.op_type == "MaxPool" else node.output, self._real[node.input[0]])
            )
        elif node.op_type not in ("Shape", "Size") and not self._real.keys().isdisjoint(node.input):
            raise CannotUndo(f"it has a {node.op_type} of quantized values")
        self._append(node)

    def _replace(self, node: onnx.NodeProto, operands: list[str]) -> None:
        """Adds the nodes that stand for this one, if it is quantized."""
        op, given = node.op_type, attributes(node)
        if op == "QuantizeLinear" and operands[0] not in self._constants:
            self._quantize(operands[0], self._quantization(operands[1:3], given), node.output[0])
        elif op == "DequantizeLinear" and (operands[0] in self._real or self._origin(operands[0])):
            reader = next(iter(self._readers[node.output[0]]), None)
            self._add("Identity", self._float(operands[:3], given, reader), output=node.output[0])
        elif op == "DynamicQuantizeLinear":
            self._real[self._add("Identity", operands[0], output=node.output[0])] = None
            self._constant(np.float32(1), node.output[1])
            self._constant(np.uint8(0), node.output[2])
        elif op in _QOPERATORS or op == "QLinearConcat":
            self._qoperator(node, operands, given)
        elif op in ("MatMulInteger", "ConvInteger") and operands[0] in self._real:
            self._integer_product(node, operands)
        elif op == "Mul" and node.output[0] in self._scaled:
            self._add("Identity", self._scaled[node.output[0]], output=node.output[0])
        elif op == "MatMulNBits":
            self._in_blocks(node, operands, given)
        elif op == "GatherBlockQuantized" and self._restorer:
            self._table_in_blocks(node, operands, given)
        else:
            self._fused(node, operands)

    def _quantize(self, real: str, quantization: Quantization, output: str) -> None:
        """Hands real values on. A quantizer drops a Relu or a Clip whose work its range does, so that comes back."""
        low, high = quantization.bounds(getattr(quantization.zero_point, "dtype", np.dtype(np.uint8)))
        step, (least, most) = float(quantization.scale.max()), self._clamp_after(real) or (-np.inf, np.inf)
        if least - step <= low and high <= most + step:
            for op, bound in (("Max", least), ("Min", most)):
                real = self._add(op, real, self._constant(np.float32(bound))) if np.isfinite(bound) else real
        self._real[self._add("Identity", real, output=output)] = quantization
        if len(self._constants.maps) == 2:
            self.ranges.append(Range(output, low, high, step))

    def _clamp_after(self, real: str) -> tuple[float, float] | None:
        layer, restorer = self._made.get(real), self._restorer
        if not (layer and restorer and restorer.sources):
            return None
        read = (self._weight_behind(name) for name in layer.input[1:2])
        return restorer.sources.clamp_after(layer.op_type, next((restorer.source_of.get(name) for name in read), None))

    def _weight_behind(self, name: str) -> str:
        handed_on = self._made.get(name)
        return handed_on.input[0] if handed_on and handed_on.op_type == "Identity" else name

    def _float(self, triple: Sequence[str], given: dict[str, Any], reader: onnx.NodeProto | None) -> str:
        """Returns the real values that a quantized tensor stands for. `triple` has it, its scale and its zero."""
        stored, *parts = triple
        if stored not in self._real:
            return self._weight(stored, self._quantization(parts, given), reader)
        if (written := self._real[stored]) is None:
            return stored
        read = self._quantization(parts, given)
        zeros = [
            np.float32(0) if own.zero_point is None else own.zero_point.astype(np.float32) for own in (written, read)
        ]
        if np.array_equal(written.scale.ravel(), read.scale.ravel()) and not np.any(zeros[0] - zeros[1]):
            return stored
        ratio, shift = read.scale / written.scale, (zeros[0] - zeros[1]) * read.scale  # That is a fault, so it stays.
        return self._add("Add", self._add("Mul", stored, self._constant(ratio)), self._constant(shift))

    def _origin(self, name: str) -> str | None:
        """Returns the constant whose values a tensor only rearranges, or rounds."""
        while name not in self._constants:
            if not (node := self._producers.get(name)) or node.op_type not in (*_MOVING, "QuantizeLinear"):
                return None
            name = node.input[0]
        return name

    def _weight(self, name: str, quantization: Quantization, reader: onnx.NodeProto | None) -> str:
        if self._origin(name) is None:
            raise CannotUndo(f"{name} holds quantized values that are neither weights nor rounded activations")
        if not self._restorer:
            return self._decoded_in_each_run(name, quantization)
        if name not in self._constants and (node := self._producers[name]).op_type != "QuantizeLinear":
            if quantization.scale.size > 1:
                raise CannotUndo(f"the weights of {name} are rearranged before their scales apply")
            return self._like(
                node, node.op_type, [self._weight(node.input[0], quantization, node), *node.input[1:]], []
            )
        key = name, *(own.tobytes() for own in (quantization.scale, quantization.zero_point) if own is not None)
        if key not in self._weights:
            self._weights[key] = self._restored(quantization.decoded(name, reader, self._stored(name)))
        return self._weights[key]

    def _decoded_in_each_run(self, name: str, quantization: Quantization) -> str:
        """Adds the arithmetic that decodes a weight. An old opset's DequantizeLinear takes only one scale."""
        parts = [own for own in (quantization.zero_point, quantization.scale) if own is not None]
        if quantization.block:
            layout: dict[str, Any] = {"axis": quantization.axis, "block_size": quantization.block}
            return self._add("DequantizeLinear", name, *map(self._constant, parts[::-1]), **layout)
        shape, real = (
            tuple(self._constants[self._origin(name) or ""].dims),
            self._add("Cast", name, to=onnx.TensorProto.FLOAT),
        )
        for op, part in zip(("Sub", "Mul")[-len(parts) :], parts, strict=True):
            real = self._add(op, real, self._constant(quantization.along(part, shape)))
        return real

    def _stored(self, name: str) -> Array:
        """Returns a weight's quantized values. A file may hold them as floats, and round them when it is loaded."""
        if name in self._constants:
            return self._array(name)
        node = self._producers[name]
        real, own = self._array(node.input[0]), self._quantization(node.input[1:], attributes(node))
        zero = np.array(0, np.uint8) if own.zero_point is None else own.zero_point
        low, high = Quantization(np.array(1)).bounds(zero.dtype)
        rounded: Array = (real / own.along(own.scale, real.shape)).round() + own.along(zero, real.shape)
        return rounded.clip(low, high).astype(zero.dtype)

    def _restored(self, weight: NarrowWeight) -> str:
        assert self._restorer
        self._graph.initializer.append(tensor := self._restorer.restore(weight, self._new_name()))
        return str(tensor.name)

    def _qoperator(self, node: onnx.NodeProto, operands: list[str], given: dict[str, Any]) -> None:
        op = node.op_type.removeprefix("QLinear").removeprefix("Q")
        starts, result = _QOPERATORS.get(node.op_type) or (tuple(range(2, len(node.input), 3)), 0)
        axis = {"axis": 0 if op == "Conv" or given.get("transB") else -1}
        floats = [self._float(operands[start : start + 3], axis, node) for start in starts]
        if op in ("Conv", "Gemm") and (bias := operands[8 if op == "Conv" else 6]):
            scale = self._array(operands[1]) * self._array(operands[4]) * np.float32(given.get("alpha", 1))
            floats.append(self._weight(bias, Quantization(scale, axis=-1), node))
        if given.get("channels_last"):
            raise CannotUndo(f"its {node.op_type} has the channels last")
        real = self._like(node, op, operands[:1] * (op == "Where") + floats, [])
        if operands[result]:
            self._quantize(real, self._quantization(operands[result : result + 2], {}), node.output[0])
        else:
            self._add("Identity", real, output=node.output[0])

    def _integer_product(self, node: onnx.NodeProto, operands: list[str]) -> None:
        """Turns a product of integers, and the Mul that scales its result, into one product of real values."""
        op = node.op_type.removesuffix("Integer")
        scaling, scales = self._scaling_of(node)
        if operands[1] in self._real:
            right = operands[1]
        else:
            right = self._weight(
                operands[1], self._quantization([scales[1], operands[3]], {"axis": -1 if op == "MatMul" else 0}), node
            )
        left = self._float([operands[0], scales[0], operands[2]], {}, node)
        self._like(node, op, [left, right], node.output)
        self._scaled[scaling] = node.output[0]

    def _scaling_of(self, product: onnx.NodeProto) -> tuple[str, list[str]]:
        """Follows an integer product through its Cast, to the Mul by its two operands' scales."""
        casts = self._readers[product.output[0]]
        following = self._readers[casts[0].output[0]] if [own.op_type for own in casts] == ["Cast"] else []
        others = [name for own in following if own.op_type == "Mul" for name in own.input if name != casts[0].output[0]]
        if (
            len(following) != 1
            or not others
            or (both := self._producers.get(others[0])) is None
            or both.op_type != "Mul"
        ):
            raise CannotUndo(f"the result of its {product.op_type} is not scaled in the usual way")
        return following[0].output[0], sorted(both.input, key=lambda name: name in self._constants)

    def _fused(self, node: onnx.NodeProto, operands: list[str]) -> None:
        """Takes apart the quantized operators that ONNX Runtime's optimizer fuses."""
        op, columns = node.op_type, {"axis": -1}
        if op == "DynamicQuantizeMatMul":
            left, right, bias = operands[0], self._float(operands[1:4], columns, node), operands[4]
        elif op == "MatMulIntegerToFloat":
            left, right = (self._float(operands[side:6:2], columns, node) for side in (0, 1))
            bias = operands[6]
        elif op == "QAttention":
            left, right = self._float(operands[0:7:3], columns, node), self._float(operands[1:8:3], columns, node)
            self._like(
                node, "Attention", [left, right, operands[2], operands[5], operands[8]], node.output, node.domain
            )
            return
        elif op.startswith(("DynamicQuantize", "QLinear")):
            raise CannotUndo(f"it has a {op}")
        else:
            return
        self._product(node, left, right, bias)

    def _product(self, node: onnx.NodeProto, left: str, right: str, bias: str) -> None:
        product = self._add("MatMul", left, right, output="" if bias else node.output[0], name=node.name)
        if bias:
            self._add("Add", product, bias, output=node.output[0])

    def _in_blocks(self, node: onnx.NodeProto, operands: list[str], given: dict[str, Any]) -> None:
        if not self._restorer:
            if given.get("accuracy_level", 0) > 1:
                self._like(node, node.op_type, list(node.input), node.output, node.domain)
            return
        if operands[4]:
            raise CannotUndo("its MatMulNBits has reordered weights, as GPTQ makes them")
        weight = from_blocks(node, given, [self._array(name) if name else None for name in operands[1:4]])
        self._product(node, operands[0], self._restored(weight), operands[5])

    def _table_in_blocks(self, node: onnx.NodeProto, operands: list[str], given: dict[str, Any]) -> None:
        stored, bits = self._array(operands[0]), given.get("bits", 4)
        layout = {"axis": given.get("quantize_axis", 1), "block_size": given.get("block_size", 128)}
        own = self._quantization(operands[2:4], layout)
        if stored.dtype == np.uint8:
            zeros = np.array(1 << (bits - 1)) if own.zero_point is None else unpacked_rows(own.zero_point, bits)
            stored, own = unpacked_rows(stored, bits), own._replace(zero_point=zeros)
        table = self._restored(own.decoded(operands[0], node, stored))
        self._add("Gather", table, operands[1], output=node.output[0], name=node.name, axis=given.get("gather_axis", 0))

    def _quantization(self, parts: Sequence[str], given: dict[str, Any]) -> Quantization:
        scale, zero_point, *_ = (*parts, "")
        zeros = self._array(zero_point) if zero_point else None
        return Quantization(self._array(scale), zeros, given.get("axis", 1), given.get("block_size", 0))

    def _array(self, name: str) -> Array:
        if name not in self._constants:
            raise CannotUndo(f"{name} is computed, where a constant was expected")
        return read_tensor(self._constants[name], self._folder)

    def _like(self, node: onnx.NodeProto, op: str, operands: list[str], outputs: Any, domain: str = "") -> str:
        """Adds a node with the name and the attributes of another, and returns its first result."""
        while not operands[-1]:
            operands.pop()
        added = make_node(op, operands, outputs or [self._new_name()], node.name, domain=domain)
        added.attribute.extend(item for item in node.attribute if item.name not in _OF_QOPERATORS_ONLY)
        return self._append(added)

    def _constant(self, value: Array | np.generic, output: str = "") -> str:
        return self._add("Constant", output=output, value=onnx.numpy_helper.from_array(np.array(value)))

    def _add(self, op: str, *operands: str, output: str = "", **settings: Any) -> str:
        return self._append(make_node(op, operands, [output or self._new_name()], **settings))

    def _append(self, node: onnx.NodeProto) -> str:
        self._nodes.append(node)
        self._made.update(dict.fromkeys(node.output, node))
        return str(node.output[0])

    def _new_name(self) -> str:
        self._names += 1
        return f"suiterun/undone/{self._names}"


def without_unused(graph: onnx.GraphProto) -> None:
    """Removes the nodes and the weights that no output needs, such as the quantized ones."""
    needed, kept = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            for inner in subgraphs(node):
                without_unused(inner)
            kept.append(node)
            needed.update(reads_of(node))
    rewritten = onnx.GraphProto(node=kept[::-1])
    del graph.node[:]
    graph.node.extend(rewritten.node)
    unused = {tensor.name for tensor in graph.initializer} - needed
    for values in (graph.initializer, graph.input):
        for position in reversed(range(len(values))):
            if values[position].name in unused:
                del values[position]
