"""How the error grows along the graph. It only draws a picture: exposing tensors undoes fusions."""

from collections.abc import Collection

from suiterun.results import Reading
from suiterun.triage.pieces import Pieces
from suiterun.triage.variants import relative_error

_MOST_NODES = 120


def growth(pieces: Pieces, blamed: Collection[str]) -> tuple[Reading, ...]:
    """Of a long graph: nodes at even steps, and those beside the `blamed` ones. Raises NoValues or OutOfTime."""
    graph = pieces.graph
    names = [name for name in pieces.own.names if pieces.knows(name)]
    step = -(-len(names) // _MOST_NODES) or 1
    kept = {*range(0, len(names), step), len(names) - 1}
    for position, name in enumerate(names):
        if graph.labels[graph.producer[name]] in blamed:
            kept |= {position - 1, position}
    chosen = [name for position, name in enumerate(names) if position in kept]
    errors: dict[int, float] = {}
    for chunk in pieces.own.in_chunks(chosen) if len(chosen) > 1 else ():
        own, right = (side.fetch(chunk)[-1] for side in (pieces.own, pieces.right))
        for name in chunk:
            if (error := relative_error(own.get(name), right.get(name))) is not None:
                errors[graph.producer[name]] = max(error, errors.get(graph.producer[name], 0))
    readings = [Reading(graph.labels[index], graph.nodes[index].op_type, error) for index, error in errors.items()]
    return tuple(readings) if len(readings) > 1 and any(errors.values()) else ()
