"""Finds the ArgMax, ArgMin and TopK nodes whose results are a graph's outputs."""

import onnx

from suiterun.models.nodes import attributes
from suiterun.models.rounding.operators import KEEPING_SHAPE, RESHAPING
from suiterun.tensors.rankings import Ranking


def rankings_in(graph: onnx.GraphProto) -> tuple[Ranking, ...]:
    producers = {name: node for node in graph.node for name in node.output}

    def outputs_by_origin(through: frozenset[str]) -> dict[str, str]:
        found = {}
        for output in graph.output:
            origin = output.name
            for _ in graph.node:  # A damaged graph may have a cycle.
                if origin not in producers or producers[origin].op_type not in through:
                    break
                origin = producers[origin].input[0]
            found[origin] = output.name
        return found

    same_shape, same_order = outputs_by_origin(KEEPING_SHAPE), outputs_by_origin(KEEPING_SHAPE | RESHAPING)
    rankings = []
    for node in graph.node:
        if node.op_type not in ("TopK", "ArgMax", "ArgMin"):
            continue
        given = attributes(node)
        if node.op_type != "TopK":
            indices = same_order.get(node.output[0])
            rankings.append(Ranking(node.output[0], indices, None, given.get("axis", 0), node.op_type == "ArgMax"))
        elif len(node.output) == 2:
            values, indices = (same_shape.get(name) for name in node.output)
            largest, in_any_order = bool(given.get("largest", 1)), not given.get("sorted", 1)
            axis = given.get("axis", -1)
            rankings.append(Ranking(node.output[1], indices, values, axis, largest, in_any_order, any_of_a_tie=True))
    return tuple(ranking for ranking in rankings if ranking.indices or ranking.values)
