"""Holds a run against a baseline, so that it is red only for what got worse."""
