"""What one operand must be, and the view of a node from which a rule works that out."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from suiterun.spec.uses import Route, Use
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, KnownSizes

Random = np.random.Generator
LEAST_POSITIVE = 1e-30


class Need(NamedTuple):
    """What an operand must be. Further draws vary `data`, count an `index` from the end too, and keep a `setting`."""

    low: float = -math.inf
    high: float = math.inf
    usual: tuple[float, float] | None = None  # Where to draw, if not everywhere between the bounds.
    nonzero: bool = False
    role: Literal["data", "index", "setting"] = "setting"
    #: Whether the values fit together. It replaces the bounds for an input that arrives intact.
    together: Callable[[Array], Any] | None = None
    propose: Callable[[Random], Any] | None = None

    def allows_each(self, values: Array) -> Array:
        allowed: Array = (values >= self.low) & (values <= self.high)
        return allowed & (values != 0) if self.nonzero else allowed


class Unknown(Exception):
    """The graph does not show what a rule needs to know."""


def along(route: Route, values: Array) -> Array:
    """An input's values as they arrive."""
    arrived = values.astype(np.float64) * route.scale + route.offset
    return np.asarray(np.trunc(arrived) if route.truncated else arrived)


class NodeView(NamedTuple):
    """A use, with one draw's inputs. Its methods raise Unknown."""

    use: Use
    feeds: Values
    inferred: Callable[[], dict[str, KnownSizes]]  # Slow, so it is asked last.

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.use.attributes.get(name, default)

    def has(self, position: int) -> bool:
        return position < len(self.use.operands) and bool(self.use.operands[position].name)

    def _known(self, position: int, part: Callable[[KnownSizes], KnownSizes]) -> tuple[int, ...]:
        if not self.has(position):
            raise Unknown
        operand = self.use.operands[position]
        shape = getattr(self.feeds.get(operand.name), "shape", operand.shape)
        if shape is None or None in part(shape):
            shape = self.inferred().get(operand.name)
        if shape is None or None in part(shape):
            raise Unknown
        return tuple(size or 0 for size in part(shape))

    def shape(self, position: int = 0) -> tuple[int, ...]:
        return self._known(position, lambda shape: shape)

    def size(self, position: int, axis: int) -> int:
        return self._known(position, lambda shape: (shape[axis],))[0]

    def rank(self, position: int = 0) -> int:
        return self._known(position, lambda shape: (len(shape),))[0]

    @property
    def own_shape(self) -> tuple[int, ...]:
        return self.shape(self.use.position)

    @property
    def length(self) -> int:
        """The number of values in the operand that the rule is for."""
        return math.prod(self.own_shape)

    def values(self, position: int, default: Any = None) -> list[Any]:
        if not self.has(position) and default is not None:
            return list(default)
        operand = self.use.operands[position]
        if operand.values is not None:
            return list(np.ravel(operand.values).tolist())
        if len(operand.routes) != 1 or not operand.routes[0].intact or operand.routes[0].input not in self.feeds:
            raise Unknown
        arrived = along(operand.routes[0], self.feeds[operand.routes[0].input]).ravel().tolist()
        return [int(value) if value.is_integer() else value for value in arrived]

    def declared(self, output: int = 0) -> tuple[int, ...] | None:
        """The shape that the file gives a result. Values that lead to it are the likeliest to suit what follows."""
        shape = self.use.declared[output] if output < len(self.use.declared) else None
        return None if shape is None or None in shape else tuple(size or 0 for size in shape)
