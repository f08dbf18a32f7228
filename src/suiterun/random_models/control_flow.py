"""If and Loop. Their subgraphs are short, and read the values around them."""

from suiterun.random_models import reductions, unary
from suiterun.random_models.builder import Builder, Subgraph
from suiterun.random_models.operators import Operator
from suiterun.random_models.values import EXACT, FLOATS, LONG_INTEGERS, ZERO_TO_ONE, Span, Value

# These keep a value's type and shape, and never make its magnitude larger than 1 or than it was.
_STEADY_NAMES = ("Abs", "Neg", "Relu", "Sigmoid", "Sin", "Softmax", "Tanh")
_STEADY = [operator for operator in (*unary.OPERATORS, *reductions.OPERATORS) if operator.name in _STEADY_NAMES]
_TRIPS = (0, 0, 1, 2, 3, 4)


def _steady(graph: Builder, x: Value) -> Value:
    fitting = [own for own in _STEADY if own.name in graph.allowed and own.accepts(x, graph.opset)]
    return graph.chance.one_of(fitting).add_to(graph, x) if fitting else graph.add("Identity", [x])


def branch(graph: Builder, name: str, x: Value) -> Value:
    is_fixed = graph.chance.happens(0.25)  # Compilers then fold the If away.
    condition = graph.constant(graph.chance.happens(), "bool") if is_fixed else graph.new_input("bool", ())

    def side() -> Subgraph:
        start = len(graph.nodes)
        result = _steady(graph, x)
        return graph.enclose(start, [], [_steady(graph, result) if graph.chance.happens(0.3) else result])

    then, otherwise = side(), side()
    span = then.outputs[0].span.joined(otherwise.outputs[0].span)
    sides = {"then_branch": then, "else_branch": otherwise}
    return graph.add(name, [condition], dict(sides), dtype=x.dtype, shape=x.shape, span=span)


def loop(graph: Builder, name: str, x: Value) -> Value:
    chance, start, prefix = graph.chance, len(graph.nodes), f"body_{graph.nodes_made + 1}"
    trips, may_start = chance.one_of(_TRIPS), chance.happens(0.85)
    span = Span.up_to(max(x.span.magnitude, 1) * (trips + 1))
    turn = Value(f"{prefix}_turn", "int64", (), Span(0, trips), EXACT)
    goes_on = Value(f"{prefix}_goes_on", "bool", (), ZERO_TO_ONE, EXACT)
    carried = Value(f"{prefix}_carried", x.dtype, x.shape, span, frozenset())
    result = _steady(graph, carried)
    if "Add" in graph.allowed and chance.happens():
        result = graph.add("Add", [result, x], span=span)
    outputs = [graph.add("Identity", [goes_on]), result]
    # With no trips, ONNX leaves the shape of a scan output open.
    if has_scan := trips > 0 and may_start and x.rank < 4 and chance.happens(0.4):
        outputs.append(graph.add("Identity", [result]))
    body = graph.enclose(start, [turn, goes_on, carried], outputs)
    operands = [graph.constant(trips), graph.constant(may_start, "bool"), x]
    last = graph.add(name, operands, {"body": body}, dtype=x.dtype, shape=x.shape, span=span)
    if has_scan:
        graph.add_output(x.dtype, (trips, *x.shape), span)
    return last


def is_small(x: Value) -> bool:
    return x.span.magnitude <= 10


OPERATORS = [
    Operator("If", branch, FLOATS + LONG_INTEGERS, takes=is_small, weight=6),
    Operator("Loop", loop, FLOATS + LONG_INTEGERS, takes=is_small, weight=6),
]
