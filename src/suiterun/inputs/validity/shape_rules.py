"""Rules for operands that shape a result: axes, sizes, pads, splits and slices."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from suiterun.inputs.validity.needs import LEAST_POSITIVE, Need, NodeView, Random
from suiterun.tensors.types import Array

_MOST_CHOICES = 200


def _axes(
    node: NodeView, rank: int, among: Sequence[int], result: Callable[[Sequence[int]], Any] | None = None
) -> Need:
    """Returns the need for distinct axes. `result` gives the shape that a choice of axes leads to."""

    def together(axes: Array) -> bool:
        inside = rank and ((axes >= -rank) & (axes < rank)).all()
        return bool(inside and len({*(axes % rank)}.intersection(among)) == axes.size)

    def propose(random: Random) -> Any:
        choices = list(itertools.islice(itertools.combinations(among, node.length), _MOST_CHOICES))
        fitting = [axes for axes in choices if result and node.declared() and tuple(result(axes)) == node.declared()]
        return np.array(random.choice(fitting or choices)) - rank * random.integers(2)

    return Need(-rank, rank - 1, together=together, propose=propose)


def axes(node: NodeView) -> Need:
    return _axes(node, node.rank(), range(node.rank()))


def signal_axis(node: NodeView) -> Need:
    """Returns the need for a signal's axis. It cannot be the last, which holds the real and imaginary parts."""
    return _axes(node, node.rank(), range(node.rank() - 1))


def reduced_axes(node: NodeView) -> Need:
    def result(chosen: Sequence[int]) -> list[int]:
        kept = node.attribute("keepdims", 1)
        return [1 if axis in chosen else size for axis, size in enumerate(node.shape()) if kept or axis not in chosen]

    return _axes(node, node.rank(), range(node.rank()), result)


def squeezed_axes(node: NodeView) -> Need:
    shape = node.shape()
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    return _axes(node, len(shape), ones, lambda chosen: np.delete(shape, chosen))


def inserted_axes(node: NodeView) -> Need:
    rank = node.rank() + node.length

    def result(chosen: Sequence[int]) -> list[int]:
        sizes = iter(node.shape())
        return [1 if axis in chosen else next(sizes) for axis in range(rank)]

    return _axes(node, rank, range(rank), result)


def _sizes(node: NodeView, together: Callable[[Array], Any], otherwise: Callable[[Random], Any]) -> Need:
    """Returns the need of an operand that gives the result's own shape."""
    declared = node.declared()
    if declared is not None and len(declared) == node.length and together(np.array(declared)):
        return Need(0, together=together, propose=lambda _: declared)
    return Need(0, together=together, propose=otherwise)


def new_shape(node: NodeView) -> Need:
    shape = node.shape()
    total = math.prod(shape)

    def together(sizes: Array) -> bool:
        copies = not node.attribute("allowzero", 0)
        if copies and 0 in sizes[len(shape) :]:
            return False
        meant = [shape[axis] if size == 0 and copies else size for axis, size in enumerate(sizes)]
        known = math.prod(size for size in meant if size != -1)
        return bool(known == total if -1 not in meant else meant.count(-1) == 1 and known > 0 and total % known == 0)

    def factors(random: Random) -> list[int]:
        if not total:
            return [0 if node.attribute("allowzero", 0) else -1] + [1] * (node.length - 1)
        sizes = [1] * node.length
        for size in shape:
            sizes[random.integers(node.length)] *= size
        return sizes

    return _sizes(node, together, factors)._replace(low=-1)


def expanded_shape(node: NodeView) -> Need:
    aligned = np.array(((1,) * node.length + node.shape())[-node.length :])
    return _sizes(
        node,
        lambda sizes: ((sizes == aligned) | (sizes == 1) | ((aligned == 1) & (sizes >= 0))).all(),
        lambda random: np.where(aligned == 1, random.integers(1, 4, node.length), aligned),
    )


def grid_shape(node: NodeView) -> Need:
    batch = node.size(0, 0)
    return Need(
        1,
        together=lambda sizes: sizes[0] == batch and (sizes > 0).all(),
        propose=lambda random: [batch, 1, *((node.declared() or ())[1:-1] or random.integers(2, 6, node.length - 2))],
    )


def top_count(node: NodeView) -> Need:
    axis, declared = node.attribute("axis", -1), node.declared()
    size = node.size(0, axis)
    return Need(0, size, (declared[axis],) * 2 if declared and declared[axis] <= size else (min(1, size), size))


def split_sizes(node: NodeView) -> Need:
    axis = node.attribute("axis", 0)
    total = node.size(0, axis)
    if not node.own_shape:  # One size for all the parts.
        return Need(1, usual=(1, max(total, 1)))

    def propose(random: Random) -> Any:
        declared = [shape[axis] for output in range(node.length) if (shape := node.declared(output))]
        if len(declared) == node.length and sum(declared) == total:
            return declared
        least = int(total >= node.length)
        return least + random.multinomial(total - least * node.length, [1 / node.length] * node.length)

    return Need(0, total, together=lambda sizes: (sizes >= 0).all() and sizes.sum() == total, propose=propose)


def pads(node: NodeView) -> Need:
    if node.attribute("mode", "constant") != "reflect":
        return Need(usual=(0, 3))
    most = np.array([node.size(0, axis) - 1 for axis in node.values(3, range(node.rank()))] * 2)
    return Need(
        high=min(most),
        usual=(0, min(most)),
        together=lambda values: (values <= most).all(),
        propose=lambda random: random.integers(0, np.minimum(most, 3), endpoint=True),
    )


def _sliced(node: NodeView) -> tuple[Array, Array]:
    """The sizes of the axes, and the steps along them."""
    sizes = [node.size(0, axis) for axis in node.values(3, range(node.length))]
    return np.array(sizes), np.array(node.values(4, [1] * node.length))


def _take_something(sizes: Array, starts: Any, ends: Any, steps: Array) -> bool:
    """Whether a Slice takes any values. All bounds are valid, but an empty slice tests nothing."""
    bounds = zip(sizes, starts, ends, steps, strict=True)
    return all(range(size)[int(start) : int(end) : int(step)] or not size for size, start, end, step in bounds)


def slice_starts(node: NodeView) -> Need:
    sizes, steps = _sliced(node)
    ends = np.where(steps > 0, sizes, -sizes - 1) if node.use.operands[2].routes else node.values(2)
    return Need(
        together=lambda starts: _take_something(sizes, starts, ends, steps),
        propose=lambda random: random.integers(0, np.maximum(sizes, 1)) // random.choice([1, 2, sizes.max() + 1]),
    )


def slice_ends(node: NodeView) -> Need:
    (sizes, steps), starts = _sliced(node), node.values(1)

    def propose(random: Random) -> Array:
        first = np.array([range(size)[start:].start for size, start in zip(sizes, starts, strict=True)])
        forwards = first + random.integers(1, np.maximum(sizes - first, 1), endpoint=True)
        return np.where(steps > 0, forwards, -sizes - 1)

    return Need(together=lambda ends: _take_something(sizes, starts, ends, steps), propose=propose)


def _resized(node: NodeView) -> tuple[Array, Array, Callable[[Array], bool]]:
    """The sizes of the axes, which of them are spatial, and whether runtimes can change just these ones."""
    rank = node.rank()
    chosen = np.array(node.attribute("axes", range(rank))) % rank

    def is_usual(changed: Array) -> bool:
        if node.attribute("mode", "nearest") == "nearest" or rank < 4:
            return True
        return any(kept.isdisjoint(chosen[changed]) for kept in ({0, 1}, {0, rank - 1}))

    return np.array([node.size(0, axis) for axis in chosen]), chosen >= (2 if rank > 2 else 0), is_usual


def resize_scales(node: NodeView) -> Need:
    sizes, spatial, is_usual = _resized(node)
    least = 1 if node.use.op == "Upsample" else LEAST_POSITIVE

    def together(scales: Array) -> bool:
        return bool((scales >= least).all() and (scales * np.maximum(sizes, 1) >= 1).all() and is_usual(scales != 1))

    def propose(random: Random) -> Array:
        return np.where(spatial, random.choice([0.5, 0.75, 1.5, 2, 3], sizes.size), 1)

    return Need(least, usual=(1, 2), together=together, propose=propose)


def resize_sizes(node: NodeView) -> Need:
    sizes, spatial, is_usual = _resized(node)
    return _sizes(
        node,
        lambda new: (new > 0).all() and is_usual(new != sizes),
        lambda random: np.where(spatial, random.integers(1, 2 * sizes + 2), sizes),
    )


def resize_operand(node: NodeView) -> Need:
    """Returns the need for Resize's second operand, which became the region in opset 11."""
    return resize_scales(node) if node.use.opset < 11 else Need()


def block_shape(node: NodeView) -> Need:
    rows = node.size(0, 1)
    return Need(
        1,
        together=lambda block: (block > 0).all() and rows % block.prod() == 0,
        propose=lambda _: [1] * (node.length - 1) + [rows],
    )


def image_shape(node: NodeView) -> Need:
    """Returns the need for Col2Im's image, which must hold as many blocks as the input has columns."""
    columns, block, rank = node.size(0, 2), np.array(node.values(2)), node.length
    strides = np.array(node.attribute("strides", [1] * rank))
    padding = np.reshape(node.attribute("pads", [0] * 2 * rank), (2, rank)).sum(axis=0)
    one_block = np.array(node.attribute("dilations", [1] * rank)) * (block - 1) + 1 - padding

    def propose(random: Random) -> Any:
        blocks, left = [], columns
        for _ in range(rank - 1):
            blocks.append(random.choice([part for part in range(1, left + 1) if left % part == 0]))
            left //= blocks[-1]
        return one_block + (np.array([*blocks, left]) - 1) * strides

    def together(sizes: Array) -> bool:
        return bool(
            (sizes >= np.maximum(one_block, 1)).all() and ((sizes - one_block) // strides + 1).prod() == columns
        )

    return Need(1, together=together, propose=propose)


def frame_length(node: NodeView) -> Need:
    return Need(node.size(2, 0), node.size(2, 0)) if node.has(2) else Need(1, node.size(0, 1))
