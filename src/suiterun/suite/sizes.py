"""Sizes as a suite or a flag gives them."""

from typing import NamedTuple


class SizeRange(NamedTuple):
    low: int
    high: int
    step: int = 1
    optimal: tuple[int, ...] = ()


#: Just these sizes, a range, or an expression over other dimensions.
WrittenSizes = tuple[int, ...] | SizeRange | str
