"""The operators that graphs are made of. Importing this does not import onnx."""

from suiterun.models.generating import (
    binary,
    indexing,
    layout,
    normalizing,
    products,
    quantizing,
    reductions,
    resampling,
    unary,
    windows,
)

# Raise this with any change that gives another model for the same seed, number and operators.
VERSION = 1

_FAMILIES = (binary, indexing, layout, normalizing, products, quantizing, reductions, resampling, unary, windows)

BY_NAME = {operator.name: operator for family in _FAMILIES for operator in family.OPERATORS}
OPERATORS: tuple[str, ...] = tuple(sorted(BY_NAME))
