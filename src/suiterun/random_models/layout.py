"""Operators that move, repeat or cut out numbers without changing them."""

from suiterun.random_models.builder import MOST_VALUES, Attributes, Builder
from suiterun.random_models.operators import Operator, fixed_from
from suiterun.random_models.values import (
    ALL_TYPES,
    BYTES,
    EXACT,
    FLOATS,
    FREE,
    LARGEST_FREE_SIZE,
    LONG_INTEGERS,
    WIDE_NUMBERS,
    ZERO,
    GrownShape,
    Size,
    Span,
    Value,
    broadcast,
    count,
    with_size,
)

# What exporters write for "to the end".
FAR = 2**63 - 1


def reshape(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    left = count(x.shape, free_size=1)
    factors = []
    for _ in range(chance.integer(0, 3)):
        factors.append(chance.one_of([size for size in range(1, min(left, 16) + 1) if left % size == 0]))
        left //= factors[-1]
    shape: list[Size] = [*chance.shuffled([*factors, left])]
    if FREE in x.shape:
        shape.insert(0 if chance.happens(0.7) else chance.integer(0, len(shape)), FREE)
    inferred = shape.index(FREE) if FREE in shape else chance.maybe(*range(len(shape)))
    written = [-1 if axis == inferred else size for axis, size in enumerate(shape)]
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=False)):
        if old == new and chance.happens():
            written[axis] = 0  # Keeps the old length.
    allowzero = chance.maybe(0, 1) if graph.opset >= 14 and 0 not in written else None
    target = graph.constant([int(size) for size in written])
    return graph.add(name, [x, target], {"allowzero": allowzero}, shape=tuple(shape), traits=x.traits)


def flatten(graph: Builder, name: str, x: Value) -> Value:
    axis = 1 if FREE in x.shape else graph.chance.integer(0, x.rank)
    written = graph.chance.either_end(axis, x.rank) if axis < x.rank else axis
    shape: GrownShape = (FREE if FREE in x.shape else count(x.shape[:axis]), count(x.shape[axis:]))
    return graph.add(name, [x], {"axis": graph.chance.maybe(1) if axis == 1 else written}, shape=shape, traits=x.traits)


def with_unit_axis(shape: GrownShape) -> GrownShape:
    return shape if 1 in shape else with_size(shape, len(shape) // 2, 1)


def squeeze(graph: Builder, name: str, x: Value) -> Value:
    units = [axis for axis, size in enumerate(x.shape) if size == 1]
    # Without axes, the free dimension would go too whenever it is 1.
    is_implied = FREE not in x.shape and graph.chance.happens(0.25)
    axes = units if is_implied else graph.chance.some_of(units)
    written = None if is_implied else [graph.chance.either_end(axis, x.rank) for axis in axes]
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return graph.add(name, [x, graph.optional_constant(written)], shape=shape, traits=x.traits)


def unsqueeze(graph: Builder, name: str, x: Value) -> Value:
    rank = min(x.rank + graph.chance.one_of((1, 1, 2)), 5)
    axes = graph.chance.shuffled(range(rank))[: rank - x.rank]
    old_sizes = iter(x.shape)
    shape = tuple(1 if axis in axes else next(old_sizes) for axis in range(rank))
    written = graph.constant([graph.chance.either_end(axis, rank) for axis in axes])
    return graph.add(name, [x, written], shape=shape, traits=x.traits)


def transpose(graph: Builder, name: str, x: Value) -> Value:
    if graph.chance.happens(0.15):
        return graph.add(name, [x], shape=x.shape[::-1], traits=x.traits)
    return permute(graph, x, graph.chance.shuffled(range(x.rank)))


def permute(graph: Builder, x: Value, order: list[int]) -> Value:
    return graph.add("Transpose", [x], {"perm": order}, shape=tuple(x.shape[axis] for axis in order), traits=x.traits)


def expand(graph: Builder, name: str, x: Value) -> Value:
    target = tuple(1 if size == FREE else size for size in graph.shape_around(x.shape))
    return graph.add(name, [x, graph.constant(target)], shape=broadcast(x.shape, target), traits=x.traits & EXACT)


def tile(graph: Builder, name: str, x: Value) -> Value:
    repeats, shape = [1] * x.rank, x.shape
    for axis in graph.chance.some_of(x.fixed_axes)[:2]:
        repeats[axis] = graph.chance.integer(1, 3)
        shape = with_size(shape, axis, x.size(axis) * repeats[axis])
    return graph.add(name, [x, graph.constant(repeats)], shape=shape, traits=x.traits & EXACT)


def concat(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    axis = chance.one_of(x.fixed_axes)

    def fits(value: Value) -> bool:
        is_alike = value.dtype == x.dtype and axis in value.fixed_axes and count(value.shape) <= MOST_VALUES
        return is_alike and with_size(value.shape, axis, x.shape[axis]) == x.shape

    parts = [x]
    for _ in range(chance.one_of((0, 1, 1, 1, 1, 1, 2, 2, 3))):
        earlier = graph.earlier(fits) if chance.happens() else None
        shape = with_size(x.shape, axis, chance.integer(1, min(x.size(axis) + 1, 4)))
        parts.append(earlier or graph.weights(x.dtype, shape, input_share=0.6))
    return graph.add(
        name,
        chance.shuffled(parts),
        {"axis": chance.either_end(axis, x.rank)},
        shape=with_size(x.shape, axis, sum(part.size(axis) for part in parts)),
        span=Span.of(*(end for part in parts for end in part.span)),
        traits=EXACT.intersection(*(part.traits for part in parts)),
    )


def split(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    axis = chance.one_of([axis for axis in x.fixed_axes if x.size(axis) > 1])
    length = x.size(axis)
    parts = chance.integer(2, min(length, 3))
    chunk = -(-length // parts)
    last = length - chunk * (parts - 1)
    is_implied = (last == chunk or (graph.opset >= 18 and last > 0)) and chance.happens()
    cuts = sorted(chance.shuffled(range(1, length))[: parts - 1])
    uneven = [end - start for start, end in zip([0, *cuts], [*cuts, length], strict=True)]
    sizes = [chunk] * (parts - 1) + [last] if is_implied else uneven
    first = graph.add(
        name,
        [x, None if is_implied else graph.constant(sizes)],
        {
            "axis": chance.axis(axis, x.rank, default=0),
            "num_outputs": parts if is_implied and graph.opset >= 18 else None,
        },
        shape=with_size(x.shape, axis, sizes[0]),
        traits=x.traits,
    )
    for size in sizes[1:]:
        graph.add_output(x.dtype, with_size(x.shape, axis, size), x.span, x.traits)
    return first


def slice_(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    axes = chance.some_of(x.fixed_axes)[:3]
    steps = [chance.one_of((1, 1, 1, 1, 2, 3, -1, -1, -2)) for _ in axes]
    starts, ends, shape = [], [], x.shape
    for axis, step in zip(axes, steps, strict=True):
        length = x.size(axis)
        low, high = chance.integer(0, (length - 1) // 2), chance.integer(length // 2, length - 1)
        start, end = (low, high + 1) if step > 0 else (high, low - 1)
        shape = with_size(shape, axis, len(range(start, end, step)))
        starts.append(chance.either_end(start, length))
        if end == length:
            ends.append(chance.one_of((length, length + 5, FAR)))
        else:
            ends.append(chance.one_of((-length - 1, -FAR)) if end < 0 else chance.either_end(end, length))
    are_leading = axes == list(range(x.rank)) and chance.happens()
    operands = [
        graph.constant(starts),
        graph.constant(ends),
        None if are_leading else graph.constant([chance.either_end(axis, x.rank) for axis in axes]),
        None if steps == [1] * len(axes) and chance.happens(0.7) else graph.constant(steps),
    ]
    return graph.add(name, [x, *operands], shape=shape, traits=x.traits)


def pad(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    mode = chance.maybe("constant", "edge", "reflect", *(["wrap"] if graph.opset >= 19 else []))
    return pad_axes(graph, x, chance.some_of(x.fixed_axes)[:2], mode, may_crop=chance.happens(0.3))


def pad_axes(graph: Builder, x: Value, axes: list[int], mode: str | None, may_crop: bool = False) -> Value:
    chance = graph.chance
    is_constant = mode in (None, "constant")
    before, after, shape = [0] * x.rank, [0] * x.rank, x.shape
    for axis in axes:
        length = x.size(axis)
        # ONNX does not say whether the other modes read a cropped axis before or after the crop.
        least = -1 if may_crop and is_constant and length > 2 else 0
        most = min(2, length - 1) if mode in ("reflect", "wrap") else 2
        before[axis], after[axis] = chance.integer(least, most), chance.integer(least, most)
        shape = with_size(shape, axis, length + before[axis] + after[axis])
    fill = graph.optional_constant(chance.maybe(0, 1, 3) if is_constant else None, x.dtype)
    are_named = graph.opset >= 18 and chance.happens(0.25)
    listed = axes if are_named else list(range(x.rank))
    pads = graph.constant([side[axis] for side in (before, after) for axis in listed])
    named = graph.constant([chance.either_end(axis, x.rank) for axis in axes]) if are_named else None
    span = x.span.joined(fill.span if fill else ZERO)
    return graph.add("Pad", [x, pads, fill, named], {"mode": mode}, shape=shape, span=span, traits=x.traits & EXACT)


def with_channel_blocks(shape: GrownShape) -> GrownShape:
    batch, channels, *image = fixed_from(1)(shape)
    has_blocks = int(channels) % 4 == 0 or int(channels) % 9 == 0
    return (batch, channels if has_blocks else 8, *image)


def depth_to_space(graph: Builder, name: str, x: Value) -> Value:
    channels, height, width = x.sizes_from(1)
    block = 3 if channels % 9 == 0 else 2
    shape = (x.shape[0], channels // block**2, height * block, width * block)
    attributes: Attributes = {"blocksize": block, "mode": graph.chance.maybe("DCR", "CRD", "CRD")}
    return graph.add(name, [x], attributes, shape=shape, traits=x.traits)


def with_even_image(shape: GrownShape) -> GrownShape:
    batch, channels, *image = fixed_from(1)(shape)
    return (batch, channels, *(int(size) + int(size) % 2 for size in image))


def space_to_depth(graph: Builder, name: str, x: Value) -> Value:
    channels, height, width = x.sizes_from(1)
    shape = (x.shape[0], channels * 4, height // 2, width // 2)
    return graph.add(name, [x], {"blocksize": 2}, shape=shape, traits=x.traits)


def triangle(graph: Builder, name: str, x: Value) -> Value:
    diagonal = graph.optional_constant(graph.chance.maybe(-2, -1, 0, 1, 2))
    upper = graph.chance.maybe(0, 0, 1)
    return graph.add(name, [x, diagonal], {"upper": upper}, span=x.span.joined(ZERO), traits=x.traits & EXACT)


def shape_of(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    start = chance.maybe(*range(x.rank)) if graph.opset >= 15 else None
    end = chance.maybe(*range((start or 0) + 1, x.rank + 1)) if graph.opset >= 15 else None
    return graph.add(
        name,
        [x],
        {"start": None if start is None else chance.either_end(start, x.rank), "end": end},
        dtype="int64",
        shape=(len(x.shape[start:end]),),
        span=Span(int(FREE not in x.shape), max(LARGEST_FREE_SIZE if size == FREE else size for size in x.shape)),
    )


def is_no_shape(x: Value) -> bool:
    """The reference takes an unsqueezed shape for a list still, and may then refuse to load the model."""
    return not x.name.startswith("shape_")


RANKS = (1, 5)
LAST_FIXED = fixed_from(-1)

OPERATORS = [
    Operator("Reshape", reshape, ALL_TYPES, takes=lambda x: x.shape.count(FREE) < 2, weight=5),
    Operator("Flatten", flatten, ALL_TYPES, RANKS, fixed_from(1)),
    Operator("Squeeze", squeeze, ALL_TYPES, RANKS, with_unit_axis, weight=3),
    Operator("Unsqueeze", unsqueeze, ALL_TYPES, (0, 4), takes=is_no_shape),
    Operator("Transpose", transpose, ALL_TYPES, (2, 5), weight=5),
    Operator("Expand", expand, ALL_TYPES, most_values=80, weight=3),
    Operator("Tile", tile, ALL_TYPES, RANKS, LAST_FIXED, most_values=80),
    Operator("Concat", concat, ALL_TYPES, RANKS, LAST_FIXED, most_values=200, weight=5),
    Operator("Split", split, ALL_TYPES, RANKS, fixed_from(-1, at_least=2), weight=3),
    Operator("Slice", slice_, ALL_TYPES, RANKS, LAST_FIXED, weight=5),
    Operator("Pad", pad, WIDE_NUMBERS + BYTES, RANKS, LAST_FIXED, most_values=200, weight=4),
    Operator("DepthToSpace", depth_to_space, FLOATS, (4, 4), with_channel_blocks, most_values=200, weight=3),
    Operator("SpaceToDepth", space_to_depth, FLOATS, (4, 4), with_even_image),
    Operator("Trilu", triangle, FLOATS + LONG_INTEGERS, (2, 5), since=14),
    Operator("Shape", shape_of, ALL_TYPES, RANKS, weight=1),
]
