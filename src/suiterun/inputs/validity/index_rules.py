"""Rules for operands that pick entries: indices, labels and lengths."""

import math
from collections.abc import Callable

import numpy as np

from suiterun.inputs.validity.needs import Need, NodeView, Random, Unknown
from suiterun.tensors.types import Array, integer_bounds


def index_into(position: int, axis: Callable[[NodeView], int], signed: bool = False) -> Callable[[NodeView], Need]:
    def rule(node: NodeView) -> Need:
        size = node.size(position, axis(node))
        # Runtimes fuse a lookup in a table of weights, and no model gives one a negative id.
        from_the_end = signed and not node.use.operands[position].is_constant
        return Need(-size if signed else 0, size - 1, (0, size - 1), role="index" if from_the_end else "setting")

    return rule


def class_label(node: NodeView) -> Need:
    last, ignored = node.size(0, 1) - 1, node.attribute("ignore_index")
    return Need(0, last, together=lambda labels: (((labels >= 0) & (labels <= last)) | (labels == ignored)).all())


def gathered_points(node: NodeView) -> Need:
    first = node.attribute("batch_dims", 0)
    return _points(node, [node.size(0, first + axis) for axis in range(node.own_shape[-1])], distinct=False)


def scattered_points(node: NodeView) -> Need:
    return _points(node, [node.size(0, axis) for axis in range(node.own_shape[-1])], distinct=_overwrites(node))


def _overwrites(node: NodeView) -> bool:
    """Whether a Scatter overwrites. A GPU may then keep any of the values that are written to one place."""
    return bool(node.attribute("reduction", "none") == "none")


def _points(node: NodeView, sizes: list[int], distinct: bool) -> Need:
    places, wanted = math.prod(sizes), node.length // len(sizes)
    distinct = distinct and wanted <= places

    def together(values: Array) -> bool:
        points = values.reshape(-1, len(sizes))
        inside = ((points >= np.negative(sizes)) & (points < sizes)).all()
        return bool(inside and (not distinct or len(np.unique(points % sizes, axis=0)) == wanted))

    def propose(random: Random) -> Array:
        return np.stack(np.unravel_index(random.choice(places, wanted, replace=not distinct), sizes), axis=-1)

    return Need(-min(sizes), min(sizes) - 1, (0, min(sizes) - 1), together=together, propose=propose)


def scattered_elements(node: NodeView) -> Need:
    axis, shape = node.attribute("axis", 0), node.own_shape
    size = node.size(0, axis)
    bounds = Need(-size, size - 1, (0, size - 1))
    if not _overwrites(node) or shape[axis] > size:
        return bounds
    lines = np.moveaxis(np.broadcast_to(0, shape), axis, -1).shape

    def together(values: Array) -> bool:
        in_order = np.sort(values.reshape(shape) % size, axis)
        return bool(bounds.allows_each(values).all() and np.diff(in_order, axis=axis).all())

    def propose(random: Random) -> Array:
        picks = [random.choice(size, lines[-1], replace=False) for _ in range(math.prod(lines[:-1]))]
        return np.moveaxis(np.reshape(picks, lines), -1, axis)

    return bounds._replace(together=together, propose=propose)


def unpooled_shape(node: NodeView) -> list[int]:
    shape, kernel = node.shape(), node.attribute("kernel_shape")
    strides, pads = node.attribute("strides", [1] * len(kernel)), node.attribute("pads", [0] * 2 * len(kernel))
    spatial = [
        (size - 1) * strides[axis] + kernel[axis] - pads[axis] - pads[axis + len(kernel)]
        for axis, size in enumerate(shape[2:])
    ]
    return [*shape[:2], *spatial]


def unpooled_places(node: NodeView) -> Need:
    return _points(node, [math.prod(unpooled_shape(node))], distinct=True)


def unpooled_sizes(node: NodeView) -> Need:
    least = unpooled_shape(node)
    return Need(
        1,
        together=lambda sizes: list(sizes[:2]) == least[:2] and (sizes >= least).all(),
        propose=lambda _: node.declared() or least,
    )


def sequence_length(position: int, axis: Callable[[NodeView], int]) -> Callable[[NodeView], Need]:
    def rule(node: NodeView) -> Need:
        size = node.size(position, axis(node))
        return Need(0, size, (min(1, size), size))

    return rule


def cache_position(node: NodeView) -> Need:
    if node.attribute("mode") == "circular":
        return Need(0)
    axis = node.attribute("axis", -2)
    return Need(0, node.size(0, axis) - node.size(1, axis))


def place_in_sequence(node: NodeView) -> Need:
    items = node.feeds.get(node.use.operands[0].name)
    if not isinstance(items, list):
        raise Unknown
    last = len(items) - (node.use.op != "SequenceInsert")
    return Need(-len(items), last, (0, last))


def shift(node: NodeView) -> Need:
    if node.use.opset >= 28:  # It defines every shift.
        return Need(role="data")
    low, high = integer_bounds(node.use.operands[0].dtype or "uint8")
    return Need(0, (high - low).bit_length() - 1, role="index")
