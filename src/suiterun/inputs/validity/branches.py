"""A graph's If nodes: which can go either way, the inputs that decide, and a variant that tells how they went."""

import itertools
import math
from collections import ChainMap
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from suiterun.backends.weights import all_nodes, subgraphs
from suiterun.graph.nodes import reads_of
from suiterun.graph.operators import CONTROL_FLOW, READING_SHAPES
from suiterun.graph.outline import Outline, flattened
from suiterun.graph.reading import load_graph
from suiterun.tensors.protos import as_text, value_type
from suiterun.tensors.types import ValueType, integer_bounds, is_float

_MOST_SELECTIONS = 8


class Test(NamedTuple):
    """An input is compared with a number."""

    input: str
    number: float
    for_equality: bool


def varying_ifs(outline: Outline) -> dict[int, str]:
    """Returns the If nodes whose condition varies with the inputs' values or free sizes, by their number among all."""
    graph, found, numbers = outline.model().graph, {}, itertools.count()
    inputs = {value.name: value_type(value.type) for value in graph.input}
    fed = set(outline.inputs) - outline.weights - {tensor.name for tensor in graph.initializer}

    def has_fixed_shape(name: str) -> bool:
        kind = inputs.get(name) or outline.types[0].get(name)  # An input's type needs no inference, which is slow.
        return kind is not None and kind.has_fixed_shape

    def walk(nodes: Iterable[onnx.NodeProto], varies: ChainMap[str, bool]) -> None:
        for node in nodes:
            op, operands = node.op_type, node.input[:]
            if op == "If":
                number = next(numbers)
                if varies.get(operands[0]):
                    found[number] = _label_of(node)
            for inner in subgraphs(node) if op in CONTROL_FLOW else ():
                own = {tensor.name: False for tensor in inner.initializer} | {value.name: True for value in inner.input}
                walk(inner.node, varies.new_child(own))
            does_vary = op in CONTROL_FLOW or any(map(varies.get, filter(None, operands)))
            if does_vary and op in READING_SHAPES:
                does_vary = not has_fixed_shape(operands[0])
            for name in node.output[:]:
                varies[name] = does_vary

    walk(graph.node, ChainMap(dict.fromkeys(fed, True)))
    return found


def _label_of(node: onnx.NodeProto) -> str:
    return f"the If node {as_text(node.name)}" if node.name else f"the If node that makes {as_text(node.output[0])}"


def selections_for(tests: list[Test], types: dict[str, ValueType]) -> tuple[dict[str, float], ...]:
    """Chooses values on each side of the number that an input is tested against. Up to three inputs are combined."""
    sides: dict[str, list[float]] = {}
    for test in tests:
        if (kind := types.get(test.input)) and kind.dtype not in (None, "string") and not kind.wrappers:
            sides.setdefault(test.input, []).extend(_sides(test, kind.dtype or ""))
    chosen = {name: list(dict.fromkeys(values)) for name, values in sides.items() if values}
    alone = [{name: value} for name, values in chosen.items() for value in values]
    together = itertools.islice(itertools.product(*chosen.values()), _MOST_SELECTIONS)
    return tuple([dict(zip(chosen, values, strict=True)) for values in together] if 0 < len(chosen) <= 3 else alone)


def _sides(test: Test, dtype: str) -> list[float]:
    if dtype == "bool":
        return [0, 1]
    number = test.number
    sides = [number, number + 1, number - 1] if test.for_equality else [number - 1, number + 1]
    if not is_float(dtype):
        low, high = integer_bounds(dtype)
        sides = [math.floor(side) for side in sides if low <= side <= high]
        sides += [math.floor(number)] if len(sides) < 2 and low <= number <= high else []
    return sides[:2]


def tell_branches(path: str) -> onnx.ModelProto:
    """Returns a model whose one output counts how often each If, in the order of `all_nodes`, took each branch."""
    model = flattened(load_graph(path))
    counter = _Counter(sum(node.op_type == "If" for node in all_nodes(model.graph.node)))
    counts = counter.add_to(model.graph)
    del model.graph.output[:]
    model.graph.output.append(counter.described(counts))
    _prune(model.graph)
    read = {name for node in model.graph.node for name in reads_of(node)}
    _keep(model.graph.input, [value.name in read for value in model.graph.input])
    return model


class _Counter:
    def __init__(self, ifs: int) -> None:
        self._ifs, self._numbers, self._names = ifs, itertools.count(), itertools.count()

    def described(self, name: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [self._ifs, 2])

    def add_to(self, graph: onnx.GraphProto, taken: tuple[int, int] | None = None, carried: str = "") -> str:
        """Returns the name of the graph's counts."""
        parts = [name for node in list(graph.node) for name in self._of_node(node, graph)]
        own = np.zeros((self._ifs, 2), np.float32)
        if taken:
            own[taken] = 1
        parts += filter(None, [self._constant(graph, own), carried])
        graph.node.append(helper.make_node("Sum", parts, [self._name()]))
        return str(graph.node[-1].output[0])

    def _of_node(self, node: onnx.NodeProto, graph: onnx.GraphProto) -> Iterator[str]:
        if not any(inner.op_type == "If" for inner in all_nodes([node])):
            return
        name = self._name()
        if node.op_type == "If":
            number = next(self._numbers)
            for item in node.attribute:
                counts = self.add_to(item.g, (number, int(item.name == "else_branch")))
                item.g.output.append(self.described(counts))
            node.output.append(name)
        elif node.op_type in ("Loop", "Scan"):  # The counts become the first of the values that it carries.
            [body], carried, is_loop = subgraphs(node), self._name(), node.op_type == "Loop"
            node.input.extend([""] * (2 * is_loop - len(node.input)))
            node.input.insert(2 * is_loop, self._constant(graph, np.zeros((self._ifs, 2), np.float32)))
            body.input.insert(2 * is_loop, self.described(carried))
            body.output.insert(is_loop, self.described(self.add_to(body, carried=carried)))
            node.output.insert(0, name)
        else:
            raise ValueError(f"the branches inside {node.op_type} cannot be counted")
        yield name

    def _constant(self, graph: onnx.GraphProto, values: np.typing.NDArray[np.float32]) -> str:
        name = self._name()
        graph.node.insert(0, helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(values)))
        return name

    def _name(self) -> str:
        return f"branches/{next(self._names)}"


def _prune(graph: onnx.GraphProto) -> None:
    """Cuts a graph down to what its outputs need, so that a branch runs only where a later condition needs it."""
    needed, kept = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        wanted = [name in needed for name in node.output]
        kept.append(any(wanted))
        if node.op_type == "If" and any(wanted):
            _keep(node.output, wanted)
            for branch in subgraphs(node):
                _keep(branch.output, wanted)
                _prune(branch)
        needed.update(reads_of(node) if any(wanted) else ())
    _keep(graph.node, kept[::-1])
    _keep(graph.initializer, [tensor.name in needed for tensor in graph.initializer])
    graph.ClearField("value_info")


def _keep(items: Any, wanted: list[bool]) -> None:
    for position in reversed(range(len(items))):
        if not wanted[position]:
            del items[position]
