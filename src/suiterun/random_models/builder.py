"""A graph under construction, as plain data, and the seeded choices that build it.

Those choices are the same in every version of Python.
"""

import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from suiterun.random_models.values import (
    EXACT,
    FLOATS,
    FREE,
    NO_TRAITS,
    SCATTERED,
    GrownShape,
    Qualities,
    Span,
    Value,
    broadcast,
    count,
    drawn_span,
)

T = TypeVar("T")


class Subgraph(Struct, frozen=True):
    nodes: list["Node"]
    inputs: list[Value]
    outputs: list[Value]


Attribute = int | float | str | Sequence[int] | Sequence[str] | Subgraph
# None leaves an attribute out.
Attributes = dict[str, Attribute | None]
MOST_VALUES = 500
_READS_NO_VALUES = ("Shape", "CastLike")  # Of the operands whose shape their result may lack.
# For an empty operand of these, ONNX gives no answer, or the reference does not.
_NEEDS_VALUES = ("Attention", "Einsum", "GRU", "GroupNormalization", "LSTM", "RNN", "ScatterElements")


class Chance:
    """Builds every choice on `Random.random`, the one method whose sequence Python promises to keep."""

    def __init__(self, seed: str) -> None:
        self._share = random.Random(seed).random

    def happens(self, probability: float = 0.5) -> bool:
        return self._share() < probability

    def integer(self, low: int, high: int) -> int:
        """Chooses a whole number. Both ends are included."""
        return low + int(self._share() * (high - low + 1))

    def uniform(self, low: float, high: float) -> float:
        return low + self._share() * (high - low)

    def one_of(self, choices: Sequence[T]) -> T:
        return choices[int(self._share() * len(choices))]

    def maybe(self, *choices: T) -> T | None:
        """One of the choices half of the time, and otherwise None, which leaves an attribute or operand out."""
        return self.one_of(choices) if self.happens() else None

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self._share())

    def some_of(self, items: Sequence[T]) -> list[T]:
        """Chooses at least one of the items, in any order."""
        return self.shuffled(items)[: self.integer(1, len(items))]

    def either_end(self, position: int, length: int) -> int:
        """An axis or index, now and then counted from the end."""
        return position - length if self.happens(0.35) else position

    def axis(self, axis: int, rank: int, default: int) -> int | None:
        """An `axis` attribute, which may be left out where it is the default."""
        return None if axis == default % rank and self.happens() else self.either_end(axis, rank)


class Node(Struct, frozen=True):
    name: str
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Attribute]

    @property
    def reads(self) -> list[str]:
        """Its inputs, and those of the nodes inside it."""
        inner = (node for own in self.attributes.values() if isinstance(own, Subgraph) for node in own.nodes)
        return [*self.inputs, *(name for node in inner for name in node.reads)]


class Builder:
    def __init__(self, chance: Chance, opset: int, allowed: Sequence[str]) -> None:
        self.chance = chance
        self.opset = opset
        self.allowed = allowed
        self.nodes: list[Node] = []
        self.inputs: list[Value] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.computed: list[Value] = []
        self.reusable: list[Value] = []
        self.nodes_made = 0  # Those in subgraphs too.
        self.may_be_empty = True  # ONNX says what the graph gives where its free dimension is 0.
        self._read: set[str] = set()
        self._free_axes = 0  # The most that an operand of the latest node has.

    def is_read(self, value: Value) -> bool:
        return value.name in self._read

    def is_new(self, value: Value) -> bool:
        """Whether it is an input or constant that nothing depends on yet, and so cannot cancel another value."""
        return not self.is_read(value) and (value.name in self.constants or value in self.inputs)

    def new_input(self, dtype: str, shape: GrownShape) -> Value:
        value = self.restricted_input(dtype, shape, drawn_span(dtype))
        self.reusable.append(value)
        return value

    def restricted_input(self, dtype: str, shape: GrownShape, span: Span) -> Value:
        """An input that suiterun draws within the domain of the node that reads it. No other node gets it."""
        traits = EXACT | SCATTERED if dtype in FLOATS else EXACT
        self.inputs.append(Value(f"input_{len(self.inputs) + 1}", dtype, shape, span, traits))
        return self.inputs[-1]

    def constant(self, numbers: ArrayLike, dtype: str = "int64") -> Value:
        array = np.asarray(numbers, dtype)
        name = f"constant_{len(self.constants) + 1}"
        self.constants[name] = array
        return Value(name, dtype, array.shape, Span.of(*array.ravel().tolist()), EXACT)

    def optional_constant(self, numbers: ArrayLike | None, dtype: str = "int64") -> Value | None:
        return None if numbers is None else self.constant(numbers, dtype)

    def random_constant(self, dtype: str, shape: GrownShape, span: Span) -> Value:
        """Makes a random constant. The free dimension, which a constant cannot have, becomes 1."""
        sizes = tuple(1 if size == FREE else size for size in shape)
        if dtype in FLOATS:
            numbers = [self.chance.uniform(*span) for _ in range(count(sizes))]
        else:
            numbers = [self.chance.integer(int(span.low), int(span.high)) for _ in range(count(sizes))]
        return self.constant(np.reshape(numbers, sizes), dtype)

    def weights(self, dtype: str, shape: GrownShape, magnitude: float = 1, input_share: float = 0.15) -> Value:
        """An operand of just this shape: mostly a constant, which compilers fold, and otherwise an input."""
        if FREE in shape or self.chance.happens(input_share):
            return self.new_input(dtype, shape)
        if dtype in FLOATS:
            return self.random_constant(dtype, shape, Span.up_to(magnitude))
        return self.random_constant(dtype, shape, {"bool": Span(0, 1), "uint8": Span(0, 9)}.get(dtype, Span(-9, 9)))

    def earlier(self, fits: Callable[[Value], bool]) -> Value | None:
        """A value that the graph already has. An unread one comes first, so that branches join."""
        fitting = [value for value in self.reusable if fits(value)]
        unread = [value for value in fitting if not self.is_read(value)]
        return self.chance.one_of(unread or fitting) if fitting else None

    def partner(self, first: Value, fits: Callable[[Value], bool], dtype: str | None = None) -> Value:
        """A further operand that broadcasts with the first. `fits` judges earlier values; new ones are small."""
        dtype = dtype or first.dtype
        may_repeat = self.chance.happens(0.1)

        def is_usable(value: Value) -> bool:
            if value.dtype != dtype or (value is first and not may_repeat) or not fits(value):
                return False
            shape = broadcast(first.shape, value.shape)
            return shape is not None and count(shape) <= max(MOST_VALUES, count(first.shape))

        if self.chance.happens(0.6) and (earlier := self.earlier(is_usable)):
            return earlier
        shape = self.shape_around(first.shape) if self.chance.happens(0.2) else self.shape_within(first.shape)
        return self.weights(dtype, shape, input_share=0.45)

    def shape_within(self, shape: GrownShape) -> GrownShape:
        """A shape that broadcasts to this one."""
        if self.chance.happens(0.35):
            return shape
        trailing = shape[self.chance.integer(0, len(shape)) :]
        return tuple(1 if self.chance.happens(0.35) else size for size in trailing)

    def shape_around(self, shape: GrownShape) -> GrownShape:
        """A shape that stretches this one, if it is small, when the two broadcast."""
        if count(shape) > MOST_VALUES // 6:
            return shape
        sizes = list(shape) if len(shape) > 3 else [1, *shape]
        for axis in self.chance.shuffled(axis for axis, size in enumerate(sizes) if size == 1)[:2]:
            sizes[axis] = self.chance.integer(1, 3)
        return tuple(
            1 if kept == size and self.chance.happens(0.3) else size
            for size, kept in zip(sizes, (1, *shape)[-len(sizes) :], strict=True)
        )

    def add(
        self,
        operator: str,
        operands: Sequence[Value | None],
        attributes: Attributes | None = None,
        *,
        dtype: str | None = None,
        shape: GrownShape | None = None,
        span: Span | None = None,
        traits: Qualities = NO_TRAITS,
    ) -> Value:
        """Adds a node. Its output has the first operand's type, shape and span, unless others are given."""
        first = operands[0]
        assert first is not None
        names = [operand.name if operand else "" for operand in operands]
        while not names[-1]:
            names.pop()
        self._read.update(names)
        given = {key: value for key, value in (attributes or {}).items() if value is not None}
        self.nodes_made += 1
        self.nodes.append(Node(f"{operator.lower()}_{self.nodes_made}", operator, names, [], given))
        self._free_axes = 0 if operator in _READS_NO_VALUES else max(own.shape.count(FREE) for own in operands if own)
        has_free_channels = operator.endswith("Pool") and FREE in first.shape[1:]
        if self._free_axes and (operator in _NEEDS_VALUES or has_free_channels or given.get("mode") == "wrap"):
            self.may_be_empty = False
        return self.add_output(
            dtype or first.dtype, first.shape if shape is None else shape, span or first.span, traits
        )

    def add_output(self, dtype: str, shape: GrownShape, span: Span, traits: Qualities = NO_TRAITS) -> Value:
        """Gives the latest node one more output."""
        node = self.nodes[-1]
        name = f"{node.name}_out{len(node.outputs) + 1 if node.outputs else ''}"
        node.outputs.append(name)
        value = Value(name, dtype, shape, span, traits if dtype in FLOATS else EXACT)
        self.may_be_empty &= shape.count(FREE) >= self._free_axes  # Else it would be the largest of nothing, or such.
        self.computed.append(value)
        self.reusable.append(value)
        return value

    def enclose(self, start: int, inputs: list[Value], outputs: list[Value]) -> Subgraph:
        """Moves the nodes from `start` on into a subgraph."""
        inner, self.nodes = self.nodes[start:], self.nodes[:start]
        hidden = {name for node in inner for name in node.outputs}
        self.computed = [value for value in self.computed if value.name not in hidden]
        self.reusable = [value for value in self.reusable if value.name not in hidden]
        return Subgraph(inner, inputs, outputs)
