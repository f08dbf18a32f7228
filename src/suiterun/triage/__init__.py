"""Narrows a failure: the smallest failing shape, the first wrong node, and a reproducer."""
