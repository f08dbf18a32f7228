"""What a graph does with its inputs. `inputs.validity.tracing` finds it, and it is remembered between runs."""

from typing import Any

from msgspec import Struct

from suiterun.tensors.types import KnownSizes


class Route(Struct, frozen=True, omit_defaults=True):
    """An input's values reach a tensor as `scale * value + offset`."""

    input: str
    intact: bool = True  # All of them, in their order, and nothing else.
    scale: float = 1.0
    offset: float = 0.0
    truncated: bool = False  # By a cast to integers.


class Operand(Struct, frozen=True, omit_defaults=True):
    name: str  # Empty for one that is left out.
    dtype: str | None = None
    shape: KnownSizes | None = None
    is_constant: bool = False
    values: Any = None  # Of a small constant, as nested lists.
    routes: tuple[Route, ...] = ()


class Use(Struct, frozen=True, omit_defaults=True):
    """A node that takes an input's values at a position for which `operands` has a rule."""

    op: str
    opset: int
    position: int
    operands: tuple[Operand, ...]
    attributes: dict[str, Any] = {}
    declared: tuple[KnownSizes | None, ...] = ()  # What the file says of its results' shapes.


class Reach(Struct, frozen=True, omit_defaults=True):
    """What limits one input's further draws, of all that is computed from it."""

    decides: dict[str, str] = {}  # By operator: the indices, sizes and the like that follow from it.
    must_stay_usual: bool = False  # They follow by arithmetic, so no rule can keep them valid.
    takes_nan: bool = True
    takes_infinity: bool = True
    integer_bits: float | None = None  # The most in its magnitude, for integer arithmetic not to overflow.
    meets_floats: bool = False
    zero_point: int | None = None  # Of the node that reads it as quantized values.


class Splits(Struct, frozen=True, omit_defaults=True):
    """The values at which a tree ensemble, or an encoder before it, tells one input column's values apart."""

    thresholds: tuple[float, ...] = ()  # In rising order.
    categories: tuple[float | str, ...] = ()
    is_scaled: bool = False  # On the way, so rounding would decide about a value on a threshold.
    has_other_category: bool = False  # A value that is in no category is valid too.


class Uses(Struct, frozen=True, omit_defaults=True):
    ruled: tuple[Use, ...] = ()  # In the order in which their inputs must be settled.
    reach: dict[str, Reach] = {}
    has_narrow_floats: bool = False  # Some tensor has at most the range of fp16.
    branching: dict[int, str] = {}  # Each If node that could go either way, by its number among all of them.
    splits: dict[str, dict[int, Splits]] = {}  # By input, and then by the column's place.
    selections: tuple[dict[str, float], ...] = ()  # Values of inputs that may each take another branch.
