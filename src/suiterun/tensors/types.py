"""The type that a graph declares for a value."""

from typing import Literal

import msgspec

Shape = tuple[int | str | None, ...]
KnownSizes = tuple[int | None, ...]


class ValueType(msgspec.Struct, frozen=True, omit_defaults=True):
    """`dtype` and `shape` are those of the tensors at the bottom of any wrappers. None means unknown."""

    dtype: str | None
    shape: Shape | None
    wrappers: tuple[Literal["sequence", "optional", "map", "sparse"], ...] = ()
    key_dtype: str | None = None

    @property
    def has_fixed_shape(self) -> bool:
        return self.shape is not None and all(isinstance(axis, int) for axis in self.shape)

    @property
    def known_sizes(self) -> KnownSizes | None:
        """The shape, with None in place of each free dimension."""
        return None if self.shape is None else tuple(size if isinstance(size, int) else None for size in self.shape)

    def __str__(self) -> str:
        axes = "*" if self.shape is None else ",".join("?" if axis is None else str(axis) for axis in self.shape)
        written = f"{self.dtype or '?'}[{axes}]"
        for wrapper in reversed(self.wrappers):
            written = f"{wrapper}({self.key_dtype},{written})" if wrapper == "map" else f"{wrapper}({written})"
        return written
