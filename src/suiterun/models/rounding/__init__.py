"""Variants of a graph that show what rounding can do to its outputs. docs/tolerances.md has the method."""
