"""Rewrites a quantized graph so that it rounds no activation. Its weights keep the values that they have."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto
from onnx.helper import make_node

from suiterun.backends.weights import all_nodes, subgraphs
from suiterun.graph.facts import Model
from suiterun.graph.nodes import in_execution_order, node_label
from suiterun.graph.opening import open_model
from suiterun.graph.operators import REARRANGING, RESHAPING, activation_precision
from suiterun.graph.reading import load_graph
from suiterun.graph.weight_copies import DerivedModels
from suiterun.storage.cache import Cache

_MOVING = RESHAPING | REARRANGING | {"Identity", "MaxPool"}


class ExactActivations(NamedTuple):
    model: Model
    first_dynamic: str  # The first node that quantized dynamically, or an empty string.


def with_exact_activations(model: Model, files: DerivedModels, cache: Cache) -> ExactActivations | None:
    """Returns the rewritten file, or None if it rounds no activation. A graph of an unusual form may not load."""
    proto = load_graph(model.file.path)
    nodes = list(enumerate(all_nodes(proto.graph.node)))
    dynamic = [f"{node_label(node, at)} ({node.op_type})" for at, node in nodes if node.op_type.startswith("DynamicQ")]
    rewriter = _Rewriter()
    rewriter.rewrite(proto.graph)
    if not (rewriter.has_changed or dynamic):
        return None
    files.copy_weights(model.file.companions)
    return ExactActivations(open_model(files.save(proto.SerializeToString()), cache), next(iter(dynamic), ""))


class _Rewriter:
    def __init__(self) -> None:
        self.has_changed = False
        self._floats: set[str] = set()  # Tensors that were quantized, and now hold the values from before that.
        self._added: list[onnx.NodeProto] = []
        self._names = 0

    def rewrite(self, graph: onnx.GraphProto) -> None:
        in_execution_order(graph)
        weights, nodes = {tensor.name for tensor in graph.initializer}, []
        for node in graph.node:
            for inner in subgraphs(node):
                self.rewrite(inner)
            self._added = []
            if node.input and node.input[0] not in weights and self._replace(node):
                self.has_changed, self._added[-1].name = True, node.name
            nodes += self._added or [node]
        rewritten = onnx.GraphProto(node=nodes)
        del graph.node[:], graph.value_info[:]
        graph.node.extend(rewritten.node)

    def _replace(self, node: onnx.NodeProto) -> bool:
        """Adds the nodes that stand for this one, and returns whether there are any."""
        op, operands = node.op_type, [*node.input, *[""] * 12]
        is_fed_floats = not self._floats.isdisjoint(operands[:2])
        if op == "DynamicQuantizeLinear":
            self._constant(np.float32(1), node.output[1])
            self._constant(np.uint8(0), node.output[2])
        if op in ("DynamicQuantizeLinear", "QuantizeLinear"):
            self._floats.add(self._add("Identity", operands[0], output=node.output[0]))
        elif op == "DequantizeLinear" and operands[0] in self._floats:
            self._add("Identity", operands[0], output=node.output[0])
        elif op in _MOVING and operands[0] in self._floats:
            self._floats.update(node.output)
        elif op in ("MatMulInteger", "ConvInteger") and is_fed_floats:
            sides = [self._centred(operands[side], operands[side + 2]) for side in (0, 1)]
            self._like(node, op.removesuffix("Integer"), sides)
        elif op == "DynamicQuantizeMatMul":
            self._scaled_product(node, operands[0], operands[1], operands[3], operands[2:3], operands[4])
        elif op == "MatMulIntegerToFloat" and is_fed_floats:
            left = self._centred(operands[0], operands[4])
            self._scaled_product(node, left, operands[1], operands[5], operands[2:4], operands[6])
        elif op == "QAttention" and is_fed_floats:
            weights = self._add("Mul", self._centred(operands[1], operands[7]), operands[4])
            self._like(node, "Attention", [operands[0], weights, operands[2], operands[5], operands[8]])
        elif activation_precision(node):
            self._like(node, op, list(node.input), without="accuracy_level")
        return bool(self._added)

    def _scaled_product(
        self, node: onnx.NodeProto, left: str, right: str, zero_point: str, scales: list[str], bias: str
    ) -> None:
        result = self._add("MatMul", left, self._centred(right, zero_point))
        for scale in scales:
            result = self._add("Mul", result, scale)
        self._add(*(("Add", result, bias) if bias else ("Identity", result)), output=node.output[0])

    def _centred(self, name: str, zero_point: str) -> str:
        """Returns quantized values as floats, less their zero point."""
        if name in self._floats:
            return name
        floats = [self._add("Cast", own, to=TensorProto.FLOAT) for own in (name, zero_point) if own]
        return self._add("Sub", *floats) if zero_point else floats[0]

    def _like(self, node: onnx.NodeProto, op: str, operands: list[str], without: str = "") -> None:
        while not operands[-1]:
            operands.pop()
        self._added.append(make_node(op, operands, node.output, domain=node.domain))
        self._added[-1].attribute.extend(item for item in node.attribute if item.name != without)

    def _constant(self, value: np.generic, output: str) -> None:
        self._add("Constant", output=output, value=onnx.numpy_helper.from_array(np.array(value)))

    def _add(self, op: str, *operands: str, output: str = "", **settings: Any) -> str:
        self._names += 1
        self._added.append(make_node(op, operands, [output or f"suiterun/exact/{self._names}"], **settings))
        return str(self._added[-1].output[0])
