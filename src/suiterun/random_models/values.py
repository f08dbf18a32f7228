"""What is known of a tensor while its graph grows: its type, its shape and how its numbers lie."""

import math
from enum import Enum, auto
from typing import Final, Literal, NamedTuple

from msgspec import Struct

FREE: Final = "n"
#: What the free dimension is swept over: nothing, one, a few, and one more than two widths of vectors.
FREE_SIZES = (0, 1, 3, 17, 65)
LARGEST_FREE_SIZE = FREE_SIZES[-1]
USUAL_FREE_SIZE = 3

Size = int | Literal["n"]
GrownShape = tuple[Size, ...]
Types = tuple[str, ...]

# NumPy's names, with ONNX's numbers.
TYPE_CODES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": 9, "float16": 10, "float64": 11}

FLOAT32: Types = ("float32",)
SHORT_FLOATS: Types = ("float32", "float16")
FLOATS: Types = (*SHORT_FLOATS, "float64")
LONG_INTEGERS: Types = ("int32", "int64")
BYTES: Types = ("int8", "uint8")
INTEGERS: Types = LONG_INTEGERS + BYTES
WIDE_NUMBERS: Types = FLOATS + LONG_INTEGERS
NUMBERS: Types = FLOATS + INTEGERS
BOOL: Types = ("bool",)
ALL_TYPES: Types = NUMBERS + BOOL


class Span(NamedTuple):
    """Bounds on every number in a tensor."""

    low: float
    high: float

    @staticmethod
    def of(*numbers: float) -> "Span":
        return Span(min(numbers), max(numbers))

    @staticmethod
    def up_to(magnitude: float) -> "Span":
        return Span(-magnitude, magnitude)

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def within(self, other: "Span") -> bool:
        return other.low <= self.low and self.high <= other.high

    def joined(self, other: "Span") -> "Span":
        return Span.of(*self, *other)

    def negated(self) -> "Span":
        return Span(-self.high, -self.low)

    def absolute(self) -> "Span":
        return Span(max(self.low, -self.high, 0), self.magnitude)

    def plus(self, other: "Span") -> "Span":
        return Span(self.low + other.low, self.high + other.high)

    def times(self, other: "Span") -> "Span":
        return Span.of(*(mine * theirs for mine in self for theirs in other))


ZERO = Span(0, 0)
ZERO_TO_ONE = Span(0, 1)
BYTE_SPANS = {"int8": Span(-128, 127), "uint8": Span(0, 255)}


def drawn_span(dtype: str) -> Span:
    """Returns the range in which suiterun draws a graph input of this type."""
    if dtype in FLOATS:
        return Span(-1, 1)
    return ZERO_TO_ONE if dtype == "bool" else Span(1, 9)


class Quality(Enum):
    EXACT = auto()
    """Every runtime computes the same bits, so a number may sit on a step, or tie with another."""
    SCATTERED = auto()
    """The numbers are random reals, so they neither repeat nor sit on a step."""


Qualities = frozenset[Quality]
NO_TRAITS: Qualities = frozenset()
EXACT: Qualities = frozenset({Quality.EXACT})
SCATTERED: Qualities = frozenset({Quality.SCATTERED})


class Value(Struct, frozen=True):
    name: str
    dtype: str
    shape: GrownShape
    span: Span
    traits: Qualities

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def fixed_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if size != FREE]

    def size(self, axis: int) -> int:
        """The length of an axis that is known to be fixed."""
        size = self.shape[axis]
        assert size != FREE
        return size

    def sizes_from(self, first_axis: int) -> list[int]:
        return [self.size(axis) for axis in range(first_axis, self.rank)]


def is_exact(value: Value) -> bool:
    return Quality.EXACT in value.traits


def is_scattered(value: Value) -> bool:
    return Quality.SCATTERED in value.traits


def never_ties(value: Value) -> bool:
    # float16 has so few numbers that random ones meet.
    return is_scattered(value) and value.dtype != "float16"


def is_safe_at_steps(value: Value) -> bool:
    """Whether runtimes agree on which side of a threshold each number lies."""
    return is_exact(value) or never_ties(value)


def count(shape: GrownShape, free_size: int = USUAL_FREE_SIZE) -> int:
    return math.prod(free_size if size == FREE else size for size in shape)


def with_size(shape: GrownShape, axis: int, size: Size) -> GrownShape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast(first: GrownShape, second: GrownShape) -> GrownShape | None:
    """Returns the broadcast shape, or None unless the shapes broadcast at every size of the free dimension."""
    rank = max(len(first), len(second))
    pairs = list(zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second, strict=True))
    if any(one != other and 1 not in (one, other) for one, other in pairs):
        return None
    return tuple(other if one == 1 else one for one, other in pairs)
