"""Outputs that pick the best entries along an axis, as ArgMax and TopK do."""

import msgspec
import numpy as np

from suiterun.tensors.raw import Values


class Ranking(msgspec.Struct, frozen=True):
    result: str  # The node's own name for its indices.
    indices: str | None  # The graph's outputs that hold them, and the values.
    values: str | None
    axis: int
    largest: bool = True
    in_any_order: bool = False
    any_of_a_tie: bool = False  # GPUs sort without regard to position. An ArgMax is told which to take.

    @property
    def operand(self) -> str:
        """The name under which a nudged graph gives the entries that are ranked."""
        return f"{self.result}/ranked"


def in_usual_order(outputs: Values, rankings: tuple[Ranking, ...]) -> Values:
    """Sorts rankings best first, each value with its index. What is malformed is left for the comparison to name."""
    ordered = dict(outputs)
    for ranking in rankings:
        names = [name for name in (ranking.values, ranking.indices) if name]
        arrays = [array for array in map(outputs.get, names) if isinstance(array, np.ndarray)]
        if len(arrays) < len(names) or arrays[0].shape != arrays[-1].shape:
            continue
        keys = [np.asarray(array, np.float64) for array in arrays]
        if not -keys[0].ndim <= ranking.axis < keys[0].ndim:
            continue
        if ranking.values and ranking.largest:
            keys[0] = -keys[0]
        order = np.lexsort(keys[::-1], ranking.axis)
        ordered |= {name: np.take_along_axis(outputs[name], order, ranking.axis) for name in names}
    return ordered


def in_one_order(outputs: Values, expected: Values, rankings: tuple[Ranking, ...]) -> tuple[Values, Values]:
    """Sorts both sides best first. Where they picked the same entries, the outputs follow the expected indices.

    Sorting each side by its own values would put two nearly equal entries in opposite orders.
    """
    outputs, expected = in_usual_order(outputs, rankings), in_usual_order(expected, rankings)
    for ranking in rankings:
        axis, names = ranking.axis, (ranking.indices or "", ranking.values or "")
        got, want, values = outputs.get(names[0]), expected.get(names[0]), outputs.get(names[1])
        if not (isinstance(got, np.ndarray) and isinstance(want, np.ndarray) and isinstance(values, np.ndarray)):
            continue
        if got.shape == want.shape == values.shape and -got.ndim <= axis < got.ndim:
            order = np.take_along_axis(got.argsort(axis), want.argsort(axis).argsort(axis), axis)
            same_picks = (np.take_along_axis(got, order, axis) == want).all(axis, keepdims=True)
            for name in names:
                outputs[name] = np.where(same_picks, np.take_along_axis(outputs[name], order, axis), outputs[name])
    return outputs, expected
