"""An operator as the generator knows it: what its operands must be, and how it is added to a graph."""

import math
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from suiterun.random_models.builder import MOST_VALUES, Builder
from suiterun.random_models.values import FREE, SCATTERED, GrownShape, Size, Span, Types, Value, count

Mend = Callable[[GrownShape], GrownShape]
# How often a new input has each type, among those that its operator takes.
TYPE_WEIGHTS = {"float32": 22, "float16": 4, "float64": 1, "int32": 3, "int64": 3, "int8": 1, "uint8": 1, "bool": 1}
RANK_WEIGHTS = (1, 3, 7, 7, 7, 2)
SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8)
# Just under, at and over the widths of vectors and warps, where kernels have a loop for the remainder.
LONG_SIZES = (9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
# The same for tiles and blocks of threads. The other axes are then short.
TILE_SIZES = (63, 65, 127, 128, 129, 255, 256, 257)


class Operator(Struct, frozen=True):
    name: str
    grow: Callable[[Builder, str, Value], Value]
    """Adds a node of the named operator that reads the value, and gives its first output."""
    types: Types
    """Those that both ONNX and the reference runtime take."""
    ranks: tuple[int, int] = (0, 5)
    mend: Mend | None = None
    """Turns any shape of those ranks into one that the operator takes, and leaves such a shape as it is."""
    takes: Callable[[Value], bool] | None = None
    """A condition on the numbers, which every new input meets."""
    most_values: int = 2 * MOST_VALUES
    largest_float: float = 100
    since: int = 13
    later_types: tuple[int, Types] = (0, ())
    """An opset, and further types that are taken from it on."""
    weight: int = 2

    def types_at(self, opset: int) -> Types:
        since, later = self.later_types
        return self.types + later if opset >= since else self.types

    def accepts(self, value: Value, opset: int) -> bool:
        return (
            value.dtype in self.types_at(opset)
            and self.ranks[0] <= value.rank <= self.ranks[1]
            and count(value.shape) <= self.most_values
            and (not value.is_float or value.span.within(Span.up_to(self.largest_float)))
            and (self.mend is None or self.mend(value.shape) == value.shape)
            and (self.takes is None or self.takes(value))
        )

    def add_to(self, graph: Builder, operand: Value) -> Value:
        return self.grow(graph, self.name, operand)

    def new_operand(self, graph: Builder, with_free_size: bool) -> Value:
        types = [dtype for dtype in self.types_at(graph.opset) for _ in range(TYPE_WEIGHTS[dtype])]
        return graph.new_input(graph.chance.one_of(types), self._new_shape(graph, with_free_size))

    def _new_shape(self, graph: Builder, with_free_size: bool) -> GrownShape:
        chance = graph.chance
        ranks = range(max(self.ranks[0], with_free_size), self.ranks[1] + 1)
        rank = chance.one_of([rank for rank in ranks for _ in range(RANK_WEIGHTS[rank])])
        sizes = [chance.one_of(LONG_SIZES if chance.happens(0.25 / rank) else SIZES) for _ in range(rank)]
        while count(tuple(sizes)) > min(self.most_values, MOST_VALUES // 2):
            axis = chance.integer(0, rank - 1)
            sizes[axis] = (sizes[axis] + 1) // 2
        if rank and self.most_values >= MOST_VALUES // 2 and chance.happens(0.1):
            sizes = [1 + chance.happens(1 / rank) for _ in sizes]
            sizes[chance.one_of([rank - 1, chance.integer(0, rank - 1)])] = chance.one_of(TILE_SIZES)
        shape: list[Size] = list(sizes)
        if with_free_size:
            shape[0 if chance.happens(0.7) else chance.integer(0, rank - 1)] = FREE
        return self.mend(tuple(shape)) if self.mend else tuple(shape)


def fixed_from(first_axis: int, at_least: int = 1) -> Mend:
    """Makes the test for an operator that must know the lengths of the axes from this one on."""

    def mend(shape: GrownShape) -> GrownShape:
        fixed = (max(3 if size == FREE else size, at_least) for size in shape[first_axis:])
        return (*shape[:first_axis], *fixed)

    return mend


class Domain(NamedTuple):
    safe: Span
    """For a computed operand: clear of the edges, where a rounding error would grow without bound, or give NaN."""
    drawn: Span
    """Where suiterun draws an input that such a function reads."""


POSITIVE = Domain(safe=Span(0.0625, 100), drawn=Span(1e-8, 2))
SINES = Domain(safe=Span.up_to(0.9375), drawn=Span(-1, 1))


def moved_into(graph: Builder, x: Value, span: Span) -> Value | None:
    """The value itself if it lies there, or else shifted or shrunk, if an allowed operator can do that."""
    if x.span.within(span):
        return x
    shift = math.ceil(2 * (span.low - x.span.low)) / 2
    shifted = x.span.plus(Span(shift, shift))
    if "Add" in graph.allowed and shifted.within(span):
        return graph.add("Add", [x, graph.constant(shift, x.dtype)], span=shifted, traits=x.traits & SCATTERED)
    factor = 2.0 ** -math.ceil(math.log2(x.span.magnitude / span.high + 1))
    shrunk = x.span.times(Span(factor, factor))
    if "Mul" in graph.allowed and shrunk.within(span):
        return graph.add("Mul", [x, graph.constant(factor, x.dtype)], span=shrunk, traits=x.traits & SCATTERED)
    return None


def into_domain(graph: Builder, x: Value, domain: Domain) -> Value:
    """The value, moved if need be, or else an input in its place."""
    return moved_into(graph, x, domain.safe) or graph.restricted_input(x.dtype, x.shape, domain.drawn)
