"""Follows each input's values through a graph and its subgraphs, to the operands that take only some values."""

import math
from collections import ChainMap
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from msgspec.structs import replace

from suiterun.backends.weights import external_place, subgraphs
from suiterun.graph import operators
from suiterun.graph.nodes import attributes, constant_of, domain_of, opsets_of
from suiterun.graph.outline import Outline
from suiterun.inputs.validity.branches import Test, selections_for, varying_ifs
from suiterun.inputs.validity.operands import OPERANDS, Rule, is_undefined_cast
from suiterun.inputs.validity.reach import ZERO_POINTS, Reaches
from suiterun.inputs.validity.trees import splits_in
from suiterun.spec.uses import Operand, Route, Use, Uses
from suiterun.tensors.protos import DTYPE_NAMES, as_text
from suiterun.tensors.types import ValueType, is_float

_INTACT = operators.KEEPING_SHAPE | operators.RESHAPING | {"OptionalGetElement"}
_IN_PART = operators.REARRANGING | {"Compress", "GatherElements", "GatherND", "ReduceMax", "ReduceMin"}
_ORDERINGS = {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_SUMS = {"ReduceSum", "ReduceMean"}
_LOGIC = {"And", "Not", "Or", "Xor"}
_NARROW = ("float16", "float8", "float6", "float4")
_UNKNOWN = ValueType(None, None)
_MOST_ROUTES = 16


class _Flow(NamedTuple):
    """How a tensor comes from the inputs."""

    routes: tuple[Route, ...] = ()
    moved: frozenset[str] = frozenset()  # The inputs whose own values it may hold.
    computed: frozenset[str] = frozenset()  # Those from whose values it is computed.
    is_constant: bool = True
    tests: tuple[Test, ...] = ()  # Of inputs, on which a boolean depends.
    summed: tuple[Route, ...] = ()  # Those of the tensor that it is the sum of.
    values: Any = None


_Scope = ChainMap[str, _Flow]


def trace(outline: Outline) -> Uses:
    model, inputs, weights, branching = outline.model(), outline.inputs, outline.weights, varying_ifs(outline)
    types, declared = outline.types
    tracer = _Tracer(model, types, declared, branching)
    scope = tracer.with_constants(model.graph, ChainMap())
    for name in inputs:
        given = scope.get(name, _Flow(is_constant=name in weights))
        if not given.is_constant or model.ir_version >= 4:  # An initializer keeps its values, unless it is fed.
            scope[name] = given._replace(routes=(Route(name),), moved=frozenset([name]))
    tracer.walk(model.graph, scope)
    return Uses(
        ruled=tuple(tracer.unguarded()),
        reach={name: tracer.reaches.of(name) for name in inputs},
        has_narrow_floats=any((kind.dtype or "").startswith(_NARROW) for kind in types.values()),
        branching=branching,
        splits=splits_in(model, types, [name for name in inputs if name not in weights]),
        selections=selections_for(tracer.tests, types),
    )


class _Tracer:
    def __init__(
        self,
        model: onnx.ModelProto,
        types: dict[str, ValueType],
        declared: dict[str, ValueType],
        branching: Collection[int],
    ) -> None:
        self.types, self.declared, self.branching = types, declared, branching
        self.opsets = opsets_of(model)
        self.uses: list[Use] = []
        self.reaches = Reaches()
        self.compared: set[str] = set()  # Inputs whose size the graph tests itself.
        self.tests: list[Test] = []
        self._ifs = 0

    def with_constants(self, graph: onnx.GraphProto, outer: _Scope) -> _Scope:
        return outer.new_child({tensor.name: _Flow(values=_small_values(tensor)) for tensor in graph.initializer})

    def walk(self, graph: onnx.GraphProto, scope: _Scope) -> None:
        for node in graph.node:
            flows = [scope.get(name) or _Flow() for name in node.input]
            rules = self._rules(node)
            self._note_uses(node, flows, rules)
            self._note_zero_points(node, flows)
            if node.op_type in operators.CONTROL_FLOW:
                results = self._control_flow(node, flows, scope)
            else:
                results = [self._result(node, flows, rules)] * len(node.output)
            scope.update((name, flow) for name, flow in zip(node.output, results, strict=False) if name)

    def unguarded(self) -> Iterator[Use]:
        """Yields the uses that need a rule. A graph that tests a sign before it takes a logarithm needs none."""
        for use in self.uses:
            operand = use.operands[use.position]
            is_domain = not OPERANDS[use.op][use.position].what and is_float(operand.dtype or "")
            if not (is_domain and all(self._is_guarded(use, route) for route in operand.routes)):
                yield use

    def _is_guarded(self, use: Use, route: Route) -> bool:
        return route.input in self.compared and not use.op.startswith("Cast")

    def _dtype(self, names: Any, position: int = 0) -> str:
        return self.types.get(names[position], _UNKNOWN).dtype or "" if position < len(names) else ""

    def _rules(self, node: onnx.NodeProto) -> dict[int, Rule]:
        if node.op_type.startswith("Cast") and not is_undefined_cast(self._dtype(node.input), self._dtype(node.output)):
            return {}
        return {at: rule for at, rule in OPERANDS.get(_operator(node), {}).items() if at < len(node.input)}

    def _note_uses(self, node: onnx.NodeProto, flows: list[_Flow], rules: dict[int, Rule]) -> None:
        for position, rule in rules.items():
            flow, dtype = flows[position], self._dtype(node.input, position)
            unruled = (flow.moved | flow.computed) - {route.input for route in flow.routes}
            self.reaches.at_rule(node.op_type, rule.what, dtype, flow.moved | flow.computed, unruled)
            if flow.routes:
                operands = tuple(self._operand(name, own) for name, own in zip(node.input, flows, strict=True))
                given = _plain_attributes(node) | ({"to": self._dtype(node.output)} if "Cast" in node.op_type else {})
                declared = tuple(self.declared.get(name, _UNKNOWN).known_sizes for name in node.output)
                self.uses.append(Use(_operator(node), self.opsets.get("", 1), position, operands, given, declared))

    def _note_zero_points(self, node: onnx.NodeProto, flows: list[_Flow]) -> None:
        for position, at in ZERO_POINTS.get(node.op_type, {}).items():
            if at < len(flows) and flows[at].is_constant and np.size(flows[at].values or ()):
                self.reaches.at_zero_point(flows[position].moved, int(np.mean(flows[at].values)))

    def _operand(self, name: str, flow: _Flow) -> Operand:
        kind = self.types.get(name, _UNKNOWN)
        return Operand(as_text(name), kind.dtype, kind.known_sizes, flow.is_constant, flow.values, flow.routes)

    def _result(self, node: onnx.NodeProto, flows: list[_Flow], rules: dict[int, Rule]) -> _Flow:
        op = node.op_type
        if op == "Constant":
            return _Flow(values=None if (value := constant_of(node)) is None else _small_values(value))
        if op in operators.READING_SHAPES:
            return _Flow(is_constant=False)
        bare = _Flow(is_constant=all(own.is_constant for own in flows))
        data = [own for at, own in enumerate(flows) if not (at in rules and rules[at].what)]
        data = data[:1] if op == "CastLike" else data[1:] if op == "Where" else data
        moved, computed = _union(own.moved for own in data), _union(own.computed for own in data)
        if moved or computed:
            sizes = [np.abs(own.values).max(initial=0) for own in data if own.is_constant and own.values is not None]
            self.reaches.at_node(node, self._dtype(node.output), moved, computed, max(sizes, default=0))
        tests = self._tests(op, flows)
        if operators.gives_positions_or_truths(node):
            return bare._replace(tests=tests)
        if not (operators.only_moves(node) or op in _INTACT):
            moved, computed = frozenset(), moved | computed
        values = flows[0].values if op in _INTACT and flows and not is_undefined_cast(*self._cast(node)) else None
        summed = flows[0].routes if op in _SUMS else flows[0].summed if op in _INTACT else ()
        routes = tuple(dict.fromkeys(self._routes(node, flows)))[:_MOST_ROUTES]
        return bare._replace(routes=routes, moved=moved, computed=computed, tests=tests, summed=summed, values=values)

    def _cast(self, node: onnx.NodeProto) -> tuple[str, str]:
        return self._dtype(node.input), self._dtype(node.output)

    def _routes(self, node: onnx.NodeProto, flows: list[_Flow]) -> list[Route]:
        op = node.op_type
        if op in _INTACT:
            truncates = is_undefined_cast(*self._cast(node))
            return [replace(route, truncated=route.truncated or truncates) for route in flows[0].routes]
        if op in _IN_PART or op in ("Concat", "Where"):
            passed = flows if op == "Concat" else flows[1:] if op == "Where" else flows[:1]
            routes = [route for own in passed for route in own.routes]
            unguarded = [route for route in routes if op != "Where" or route.input not in self.compared]
            return [replace(route, intact=route.intact and len(flows) == 1 and op == "Concat") for route in unguarded]
        if op == "Neg":
            return _scaled(flows[0].routes, -1, 0)
        if op in ("Add", "Sub", "Mul", "Div") and len(flows) == 2:
            return _with_a_number(op, flows, is_float(self._dtype(node.output)))
        return []

    def _tests(self, op: str, flows: list[_Flow]) -> tuple[Test, ...]:
        if op in _ORDERINGS:
            self.compared.update(route.input for own in flows for route in own.routes)
        if op in _ORDERINGS or op == "Equal":
            sides = ((own, _number(other)) for own, other in zip(flows, reversed(flows), strict=True))
            return tuple(
                Test(route.input, (number - route.offset) / route.scale, for_equality=op == "Equal")
                for own, number in sides
                if number is not None
                for route in own.routes + own.summed
            )
        if op in _LOGIC:
            return tuple(test for own in flows for test in _as_condition(own))
        return flows[0].tests if op in _INTACT or op in _IN_PART else ()

    def _control_flow(self, node: onnx.NodeProto, flows: list[_Flow], outer: _Scope) -> list[_Flow]:
        if node.op_type == "If":
            if self._ifs in self.branching:
                self.tests += _as_condition(flows[0])
            self._ifs += 1
        results: list[_Flow] = []
        for graph in subgraphs(node):
            scope = self.with_constants(graph, outer)
            for value, flow in zip(reversed(graph.input), reversed(flows), strict=False):
                routes = tuple(replace(route, intact=node.op_type == "Loop" and route.intact) for route in flow.routes)
                scope[value.name] = flow._replace(routes=routes, is_constant=False, values=None)
            if node.op_type == "Loop" and graph.input:
                scope[graph.input[0].name] = _Flow(is_constant=False)
            self.walk(graph, scope)
            results += [scope.get(value.name) or _Flow() for value in graph.output]
        reached = _union(own.moved | own.computed for own in results)
        if node.op_type != "If":  # Each round computes on the last one's results.
            self.reaches.repeated(reached)
        return [_Flow(computed=reached, is_constant=False)] * len(node.output)


def _operator(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node) else node.op_type


def _union(sets: Iterator[frozenset[str]]) -> frozenset[str]:
    return frozenset[str]().union(*sets)


def _as_condition(flow: _Flow) -> tuple[Test, ...]:
    return flow.tests or tuple(Test(route.input, -route.offset / route.scale, True) for route in flow.routes)


def _number(flow: _Flow) -> float | None:
    is_one = flow.values is not None and np.size(flow.values) == 1 and flow.is_constant
    return float(np.ravel(flow.values)[0]) if is_one else None


def _with_a_number(op: str, flows: list[_Flow], is_fraction: bool) -> list[Route]:
    if (number := _number(flows[1])) is not None and (op != "Div" or (is_fraction and number)):
        scale, offset = {"Add": (1, number), "Sub": (1, -number), "Mul": (number, 0)}.get(op) or (1 / number, 0)
        return _scaled(flows[0].routes, scale, offset)
    if (number := _number(flows[0])) is not None and op != "Div":
        return _scaled(flows[1].routes, *{"Add": (1, number), "Sub": (-1, number), "Mul": (number, 0)}[op])
    return []


def _scaled(routes: tuple[Route, ...], scale: float, offset: float) -> list[Route]:
    scaled = [replace(route, scale=route.scale * scale, offset=route.offset * scale + offset) for route in routes]
    return [route for route in scaled if route.scale and math.isfinite(route.scale + route.offset)]


def _plain_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """Returns the attributes that rules read: integers, lists of integers, and strings."""

    def is_plain(value: object) -> bool:
        return all(isinstance(item, int) for item in value) if isinstance(value, list) else isinstance(value, int | str)

    return {name: value for name, value in attributes(node).items() if is_plain(value)}


def _small_values(tensor: onnx.TensorProto) -> Any:
    dtype = DTYPE_NAMES.get(tensor.data_type, "string")
    if math.prod(tensor.dims) > 64 or external_place(tensor) or dtype.startswith(("string", "complex")):
        return None
    values = onnx.numpy_helper.to_array(tensor).astype(np.float64 if is_float(dtype) else np.int64)
    return values.tolist() if np.isfinite(values).all() else None
