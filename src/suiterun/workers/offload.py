"""The `min_offload` rule: a provider must really have run the model."""

import re

from msgspec import Struct

from suiterun.errors import some

HEAVY = re.compile(r"Conv(?!ert)|MatMul|Gemm|Einsum|LSTM|GRU|RNN|Attention")
_ALL_HEAVY = "it must take all of the heavy ones"


class Placement(Struct, frozen=True):
    nodes: dict[str, int] | None = None  # By provider, where the runtime tells.
    provider: str | None = None  # The one that was asked for, if the rule applies to it.
    left: tuple[tuple[str, str, str], ...] = ()  # The provider, name and operator of each node that it did not take.


def offload_problem(placement: Placement, least: float | None) -> str | None:
    if not placement.provider or not placement.nodes:
        return None
    total, left = sum(placement.nodes.values()), list(placement.left)
    taken = total - len(left)
    if least is not None:
        culprits, rule = (left if taken < least * total else []), f"`min_offload` is {least:g}"
    elif taken:
        culprits, rule = [node for node in left if HEAVY.search(node[2])], _ALL_HEAVY
    else:
        culprits, rule = left, "it must take at least one"
    if not culprits:
        return None
    places = " and ".join(sorted({place for place, _, _ in culprits}))
    names = some((f"{name} ({op})" if name else op for _, name, op in culprits), 10)
    return f"{placement.provider} took {taken} of {total} nodes, but {rule}; left on {places}: {names}"


def leaves_as_in(placement: Placement, problem: str) -> bool:
    """Whether a piece of a graph leaves the kind of node that the whole graph's `problem` was about."""
    return any(_ALL_HEAVY not in problem or HEAVY.search(op) for _, _, op in placement.left)
