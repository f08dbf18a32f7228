"""`tolerance: measured`: holds outputs to what rounding explains. docs/tolerances.md has the method.

Start at `judge`. `measurer` runs the nudged graphs that `variants` makes. `allowance` turns their moves into bounds.
"""
