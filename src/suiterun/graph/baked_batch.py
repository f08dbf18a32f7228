"""Finds a batch size that an exporter left in a Reshape, though the model declares its batch free."""

import math
from typing import NamedTuple

from suiterun.graph.facts import Model, axes_of
from suiterun.graph.opening import outline_of
from suiterun.tensors.raw import Values
from suiterun.tensors.types import KnownSizes

_TRIED = (24, 48)  # Most batch sizes divide them, so a -1 beside the baked one can still be worked out.


class Baked(NamedTuple):
    node: str
    dimension: str
    size: int

    def __str__(self) -> str:
        return (
            f"a batch size of {self.size} is baked into the Reshape {self.node}, though the model declares "
            f"{self.dimension} free; export it with that axis dynamic throughout, or fix it at {self.size}"
        )


def baked_batch(model: Model, shapes: dict[str, tuple[int, ...]]) -> Baked | None:
    """The first Reshape whose result does not follow the batch. `shapes` are valid sizes for the other axes."""
    facts = model.facts
    axes = {name: axes_of(facts, name) for name in facts.required if name in shapes}
    batch = next((own[0] for own in axes.values() if own and isinstance(own[0], str)), None)
    if not isinstance(batch, str) or "Reshape" not in facts.operators:
        return None

    def with_batch(size: int, name: str) -> tuple[int, ...]:
        is_unnamed = batch.endswith(".0")
        follows = (axis == batch or (is_unnamed and axis == f"{name}.0") for axis in axes[name])
        return tuple(size if is_batch else own for is_batch, own in zip(follows, shapes[name], strict=False))

    outline = outline_of(model)
    small, large = (outline.shapes_at({name: with_batch(size, name) for name in axes}) for size in _TRIED)
    for label, source, result in outline.reshapes():
        if size := _baked_size((small.get(source), large.get(source)), (small.get(result), large.get(result))):
            return Baked(label, batch, size)
    return None


def _baked_size(
    sources: tuple[KnownSizes | None, KnownSizes | None], results: tuple[KnownSizes | None, KnownSizes | None]
) -> int | None:
    """Returns the batch size that a Reshape fixes. Each pair holds the shapes at the two sizes that were tried."""
    (source, larger_source), (result, larger_result) = sources, results
    if not (source and larger_source and result and larger_result) or source == larger_source:
        return None
    if result == larger_result and None not in result:
        return _by_count(source, result)
    had_batch_first = (source[0], larger_source[0]) == _TRIED
    return result[0] if had_batch_first and result[0] == larger_result[0] else None


def _by_count(source: KnownSizes, result: KnownSizes) -> int | None:
    """The batch size at which both have as many values."""
    given, needed = (math.prod(size or 0 for size in shape) for shape in (source, result))
    size, rest = divmod(needed * _TRIED[0], given) if given else (0, 0)
    return None if rest else size


def baked_batch_in(model: Model, feeds: Values) -> str | None:
    """Describes a baked batch size, if these inputs have another one."""
    shapes = {name: value.shape for name, value in feeds.items() if hasattr(value, "shape")}
    baked = baked_batch(model, shapes)
    if baked is None or not shapes.keys() >= set(model.facts.required):
        return None
    leading = (shapes[name][0] for name in model.facts.required if axes_of(model.facts, name)[:1] == [baked.dimension])
    return None if next(leading) == baked.size else str(baked)
