"""Holds outputs to what rounding explains. docs/tolerances.md has the method."""
