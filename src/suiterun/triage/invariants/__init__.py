"""Triage of a broken invariant: where it begins, and a reproducer with both runs."""

from suiterun.triage.invariants.narrowing import narrow_invariant

__all__ = ["narrow_invariant"]
