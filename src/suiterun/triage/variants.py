"""A model against another file. Where most nodes differ, no single one is to blame."""

import math

import numpy as np

from suiterun.models.graph import Graph
from suiterun.results import Jump
from suiterun.tensors.dtypes import is_float, name_of
from suiterun.triage.finding import FileDifference
from suiterun.triage.pieces import Pieces
from suiterun.values.measures import elements, spread, vectors

_LISTED = 5
_SEVERAL = 3


def wide_difference(ours: Graph, theirs: Graph) -> FileDifference | None:
    """Returns None unless most nodes, or most of those with weights, have no twin in the reference's graph."""
    twins = {signature for signature, _ in theirs.signatures()}
    nodes = [(signature not in twins, is_weighted) for signature, is_weighted in ours.signatures()]
    for only_weighted in (False, True):
        differing = [is_new for is_new, is_weighted in nodes if is_weighted or not only_weighted]
        if sum(differing) >= _SEVERAL and sum(differing) > len(differing) / 2:
            return FileDifference(sum(differing), len(differing), only_weighted)
    return None


def largest_jumps(pieces: Pieces) -> tuple[Jump, ...]:
    """A node's relative error, against the largest among the nearest compared tensors before it."""
    compared: dict[str, float | None] = {}
    for chunk in pieces.own.in_chunks(list(filter(pieces.knows, pieces.own.names))):
        own, right = (side.fetch(chunk)[-1] for side in (pieces.own, pieces.right))
        compared |= {name: relative_error(own[name], right[name]) for name in chunk}
    graph, jumps = pieces.graph, []
    errors: dict[str, float] = {}
    for index, node in enumerate(graph.nodes):
        before = max((errors.get(name, 0.0) for name in graph.reads[index]), default=0.0)
        for name in graph.writes[index]:
            after = compared.get(name)
            errors[name] = before if after is None else after
            if after is not None and after > before:
                jumps.append(Jump(node=graph.labels[index], op=node.op_type, before=before, after=after))
    return tuple(sorted(jumps, key=lambda jump: jump.before - jump.after)[:_LISTED])


def relative_error(got: object, right: object) -> float | None:
    if not (isinstance(got, np.ndarray) and isinstance(right, np.ndarray) and is_float(name_of(right.dtype))):
        return None
    if got.shape != right.shape or not right.size:
        return None
    with np.errstate(all="ignore"):
        snr_db = vectors(got, right, None, spread(right).largest).snr_db
        stray_nan = math.isinf(elements(got, right, 0, 1e300, None).worst_ratio)
    return 1e9 if stray_nan else float(f"{10 ** min(-snr_db / 20, 9):.3g}")
