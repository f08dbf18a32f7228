"""Operands for functions that are not defined everywhere."""

import math
from typing import NamedTuple

from suiterun.models.generating.builder import Builder
from suiterun.models.generating.values import SCATTERED, Span, Value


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
