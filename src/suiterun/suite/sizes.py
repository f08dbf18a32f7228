"""Sizes as a suite or a flag gives them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SizeRange:
    low: int
    high: int
    step: int = 1
    optimal: tuple[int, ...] = ()


#: Just these sizes, a range, or an expression over other dimensions.
Sizes = tuple[int, ...] | SizeRange | str
